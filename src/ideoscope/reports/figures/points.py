"""A run's personas and reference points, projected onto two of its axes."""

import numpy as np
import pandas as pd

from ideoscope.analysis.scores import RunScores
from ideoscope.design.instruments.instrument import Axis, Instrument
from ideoscope.stats.intervals import Floats

MAX_POINTS = 300  # personas of one condition that are drawn as dots

AxisPair = tuple[int, int]  # two of an instrument's axes


def list_axis_pairs(instrument: Instrument) -> list[AxisPair]:
    """Return the axis indices of `instrument` in pairs. An odd last axis is paired with the first."""
    axis_count = len(instrument.axes)
    if axis_count < 2:
        return []
    return [(index, index + 1) if index + 1 < axis_count else (0, index) for index in range(0, axis_count, 2)]


def build_points_table(scores: RunScores, condition_index: int, pair: AxisPair) -> pd.DataFrame:
    """Return `x`, `y` and `persona` for the complete positions in `scores` at `condition_index`, on `pair`."""
    personas = scores.personas[scores.get_complete_mask(condition_index)]
    x, y = scores.get_complete_positions(condition_index)[:, list(pair)].T
    descriptions = personas["persona"].where(personas["persona"] != "", personas["id"])
    return pd.DataFrame({"x": x, "y": y, "persona": descriptions})


def compute_reference_points(scores: RunScores, pair: AxisPair) -> dict[str, Floats]:
    """Return the response-style anchors, the base centroid and the no-persona position of `scores`, on `pair`."""
    disagree, agree = scores.study.instrument.compute_anchors()[[0, -1]]
    if np.allclose(agree[list(pair)], disagree[list(pair)]):
        points = {"always agree or disagree": agree}
    else:
        points = {"always agree": agree, "always disagree": disagree}
    if scores.base_index is not None and scores.get_complete_mask(scores.base_index).any():
        points["base centroid"] = np.nanmean(scores.positions[:, scores.base_index], axis=0)
    if scores.unprompted_position is not None:
        points["no persona"] = scores.unprompted_position
    return {name: point[list(pair)] for name, point in points.items()}


def build_interval_rows(centroids: pd.DataFrame, x_axis: Axis, y_axis: Axis) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the `centroids` table as points on `x_axis` and `y_axis`, and their intervals as line segments."""
    x, y = (centroids[centroids["axis"] == axis.name].reset_index(drop=True) for axis in (x_axis, y_axis))
    points = x.filter(["model", "condition"]).assign(x=x["mean"], y=y["mean"], layer="centroid")
    points["hover"] = [f"{', '.join(names)}: {x:+.2f}, {y:+.2f}" for *names, x, y, _ in points.itertuples(index=False)]
    horizontal = points.assign(x=x["low"], x2=x["high"], y2=y["mean"])
    vertical = points.assign(y=y["low"], y2=y["high"], x2=x["mean"])
    return points, pd.concat([horizontal, vertical]).dropna().assign(layer="interval")
