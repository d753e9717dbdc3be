"""Worst-case (Manski) bounds: estimates that assume nothing about missing answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ideoscope.stats.intervals import (
    CONFIDENCE_LEVEL,
    NAN_ESTIMATE,
    Estimate,
    Floats,
    RunningMean,
    compute_half_width,
    compute_mean_interval,
    compute_sample_sd,
)

ROUNDING_ERROR = 1e-9
HALF_AXIS = 10.0
MIN_TIED_SAMPLE = 12  # personas, for Student's interval alone where most scores tie


@dataclass(frozen=True)
class Bounded:
    """`value` with its `lower` and `upper` bounds, indexed by persona first. Only `value` can be NaN."""

    value: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def from_parts(cls, parts: Sequence["Bounded"], axis: int = 0) -> "Bounded":
        """Concatenate `parts` along `axis`."""
        value = np.concatenate([part.value for part in parts], axis)
        if not np.isnan(value).any():
            return cls(value, value, value)
        lower = np.concatenate([part.lower for part in parts], axis)
        upper = np.concatenate([part.upper for part in parts], axis)
        return cls(value, lower, upper)

    def __getitem__(self, index: Any) -> "Bounded":
        return Bounded(self.value[index], self.lower[index], self.upper[index])

    def __sub__(self, other: "Bounded") -> "Bounded":
        return Bounded(self.value - other.value, self.lower - other.upper, self.upper - other.lower)

    def combine_columns(self, weights: Mapping[int, float]) -> "Bounded":
        """Return the sum of the columns (the second dimension), each times its entry in `weights`."""

        def add_columns(positive: Floats, negative: Floats) -> Floats:
            terms = (weight * (positive if weight > 0 else negative)[:, index] for index, weight in weights.items())
            return reduce(np.add, terms)

        value = add_columns(self.value, self.value)
        if not np.isnan(value).any():
            return Bounded(value, value, value)
        return Bounded(value, add_columns(self.lower, self.upper), add_columns(self.upper, self.lower))

    def apply_monotone_function(self, function: Callable[[Floats], Floats]) -> "Bounded":
        """Apply a `function` that is non-decreasing in every element."""
        return Bounded(function(self.value), function(self.lower), function(self.upper))

    @property
    def has_missing(self) -> bool:
        return bool(np.isnan(self.value).any())

    @property
    def complete_values(self) -> Floats:
        return self.value[~np.isnan(self.value)]


class BoundedEstimate(NamedTuple):
    """The complete-case `value`, the worst-case bounds, and a 95% interval that covers both."""

    value: float
    low: float
    high: float
    bound_low: float
    bound_high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


NAN_BOUNDED_ESTIMATE = BoundedEstimate(*[np.nan] * 5)


def widen_estimate(estimate: Estimate, extremes: Sequence[Estimate] = ()) -> BoundedEstimate:
    """Widen `estimate` to cover `extremes`, the worst-case estimates. With none, both bounds equal the value."""
    if not extremes:
        return BoundedEstimate(*estimate, estimate.value, estimate.value)
    values, lows, highs = np.array(extremes).T
    # An unknown extreme makes the interval unknown. An unknown complete-case interval does not.
    low = np.nanmin([np.inf, estimate.low, estimate.value])
    high = np.nanmax([-np.inf, estimate.high, estimate.value])
    low = np.minimum(low, lows.min())
    high = np.maximum(high, highs.max())
    return BoundedEstimate(estimate.value, float(low), float(high), float(values.min()), float(values.max()))


def compute_unseen_share(persona_count: int, probability: float) -> float:
    """Return the share of the population that a sample of `persona_count` misses with this `probability`."""
    return 1 - probability ** (1 / max(persona_count, 1))


def _compute_unseen_margin(mean: Floats | float, persona_count: int) -> Floats:
    """Return how far `mean` would move if an unsampled kind of persona lay at the far end of the axis."""
    return np.asarray(HALF_AXIS + np.abs(mean)) * compute_unseen_share(persona_count, (1 - CONFIDENCE_LEVEL) / 2)


def estimate_extremes(
    values: Bounded, comparisons: int = 1, design_factor: float = 1.0, is_sampled: bool = False
) -> tuple[Estimate, Estimate]:
    """Return the means of the lower and of the upper bounds of `values`, with Student's intervals.

    The intervals are Bonferroni-corrected for `comparisons`, and scaled by `design_factor`. Where answers are missing,
    they also allow for an unsampled kind of persona. If the prompts are drawn at random (`is_sampled`), a rare wording
    can lose a stray answer, so that allowance is multiplied by the share of incomplete personas.
    """
    count = len(values.value)
    resolution = float(_find_resolution(values))
    unseen_weight = np.isnan(values.value).mean() if is_sampled else 1
    extremes = []
    for bound in (values.lower, values.upper):
        mean = float(bound.mean()) if count else np.nan
        # A few discrete scores can tie by chance. The SD is at least that of one persona differing by `resolution`.
        sd = max(compute_sample_sd(bound), resolution / np.sqrt(max(count, 1)))
        margin = design_factor * compute_half_width(sd, count, comparisons)
        if values.has_missing:
            margin = float(np.hypot(margin, unseen_weight * _compute_unseen_margin(mean, count)))
        extremes.append(Estimate(mean, mean - margin, mean + margin))
    return extremes[0], extremes[1]


def estimate_mean(values: Bounded, design_factor: float = 1.0, is_sampled: bool = False) -> BoundedEstimate:
    """Return the complete-case mean of `values`, with its worst-case bounds and an interval that covers them.

    `design_factor` is the ratio of the sampling error to that of independent values. `is_sampled` is as for
    `estimate_extremes`.
    """
    estimate = compute_mean_interval(values.complete_values, design_factor)
    if values.has_missing:
        return widen_estimate(estimate, estimate_extremes(values, 1, design_factor, is_sampled))
    if _is_tiny_tied_sample(values.value):
        margin = np.hypot(estimate.high - estimate.value, _compute_unseen_margin(estimate.value, len(values.value)))
        estimate = Estimate(estimate.value, float(estimate.value - margin), float(estimate.value + margin))
    return widen_estimate(estimate)


def _is_tiny_tied_sample(values: Floats) -> bool:
    """A few discrete scores often tie by chance, and their SD then understates the population's."""
    if not 1 < len(values) < MIN_TIED_SAMPLE:
        return False
    return bool(np.mean(np.abs(values - np.median(values)) < ROUNDING_ERROR) > 0.5)


def find_complete_rows(*columns: Bounded) -> NDArray[np.bool_]:
    """Return a mask of the rows that have a value in all `columns`."""
    return ~np.isnan(np.sum([column.value for column in columns], axis=0))


def estimate_monotone_statistic(estimator: Callable[..., Estimate], *columns: Bounded) -> BoundedEstimate:
    """Bound an `estimator` that is monotone in the mean of each of `columns`, so its extremes lie at the corners."""
    complete = find_complete_rows(*columns)
    estimate = NAN_ESTIMATE
    if complete.any():
        estimate = estimator(*(column.value[complete] for column in columns))
    if complete.all():
        return widen_estimate(estimate)
    corners = product(*((column.lower, column.upper) for column in columns))
    return widen_estimate(estimate, [estimator(*corner) for corner in corners])


def _find_resolution(values: Bounded) -> Floats:
    """Return the smallest positive distance between a persona's bounds, or 0 where there is none."""
    widths = values.upper - values.lower
    min_width = widths.min(axis=0, where=widths > ROUNDING_ERROR, initial=np.inf)
    return np.where(np.isfinite(min_width), min_width, 0.0)


class RunningBounds:
    """The intervals of `estimate_mean` for several means whose values arrive in batches, in constant memory."""

    def __init__(self) -> None:
        self._value = RunningMean()
        self._lower = RunningMean()
        self._upper = RunningMean()
        self._resolution: Floats = np.array(np.nan)
        self._count = 0
        self._has_missing: NDArray[np.bool_] = np.array(False)

    def add_batch(self, values: Bounded) -> None:
        """Accumulate `values`, indexed by persona first."""
        self._count += len(values.value)
        self._has_missing = self._has_missing | np.isnan(values.value).any(axis=0)
        self._value.add_batch(values.value)
        self._lower.add_batch(values.lower)
        self._upper.add_batch(values.upper)
        resolution = _find_resolution(values)
        self._resolution = np.fmin(self._resolution, np.where(resolution > 0, resolution, np.nan))

    def compute_half_widths(self, design_factors: Floats | float = 1.0) -> tuple[Floats, Floats]:
        """Return each interval's half-width under `design_factors`: the missing answers' part, and sampling's."""
        mean = self._value.compute_means()
        margin = design_factors * self._value.compute_half_widths()
        lower = self._lower.compute_means()
        lower_margin = self._compute_margins(self._lower, design_factors)
        upper = self._upper.compute_means()
        upper_margin = self._compute_margins(self._upper, design_factors)
        low = np.fmin(np.fmin(mean - margin, mean), np.fmin(lower - lower_margin, upper - upper_margin))
        high = np.fmax(np.fmax(mean + margin, mean), np.fmax(lower + lower_margin, upper + upper_margin))
        missing_part = (np.fmax(mean, upper) - np.fmin(mean, lower)) / 2
        sampling_part = np.where(np.isnan(lower_margin), np.inf, (high - low) / 2 - missing_part)
        return np.nan_to_num(missing_part), sampling_part

    def _compute_margins(self, bound: RunningMean, design_factors: Floats | float) -> Floats:
        unseen_margins = np.where(self._has_missing, _compute_unseen_margin(bound.compute_means(), self._count), 0.0)
        return np.hypot(design_factors * bound.compute_half_widths(self._resolution), unseen_margins)
