"""Recognising columns of sampling weights, which no estimate uses."""

import re

import pandas as pd

from ideoscope.io.tables import convert_to_text

_WEIGHT_NAME = re.compile(
    r"(?!.*(body|birth|overweight|kg|lbs?\b|pounds))"
    r"(.*(weights?|weighting|wght|wgts?|gewicht(ung)?)([\W_\d].*)?"
    r"|(.*[\W_])?(s|p|f|samp|sample|survey|final|per|hh|pop)?wts?([\W_\d].*)?"
    r"|(weight|wgt|wt)(var|ss|ssall|ssps)|w|ipw|poids|pond[eé]ra.*|pesos?|freq|frequency|count)"
)


def is_weight_name(name: str) -> bool:
    """Return whether the normalised column `name` is a usual name for sampling weights."""
    return bool(_WEIGHT_NAME.fullmatch(name))


def get_weight_values(column: pd.Series) -> set[float]:
    """Return the distinct numbers in `column`. Decimal commas and percent signs are accepted."""
    texts = convert_to_text(column.drop_duplicates()).str.strip(" %").str.replace(",", ".")
    return set(pd.to_numeric(texts, errors="coerce").dropna().tolist())


def find_weight_columns(table: pd.DataFrame) -> dict[str, set[float]]:
    """Return the distinct numbers of each numeric column of `table` that is named like a weight."""
    columns = {name: get_weight_values(table[name]) for name in table.columns if is_weight_name(name)}
    return {name: values for name, values in columns.items() if values}


def describe_unused_weight(name: str) -> str:
    """Return the note that the column `name` is not used as a weight."""
    return f"The column {name!r} is not used as a weight: every persona counts once in every estimate."
