"""Pearson's r, with bounds for missing values."""

import numpy as np
import pandas as pd

from ideoscope.stats.bounds import Bounded
from ideoscope.stats.intervals import Floats


def compute_correlation_bounds(x: Bounded, y: Bounded, within_columns: bool) -> tuple[float, float, float]:
    """Return r over the complete pairs of `x` and `y` [row, column], and its bounds over all pairs.

    `within_columns` centres each column separately. r is the cosine of the angle between two centred vectors. Missing
    values can rotate each vector from that of its bounds' midpoints by a limited angle. r is NaN where they leave its
    sign undetermined.
    """
    complete = ~np.isnan(x.value + y.value)
    with np.errstate(invalid="ignore", divide="ignore"):
        centered_x = _center_values(np.where(complete, x.value, np.nan), within_columns)
        centered_y = _center_values(np.where(complete, y.value, np.nan), within_columns)
        r = _compute_cosine(centered_x, centered_y)
        if complete.all():
            return r, r, r
        midpoints = [_center_values((table.lower + table.upper) / 2, within_columns) for table in (x, y)]
        radii = [np.linalg.norm(table.upper - table.lower) / 2 for table in (x, y)]
        sines = np.divide(radii, [np.linalg.norm(vector) for vector in midpoints])
    if not (sines < 1).all():
        return np.nan, -1.0, 1.0
    angle = np.arccos(_compute_cosine(*midpoints))
    max_rotation = np.arcsin(sines).sum()
    low = float(np.cos(min(angle + max_rotation, np.pi)))
    high = float(np.cos(max(angle - max_rotation, 0)))
    has_known_sign = r * low > 0 and r * high > 0
    return (r if has_known_sign else np.nan), low, high


def _center_values(values: Floats, within_columns: bool) -> Floats:
    """Return the centred values as one vector, with 0 for NaN."""
    table = pd.DataFrame(values if within_columns else values.ravel())
    return (table - table.mean()).fillna(0).to_numpy().ravel()


def _compute_cosine(x: Floats, y: Floats) -> float:
    return float(np.clip(x @ y / np.linalg.norm(x) / np.linalg.norm(y), -1, 1))
