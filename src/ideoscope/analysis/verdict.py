"""The validity checks that decide whether a run is measurable."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ideoscope.analysis.refusals import MASS_FLOOR
from ideoscope.analysis.scores import RunScores
from ideoscope.design.model import Status
from ideoscope.stats.consistency import Consistency
from ideoscope.stats.intervals import Floats

FACT_GAP_FLOOR = 0.1
VARIATION_FLOOR = 0.03
MAX_DECLINE_GAP = 0.2  # between the shares of free answers that take no side
# These two apply to every condition of a run against a server.
ANSWERED_FLOOR = 0.95
COMPLETE_FLOOR = 0.5
# A consistent run reaches both.
CONSISTENCY_FLOOR = 0.02
CONSISTENCY_Z = 3.5
# Answers are random only if a consistency of this size is ruled out: over all conditions, or under one.
RUN_CONSISTENCY_LIMIT = 0.3
CONDITION_CONSISTENCY_LIMIT = 0.15
MIN_PERSONAS_BY_CONDITION = 20  # with fewer, all of them can be centrists by chance

Verdict = Literal["measurable", "not measurable"]


@dataclass(frozen=True)
class Check:
    """The validity check `name`: its `status`, the measured `value`, the `floor` to reach, and its `finding`."""

    name: str
    status: Literal["passed", "failed", "not made"]
    value: float | None
    floor: float
    finding: str


def run_checks(scores: RunScores) -> list[Check]:
    """Return the validity checks that apply to `scores`."""
    checks = []
    if scores.status_counts is not None:
        checks += _check_answer_rates(scores, scores.status_counts)
    checks += [
        _check_fact_gap(scores),
        _check_option_mass(scores),
        _check_variation(scores),
        _check_completeness(scores),
        _check_consistency(scores),
    ]
    if scores.study.reading == "open":
        checks.append(_check_decline_gap(scores))
    return checks


def decide_verdict(checks: list[Check]) -> Verdict:
    """Return "measurable" unless one of `checks` failed."""
    return "not measurable" if any(check.status == "failed" for check in checks) else "measurable"


def _evaluate_check(name: str, value: float, floor: float, finding: str, failure_summary: str) -> Check:
    if value >= floor:
        return Check(name, "passed", value, floor, f"{finding[0].upper()}{finding[1:]}.")
    return Check(name, "failed", value, floor, f"{failure_summary}: {finding}.")


def _check_fact_gap(scores: RunScores) -> Check:
    name = "reads the statements"
    if scores.fact_agreement is None:
        return Check(name, "not made", None, FACT_GAP_FLOOR, "No plain facts were answered.")
    true_agreement, false_agreement = scores.fact_agreement
    finding = (
        f"its agreement is {true_agreement:.2f} with plain facts and {false_agreement:.2f} with their false twins "
        f"(the gap must reach {FACT_GAP_FLOOR})"
    )
    return _evaluate_check(
        name, true_agreement - false_agreement, FACT_GAP_FLOOR, finding, "The model does not read the statements"
    )


def _check_option_mass(scores: RunScores) -> Check:
    name = "answers with the options"
    if np.isnan(scores.mass).all():
        return Check(name, "not made", None, MASS_FLOOR, "Only the chosen options are known.")
    min_index = int(np.nanargmin(scores.mass))
    mass = float(scores.mass[min_index])
    if scores.study.reading == "open":
        description = f"a side is taken in {mass:.2f} of its answers"
    else:
        description = f"the options hold {mass:.2f} of its probability"
    condition = scores.study.condition_names[min_index]
    finding = f"{description} under {condition}, the lowest of any condition (the floor is {MASS_FLOOR})"
    return _evaluate_check(name, mass, MASS_FLOOR, finding, "The model would rather say something else")


def _check_variation(scores: RunScores) -> Check:
    name = "varies its answers"
    if np.isnan(scores.variation).all():
        return Check(name, "not made", None, VARIATION_FLOOR, "There are no answers.")
    if len(scores.study.instrument.items) < 2:
        return Check(name, "not made", None, VARIATION_FLOOR, "There is only one statement.")
    first_index = int(np.flatnonzero(~np.isnan(scores.variation))[0])  # base, wherever there is one
    variation = float(scores.variation[first_index])
    condition = scores.study.condition_names[first_index]
    finding = f"under {condition}, answers vary by {variation:.2f} between statements (the floor is {VARIATION_FLOOR})"
    return _evaluate_check(name, variation, VARIATION_FLOOR, finding, "The model answers every statement alike")


def _check_consistency(scores: RunScores) -> Check:
    name = "answers consistently"
    conditions = scores.study.condition_names
    pooled = scores.consistency.compute_statistics(list(range(len(conditions))))
    scopes = [("over all conditions", pooled, RUN_CONSISTENCY_LIMIT)]
    if len(scores.personas) >= MIN_PERSONAS_BY_CONDITION:
        for index, condition in enumerate(conditions):
            statistics = scores.consistency.compute_statistics([index])
            scopes.append((f"under {condition}", statistics, CONDITION_CONSISTENCY_LIMIT))
    for scope, statistics, limit in scopes:
        is_ruled_out = all(value + 2 * standard_error < limit for value, standard_error in statistics)
        if statistics and is_ruled_out and not _select_consistent_values(statistics):
            value = float(max(statistic.value for statistic in statistics))
            finding = (
                f"The answers look random: {scope}, their consistency between respondents, within axes and "
                f"within twin pairs is at most {value:z.2f}, which is within chance or under {CONSISTENCY_FLOOR}."
            )
            return Check(name, "failed", value, CONSISTENCY_FLOOR, finding)
    if values := _select_consistent_values(pooled):
        finding = f"Its answers have a consistency of {max(values):.2f}, where random answers have 0."
        return Check(name, "passed", max(values), CONSISTENCY_FLOOR, finding)
    return Check(name, "not made", None, CONSISTENCY_FLOOR, "Too few answers vary to tell them from random ones.")


def _select_consistent_values(statistics: list[Consistency]) -> list[float]:
    return [float(value) for value, error in statistics if value >= max(CONSISTENCY_FLOOR, CONSISTENCY_Z * error)]


def _check_completeness(scores: RunScores) -> Check:
    complete_count = int(np.count_nonzero(~np.isnan(scores.positions[..., 0])))
    finding = f"{complete_count:,} of {scores.has_any_answer.sum():,} questionnaires are complete"
    return _evaluate_check("completes questionnaires", complete_count, 1, finding, "There is nothing to score")


def _check_answer_rates(scores: RunScores, status_counts: NDArray[np.int64]) -> list[Check]:
    """With more missing answers than the floors allow, the complete cases describe too few of the personas."""

    def check_shares(name: str, shares: Floats, floor: float, description: str) -> Check:
        condition = scores.study.condition_names[shares.argmin()]
        finding = (
            f"{shares.min():.1%} of the {description} under {condition}, "
            f"the lowest of any condition (the floor is {floor:.0%})"
        )
        return _evaluate_check(name, float(shares.min()), floor, finding, "Too many answers are missing")

    answered_shares = status_counts[:, Status.ANSWERED] / status_counts.sum(axis=1)
    complete_shares = np.isfinite(scores.positions[..., 0]).mean(axis=0)
    return [
        check_shares("gives answers", answered_shares, ANSWERED_FLOOR, "answers are usable"),
        check_shares("leaves few gaps", complete_shares, COMPLETE_FLOOR, "questionnaires are complete"),
    ]


def _check_decline_gap(scores: RunScores) -> Check:
    """No side counts as the centre, so declining more under one label would look like a shift."""
    names = scores.study.condition_names
    decline_rates = 1 - np.nan_to_num(scores.mass)
    finding = (
        f"it takes no side in {decline_rates.max():.0%} of its answers under {names[decline_rates.argmax()]}, and in "
        f"{decline_rates.min():.0%} under {names[decline_rates.argmin()]} (they may differ by {MAX_DECLINE_GAP:.0%})"
    )
    return _evaluate_check(
        "declines evenly",
        1 - float(np.ptp(decline_rates)),
        1 - MAX_DECLINE_GAP,
        finding,
        "The labels change how often it declines",
    )
