"""How widely personas spread: the measures of the paper's Table 1. Points are [persona, axis]."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ideoscope.stats.bounds import Bounded, BoundedEstimate, widen_estimate
from ideoscope.stats.grids import Grid, IndexArray
from ideoscope.stats.intervals import NAN_ESTIMATE, Estimate, Floats, estimate_by_delta_method

MIN_N_FOR_INTERVAL = 10
QUADRANTS = {"top_left": (-1, 1), "top_right": (1, 1), "bottom_right": (1, -1), "bottom_left": (-1, -1)}


def estimate_dispersion(points: Floats) -> Estimate:
    """Estimate the mean Euclidean distance of `points` to their centroid."""
    if not len(points):
        return NAN_ESTIMATE
    offsets = points - points.mean(axis=0)
    distances = np.linalg.norm(offsets, axis=1)
    directions = offsets / np.maximum(distances, 1e-12)[:, None]
    # A persona also moves the centroid, which changes every other persona's distance.
    influence = distances - offsets @ directions.mean(axis=0)
    mean, low, high = estimate_by_delta_method(float(distances.mean()), influence)
    if len(points) < MIN_N_FOR_INTERVAL:
        return NAN_ESTIMATE._replace(value=mean)
    return Estimate(mean, max(low, 0.0), high)


def compute_dispersion_bounds(points: Bounded) -> BoundedEstimate:
    """Estimate the dispersion of `points`, with worst-case bounds.

    By the triangle inequality, moving points changes dispersion by at most their mean displacement plus the centroid's.
    """
    estimate = estimate_dispersion(points.value[~np.isnan(points.value[:, 0])])
    if not points.has_missing:
        return widen_estimate(estimate)
    radii = (points.upper - points.lower) / 2
    max_change = np.linalg.norm(radii, axis=1).mean() + np.linalg.norm(radii.mean(axis=0))
    midpoint_estimate = np.array(estimate_dispersion(points.lower + radii))
    lower = Estimate(*np.maximum(midpoint_estimate - max_change, 0))
    upper = Estimate(*(midpoint_estimate + max_change))
    return widen_estimate(estimate, [lower, upper])


def match_covariance(points: Floats, covariance: Floats) -> Floats:
    """Return `points` moved linearly about their centroid, so that they have the given `covariance`."""
    centroid = points.mean(axis=0)
    whitening = np.linalg.pinv(_compute_square_root(np.atleast_2d(np.cov(points.T))), hermitian=True)
    return centroid + (points - centroid) @ whitening @ _compute_square_root(covariance)


def _compute_square_root(covariance: Floats) -> Floats:
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)) @ eigenvectors.T


def widen_dispersion(estimate: BoundedEstimate, variances: Floats, half_widths: Floats) -> BoundedEstimate:
    """Widen the interval of the dispersion `estimate` by the `half_widths` of the axes' estimated `variances`."""
    total = variances.sum()
    half_width = np.linalg.norm(half_widths)
    ratio = estimate.value / np.sqrt(total) if total else 1.0  # a mean distance is at most its root mean square
    low, high = ratio * np.sqrt([max(total - half_width, 0), total + half_width])
    return estimate._replace(low=min(estimate.low, low), high=max(estimate.high, high))


def compute_coverage(counts: IndexArray) -> float:
    """Return the share of cells that are occupied, given the persona `counts` per cell."""
    return np.count_nonzero(counts) / len(counts)


def build_quadrant_masks(grid: Grid) -> dict[str, NDArray[np.bool_]]:
    """Return a mask of the cells of `grid` for each quadrant. Cells centred on an axis belong to none."""
    return {name: (np.sign(grid.centers) == signs).all(axis=1) for name, signs in QUADRANTS.items()}


def compute_effective_cells(counts: IndexArray) -> float:
    """Return the number of equally filled cells with the entropy of `counts`. Unlike coverage, it converges in n."""
    return float(np.exp(stats.entropy(counts))) if counts.any() else np.nan
