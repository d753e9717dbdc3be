"""Several models' centroids on one compass."""

from collections.abc import Sequence

import altair as alt
import pandas as pd

from ideoscope.design.conditions import BASE
from ideoscope.design.instruments.instrument import Axis
from ideoscope.reports.figures import style
from ideoscope.reports.figures.points import AxisPair, build_interval_rows
from ideoscope.reports.figures.style import Chart, create_layer
from ideoscope.reports.figures.viewport import Viewport

PANEL_PIXELS = 520


def plot_shared_compass(centroids: pd.DataFrame, axes: Sequence[Axis], pair: AxisPair) -> Chart:
    """Plot the `centroids` of each `model` on the `axes` in `pair`, with intervals and a line from its base."""
    x_axis, y_axis = axes[pair[0]], axes[pair[1]]
    points, intervals = build_interval_rows(centroids.dropna(subset="mean"), x_axis, y_axis)
    bases = points[points["condition"] == BASE].set_index("model")
    lines = points.assign(layer="shift", x2=points["model"].map(bases["x"]), y2=points["model"].map(bases["y"]))
    corners = pd.concat([points, intervals]).reindex(columns=["x", "y", "x2", "y2"]).to_numpy().reshape(-1, 2)
    viewport = Viewport.from_points((x_axis, y_axis), PANEL_PIXELS, pd.DataFrame(corners).dropna().to_numpy(), 0.2)
    legend = alt.Legend(title=None, orient="right")
    color = alt.Color("model:N", scale=style.build_color_scale(list(points["model"].unique())), legend=legend)
    shape = alt.Shape("condition:N", scale=alt.Scale(domain=list(points["condition"].unique())), legend=legend)
    encodings = viewport.build_xy_encodings() | {"color": color}
    layers = [
        viewport.build_guide_layer(),
        create_layer("shift").mark_rule(strokeDash=[3, 3], aria=False).encode(**encodings, x2="x2:Q", y2="y2:Q"),
        create_layer("interval")
        .mark_rule(strokeWidth=1.4, opacity=0.55, clip=True, aria=False)
        .encode(**encodings, x2="x2:Q", y2="y2:Q"),
        create_layer("centroid")
        .mark_point(size=110, filled=True, opacity=1)
        .encode(**encodings, shape=shape, description="hover:N"),
    ]
    data = style.build_inline_data(viewport.build_guide_rows(), lines.dropna(), intervals, points)
    return style.apply_chart_style(alt.LayerChart(layer=layers, data=data, width=PANEL_PIXELS, height=PANEL_PIXELS))
