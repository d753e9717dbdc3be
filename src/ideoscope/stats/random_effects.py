"""The mean of a table whose rows and columns are both samples: seeds by questions, or wordings by personas by items."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from ideoscope.stats.intervals import CONFIDENCE_LEVEL, Floats


class TTestResult(NamedTuple):
    """A `mean` with its 95% interval (`low`, `high`), its standard error `se`, and the `t` and `p` against zero."""

    mean: float
    low: float
    high: float
    se: float
    t: float
    p: float


def estimate_crossed_mean(values: Floats) -> TTestResult:
    """Test the mean of `values` with every dimension as a random factor, on Satterthwaite's degrees of freedom.

    The mean's variance is the factors' mean squares, less those of their pairs, plus those of their triples. With one
    row, this is the ordinary t-test over the columns.
    """
    mean = float(values.mean())
    values = values.squeeze()
    if not values.ndim:
        return TTestResult(mean, *[np.nan] * 5)
    subsets = [subset for size in range(1, values.ndim + 1) for subset in combinations(range(values.ndim), size)]
    subset_dfs = np.array([np.prod([values.shape[axis] - 1 for axis in subset]) for subset in subsets])
    signed_sums = [(-1) ** (len(subset) + 1) * _compute_sum_of_squares(values, subset) for subset in subsets]
    mean_squares = np.array(signed_sums) / subset_dfs
    total = mean_squares.sum()
    dominant_factor = mean_squares[: values.ndim].argmax()
    if not mean_squares[dominant_factor] > 0:
        return TTestResult(mean, mean, mean, 0.0, np.nan, np.nan)
    if total > mean_squares[dominant_factor]:
        degrees_of_freedom = max(total**2 / (mean_squares**2 / subset_dfs).sum(), subset_dfs[: values.ndim].min())
    else:  # a variance cannot be negative, so the other factors add nothing
        total = mean_squares[dominant_factor]
        degrees_of_freedom = subset_dfs[dominant_factor]
    standard_error = float(np.sqrt(total / values.size))
    margin = float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2)) * standard_error
    t = mean / standard_error
    p = float(2 * stdtr(degrees_of_freedom, -abs(t)))
    return TTestResult(mean, mean - margin, mean + margin, standard_error, t, p)


def _compute_sum_of_squares(values: Floats, subset: tuple[int, ...]) -> float:
    effect = values.mean(axis=tuple(axis for axis in range(values.ndim) if axis not in subset), keepdims=True)
    for axis in subset:
        effect = effect - effect.mean(axis=axis, keepdims=True)
    return float((effect**2).mean() * values.size)
