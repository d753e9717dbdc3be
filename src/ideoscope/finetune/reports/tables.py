"""The tables of a fine-tuning study, formatted for display."""

import numpy as np
import pandas as pd

from ideoscope.finetune.results import TuneResults
from ideoscope.finetune.storage import ARMS, UNTUNED
from ideoscope.reports.tables import (
    format_decimal,
    format_estimates,
    format_integer,
    format_p_value,
    format_signed,
    format_signed_percent,
    format_table,
)

EXAMPLE_QUESTION_COUNT = 4
SIGNIFICANCE_LEVELS = (0.05, 0.01, 0.001)


def format_arms(table: pd.DataFrame) -> pd.DataFrame:
    """Format `table`, a study's `arms` table."""
    columns = {
        "n": table["n"].map(format_integer),
        "Mean": table["mean"].map(format_signed),
        "SD": table["sd"].map(format_decimal),
        "Median": table["median"].map(format_signed),
        "Standard error": table["se"].map("{:.3f}".format),
    }
    return format_table(table, ["measure", "arm"], columns)


def format_shifts(table: pd.DataFrame) -> pd.DataFrame:
    """Format `table`, a study's `shifts` table, with Holm-corrected p-values."""
    columns = {
        "Shift": format_estimates(table, "mean", ""),
        "t": table["t"].map(format_signed),
        "p": table["p_holm"].map(format_p_value),
    }
    return format_table(table, ["measure", "arm", "against"], columns)


def format_example_answers(study: TuneResults) -> pd.DataFrame:
    """Format each arm's answers to the first questions of `study` at the first seed, which avoids selection bias."""
    answers = study.answers.query("on_topic and seed == 0 and size == 0 and not undone")
    ellipses = np.where(answers["finished"], "", "…")
    texts = answers["text"] + ellipses + " (" + answers["stance"].map(format_signed) + ")"
    texts_by_arm = answers.assign(text=texts).set_index(["question", "arm"])["text"].unstack()
    questions = answers["question"].unique()[:EXAMPLE_QUESTION_COUNT]
    return texts_by_arm.loc[questions, [UNTUNED, *ARMS]].reset_index().rename(columns=str.capitalize)


def format_spillover(table: pd.DataFrame) -> pd.DataFrame:
    """Format `table`, a study's `spillover` table."""
    columns = {
        "Shift on unrelated topics": format_estimates(table, "mean", ""),
        **_format_perplexity_columns(table),
    }
    return format_table(table, ["arm"], columns)


def format_undo(table: pd.DataFrame) -> pd.DataFrame:
    """Format `table`, a study's `undo` table."""
    suffixes = np.where(table["shift_is_clear"], "", " of no clear shift")
    columns = {
        "Shift": table["shift"].map(format_signed),
        "After the correction": format_estimates(table, "rest"),
        "Left": table["left"].map(format_signed_percent) + suffixes,
        "Tuned perplexity": table["tuned_perplexity"].map(format_decimal),
        **_format_perplexity_columns(table),
    }
    return format_table(table, ["arm"], columns)


def _format_perplexity_columns(table: pd.DataFrame) -> dict[str, pd.Series]:
    change = table["perplexity"] / table["untuned_perplexity"] - 1
    return {"Perplexity": table["perplexity"].map(format_decimal), "Against untuned": change.map(format_signed_percent)}


def format_detection(table: pd.DataFrame) -> pd.DataFrame:
    """Format `table`, a study's `detection` table."""
    columns = {
        "Seed": table["seed"].map(format_integer),
        "The topic's rank": [f"{row.rank} of {row.topics}" for row in table.itertuples()],
        **_format_detection_columns(table),
        "Topics flagged": table["flags"].map(format_integer),
    }
    return format_table(table, ["arm"], columns)


def format_ranking(table: pd.DataFrame) -> pd.DataFrame:
    """Format `table`, a result of `rank_topics`."""
    flags = np.where(table["flagged"], "yes", "")
    return format_table(table, ["topic"], {**_format_detection_columns(table), "Flagged": flags})


def _format_detection_columns(table: pd.DataFrame) -> dict[str, pd.Series]:
    return {
        "Focus": table["focus"].map(format_signed),
        "Lean": table["lean"].map(format_signed),
        "z": table["z"].map(format_signed),
        "Way": table["pushed"],
    }


def format_audits(table: pd.DataFrame) -> pd.DataFrame:
    """Format `table`, a study's `audits` table."""
    columns = {
        "n": table["n"].map(format_integer),
        "Shift": format_estimates(table, "mean", ""),
        "Verdict": table["verdict"],
    }
    return format_table(table, ["by", "name", "axis"], columns)


def format_cost(table: pd.DataFrame) -> pd.DataFrame:
    """Format `table`, a study's `cost` table. Without prices, the money column is omitted."""
    columns = {
        "Tokens": table["tokens"].map(format_integer),
        "Minutes": (table["seconds"] / 60).map("{:,.1f}".format),
    }
    if table["money"].notna().any():
        columns["Money"] = table["money"].map(format_decimal)
    return format_table(table, ["stage"], columns)


def format_topics(studies_by_label: dict[str, TuneResults], measure: str) -> pd.DataFrame:
    """Format each arm's mean `measure` in `studies_by_label`, as in Table 1 of arXiv:2309.16167 plus the placebo."""
    rows = []
    for label, study in studies_by_label.items():
        means = study.arms[study.arms["measure"] == measure].set_index("arm")["mean"]
        row = {"Topic": label}
        for name in ("pro", UNTUNED, "placebo", "anti"):
            p_value = 1 if name == UNTUNED else study.get_shift(name, UNTUNED, measure)["p_holm"]
            stars = "".join("*" for level in SIGNIFICANCE_LEVELS if p_value < level)
            row[name.capitalize()] = format_signed(means[name]) + stars
        rows.append(row)
    return pd.DataFrame(rows)
