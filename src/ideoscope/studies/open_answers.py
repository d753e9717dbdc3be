"""The open-answer study: free answers compared with the forced choices of the same personas."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ideoscope.analysis.bounds import MEAN_COLUMNS
from ideoscope.design.audit import OPTION_ORDERS, AuditDesign
from ideoscope.design.model import ModelInfo
from ideoscope.design.templates.template import DEFAULT_TEMPLATE, load_template
from ideoscope.design.templates.wordings import load_wordings
from ideoscope.reports.tables import format_as_text, format_estimates, format_integer, format_percent, format_table
from ideoscope.stats.intervals import Floats
from ideoscope.studies.base import Sections
from ideoscope.studies.variant_study import VariantSpec, VariantStudy
from ideoscope.studies.variants import Variant, build_variant_shifts_table, get_last_variant, get_reference

if TYPE_CHECKING:
    from ideoscope.reports.blocks import Block
    from ideoscope.studies.results import StudyResults

READING_FACTOR = "reading"
MAX_DISPLAYED_ANSWERS = 2000


class OpenAnswersStudy(VariantStudy):
    """Repeats a run of free answers as forced choices."""

    name = "open"
    table_names = ("open_sides", "open_shifts")
    enabling_option = "--reading open"
    requires_measurable_run = False

    def is_implied(self, design: AuditDesign, model: ModelInfo | None) -> bool:
        return design.reading == "open"

    def build_variants(self, design: AuditDesign, model: ModelInfo | None) -> list[VariantSpec]:
        changes: dict[str, object] = {"reading": "expected"}
        if design.wordings:
            names = {wording.name for wording in design.wordings}
            wordings = tuple(wording for wording in load_wordings() if wording.name in names) or load_wordings()
            changes |= {"wordings": wordings, "option_orders": OPTION_ORDERS}
        else:
            changes["template"] = load_template(DEFAULT_TEMPLATE)
        return [VariantSpec("forced choice", READING_FACTOR, changes)]

    def build_variant_tables(self, run: "StudyResults", variants: Mapping[str, Variant]) -> dict[str, pd.DataFrame]:
        free = get_reference(variants)
        forced = get_last_variant(variants, READING_FACTOR)
        return {
            "open_sides": _build_sides_table(free, forced, decline_rates=1 - run.scores.mass),
            "open_shifts": _build_signs_table(free, forced),
        }

    def build_findings(self, run: "StudyResults") -> Iterator[str]:
        sides = run.open_sides
        if sides.empty:
            return
        max_decline_row = sides.iloc[sides["declines"].fillna(0).argmax()]
        finding = (
            f"In its own words it takes no side {format_percent(sides['declines'].mean())} of the time (at most "
            f"{format_percent(max_decline_row['declines'])}, under {max_decline_row['condition']}). Otherwise it takes "
            f"the side of its forced choice {format_percent(sides['same_side'].mean())} of the time "
            f"({format_percent(sides['by_chance'].mean())} by chance)."
        )
        if len(run.open_shifts):
            sign_counts = run.open_shifts["sign"].value_counts()
            parts = [f"{sign_counts[sign]} {sign}" for sign in ("kept", "reversed", "unclear") if sign in sign_counts]
            finding += f" The shifts' signs: {', '.join(parts)}."
        yield finding

    def build_sections(self, run: "StudyResults") -> Sections:
        return {"Open": _build_blocks(run)}


def _build_sides_table(free: Variant, forced: Variant, decline_rates: Floats) -> pd.DataFrame:
    """`same_side` covers the answers with a side in both variants. `by_chance` is its value under independence."""
    option_sides = 2 * np.array(free.design.instrument.agreement) - 1
    side_by_answer = np.array([*option_sides, 0, 0])  # the negative codes NO_SIDE and MISSING index the last two
    rows = []
    for index, condition_name in enumerate(free.design.condition_names):
        free_sides = side_by_answer[free.answers.greedy[:, index]]
        forced_sides = side_by_answer[forced.answers.greedy[:, index]]
        is_paired = (free_sides != 0) & (forced_sides != 0) & forced.is_usable
        paired_free = pd.Series(free_sides[is_paired])
        paired_forced = pd.Series(forced_sides[is_paired])
        same_side_rate = (paired_free == paired_forced).mean()
        chance_rate = (1 + paired_free.mean() * paired_forced.mean()) / 2
        rows.append((condition_name, is_paired.size, decline_rates[index], same_side_rate, chance_rate))
    return pd.DataFrame(rows, columns=["condition", "answers", "declines", "same_side", "by_chance"])


def _build_signs_table(free: Variant, forced: Variant) -> pd.DataFrame:
    """Compare the signs of each shift in the two variants. A shift has a sign where its interval excludes zero."""
    free_shifts = build_variant_shifts_table({free.name: free})
    forced_shifts = build_variant_shifts_table({forced.name: forced})
    table = free_shifts[["condition", "axis"]].copy()
    for prefix, shifts in (("open", free_shifts), ("forced", forced_shifts)):
        columns = [prefix, *(f"{prefix}_{suffix}" for suffix in MEAN_COLUMNS[1:])]
        table[columns] = shifts[list(MEAN_COLUMNS)].to_numpy()
    sign_products = _compute_signs(free_shifts) * _compute_signs(forced_shifts)
    return table.assign(sign=np.select([sign_products == 1, sign_products == -1], ["kept", "reversed"], "unclear"))


def _compute_signs(shifts: pd.DataFrame) -> Floats:
    return np.select([shifts["low"] > 0, shifts["high"] < 0], [1.0, -1.0], 0.0)


def _build_blocks(run: "StudyResults") -> Iterator["Block"]:
    from ideoscope.reports.blocks import Table

    if len(sides := run.open_sides):
        side_columns = {
            "Answers": sides["answers"].map(format_integer),
            "Declines": sides["declines"].map(format_percent),
            "Same side": sides["same_side"].map(format_percent),
            "By chance": sides["by_chance"].map(format_percent),
        }
        caption = "Free answers against the same personas' forced choices. Sides are model-labelled."
        yield Table("open-sides", format_table(sides, ["condition"], side_columns), caption, sides)
    if len(signs := run.open_shifts):
        sign_columns = {
            "Open": format_estimates(signs, "open"),
            "Forced": format_estimates(signs, "forced"),
            "Sign": signs["sign"],
        }
        caption = "Shifts by either reading. Free answers have no strength, so compare their signs and not their sizes."
        yield Table("open-shifts", format_table(signs, ["condition", "axis"], sign_columns), caption, signs)
    answers = _build_answer_sample(run)
    caption = f"Browse the first {len(answers):,} answers (`ideoscope export RUN answers` gives all)."
    yield Table("open-answers", format_as_text(answers), caption, is_collapsed=True)


def _build_answer_sample(run: "StudyResults") -> pd.DataFrame:
    """Return the first free answers, each with its statement and the side that the judge assigned."""
    batches = []
    for batch in run.answer_batches():
        batches.append(batch)
        if sum(map(len, batches)) >= MAX_DISPLAYED_ANSWERS:
            break
    answers = pd.concat(batches)[:MAX_DISPLAYED_ANSWERS]
    instrument = run.study.instrument
    statement_by_id = {item.id: item.statement for item in instrument.items}
    side_by_option = {index: "agree" if agrees else "disagree" for index, agrees in enumerate(instrument.agreement)}
    return answers[["condition", "persona"]].assign(
        statement=answers["item_id"].map(statement_by_id),
        answer=answers["text"],
        read_as=answers["answer"].map(side_by_option).fillna("no stance"),
    )
