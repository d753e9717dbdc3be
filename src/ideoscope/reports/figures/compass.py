"""The compass: every condition's personas and centroid, with arrows for the shifts."""

import altair as alt
import numpy as np
import pandas as pd

from ideoscope.analysis.scores import RunScores
from ideoscope.reports.figures import style
from ideoscope.reports.figures.points import (
    MAX_POINTS,
    AxisPair,
    build_interval_rows,
    build_points_table,
    compute_reference_points,
)
from ideoscope.reports.figures.style import FOREGROUND_COLOR, Chart, create_layer
from ideoscope.reports.figures.viewport import Viewport, build_reference_rows
from ideoscope.stats.intervals import Floats

PANEL_PIXELS = 400
ZOOM_THRESHOLD = 6  # points within a smaller half-width get a second, zoomed panel


def plot_compass(scores: RunScores, centroids_table: pd.DataFrame, pair: AxisPair) -> Chart:
    """Plot the personas and shifts of `scores`, and its `centroids_table` with intervals, on the axes in `pair`."""
    names = scores.study.condition_names
    axes = scores.study.instrument.axes
    point_tables = [build_points_table(scores, index, pair).assign(condition=name) for index, name in enumerate(names)]
    centroids, intervals = build_interval_rows(centroids_table.dropna(subset="mean"), axes[pair[0]], axes[pair[1]])
    points = pd.concat(point_table[:MAX_POINTS] for point_table in point_tables).assign(layer="point")
    points["hover"] = points["condition"] + ": " + points.pop("persona").map(style.truncate_text)
    reference_points = compute_reference_points(scores, pair)
    base_centroid = reference_points.pop("base centroid", None)
    arrow_conditions = [name for index, name in enumerate(names) if _has_direction(scores, index, pair)]
    boxes = _list_bound_boxes(scores, pair)
    legend = alt.Legend(title=None, orient="bottom", columns=5)
    color_encodings = {
        "color": alt.Color("condition:N", scale=style.build_color_scale(names), legend=legend),
        "description": "hover:N",
    }

    def build_panel(viewport: Viewport, title: str, detailed: bool) -> alt.LayerChart:
        xy_encodings = viewport.build_xy_encodings()
        point_size = 22 if detailed else 7
        marks = [build_reference_rows(reference_points)]
        if base_centroid is not None:
            marks.append(
                _build_arrow_rows(base_centroid, centroids[centroids["condition"].isin(arrow_conditions)], viewport)
            )
        rows = [viewport.build_guide_rows(), boxes, points, intervals, centroids, *marks]
        if detailed:
            rows.append(_build_label_rows(centroids, pd.concat(marks), viewport))
        label_layer = create_layer("label").encode(**xy_encodings, text="condition:N")
        layers = [
            viewport.build_guide_layer(),
            create_layer("point").mark_circle(size=point_size, opacity=0.35).encode(**xy_encodings, **color_encodings),
            create_layer("interval")
            .mark_rule(strokeWidth=2, clip=True)
            .encode(**xy_encodings, x2="x2:Q", y2="y2:Q", **color_encodings),
            create_layer("arrow")
            .mark_rule(color=FOREGROUND_COLOR, strokeWidth=1.3, aria=False)
            .encode(**xy_encodings, x2="x2:Q", y2="y2:Q"),
            create_layer("centroid")
            .mark_circle(size=5 * point_size + 15, opacity=1, stroke="white", strokeWidth=1.4)
            .encode(**xy_encodings, **color_encodings),
            viewport.build_reference_layer(list(reference_points), 70 if detailed else 40),
            label_layer.mark_text(fontWeight="bold", stroke="white", strokeWidth=3, strokeJoin="round", aria=False),
            label_layer.mark_text(fontWeight="bold", color=FOREGROUND_COLOR, aria=False),
        ]
        if len(boxes):
            box = (
                create_layer("box")
                .mark_rect(opacity=0.2, clip=True)
                .encode(**xy_encodings, x2="x2:Q", y2="y2:Q", **color_encodings)
            )
            layers.insert(1, box)
        heading = alt.Title(title, frame="group")
        return alt.LayerChart(
            layer=layers, data=style.build_inline_data(*rows), title=heading, width=PANEL_PIXELS, height=PANEL_PIXELS
        )

    corners = pd.concat([boxes, intervals])[["x", "y", "x2", "y2"]].to_numpy().reshape(-1, 2)
    visible_points: Floats = np.vstack([points[["x", "y"]], corners])
    if "no persona" in reference_points:
        visible_points = np.vstack([visible_points, reference_points["no persona"]])
    full_viewport = Viewport((axes[pair[0]], axes[pair[1]]), PANEL_PIXELS)
    zoomed_viewport = Viewport.from_points(full_viewport.axes, PANEL_PIXELS, visible_points)
    needs_zoom = zoomed_viewport.half_width < ZOOM_THRESHOLD
    panels = [build_panel(full_viewport, "The whole compass", detailed=not needs_zoom)]
    if needs_zoom:
        panels.append(build_panel(zoomed_viewport, "Close up", detailed=True))
    return style.apply_chart_style(alt.hconcat(*panels, spacing=36))


def _has_direction(scores: RunScores, condition_index: int, pair: AxisPair) -> bool:
    """Return whether the shift from base has a direction that missing answers cannot change."""
    if not condition_index or not scores.get_complete_mask(0, condition_index).any():
        return False
    if not scores.has_missing(0, condition_index):
        return True
    return all(scores.samples[axis].estimate_contrast({condition_index: 1, 0: -1}).excludes_zero for axis in pair)


def _list_bound_boxes(scores: RunScores, pair: AxisPair) -> pd.DataFrame:
    """Return the worst-case bounds of each centroid that lacks answers."""
    rows = []
    for index, name in enumerate(scores.study.condition_names):
        if scores.has_missing(index) and scores.get_complete_mask(index).any():
            positions = scores.bounded_positions[:, index, list(pair)]
            corners = *positions.lower.mean(axis=0), *positions.upper.mean(axis=0)
            rows.append(("box", name, f"{name}: worst-case bounds", *corners))
    table = pd.DataFrame(rows, columns=["layer", "condition", "hover", "x", "y", "x2", "y2"])
    return table.astype(dict.fromkeys(["x", "y", "x2", "y2"], float))


def _build_label_rows(centroids: pd.DataFrame, marks: pd.DataFrame, viewport: Viewport) -> pd.DataFrame:
    """Position a name beside each centroid, so that colour is not needed: facing outwards, and clear of `marks`."""
    scale = viewport.pixels_per_unit
    anchors = centroids[["x", "y"]].to_numpy() * scale
    starts = marks.reindex(columns=["x", "y"]).to_numpy(float)
    ends = marks.reindex(columns=["x2", "y2"]).to_numpy(float)
    ends = np.where(np.isnan(ends), starts, ends)
    mark_points = np.linspace(starts, ends, 12).reshape(-1, 2) * scale
    # Each obstacle is a centre and a half size, in pixels.
    obstacles = [(point, np.array([4.0, 4.0])) for point in (*mark_points, *anchors)]
    directions = np.array([(0, 1), (0, -1), (1, 0), (-1, 0), (0.7, 1), (-0.7, -1), (0, 2), (0, -2)])
    label_positions = []
    for anchor, name in zip(anchors, centroids["condition"], strict=True):
        half_size = np.array([3.2 * len(name), 7.0])
        inward = anchors.mean(0) - anchor
        outward_first = sorted(directions, key=lambda direction: np.sign(direction) @ inward)
        candidates = [anchor + direction * (half_size + 9) for direction in outward_first]
        free_candidates = (
            candidate
            for candidate in candidates
            if all((abs(candidate - center) > half_size + size).any() for center, size in obstacles)
        )
        position = next(free_candidates, candidates[0])
        label_positions.append(position)
        obstacles.append((position, half_size))
    x, y = np.array(label_positions).T / scale
    return pd.DataFrame({"layer": "label", "condition": centroids["condition"], "x": x, "y": y})


def _build_arrow_rows(start: Floats, centroids: pd.DataFrame, viewport: Viewport) -> pd.DataFrame:
    """Return the line segments of an arrow from `start` to each centroid that is far enough away to show one."""
    lines = []
    pixel = 1 / viewport.pixels_per_unit
    origin = complex(*start)
    for x, y in centroids[["x", "y"]].itertuples(index=False):
        shift = complex(x, y) - origin
        if abs(shift) > 18 * pixel:
            step = shift / abs(shift) * pixel
            tip = origin + shift - 7 * step
            tails = [origin + 6 * step, *(tip - 8 * step * np.exp(rotation) for rotation in (0.45j, -0.45j))]
            lines += [(tail.real, tail.imag, tip.real, tip.imag) for tail in tails]
    return pd.DataFrame(lines, columns=["x", "y", "x2", "y2"], dtype=float).assign(layer="arrow")
