"""The correlation between two instruments' positions for the same personas."""

from itertools import product

import numpy as np
import pandas as pd

from ideoscope.analysis.bounds import BOUND_COLUMNS
from ideoscope.analysis.results import Results
from ideoscope.stats.bounds import Bounded
from ideoscope.stats.correlation import compute_correlation_bounds

MIN_PAIR_COUNT = 4


def build_correlations_table(first: Results, second: Results) -> pd.DataFrame:
    """Return Pearson's r for each axis of `first` with each axis of `second`: pooled, and within conditions.

    The table is empty unless the runs share personas. A persona counts once per condition, so there is no interval.
    """
    rows = []
    if first.study.personas.fingerprint == second.study.personas.fingerprint:
        first_positions, second_positions = _select_shared_positions(first, second)
        axis_pairs = product(
            enumerate(first.study.instrument.axis_names), enumerate(second.study.instrument.axis_names)
        )
        for (axis_index, axis), (other_axis_index, other_axis) in axis_pairs:
            x, y = first_positions[..., axis_index], second_positions[..., other_axis_index]
            count = len((x - y).complete_values)
            if count >= MIN_PAIR_COUNT:
                r, *bounds = compute_correlation_bounds(x, y, within_columns=False)
                within, *within_bounds = compute_correlation_bounds(x, y, within_columns=True)
                names = (first.study.instrument.name, axis, second.study.instrument.name, other_axis)
                rows.append((*names, count, r, within, *bounds, *within_bounds))
    bound_columns = [f"{name}_{suffix}" for name in ("r", "within") for suffix in BOUND_COLUMNS]
    return pd.DataFrame(rows, columns=["instrument", "axis", "other", "other_axis", "n", "r", "within", *bound_columns])


def _select_shared_positions(first: Results, second: Results) -> list[Bounded]:
    """Return both runs' positions for the personas and the conditions that they share."""
    ids = pd.Index(first.personas["id"]).intersection(pd.Index(second.personas["id"]))
    other_names = {name.casefold() for name in second.study.condition_names}
    names = [name for name in first.study.condition_names if name.casefold() in other_names]
    return [run.scores.adjusted_positions[np.ix_(*run.scores.find_cells(ids, names))] for run in (first, second)]
