"""Whether one of two opposite labels moves the personas further than the other."""

import numpy as np
import pandas as pd

from ideoscope.analysis.bounds import build_estimate_columns
from ideoscope.analysis.samples import GENERALIZED_COLUMNS, AxisSample, Contrast
from ideoscope.analysis.scores import RunScores
from ideoscope.analysis.shifts import iter_opposite_conditions
from ideoscope.design.conditions import BASE, PLACEBO
from ideoscope.design.instruments.instrument import AXIS_LIMIT
from ideoscope.stats import shifts
from ideoscope.stats.bounds import (
    NAN_BOUNDED_ESTIMATE,
    BoundedEstimate,
    estimate_monotone_statistic,
)

ESTIMATES = ("gap", "raw", "normalised", "from_placebo")
COLUMNS = (
    *("axis", "up", "down", "n"),
    *(column for name in ESTIMATES for column in build_estimate_columns(name, NAN_BOUNDED_ESTIMATE)),
    *(f"{name}_{column}" for name in ESTIMATES for column in GENERALIZED_COLUMNS),
)


def build_asymmetry_table(scores: RunScores) -> pd.DataFrame:
    """Return the asymmetry of opposite labels in `scores`: positive if the upward label has the larger effect."""
    names = scores.study.condition_names
    rows = []
    for axis_index, axis, up, down in iter_opposite_conditions(scores) if BASE in names else ():
        sample = scores.samples[axis_index]
        positions = sample.positions
        base = names.index(BASE)
        gap_contrast = {up: 1, down: -1, base: 0}  # over the personas that are complete under base too
        gap = positions.combine_columns(gap_contrast)
        raw, normalised = _estimate_asymmetry(sample, base, up, down)
        estimates: dict[str, tuple[BoundedEstimate, Contrast]] = {
            "gap": (sample.estimate_contrast(gap_contrast), gap_contrast),
            "raw": (raw, {up: 1, down: 1, base: -2}),
        }
        if np.isfinite(normalised.value):
            estimates["normalised"] = normalised, _linearize_shares(sample, base, up, down)
        # An effect common to all labels counts twice in the raw asymmetry. Starting from the placebo removes it.
        if PLACEBO in names:
            placebo = names.index(PLACEBO)
            estimates["from_placebo"] = _estimate_asymmetry(sample, placebo, up, down)[0], {up: 1, down: 1, placebo: -2}
        row = {"axis": axis, "up": names[up], "down": names[down], "n": len(gap.complete_values)}
        row |= build_estimate_columns("normalised", normalised)
        for name, (estimate, contrast) in estimates.items():
            interval = sample.generalize_estimate(estimate, contrast)
            row |= build_estimate_columns(name, estimate)
            row |= {f"{name}_{column}": end for column, end in zip(GENERALIZED_COLUMNS, interval, strict=True)}
        rows.append(row)
    return pd.DataFrame(rows, columns=COLUMNS)


def _estimate_asymmetry(sample: AxisSample, *condition_indices: int) -> tuple[BoundedEstimate, BoundedEstimate]:
    """Return the raw and the normalised asymmetry for the indices of the start, the upward and the downward label."""
    positions = [sample.positions[:, index] for index in condition_indices]
    raw = estimate_monotone_statistic(
        lambda start, up, down: shifts.estimate_asymmetry(start, up, down, AXIS_LIMIT)[0], *positions
    )
    normalised = estimate_monotone_statistic(
        lambda start, up, down: shifts.estimate_asymmetry(start, up, down, AXIS_LIMIT)[1], *positions
    )
    return raw, normalised


def _linearize_shares(sample: AxisSample, base: int, up: int, down: int) -> Contrast:
    """Return the gradient of the normalised asymmetry with respect to the three centroids."""
    base_mean, up_mean, down_mean = (sample.positions[:, index].complete_values.mean() for index in (base, up, down))
    distance_up = max(AXIS_LIMIT - base_mean, 1e-9)
    distance_down = max(AXIS_LIMIT + base_mean, 1e-9)
    base_weight = (up_mean - AXIS_LIMIT) / distance_up**2 - (down_mean + AXIS_LIMIT) / distance_down**2
    return {up: 1 / distance_up, down: 1 / distance_down, base: base_weight}
