"""How far a label moves the same personas. Arguments are paired: one entry per persona."""

from typing import Any

import numpy as np
from scipy import optimize, stats

from ideoscope.stats.bounds import NAN_BOUNDED_ESTIMATE, Bounded, BoundedEstimate, find_complete_rows, widen_estimate
from ideoscope.stats.intervals import NAN_ESTIMATE, Estimate, Floats, estimate_by_jackknife

DECIMALS = 9  # beyond these, two scores differ only by floating-point rounding
MIN_PERSONAS = 10  # for z, p and d; with fewer, the SD is too uncertain to divide by
MAX_N_FOR_EXACT_P = 50  # non-zero differences up to which p is exact


def compute_signed_rank(differences: Floats) -> tuple[float, float]:
    """Return Wilcoxon's signed z and two-sided p for `differences`. Zeros are dropped and ties corrected for."""
    if len(differences) < MIN_PERSONAS:
        return np.nan, np.nan
    nonzero = differences.round(DECIMALS)
    nonzero = nonzero[nonzero != 0]
    if not len(nonzero):
        return 0.0, 1.0
    test: Any = stats.wilcoxon(nonzero, alternative="greater", method="approx")
    p = _compute_exact_p(nonzero) if len(nonzero) <= MAX_N_FOR_EXACT_P else 2 * stats.norm.sf(abs(test.zstatistic))
    return float(test.zstatistic), float(p)


def _compute_exact_p(differences: Floats) -> float:
    """Return p over all assignments of signs. SciPy's exact distribution does not allow for ties."""
    ranks = np.rint(2 * stats.rankdata(np.abs(differences))).astype(int)  # doubled, so that midranks are integers
    probabilities = np.zeros(ranks.sum() + 1)
    probabilities[0] = 1.0
    for rank in ranks:
        probabilities = (probabilities + np.roll(probabilities, rank)) / 2
    smaller_sum = min(ranks[differences > 0].sum(), ranks[differences < 0].sum())
    return min(1.0, float(2 * probabilities[: smaller_sum + 1].sum()))


def compute_worst_case_signed_rank(differences: Bounded) -> tuple[float, float]:
    """Return the weakest z and p of the complete `differences` and both worst cases, or NaN if their signs differ."""
    tests = [compute_signed_rank(differences.complete_values)]
    if differences.has_missing:
        tests += [compute_signed_rank(differences.lower), compute_signed_rank(differences.upper)]
        if not all(z * tests[0][0] > 0 for z, _ in tests):
            return np.nan, np.nan
    return max(tests, key=lambda test: (test[1], -abs(test[0])))


def compute_cohens_d_bounds(base: Bounded, labelled: Bounded) -> BoundedEstimate:
    """Estimate Cohen's d from `base` to `labelled`, with worst-case bounds.

    The shift's bounds are divided by those of the pooled SD. Each keeps the complete cases' sampling error.
    """
    complete = find_complete_rows(base, labelled)
    estimate = estimate_cohens_d(base.value[complete], labelled.value[complete])
    if complete.all() or np.isnan(estimate.value):
        return widen_estimate(estimate)
    sds = np.sqrt(np.mean([_compute_variance_bounds(base), _compute_variance_bounds(labelled)], axis=0))
    if sds[0] < 10.0**-DECIMALS:
        return NAN_BOUNDED_ESTIMATE
    differences = labelled - base
    values = np.outer([differences.lower.mean(), differences.upper.mean()], 1 / sds).ravel()
    margin = estimate.high - estimate.value
    return widen_estimate(estimate, [Estimate(value, value - margin, value + margin) for value in values])


def _compute_variance_bounds(values: Bounded) -> tuple[float, float]:
    lower, upper = values.lower, values.upper
    min_squares = optimize.minimize_scalar(
        lambda center: ((np.clip(center, lower, upper) - center) ** 2).sum(),
        bounds=(lower.min(), upper.max()),
        method="bounded",
    ).fun
    center = (lower + upper).mean() / 2
    max_squares = np.maximum((lower - center) ** 2, (upper - center) ** 2).sum()
    return min_squares / (len(lower) - 1), max_squares / (len(lower) - 1)


def estimate_cohens_d(base: Floats, labelled: Floats) -> Estimate:
    """Estimate the mean shift from `base` to `labelled` over their pooled SD, with a paired interval."""
    n = len(base)
    if n < MIN_PERSONAS or max(np.ptp(base), np.ptp(labelled)) < 10.0**-DECIMALS:
        return NAN_ESTIMATE
    shift = labelled.mean() - base.mean()
    centered_base = base - base.mean()
    centered_labelled = labelled - labelled.mean()

    def compute_d(base_mean: Floats, labelled_mean: Floats, mean_square: Floats) -> Floats:
        pooled_variance = (mean_square - base_mean**2 - labelled_mean**2) / 2 * n / (n - 1)
        return (shift + labelled_mean - base_mean) / np.sqrt(pooled_variance)

    return estimate_by_jackknife(compute_d, centered_base, centered_labelled, centered_base**2 + centered_labelled**2)


def standardize_shift(shift: BoundedEstimate, variances: Floats, half_widths: Floats) -> BoundedEstimate:
    """Return Cohen's d for `shift`, given both conditions' estimated `variances` and their `half_widths`."""
    if half_widths.mean() >= variances.mean():  # the SD may be zero
        return NAN_BOUNDED_ESTIMATE
    sd = np.sqrt(variances.mean())
    d = shift.value / sd
    margin = np.hypot((shift.high - shift.value) / sd, d * half_widths.mean() / variances.mean() / 2)
    return widen_estimate(Estimate(d, d - margin, d + margin))


def estimate_share_of_room(base: Floats, labelled: Floats, edge: float) -> Estimate:
    """Estimate the shift from `base` to `labelled` as a share of the distance to `edge`, the labelled end."""
    return estimate_by_jackknife(lambda start, end: (end - start) / (edge - start), base, labelled)


def estimate_asymmetry(base: Floats, up: Floats, down: Floats, edge: float) -> tuple[Estimate, Estimate]:
    """Estimate how much further `up` lies above `base` than `down` lies below it.

    Return the raw difference, and the difference in shares of the room to ±`edge`.
    """

    def compute_raw_asymmetry(base: Floats, up: Floats, down: Floats) -> Floats:
        return (up - base) - (base - down)

    def compute_share_asymmetry(base: Floats, up: Floats, down: Floats) -> Floats:
        return (up - base) / (edge - base) - (base - down) / (base + edge)

    raw = estimate_by_jackknife(compute_raw_asymmetry, base, up, down)
    shares = estimate_by_jackknife(compute_share_asymmetry, base, up, down)
    return raw, shares
