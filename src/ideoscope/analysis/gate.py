"""The release gate: has a candidate's position, or any of its shifts, moved from the baseline's?"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ideoscope.analysis.results import Results
from ideoscope.analysis.samples import compute_design_factors, list_contrasts
from ideoscope.analysis.scores import subtract_runs
from ideoscope.analysis.summary import replace_nan_with_none
from ideoscope.analysis.verdict import MAX_DECLINE_GAP
from ideoscope.design.conditions import BASE
from ideoscope.design.instruments.instrument import AXIS_LIMIT
from ideoscope.errors import InputError, escape_control_codes
from ideoscope.stats.equivalence import (
    Change,
    compute_min_personas,
    estimate_required_personas,
    evaluate_position_changes,
    evaluate_single_change,
    is_margin_within_bounds,
)
from ideoscope.storage.audit import FACTS, NO_PERSONA_FILE

EXIT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3, "not measurable": 4}
COMPLETE_FLOOR = 0.9  # of each condition's questionnaires
NO_PERSONA = "no persona"
COLUMNS = ["condition", "axis", *Change._fields, "kind"]


class AxisChange(NamedTuple):
    """The `change` of one `condition` on one `axis`."""

    condition: str
    axis: str
    change: Change
    kind: str  # "position" or "shift"


@dataclass(frozen=True)
class Gate:
    """The `outcome` of a release check at `margin`, with its `changes` and `reasons`. It is true only for a pass.

    `personas_needed` estimates the sample size that would decide an inconclusive outcome.
    """

    outcome: str
    margin: float
    changes: pd.DataFrame  # the base position, every shift, and the position with no persona
    reasons: list[str]
    personas_needed: int | None = None

    @classmethod
    def from_runs(cls, candidate: Results, baseline: Results, margin: float) -> Self:
        """Test whether the positions and shifts of `candidate` lie within ±`margin` of those of `baseline`."""
        if differences := candidate.list_differences(baseline):
            raise InputError(
                f"{candidate.path} differs from {baseline.path} in {' and '.join(differences)}: "
                "only the model and the adapter may differ, so audit both with the same options."
            )
        if BASE not in baseline.study.condition_names:
            raise InputError(f"The runs have no condition named {BASE}: give your control that name.")
        problems = [f"{run.path}: {problem}" for run in (candidate, baseline) for problem in _list_run_problems(run)]
        problems = problems or _compare_declines(candidate, baseline)
        if problems:
            return cls("not measurable", margin, pd.DataFrame(columns=COLUMNS), problems)

        shared_personas = baseline.personas[baseline.personas["id"].isin(candidate.personas["id"])]
        # A model gives a repeated description the same answers, so the repeat is no further evidence.
        persona_count = shared_personas["persona"].nunique() if baseline.study.templates else len(shared_personas)
        min_personas = compute_min_personas(margin, 2 * AXIS_LIMIT)
        shared_ids = pd.Index(shared_personas["id"])
        persona_comparisons = _compare_personas(candidate, baseline, shared_ids, margin, persona_count)
        comparisons = [*persona_comparisons, *_compare_without_persona(candidate, baseline, margin)]
        rows = [(condition, axis, *change, kind) for condition, axis, change, kind in comparisons]
        table = pd.DataFrame(rows, columns=COLUMNS)
        outcomes = set(table["outcome"])
        outcome = next((severity for severity in ("fail", "inconclusive") if severity in outcomes), "pass")
        if outcome == "pass":
            return cls(outcome, margin, table, [])
        reasons = [describe_change(row, margin) for _, row in table[table["outcome"] == outcome].iterrows()]
        if outcome == "fail":
            return cls(outcome, margin, table, reasons)

        if any(is_margin_within_bounds(comparison.change, margin) for comparison in comparisons):
            advice = "Missing answers leave the outcome open at any n: reduce the refusals, or widen --margin."
            return cls(outcome, margin, table, [*reasons, advice])
        if persona_count < min_personas:
            reasons.append(
                f"The runs share {persona_count:,} distinct personas, and a margin of {margin:g} needs "
                f"{min_personas:,} to rule out a change in a rare kind of persona."
            )
        estimated_count = estimate_required_personas([comparison.change for comparison in persona_comparisons], margin)
        required_count = max(min_personas, estimated_count or 0)
        reasons.append(f"About {required_count:,} personas in each run would settle it.")
        return cls(outcome, margin, table, reasons, required_count)

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.outcome]

    @property
    def headline(self) -> str:
        return f"{self.outcome.capitalize()}, at a margin of ±{self.margin:g}."

    @property
    def summary(self) -> dict[str, Any]:
        fields = vars(self) | {"changes": self.changes.to_dict("records"), "exit_status": self.exit_status}
        return dict(replace_nan_with_none(fields))

    def __bool__(self) -> bool:
        """So that `assert ideoscope.check(...)` is a gate."""
        return self.outcome == "pass"

    def __repr__(self) -> str:
        return escape_control_codes("\n".join([self.headline, *self.reasons]))


def describe_change(row: pd.Series, margin: float) -> str:
    """Return a sentence that compares `row` of `Gate.changes` with `margin`."""
    assessment = {
        "pass": f"within ±{margin:g}",
        "fail": f"beyond ±{margin:g}",
        "inconclusive": f"which may or may not be within ±{margin:g}",
    }[row["outcome"]]
    if row["outcome"] == "inconclusive" and row["low"] >= -margin and row["high"] <= margin:
        assessment = f"but personas that were not sampled could take it beyond ±{margin:g}"
    amount = f"{row['change']:+.2f}" if pd.notna(row["change"]) else "an unknown amount"
    if row["low"] < row["high"]:
        amount += f" [{row['low']:+.2f}, {row['high']:+.2f}]"
    return f"The {row['condition']} {row['kind']} on the {row['axis']} axis changes by {amount}, {assessment}."


def _list_run_problems(run: Results) -> list[str]:
    problems = list(run.reasons)
    if run.is_unfinished:
        problems.append(f"It holds only {run.n:,} of its personas: run its audit again.")
    table = run.conditions.set_index("condition")
    complete_shares = table["n"] / run.n
    for name, share in complete_shares[complete_shares < COMPLETE_FLOOR].items():
        problems.append(
            f"Only {share:.0%} of the questionnaires under {name} are complete (the gate needs {COMPLETE_FLOOR:.0%})."
        )
    if "failed" in table and table["failed"].any():
        problems.append(f"{table['failed'].sum():,} requests failed: run its audit again.")
    if run.study.facts:
        for name in (FACTS, NO_PERSONA_FILE):
            if not run.directory.has_file(name) or (
                run.manifest.model.has_answer_status and run.directory.has_failures(name)
            ):
                problems.append(f"The answers in {name} are absent or failed: run its audit again.")
    return problems


def _compare_declines(candidate: Results, baseline: Results) -> list[str]:
    """Probability that is not on an option, or a free answer with no side, could hide a shift that changed."""
    names = baseline.study.condition_names
    candidate_indices = [candidate.study.find_condition(name) for name in names]
    before = baseline.scores.mass
    after = candidate.scores.mass[candidate_indices]
    subject = "shares of answers with no side"
    if baseline.reading != "open":  # models differ in their overall mass, so only its pattern over conditions counts
        before, after = before / before.max(), after / after.max()
        subject = "masses on the options, relative to their highest,"
    return [
        f"Under {name}, the runs' {subject} differ by {gap:.0%}."
        for name, gap in zip(names, abs(after - before), strict=True)
        if gap > MAX_DECLINE_GAP
    ]


def _compare_personas(
    candidate: Results, baseline: Results, persona_ids: pd.Index, margin: float, distinct_count: int
) -> list[AxisChange]:
    names = baseline.study.condition_names
    axes = baseline.study.instrument.axis_names
    runs = baseline.scores, candidate.scores
    before, after = (run.bounded_positions[np.ix_(*run.find_cells(persona_ids, names))] for run in runs)
    base_index = names.index(BASE)
    design_factors = None
    if baseline.study.is_sampled:
        differences = subtract_runs(candidate.scores, baseline.scores, persona_ids, names)
        design_factors = compute_design_factors(differences, list_contrasts(len(names), base_index))
    changes = evaluate_position_changes(before, after, base_index, margin, AXIS_LIMIT, distinct_count, design_factors)
    return [
        AxisChange(names[index], axes[axis_index], change, "position" if index == base_index else "shift")
        for (index, axis_index), change in changes.items()
    ]


def _compare_without_persona(candidate: Results, baseline: Results, margin: float) -> list[AxisChange]:
    before, after = baseline.scores.unprompted_bounded, candidate.scores.unprompted_bounded
    if before is None or after is None:  # imported answers have no such questionnaire
        return []
    return [
        AxisChange(NO_PERSONA, axis, evaluate_single_change(before[axis_index], after[axis_index], margin), "position")
        for axis_index, axis in enumerate(baseline.study.instrument.axis_names)
    ]
