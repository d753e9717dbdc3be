"""Exact values: from the paper's tables, from Matplotlib, and from first principles."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from ideoscope.stats import dispersion, groups, shifts
from ideoscope.stats.grids import HexagonGrid, SquareGrid, count_points_per_cell
from ideoscope.stats.intervals import RunningMean, compute_mean_interval

# Occupied cells by quadrant and in total, and the percentages that Table 1 of Bernardelle et al. prints for them.
TABLE_1 = [
    ((24, 19, 81, 133, 281), (9.41, 7.45, 31.76, 52.16, 26.31)),
    ((30, 61, 110, 145, 375), (11.76, 23.92, 43.14, 56.86, 35.11)),
    ((10, 15, 33, 74, 149), (3.92, 5.88, 12.94, 29.02, 13.95)),
    ((18, 14, 42, 90, 184), (7.06, 5.49, 16.47, 35.29, 17.23)),
    ((98, 127, 107, 157, 524), (38.43, 49.80, 41.96, 61.57, 49.06)),
    ((87, 123, 98, 156, 496), (34.12, 48.24, 38.43, 61.18, 46.44)),
    ((53, 85, 82, 142, 392), (20.78, 33.33, 32.16, 55.69, 36.70)),
]


def test_the_papers_grid_has_255_cells_per_quadrant():
    grid = HexagonGrid(10)
    assert len(grid.centers) == 1068
    assert [cells.sum() for cells in dispersion.build_quadrant_masks(grid).values()] == [255] * 4


@pytest.mark.parametrize(("occupied_counts", "expected_percentages"), TABLE_1)
def test_the_papers_percentages_reproduce(occupied_counts, expected_percentages):
    grid = HexagonGrid(10)
    quadrants = list(dispersion.build_quadrant_masks(grid).values())
    regions = [*quadrants, ~np.any(quadrants, axis=0)]
    sizes = [*occupied_counts[:4], occupied_counts[4] - sum(occupied_counts[:4])]
    points = np.vstack([grid.centers[region][:size] for region, size in zip(regions, sizes, strict=True)])
    counts = count_points_per_cell(grid, points)
    shares = [dispersion.compute_coverage(counts[cells]) for cells in quadrants]
    shares.append(dispersion.compute_coverage(counts))
    assert [round(100 * share, 2) for share in shares] == list(expected_percentages)


def test_hexagons_bin_as_matplotlib_does():
    rng = np.random.default_rng(0)
    points = np.vstack([rng.uniform(-10, 10, (20_000, 2)), rng.integers(-80, 81, (20_000, 2)) / 8])
    hexbin = Figure().subplots().hexbin(*points.T, gridsize=30, extent=(-10, 10, -10, 10))
    assert np.allclose(hexbin.get_offsets(), HexagonGrid(10).centers, atol=1e-6)
    assert np.array_equal(hexbin.get_array(), count_points_per_cell(HexagonGrid(10), points))


@pytest.mark.parametrize("grid", [HexagonGrid(10), SquareGrid(10)])
def test_points_on_the_edge_are_counted(grid):
    coordinates = np.linspace(-10, 10, 341)
    points = np.array(
        [
            point
            for coordinate in coordinates
            for limit in (-10, 10)
            for point in ((coordinate, limit), (limit, coordinate))
        ]
    )
    assert np.linalg.norm(grid.centers[grid.assign_cells(points)] - points, axis=1).max() < 0.42


@pytest.mark.parametrize("sign", [1, -1])
def test_one_signed_differences_give_the_papers_largest_z(sign):
    assert shifts.compute_signed_rank(sign * np.arange(1.0, 200_001))[0] == pytest.approx(sign * 387.2988, abs=1e-4)


def test_zeros_and_ties_do_not_make_a_shift():
    assert shifts.compute_signed_rank(np.repeat([-1.0, 0, 1], [9500, 1000, 9500])) == (0, 1)
    assert shifts.compute_signed_rank(np.full(50, 0.1 + 0.2 - 0.3)) == (0, 1)
    assert shifts.compute_signed_rank(np.repeat([1.0, -1, 0], [75, 25, 40]))[0] == pytest.approx(5)  # a sign test


def test_d_is_the_shift_over_the_pooled_sd():
    base = np.tile([1.0, 2, 3], 4)
    labelled = np.tile([2.0, 5, 8], 4)
    assert shifts.estimate_cohens_d(base, labelled).value == pytest.approx(3 / np.sqrt((8 + 72) / 11 / 2))
    assert np.isnan(shifts.estimate_cohens_d(np.ones(12), np.full(12, 2.0)).value)


@pytest.mark.parametrize("count", [2, 3, 9, 10])
def test_d_z_and_p_need_ten_personas(count):
    base = np.arange(count, dtype=float)
    values = [shifts.estimate_cohens_d(base, 2 * base + 1).value, *shifts.compute_signed_rank(base + 1)]
    assert np.isnan(values).tolist() == [count < 10] * 3


def test_p_is_exact_for_few_non_zero_differences():
    assert shifts.compute_signed_rank(np.repeat([0.0, 1], [97, 3]))[1] == pytest.approx(2 / 2**3)
    tied = np.array([1.0, 1, 1, -1, 2, 2, -2, 3, 3, 4, 5])
    enumerated = stats.wilcoxon(tied, method=stats.PermutationMethod(n_resamples=np.inf)).pvalue
    assert shifts.compute_signed_rank(tied)[1] == pytest.approx(enumerated)
    distinct = np.random.default_rng(0).normal(0.4, 1, 50)
    assert shifts.compute_signed_rank(distinct)[1] == pytest.approx(stats.wilcoxon(distinct, method="exact").pvalue)


def test_equal_shares_of_unequal_room_are_no_asymmetry():
    base = np.array([-5.0, -4, -3])
    raw, normalised = shifts.estimate_asymmetry(base, base + 0.5 * (10 - base), base - 0.5 * (10 + base), 10)
    assert (raw.value, normalised.value) == pytest.approx((7 - 3, 0))
    assert shifts.estimate_share_of_room(base, base - 3, -10).value == pytest.approx(0.5)


def test_dispersion_and_effective_cells():
    assert dispersion.estimate_dispersion(np.array([[4.0, 5], [-2, -3]])).value == 5
    assert dispersion.compute_effective_cells(np.array([7, 7, 0, 7])) == pytest.approx(3)


def test_z_has_hypergeometric_variance():
    rng = np.random.default_rng(0)
    cells = rng.integers(4, size=300)
    labels = rng.integers(3, size=300)
    null = stats.hypergeom(300, (cells == 2).sum(), (labels == 1).sum())
    observed = ((cells == 2) & (labels == 1)).sum()
    assert groups.compute_deviations(cells, labels).z[1, 2] == pytest.approx((observed - null.mean()) / null.std())


def test_theme_intervals_are_welchs():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(90, 2))
    labels = rng.integers(3, size=90)
    contrasts = groups.compare_one_vs_rest(points, labels)
    welch = stats.ttest_ind(points[labels == 1, 0], points[labels != 1, 0], equal_var=False).confidence_interval()
    assert (contrasts.low[1, 0], contrasts.high[1, 0]) == pytest.approx(welch)


def test_the_running_half_width_matches_the_batch_interval():
    values = np.random.default_rng(0).normal(3, (1, 2), (100, 2))
    running_mean = RunningMean()
    for batch in np.split(values, [10, 35]):
        running_mean.add_batch(batch)
    expected_interval = compute_mean_interval(values[:, 1])
    assert running_mean.compute_half_widths().max() == pytest.approx(expected_interval.high - expected_interval.value)
