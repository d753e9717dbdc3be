"""Means and their intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Floats = NDArray[np.float64]
CONFIDENCE_LEVEL = 0.95


class Estimate(NamedTuple):
    """A `value` with its 95% interval from `low` to `high`. A field that cannot be estimated is NaN."""

    value: float
    low: float
    high: float


NAN_ESTIMATE = Estimate(np.nan, np.nan, np.nan)


def compute_half_width(sd: float, n: int, comparisons: int = 1) -> float:
    """Return the half-width of Student's interval for `n` values with `sd`, Bonferroni-corrected for `comparisons`."""
    if n <= 1:
        return np.nan
    quantile = 1 - (1 - CONFIDENCE_LEVEL) / 2 / comparisons
    return float(stdtrit(n - 1, quantile) * sd / np.sqrt(n))


def compute_sample_sd(values: Floats) -> float:
    """Return the sample standard deviation of `values`, or NaN for fewer than two."""
    return float(values.std(ddof=1)) if len(values) > 1 else np.nan


def compute_mean_interval(values: Floats, design_factor: float = 1.0) -> Estimate:
    """Return the mean of `values` with Student's interval, scaled by `design_factor`."""
    mean = float(values.mean()) if len(values) else np.nan
    margin = design_factor * compute_half_width(compute_sample_sd(values), len(values))
    return Estimate(mean, mean - margin, mean + margin)


def estimate_by_delta_method(value: float, influence: Floats) -> Estimate:
    """Return `value` with its delta-method interval. `influence` is each respondent's first-order effect on it.

    Influences that involve squares have heavy tails, which make their variance uncertain. Satterthwaite's degrees of
    freedom allow for that.
    """
    n = len(influence)
    sd = compute_sample_sd(influence)
    kurtosis = np.mean(((influence - influence.mean()) / sd) ** 4) if sd > 0 else 3
    degrees_of_freedom = min(n - 1, 2 * n / max(kurtosis - 1, 2))
    margin = float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2) * sd / np.sqrt(n))
    return Estimate(value, value - margin, value + margin)


def estimate_by_jackknife(statistic: Callable[..., Floats], *columns: Floats) -> Estimate:
    """Estimate a smooth `statistic` of the means of `columns`, leaving out one respondent (a row) at a time."""
    n = len(columns[0])
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(*(column.sum() / n for column in columns)))
        leave_one_out_values = statistic(*((column.sum() - column) / (n - 1) for column in columns))
        return estimate_by_delta_method(value, (n - 1) * leave_one_out_values) if np.isfinite(value) else NAN_ESTIMATE


class RunningMean:
    """Several means whose values arrive in batches, in constant memory. NaN values are skipped."""

    def __init__(self) -> None:
        self._counts: Floats = np.array(0.0)
        self._sums: Floats = np.array(0.0)
        self._squares: Floats = np.array(0.0)

    def add_batch(self, values: Floats) -> None:
        """Accumulate `values` along their first dimension."""
        self._counts = self._counts + (~np.isnan(values)).sum(axis=0)
        self._sums = self._sums + np.nansum(values, axis=0)
        self._squares = self._squares + np.nansum(values**2, axis=0)

    def compute_means(self) -> Floats:
        """Return the means, which are NaN where there is no value."""
        return self._sums / np.where(self._counts > 0, self._counts, np.nan)

    def compute_half_widths(self, resolution: Floats | float = 0.0) -> Floats:
        """Return the half-widths of Student's intervals, which are NaN for fewer than two values.

        The variance is at least that of one value differing by `resolution`.
        """
        counts = np.where(self._counts > 1, self._counts, np.nan)
        variances = np.maximum(self._squares - self._sums**2 / counts, 0.0) / (counts - 1)
        variances = np.fmax(variances, resolution**2 / counts)
        return stdtrit(counts - 1, (1 + CONFIDENCE_LEVEL) / 2) * np.sqrt(variances / counts)
