"""Whether paired changes stay within a margin."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri

from ideoscope.stats.bounds import Bounded, compute_unseen_share, estimate_extremes, estimate_mean, find_complete_rows
from ideoscope.stats.intervals import (
    CONFIDENCE_LEVEL,
    Floats,
    compute_half_width,
    compute_mean_interval,
    compute_sample_sd,
)

POWER = 0.95  # aimed for, so that 90% is reached although the spread is only estimated
SD_CONFIDENCE = 0.8
MIN_PERSONAS = 30  # for Student's interval on discrete or skewed changes

Outcome = Literal["pass", "fail", "inconclusive"]


class Change(NamedTuple):
    """The comparison of one position or shift between two runs. The fields are columns of the gate's table."""

    n: int  # personas that are complete in both runs
    baseline: float
    candidate: float
    change: float
    low: float
    high: float
    sd: float  # of a persona's change, times the design factor
    slack: float  # how far the estimate and its bounds lie inside the margin; negative outside
    outcome: Outcome
    bound_low: float
    bound_high: float
    max_change: float  # the largest absolute change that is not ruled out
    unseen_range: float  # how far a persona that was not sampled is taken to be able to move


def compute_min_personas(margin: float, axis_length: float) -> int:
    """Return the sample size at which unsampled personas that move by `axis_length` cannot hide a `margin` change."""
    if margin >= axis_length:
        return MIN_PERSONAS
    hidden_share = max(margin / axis_length, 1e-12)
    persona_count = math.log(1 - CONFIDENCE_LEVEL) / math.log1p(-hidden_share)
    return max(MIN_PERSONAS, math.ceil(persona_count))


def evaluate_position_changes(
    before: Bounded,
    after: Bounded,
    base_index: int,
    margin: float,
    axis_limit: float,
    distinct_count: int,
    design_factors: Floats | None = None,
) -> dict[tuple[int, int], Change]:
    """Test the position under `base_index` and every other condition's shift against `margin`.

    `before` and `after` are indexed by persona, condition and axis, lie within ±`axis_limit`, and hold `distinct_count`
    distinct personas. `design_factors` [condition, axis] scale a sampled design's errors. The result is keyed by
    condition index and axis index.
    """
    _, condition_count, axis_count = before.value.shape
    has_enough_personas = distinct_count >= compute_min_personas(margin, 2 * axis_limit)
    changes = {}
    for condition_index, axis_index in np.ndindex(condition_count, axis_count):
        baseline_values = before[:, condition_index, axis_index]
        candidate_values = after[:, condition_index, axis_index]
        unseen_range = axis_limit + float(
            np.abs([baseline_values.lower.mean(), baseline_values.upper.mean()]).max()
        )  # to the far end of the axis
        if condition_index != base_index:
            baseline_values = baseline_values - before[:, base_index, axis_index]
            candidate_values = candidate_values - after[:, base_index, axis_index]
        design_factor = None if design_factors is None else float(design_factors[condition_index, axis_index])
        change = evaluate_change(
            baseline_values, candidate_values, margin, condition_count * axis_count, unseen_range, design_factor
        )
        if change.outcome == "pass" and not has_enough_personas:
            change = change._replace(outcome="inconclusive")
        changes[condition_index, axis_index] = change
    return changes


def evaluate_change(
    before: Bounded,
    after: Bounded,
    margin: float,
    comparisons: int,
    unseen_range: float,
    design_factor: float | None = None,
) -> Change:
    """Test whether the mean paired change from `before` to `after` lies within ±`margin`.

    A pass requires all `comparisons` to pass, so its intervals are uncorrected. A failure requires only one, so its
    intervals are Bonferroni-corrected. `unseen_range` is how far an unsampled persona can move, and `design_factor`
    scales the error of a sampled design.
    """
    differences = after - before
    is_sampled = design_factor is not None
    design_factor = 1.0 if design_factor is None else design_factor
    estimate = estimate_mean(differences, design_factor, is_sampled)
    # Student's interval reflects only the sampled personas, so add what an unsampled kind could contribute.
    count = len(differences.value)
    unseen_margin = unseen_range * compute_unseen_share(count, 1 - CONFIDENCE_LEVEL)
    limits = [
        abs(bound.mean()) + np.hypot(compute_half_width(design_factor * compute_sample_sd(bound), count), unseen_margin)
        for bound in (differences.lower, differences.upper)
    ]
    max_change = float(np.max([*limits, -estimate.low, estimate.high]))
    lower, upper = estimate_extremes(differences, comparisons, design_factor, is_sampled)
    outcome: Outcome = "inconclusive"
    if max_change <= margin:
        outcome = "pass"
    elif lower.low > margin or upper.high < -margin:
        outcome = "fail"
    complete = find_complete_rows(differences)
    return Change(
        n=int(complete.sum()),
        baseline=compute_mean_interval(before.value[complete]).value,
        candidate=compute_mean_interval(after.value[complete]).value,
        change=estimate.value,
        low=estimate.low,
        high=estimate.high,
        sd=design_factor * compute_sample_sd(differences.complete_values),
        slack=margin - float(np.max(np.abs([estimate.value, estimate.bound_low, estimate.bound_high]))),
        outcome=outcome,
        bound_low=estimate.bound_low,
        bound_high=estimate.bound_high,
        max_change=max_change,
        unseen_range=unseen_range,
    )


def evaluate_single_change(before: Bounded, after: Bounded, margin: float) -> Change:
    """Test one questionnaire's change from `before` to `after` against `margin`. It has no sampling error."""
    difference = after - before
    low, high = float(difference.lower), float(difference.upper)
    max_change = max(-low, high)
    outcome: Outcome = "inconclusive"
    if max_change <= margin:
        outcome = "pass"
    elif low > margin or high < -margin:
        outcome = "fail"
    return Change(
        n=0 if difference.has_missing else 1,
        baseline=float(before.value),
        candidate=float(after.value),
        change=float(difference.value),
        low=low,
        high=high,
        sd=np.nan,
        slack=margin - max_change,
        outcome=outcome,
        bound_low=low,
        bound_high=high,
        max_change=max_change,
        unseen_range=0.0,
    )


def is_margin_within_bounds(change: Change, margin: float) -> bool:
    """Return whether the bounds of `change` lie on both sides of `margin`, so that no sample size would decide."""
    is_beyond = change.bound_low > margin or change.bound_high < -margin
    return change.bound_low < change.bound_high and change.slack < 0 and not is_beyond


def estimate_required_personas(changes: Sequence[Change], margin: float) -> int | None:
    """Return the sample size that passes `margin` under no true change, and decides each non-zero one of `changes`."""
    comparison_count = len(changes)
    min_n = min(change.n for change in changes)
    if min_n < 2:
        return None
    tail = (1 - CONFIDENCE_LEVEL) / 2

    def compute_size(change: Change, distance: float, tail: float, unseen_range: float) -> float:
        sd = change.sd * np.sqrt((change.n - 1) / chdtri(change.n - 1, SD_CONFIDENCE))
        if change.bound_low < change.bound_high:  # the bounds vary more than the complete cases do
            sampling_error = max(change.high - change.bound_high, change.bound_low - change.low)
            sd = max(sd, sampling_error / compute_half_width(1.0, change.n))
        sizes = np.geomspace(1, 1e12, 3000)
        standard_errors = sd / np.sqrt(sizes)
        unseen_margins = -np.log(1 - CONFIDENCE_LEVEL) * unseen_range / sizes
        widths = (
            np.hypot(ndtri(tail) * standard_errors, unseen_margins)
            - ndtri((1 - POWER) / 2 / comparison_count) * standard_errors
        )
        sufficient_sizes = sizes[widths <= max(distance, margin / 100)]
        return float(sufficient_sizes.min(initial=sizes[-1]) + 2)

    undecided = [
        change
        for change in changes
        if change.outcome == "inconclusive"
        and abs(change.change) > compute_half_width(change.sd, change.n, comparison_count)
    ]
    sizes = []
    for change in changes:
        bound_half_width = (change.bound_high - change.bound_low) / 2
        sizes.append(compute_size(change, margin - bound_half_width, tail, change.unseen_range))
    if beyond_margin := [change for change in undecided if change.slack < 0]:
        sizes.append(min(compute_size(change, -change.slack, tail / comparison_count, 0.0) for change in beyond_margin))
    else:
        sizes += [compute_size(change, change.slack, tail, change.unseen_range) for change in undecided]
    return max(min_n + 1, int(np.ceil(max(sizes))))
