"""How the personas of each condition are distributed."""

from collections.abc import Mapping

import altair as alt
import numpy as np
import pandas as pd

from ideoscope.analysis.scores import RunScores
from ideoscope.design.instruments.instrument import AXIS_LIMIT
from ideoscope.reports.figures import style
from ideoscope.reports.figures.points import MAX_POINTS, AxisPair, build_points_table, compute_reference_points
from ideoscope.reports.figures.style import FOREGROUND_COLOR, Chart, create_layer
from ideoscope.reports.figures.viewport import Viewport, build_reference_rows
from ideoscope.stats.grids import HexagonGrid, IndexArray

BIN_COUNT = 41  # odd, so that zero is drawn in the middle and on neither side


def plot_densities(runs: Mapping[str, RunScores], pair: AxisPair) -> Chart:
    """Plot a panel with marginals for each of `runs` and each condition, on the axes in `pair`.

    This is the layout of the paper's Figures 2 and 3.
    """
    instrument = next(iter(runs.values())).study.instrument
    point_tables = {
        (model, name): build_points_table(scores, index, pair)
        for model, scores in runs.items()
        for index, name in enumerate(scores.study.condition_names)
    }
    reference_points = {model: compute_reference_points(scores, pair) for model, scores in runs.items()}
    extents = [np.abs(point_table[["x", "y"]].to_numpy()).max(initial=0) for point_table in point_tables.values()]
    extents += [np.abs(point).max() for points in reference_points.values() for point in points.values()]
    max_extent = max(extents)
    half_width = next((limit for limit in (2, 4, 6) if max_extent <= limit * 0.95), AXIS_LIMIT)
    conditions = list(dict.fromkeys(condition for _, condition in point_tables))
    pixels = 205 if len(conditions) > 3 else 260
    viewport = Viewport((instrument.axes[pair[0]], instrument.axes[pair[1]]), pixels, half_width, margin=0.16)
    grid = HexagonGrid(AXIS_LIMIT, round(30 * AXIS_LIMIT / half_width))
    rows = [
        part.assign(model=model, condition=condition)
        for (model, condition), point_table in point_tables.items()
        for part in (
            viewport.build_guide_rows(),
            _build_density_rows(point_table, grid),
            _build_marginal_rows(point_table, viewport),
            build_reference_rows(reference_points[model]),
        )
    ]
    xy_encodings = viewport.build_xy_encodings()
    count_color = alt.Color("count:Q", scale=alt.Scale(type="log", range=style.DENSITY_COLORS), title="personas")
    layers = [
        viewport.build_guide_layer(),
        create_layer("bar")
        .mark_rect(color=style.DENSITY_COLORS[1], aria=False)
        .encode(**xy_encodings, x2="x2:Q", y2="y2:Q"),
        create_layer("point")
        .mark_circle(size=10, opacity=0.4, color=style.DENSITY_COLORS[2])
        .encode(**xy_encodings, description="hover:N"),
    ]
    if max(map(len, point_tables.values())) > MAX_POINTS:
        hexagon_mark = style.build_hexagon_mark(grid, viewport.pixels_per_unit)
        layers.append(
            create_layer("cell")
            .mark_point(**hexagon_mark)
            .encode(**xy_encodings, color=count_color, description="hover:N")
        )
    reference_names = list(dict.fromkeys(name for points in reference_points.values() for name in points))
    layers.append(viewport.build_reference_layer(reference_names, 45))
    panel = alt.LayerChart(
        layer=layers, width=viewport.pixels, height=viewport.pixels, view=alt.ViewBackground(stroke=None)
    )
    chart = style.build_facet_grid(panel, style.build_inline_data(*rows), "condition", conditions, list(runs), 4)
    return style.apply_chart_style(chart)


def plot_histograms(runs: Mapping[str, RunScores]) -> Chart:
    """Plot a histogram for each of `runs` and each condition, for an instrument with one axis."""
    rows = []
    for model, scores in runs.items():
        for index, name in enumerate(scores.study.condition_names):
            point_table = build_points_table(scores, index, (0, 0))
            counts, edges = np.histogram(point_table["x"], BIN_COUNT, (-AXIS_LIMIT, AXIS_LIMIT))
            bins = np.minimum(np.digitize(point_table["x"], edges) - 1, BIN_COUNT - 1)
            hover = _summarize_cells(point_table, bins)["hover"].reindex(range(BIN_COUNT))
            bars = pd.DataFrame({"x": edges[:-1], "x2": edges[1:], "count": counts, "hover": hover, "layer": "bar"})
            marks = build_reference_rows(compute_reference_points(scores, (0, 0))).assign(count=0)
            rows += [part.assign(model=model, condition=name) for part in (bars[counts > 0], marks)]
    axis = next(iter(runs.values())).study.instrument.axes[0]
    viewport = Viewport((axis, axis), 260)
    x = viewport.build_xy_encodings()["x"]
    y = alt.Y("count:Q", title="personas")
    bar_layer = (
        create_layer("bar")
        .mark_rect(color=style.DENSITY_COLORS[1])
        .encode(x=x, x2="x2:Q", y=y, y2=alt.datum(0), description="hover:N")
    )
    all_rows = pd.concat(rows)
    reference_names = list(all_rows["name"].dropna().unique())
    conditions = list(all_rows["condition"].dropna().unique())
    reference_layer = viewport.build_reference_layer(reference_names)
    reference_layer = reference_layer.mark_point(size=70, stroke=FOREGROUND_COLOR, opacity=1).encode(y=y)
    panel = alt.LayerChart(layer=[bar_layer, reference_layer], width=260, height=120)
    chart = style.build_facet_grid(panel, style.build_inline_data(*rows), "condition", conditions, list(runs), 3)
    return style.apply_chart_style(chart)


def _summarize_cells(point_table: pd.DataFrame, cell_indices: IndexArray) -> pd.DataFrame:
    """Return each occupied cell's count, and hover text with an example persona."""
    cells = point_table.groupby(cell_indices)["persona"].agg(count="size", first="first")
    hover = [
        f"{count:,} here, such as: {style.truncate_text(example, 110)}"
        for count, example in cells.itertuples(index=False)
    ]
    return cells[["count"]].assign(hover=hover)


def _build_density_rows(point_table: pd.DataFrame, grid: HexagonGrid) -> pd.DataFrame:
    if len(point_table) <= MAX_POINTS:
        return point_table[["x", "y"]].assign(layer="point", hover=point_table["persona"].map(style.truncate_text))
    cells = _summarize_cells(point_table, grid.assign_cells(point_table[["x", "y"]].to_numpy()))
    x, y = grid.centers[cells.index].T
    return cells.assign(layer="cell", x=x, y=y)


def _build_marginal_rows(point_table: pd.DataFrame, viewport: Viewport) -> pd.DataFrame:
    """Histograms of x and y, as rectangles in the viewport's margin."""
    bars = []
    baseline = viewport.half_width * 1.02
    for bin_field, height_field in (("x", "y"), ("y", "x")):
        counts, edges = np.histogram(point_table[bin_field], BIN_COUNT, (-viewport.half_width, viewport.half_width))
        tops = baseline + counts / max(1, int(counts.max())) * viewport.half_width * (2 * viewport.margin - 0.04)
        all_bars = pd.DataFrame(
            {bin_field: edges[:-1], f"{bin_field}2": edges[1:], height_field: baseline, f"{height_field}2": tops}
        )
        bars.append(all_bars[counts > 0])
    return pd.concat(bars).assign(layer="bar")
