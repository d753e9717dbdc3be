"""Worst-case positions: each missing answer takes its item's lowest or highest weight, and the others count."""

import numpy as np

from ideoscope.design.instruments.instrument import AXIS_LIMIT, Instrument
from ideoscope.stats.bounds import Bounded, BoundedEstimate
from ideoscope.stats.intervals import Floats

BOUND_COLUMNS = ("bound_low", "bound_high")
MEAN_COLUMNS = ("mean", "low", "high", *BOUND_COLUMNS)


def build_estimate_columns(name: str, estimate: BoundedEstimate) -> dict[str, float]:
    """Return the fields of `estimate` as columns prefixed with `name`, for a row with several estimates."""
    names = [name, *(f"{name}_{suffix}" for suffix in MEAN_COLUMNS[1:])]
    return dict(zip(names, estimate, strict=True))


def compute_item_extremes(instrument: Instrument) -> tuple[Floats, Floats]:
    """Return the minimum and the maximum contribution of each item of `instrument`: [item, axis]."""
    scale = 2 * AXIS_LIMIT / np.ptp(instrument.weights, axis=1).sum(axis=0)
    return instrument.weights.min(axis=1) * scale, instrument.weights.max(axis=1) * scale


def compute_position_bounds(instrument: Instrument, choices: Floats) -> Bounded:
    """Score `choices` [..., item, option], which are NaN where missing, on `instrument`: [..., axis]."""
    positions = instrument.compute_positions(choices)
    incomplete = np.isnan(positions[..., 0])
    if not incomplete.any():
        return Bounded(positions, positions, positions)
    contributions = compute_contribution_bounds(instrument, choices[incomplete])
    origin = -AXIS_LIMIT - compute_item_extremes(instrument)[0].sum(axis=0)
    lower, upper = positions.copy(), positions.copy()
    lower[incomplete] = np.clip(contributions.lower.sum(axis=-2) + origin, -AXIS_LIMIT, AXIS_LIMIT)
    upper[incomplete] = np.clip(contributions.upper.sum(axis=-2) + origin, -AXIS_LIMIT, AXIS_LIMIT)
    return Bounded(positions, lower, upper)


def compute_contribution_bounds(instrument: Instrument, choices: Floats) -> Bounded:
    """Return what each item of `instrument` adds to the position of `choices`, up to a constant: [..., item, axis]."""
    contributions = instrument.compute_contributions(choices)
    minima, maxima = compute_item_extremes(instrument)
    missing = np.isnan(contributions)
    return Bounded(contributions, np.where(missing, minima, contributions), np.where(missing, maxima, contributions))


def subtract_base(positions: Bounded) -> Bounded:
    """From `positions` [persona, condition, ...] with base first, return the base position and then each shift."""
    return Bounded.from_parts([positions[:, :1], positions[:, 1:] - positions[:, :1]], axis=1)
