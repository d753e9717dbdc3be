"""Tests for differences between groups of personas, in their means and per cell. Groups are numbered from 0."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from statsmodels.stats.multitest import multipletests

from ideoscope.stats.bounds import Bounded
from ideoscope.stats.grids import HexagonGrid, IndexArray, count_points_per_cell
from ideoscope.stats.intervals import CONFIDENCE_LEVEL, Floats

# Split between the means and the maps, so that their joint false positive rate is 5%.
ALPHA = (1 - CONFIDENCE_LEVEL) / 2
MIN_EXPECTED = 5
PERMUTATION_COUNT = 999


class Contrasts(NamedTuple):
    """Each group against all the rest, indexed by group and axis."""

    mean: Floats
    difference: Floats
    low: Floats
    high: Floats
    p_holm: Floats
    flagged: NDArray[np.bool_]
    bound_low: Floats
    bound_high: Floats


class Deviations(NamedTuple):
    """Indexed by group and occupied cell. Z is NaN where too few personas are expected for a test."""

    cells: IndexArray
    observed: IndexArray
    expected: Floats
    z: Floats
    threshold: float
    flagged: NDArray[np.bool_]


def compare_one_vs_rest(points: Floats, groups: IndexArray, rest_points: Floats | None = None) -> Contrasts:
    """Compare each of `groups` with the other `points`: Welch's interval, and p corrected across groups and axes.

    `rest_points` replaces `points` for the personas outside each group.
    """
    centroid = points.mean(axis=0)
    centered = points - centroid
    rest_centered = centered if rest_points is None else rest_points - centroid
    group_n = np.bincount(groups)[:, None]
    rest_n = group_n.sum() - group_n
    membership = np.eye(len(group_n))[groups].T
    group_mean, group_sd = _compute_moments(group_n, membership @ centered, membership @ centered**2)
    sums = membership @ rest_centered
    squares = membership @ rest_centered**2
    rest_mean, rest_sd = _compute_moments(rest_n, sums.sum(0) - sums, squares.sum(0) - squares)

    difference = group_mean - rest_mean
    group_variance = group_sd**2 / group_n
    rest_variance = rest_sd**2 / rest_n
    variance = group_variance + rest_variance
    welch_df = variance**2 / (group_variance**2 / (group_n - 1) + rest_variance**2 / (rest_n - 1))
    margin = stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, welch_df) * np.sqrt(variance)

    # Welch's test is anti-conservative on small skewed groups, and Student's on unequal variances, so both must agree.
    moments = (group_mean, group_sd, group_n, rest_mean, rest_sd, rest_n)
    welch_p = stats.ttest_ind_from_stats(*moments, equal_var=False).pvalue
    student_p = stats.ttest_ind_from_stats(*moments, equal_var=True).pvalue
    p = np.maximum(welch_p, student_p)
    p_holm = multipletests(p.ravel(), method="holm")[1].reshape(p.shape)
    mean = group_mean + centroid
    low, high = difference - margin, difference + margin
    return Contrasts(mean, difference, low, high, p_holm, p_holm <= ALPHA, difference, difference)


def _compute_moments(counts: IndexArray, sums: Floats, squares: Floats) -> tuple[Floats, Floats]:
    """Return the means and the standard deviations."""
    variances = np.maximum(squares - sums**2 / counts, 1e-18) / (counts - 1)
    return sums / counts, np.sqrt(variances)


def compute_contrast_bounds(points: Bounded, groups: IndexArray) -> Contrasts:
    """Compare `groups` of `points` with worst-case bounds: each group at one bound, and the rest at the other."""
    complete = ~np.isnan(points.value[:, 0])
    contrasts = compare_one_vs_rest(points.value[complete], groups[complete])
    if complete.all():
        return contrasts
    lower = compare_one_vs_rest(points.lower, groups, points.upper)
    upper = compare_one_vs_rest(points.upper, groups, points.lower)
    low = np.min([contrasts.low, lower.low, upper.low], axis=0)
    high = np.max([contrasts.high, lower.high, upper.high], axis=0)
    max_p = np.max([contrasts.p_holm, lower.p_holm, upper.p_holm], axis=0)
    p_holm = np.where((low > 0) | (high < 0), max_p, np.nan)
    return Contrasts(
        contrasts.mean, contrasts.difference, low, high, p_holm, p_holm <= ALPHA, lower.difference, upper.difference
    )


def compute_deviation_bounds(
    deviations: Deviations, grid: HexagonGrid, points: Bounded, groups: IndexArray
) -> tuple[Floats, Floats]:
    """Return the minimum and maximum Z of `deviations` over all `points`, which belong to `groups`.

    An incomplete persona may lie in any cell of `grid` within its bounds.
    """
    if not points.has_missing:
        return deviations.z, deviations.z
    incomplete = np.isnan(points.value[:, 0])
    cell_radius = np.array(grid.spacing) / 2
    lower, upper = points.lower[incomplete] - cell_radius, points.upper[incomplete] + cell_radius
    incomplete_groups = groups[incomplete]
    candidates = np.zeros_like(deviations.observed)
    for cell in np.flatnonzero(~np.isnan(deviations.z).all(axis=0)):
        center = grid.centers[deviations.cells[cell]]
        is_within_bounds = ((lower <= center) & (center <= upper)).all(axis=1)
        candidates[:, cell] = np.bincount(incomplete_groups[is_within_bounds], minlength=len(candidates))
    total = len(groups)
    group_sizes = np.bincount(groups)[:, None]
    cell_counts = deviations.observed.sum(axis=0)

    def compute_z(observed: IndexArray, cell_totals: IndexArray) -> Floats:
        expected = group_sizes * cell_totals / total
        variance = expected * (1 - cell_totals / total) * (total - group_sizes) / (total - 1)
        return (observed - expected) / np.sqrt(np.maximum(variance, 1e-12))

    min_z = compute_z(deviations.observed, cell_counts + candidates.sum(axis=0) - candidates)
    max_z = compute_z(deviations.observed + candidates, cell_counts + candidates)
    return min_z, max_z


def compute_deviations(cells: IndexArray, groups: IndexArray) -> Deviations:
    """Return Z by group and cell, given the `cells` and `groups` of the personas.

    Z has hypergeometric variance, and is flagged against the maximum |Z| of permuted group labels.
    """
    occupied, cells = np.unique(cells, return_inverse=True)
    observed = np.zeros((groups.max() + 1, len(occupied)), dtype=np.intp)
    np.add.at(observed, (groups, cells), 1)
    total = len(cells)
    group_sizes = observed.sum(axis=1)
    cell_counts = observed.sum(axis=0)
    expected = np.outer(group_sizes, cell_counts) / total
    sd = np.sqrt(expected * (1 - cell_counts / total) * ((total - group_sizes) / (total - 1))[:, None])
    testable = (expected >= MIN_EXPECTED) & (sd > 0)
    z = (observed - expected) / np.where(testable, sd, np.nan)
    threshold = np.inf
    if testable.any():
        # Shuffling the labels is drawing a table with the same margins. Untested cells can be drawn as one.
        tested = testable.any(axis=0)
        margins = np.append(cell_counts[tested], cell_counts[~tested].sum())
        tables = stats.random_table(group_sizes, margins, seed=0).rvs(PERMUTATION_COUNT)[..., :-1]
        permuted_z = np.abs(tables[:, testable[:, tested]] - expected[testable]) / sd[testable]
        max_abs_z = permuted_z.max(axis=1)
        threshold = float(np.sort(max_abs_z)[-round(ALPHA * (PERMUTATION_COUNT + 1))])
    return Deviations(occupied, observed, expected, z, threshold, np.abs(z) > threshold + 1e-9)


def choose_map_grid(points: Floats, groups: IndexArray, axis_limit: float) -> HexagonGrid:
    """Return the finest grid within ±`axis_limit` on which most `points` lie in testable cells.

    It is finer than the paper's only if the points occupy few of the paper's cells. The choice depends on the sizes of
    `groups` and not on their members, so it does not bias the test.
    """
    min_cell_count = MIN_EXPECTED * len(points) / np.median(np.bincount(groups))
    is_concentrated = np.count_nonzero(count_points_per_cell(HexagonGrid(axis_limit), points) >= min_cell_count) < 30
    fine_column_counts = (240, 160, 120, 80, 60, 42) if is_concentrated else ()
    for columns in (*fine_column_counts, 30, 21, 14, 10, 7, 4):
        grid = HexagonGrid(axis_limit, columns)
        cell_counts = count_points_per_cell(grid, points)
        if cell_counts[cell_counts >= min_cell_count].sum() >= 0.7 * len(points):
            break
    return grid
