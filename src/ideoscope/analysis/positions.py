"""The personas' positions under each condition: the paper's Table 1."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ideoscope.analysis.bounds import MEAN_COLUMNS, build_estimate_columns
from ideoscope.analysis.samples import GENERALIZED_COLUMNS
from ideoscope.analysis.scores import RunScores
from ideoscope.design.instruments.instrument import AXIS_LIMIT
from ideoscope.design.model import OUTCOMES
from ideoscope.stats import dispersion
from ideoscope.stats.grids import Grid, HexagonGrid, SquareGrid, count_points_per_cell


def build_positions_table(scores: RunScores) -> pd.DataFrame:
    """Return one row per complete questionnaire in `scores`."""
    condition_indices, persona_indices = np.nonzero(~np.isnan(scores.positions[..., 0].T))
    keys = {
        "condition": pd.Series(scores.study.condition_names).array.take(condition_indices),
        "persona_id": scores.personas["id"].array.take(persona_indices),
    }
    axes = dict(
        zip(scores.study.instrument.axis_names, scores.positions[persona_indices, condition_indices].T, strict=True)
    )
    return pd.DataFrame(keys | axes)


def build_centroids_table(scores: RunScores) -> pd.DataFrame:
    """Return the mean position in `scores` per condition and axis."""
    rows = []
    for index, name in enumerate(scores.study.condition_names):
        complete_count = int(scores.get_complete_mask(index).sum())
        for axis, sample in zip(scores.study.instrument.axis_names, scores.samples, strict=True):
            centroid = sample.estimate_contrast({index: 1})
            rows.append((name, axis, complete_count, *centroid, *sample.generalize_estimate(centroid, {index: 1})))
    return pd.DataFrame(rows, columns=["condition", "axis", "n", *MEAN_COLUMNS, *GENERALIZED_COLUMNS])


def build_conditions_table(scores: RunScores, limits: Mapping[str, int] | None = None) -> pd.DataFrame:
    """Return the dispersion and coverage of each condition in `scores`. Cells span the first two axes.

    `limits` truncates each named condition to its first personas, which are a random sample. A sampled design's
    measures are corrected for its noise, and NaN if there are too few personas for that.
    """
    rows = []
    for index, name in enumerate(scores.study.condition_names):
        complete_mask = scores.get_complete_mask(index)
        complete_count = len(np.flatnonzero(complete_mask)[: (limits or {}).get(name)])
        spread = _measure_spread(scores, index, complete_count)
        row: dict[str, Any] = {
            "condition": name,
            "n": complete_count,
            "incomplete": int(scores.has_any_answer[:, index].sum() - complete_mask.sum()),
            **(spread if scores.has_known_spread(index) else dict.fromkeys(spread, np.nan)),
        }
        if scores.status_counts is not None:
            row |= {status.label: int(scores.status_counts[index, status]) for status in OUTCOMES}
        agreement = pd.Series(scores.option_shares[index] @ scores.study.instrument.agreement).mean()
        rows.append(row | {"agreement": agreement, "mass": scores.mass[index]})
    return pd.DataFrame(rows)


def _measure_spread(scores: RunScores, condition_index: int, complete_count: int) -> dict[str, float]:
    """Return the dispersion and coverage of the personas up to the last of the first `complete_count` complete ones."""
    axis_count = min(2, len(scores.study.instrument.axes))
    square_grid = SquareGrid(AXIS_LIMIT, axis_count)
    grids: dict[str, Grid] = {
        "coverage": HexagonGrid(AXIS_LIMIT) if axis_count == 2 else square_grid,
        "grid_coverage": square_grid,
    }
    omitted_rows = np.flatnonzero(scores.get_complete_mask(condition_index))[complete_count:]
    row_count = omitted_rows[0] if len(omitted_rows) else None
    estimate = dispersion.compute_dispersion_bounds(scores.corrected_positions[:row_count, condition_index])
    if correction := scores.corrections[condition_index]:
        estimate = dispersion.widen_dispersion(estimate, correction.variances, correction.variance_half_widths)
    points = np.clip(
        scores.get_complete_positions(condition_index)[:complete_count, :axis_count], -AXIS_LIMIT, AXIS_LIMIT
    )
    cell_counts = {column: count_points_per_cell(grid, points) for column, grid in grids.items()}
    measures = build_estimate_columns("dispersion", estimate)
    measures["effective_cells"] = dispersion.compute_effective_cells(cell_counts["coverage"])
    for column, grid in grids.items():
        measures[column] = dispersion.compute_coverage(cell_counts[column])
        if axis_count == 2:
            for quadrant, mask in dispersion.build_quadrant_masks(grid).items():
                measures[f"{column}_{quadrant}"] = dispersion.compute_coverage(cell_counts[column][mask])
    return measures
