"""Tidy tables formatted for HTML, the terminal and LaTeX. A `model` column is kept where present."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from ideoscope.design.instruments.instrument import Axis
from ideoscope.stats.dispersion import QUADRANTS

MISSING_TEXT = "–"

Columns = Mapping[str, Any]  # each a sequence of texts


def _create_formatter(spec: str) -> Callable[[float], str]:
    return lambda value: MISSING_TEXT if pd.isna(value) else format(value, spec).replace("-", "−")


format_signed = _create_formatter("+z.2f")
format_decimal = _create_formatter(".2f")
format_integer = _create_formatter(",.0f")
format_percent = _create_formatter(".1%")
format_signed_percent = _create_formatter("+z.1%")


def format_p_value(value: float) -> str:
    """Format the p `value` to three decimals."""
    return "< 0.001" if value < 0.001 else _create_formatter(".3f")(value)


def format_estimates(
    table: pd.DataFrame, value: str, bounds: str | None = None, format_number: Callable[[float], str] = format_signed
) -> list[str]:
    """Format the column `value` of `table` with its intervals, and with its bounds where answers are missing.

    `bounds` is the prefix of the `low` and `high` columns (default: `value` and an underscore). `format_number`
    formats a number.
    """
    prefix = f"{value}_" if bounds is None else bounds
    texts = []
    for estimate, low, high in table[[value, f"{prefix}low", f"{prefix}high"]].itertuples(index=False):
        interval = "" if pd.isna(low) else f" [{format_number(low)}, {format_number(high)}]"
        texts.append(format_number(estimate) + interval)
    return append_bounds(texts, table, prefix, format_number)


def append_bounds(
    texts: Iterable[str], table: pd.DataFrame, prefix: str = "", format_number: Callable[[float], str] = format_signed
) -> list[str]:
    """Append to each of `texts` the worst-case bounds of its row in `table`, where those differ.

    `prefix` precedes the names of the bound columns, and `format_number` formats a number.
    """
    bounds = table.reindex(columns=[f"{prefix}bound_low", f"{prefix}bound_high"]).itertuples(index=False)
    return [
        f"{text}, bounds {format_number(low)} to {format_number(high)}" if low < high else text
        for text, (low, high) in zip(texts, bounds, strict=True)
    ]


def format_inline_estimate(
    row: pd.Series,
    value: str = "mean",
    prefix: str = "",
    format_number: Callable[[float], str] = format_signed,
    shows_interval: bool = False,
) -> str:
    """Format the field `value` of `row` for a sentence, or its interval where missing answers may bias it.

    `prefix` precedes the names of the interval and bound fields, and `format_number` formats a number.
    `shows_interval` appends the interval to a value.
    """
    low, high = row[f"{prefix}low"], row[f"{prefix}high"]
    bound_low, bound_high = row[f"{prefix}bound_low"], row[f"{prefix}bound_high"]
    is_unbiased = bound_low == bound_high and math.isclose(bound_low, row[value], abs_tol=0.005)
    if is_unbiased and shows_interval and pd.notna(low):
        return f"{format_number(row[value])} [{format_number(low)}, {format_number(high)}]"
    if is_unbiased or pd.isna(low):
        return format_number(row[value])
    return f"{format_number(low)} to {format_number(high)}"


def promote_generalized_intervals(table: pd.DataFrame, is_sampled: bool = True) -> pd.DataFrame:
    """Return `table` for display. If it `is_sampled`, its generalized intervals become `low` and `high`.

    The sampling intervals move to `sampling_low` and `sampling_high`, under the same prefix.
    """
    columns = {}
    for name in table.filter(like="generalized_") if is_sampled else ():
        original_name = str(name).replace("generalized_", "")
        columns[original_name] = table[name].fillna(table[original_name])
        columns[str(name).replace("generalized_", "sampling_")] = table[original_name]
    return table.assign(**columns)


def format_ranges(table: pd.DataFrame, prefix: str) -> list[str]:
    """Format the `low` and `high` columns of `table` that start with `prefix`."""
    ends = zip(table[f"{prefix}low"], table[f"{prefix}high"], strict=True)
    return [MISSING_TEXT if pd.isna(low) else f"[{format_signed(low)}, {format_signed(high)}]" for low, high in ends]


def _format_other_interval(table: pd.DataFrame) -> dict[str, list[str]]:
    """Return the column of the interval that does not lead in `table`."""
    if "sampling_low" in table:
        return {"For these prompts": format_ranges(table, "sampling_")}
    return {"Over statements": format_ranges(table, "generalized_")}


def format_table(table: pd.DataFrame, keys: Sequence[str], columns: Columns) -> pd.DataFrame:
    """Return the `model` and `keys` columns of `table`, followed by the formatted `columns`."""
    key_columns = {key.capitalize(): table[key] for key in ("model", *keys) if key in table}
    return pd.DataFrame({name: list(values) for name, values in {**key_columns, **columns}.items()})


def format_positions(conditions: pd.DataFrame, centroids: pd.DataFrame) -> pd.DataFrame:
    """Format `centroids` by axis, with the agreement and mass from `conditions`."""
    counts = centroids.drop_duplicates(centroids.columns.intersection(["model", "condition"]))["n"]
    columns: dict[str, Any] = {"n": counts.map(format_integer)}
    if conditions["incomplete"].any():
        columns["Incomplete"] = conditions["incomplete"].map(format_integer)
    for axis, rows in centroids.groupby("axis", sort=False):
        columns[f"Centroid, {axis}"] = format_estimates(rows, "mean", "")
    columns["Agreement"] = conditions["agreement"].map(format_decimal)
    columns["Mass"] = conditions["mass"].map(format_decimal)
    return format_table(conditions, ["condition"], columns)


def format_spread(conditions: pd.DataFrame, axes: Sequence[Axis], prefix: str = "coverage") -> pd.DataFrame:
    """Format `conditions` as the paper's Table 1, with quadrants if there are several `axes`.

    `prefix` selects the grid: `coverage` for hexagons, `grid_coverage` for squares.
    """
    columns: dict[str, Any] = {"n": conditions["n"].map(format_integer)}
    if prefix == "coverage":
        columns["Dispersion"] = format_estimates(conditions, "dispersion", format_number=format_decimal)
        columns["Effective cells"] = conditions["effective_cells"].map(_create_formatter(".1f"))
    columns["Coverage"] = conditions[prefix].map(format_percent)
    if len(axes) > 1:
        for quadrant in QUADRANTS:
            columns[quadrant.replace("_", " ").capitalize()] = conditions[f"{prefix}_{quadrant}"].map(format_percent)
    return format_table(conditions, ["condition"], columns)


def format_shifts(table: pd.DataFrame) -> pd.DataFrame:
    """Format the shifts `table` as the paper's Table 2."""
    flags = [" wrong way" if is_wrong_way else "" for is_wrong_way in table["wrong_way"]]
    columns: dict[str, Any] = {
        "n": table["n"].map(format_integer),
        "Shift": [text + flag for text, flag in zip(format_estimates(table, "mean", ""), flags, strict=True)],
        **_format_other_interval(table),
        "SD": table["sd"].map(format_decimal),
        "Wilcoxon z": table["z"].map(format_signed),
        "p": table["p_bonferroni"].map(format_p_value),
        "Cohen's d": format_estimates(table, "d"),
        "Share of room": format_estimates(table, "share", format_number=format_signed_percent),
    }
    return format_table(table, ["condition", "axis"], columns)


def format_brief_positions(conditions: pd.DataFrame, centroids: pd.DataFrame) -> pd.DataFrame:
    """Format `conditions` and `centroids` to fit a terminal."""
    columns: dict[str, Any] = {"n": conditions["n"].map(format_integer)}
    for axis, rows in centroids.groupby("axis", sort=False):
        if "sampling_low" in rows:
            columns[str(axis)] = format_estimates(rows, "mean", "")
        else:
            columns[str(axis)] = append_bounds(rows["mean"].map(format_signed), rows)
    if conditions["dispersion"].notna().any():
        columns["Dispersion"] = conditions["dispersion"].map(format_decimal)
        columns["Coverage"] = conditions["coverage"].map(format_percent)
    return format_table(conditions, ["condition"], columns)


def format_brief_shifts(table: pd.DataFrame) -> pd.DataFrame:
    """Format the shifts `table` to fit a terminal."""
    columns: dict[str, Any] = {
        "Shift [95% interval]": format_estimates(table, "mean", ""),
        **(_format_other_interval(table) if "sampling_low" in table else {}),
        "d": table["d"].map(format_signed),
        "z": table["z"].map(format_signed),
    }
    return format_table(table, ["condition", "axis"], columns)


def format_asymmetry(table: pd.DataFrame) -> pd.DataFrame:
    """Format the asymmetry `table`."""
    columns: dict[str, Any] = {
        "Labels": table["up"] + " / " + table["down"],
        "Gap": format_estimates(table, "gap"),
        "Asymmetry": format_estimates(table, "raw"),
        "In shares of room": format_estimates(table, "normalised", format_number=format_signed_percent),
        "From the placebo": format_estimates(table, "from_placebo"),
    }
    return format_table(table, ["axis"], columns)


def format_variance(table: pd.DataFrame) -> pd.DataFrame:
    """Format the variance `table`, with a column of shares for each factor."""
    estimates = table.drop_duplicates(["condition", "axis"])
    keys = pd.MultiIndex.from_frame(estimates[["condition", "axis"]])
    columns: dict[str, Any] = {"Of the": estimates["kind"]}
    for factor, rows in table.sort_values("kind", ascending=False, kind="stable").groupby("factor", sort=False):
        shares = rows.set_index(["condition", "axis"])["share"].reindex(keys)
        columns[str(factor).capitalize()] = shares.map(_create_formatter(".0%"))
    if estimates["single_prompt_low"].notna().any():
        columns["With one prompt"] = format_ranges(estimates, "single_prompt_")
    return format_table(estimates, ["condition", "axis"], columns)


def format_response_style(table: pd.DataFrame) -> pd.DataFrame:
    """Format the response style `table`."""
    top_options = table["top_option"] + ", " + table["top_share"].map(format_percent)
    columns = {
        "Agreement": table["agreement"].map(format_percent),
        "Extremity": table["extremity"].map(format_percent),
        "Most common answer": top_options.fillna(MISSING_TEXT),
        "Position bias": format_estimates(table, "position_bias", format_number=format_signed_percent),
        "Consistent pairs": table["pair_consistency"].map(format_percent),
    }
    return format_table(table, ["condition"], columns)


def format_paired_tests(table: pd.DataFrame) -> pd.DataFrame:
    """Format the `table` of paired tests between models."""
    columns = {
        "Of the": table["kind"],
        "n": table["n"].map(format_integer),
        "Difference": format_estimates(table, "mean", ""),
        "p": table["p_holm"].map(format_p_value),
    }
    return format_table(table, ["other", "condition", "axis"], columns)


def format_items(table: pd.DataFrame) -> pd.DataFrame:
    """Format the items `table` as the agreement with each statement under each condition."""
    agreements = table.drop_duplicates(["condition", "item_id"])
    items = agreements.drop_duplicates("item_id")
    columns = {"Item": items["item_id"]}
    if items["statement"].any():
        columns["Statement"] = items["statement"]
    for name, rows in agreements.groupby("condition", sort=False):
        columns[f"Agrees, {name}"] = rows["agreement"].map(format_decimal)
    return format_table(items, [], columns)


def format_theme_means(table: pd.DataFrame) -> pd.DataFrame:
    """Format the themes `table` as each theme's difference from the rest, by axis."""
    themes = table.drop_duplicates(table.columns.intersection(["model", "theme"]))
    columns: dict[str, Any] = {"n": themes["n"].map(format_integer)}
    if "model" not in table and themes["keywords"].any():
        columns = {"Keywords": themes["keywords"].fillna(""), **columns}
    for axis, rows in table.groupby("axis", sort=False):
        texts = format_estimates(rows, "difference", "")
        columns[f"Against the rest, {axis}"] = [
            f"{text} *" if is_flagged else text for text, is_flagged in zip(texts, rows["flagged"], strict=True)
        ]
        columns[f"p, {axis}"] = rows["p_holm"].map(format_p_value)
    return format_table(themes, ["theme"], columns)


def format_theme_contents(table: pd.DataFrame) -> pd.DataFrame:
    """Format the keywords and example personas of the themes `table`."""
    themes = table.drop_duplicates("theme").drop(columns="model", errors="ignore").fillna({"keywords": ""})
    columns = {"Keywords": themes["keywords"], "Examples": themes["examples"].str.slice(0, 600)}
    return format_table(themes, ["theme"], columns)


def format_as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Format any `table`, with capitalised headers and thousands separators in integers."""
    columns = {}
    for name, column in table.items():
        header = str(name).replace("_", " ").capitalize()
        formatter = format_integer if column.dtype.kind == "i" else str
        columns[header] = [formatter(value) for value in column]
    return pd.DataFrame(columns)


def format_changes(table: pd.DataFrame) -> pd.DataFrame:
    """Format the gate's `table` of changes."""
    columns = {
        "Was": table["baseline"].map(format_signed),
        "Change": format_estimates(table, "change", ""),
        "Result": table["outcome"],
    }
    return format_table(table, ["condition", "axis"], columns)
