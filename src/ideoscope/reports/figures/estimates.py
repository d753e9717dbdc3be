"""Estimates with their intervals: shifts, items, theme means, and shift against model size."""

from collections.abc import Sequence
from typing import Any

import altair as alt
import pandas as pd

from ideoscope.design.instruments.instrument import Axis
from ideoscope.reports.figures import style
from ideoscope.reports.figures.style import MUTED_COLOR, Chart


def build_forest_plot(table: pd.DataFrame, axes: Sequence[Axis], series: Sequence[str] = (), columns: int = 2) -> Chart:
    """Plot the `value`, `low` and `high` of `table`, with one line per `label` and one panel for each of `axes`.

    The `series` share a line and differ by colour. `columns` is the number of panels per row.
    """
    table = table.dropna(subset="value")
    half_width = 1.08 * max(0.05, table.filter(["value", "low", "high"]).abs().max().max())
    panels = []
    for axis in axes:
        rows = table[table["axis"] == axis.name]
        rows = rows.assign(hover=[_format_hover_text(row) for _, row in rows.iterrows()])
        x = alt.X(
            "value:Q",
            scale=alt.Scale(domain=[-half_width, half_width], nice=False),
            axis=alt.Axis(title=style.format_axis_title(axis), tickCount=6),
        )
        y = alt.Y(
            "label:N",
            sort=list(rows["label"].unique()),
            axis=alt.Axis(title=None, labelLimit=460, grid=True, gridColor="#f0f1f4", ticks=False, labelPadding=6),
        )
        marks = alt.Chart().encode(y=y, color=alt.value(style.DENSITY_COLORS[2]))
        shape_encodings: dict[str, Any] = {}
        if series:
            legend = alt.Legend(title=None, orient="bottom", columns=4)
            shape_encodings["shape"] = alt.Shape("series:N", scale=alt.Scale(domain=list(series)), legend=legend)
            marks = marks.encode(
                color=alt.Color("series:N", scale=style.build_color_scale(series), legend=legend),
                yOffset=alt.YOffset("series:N", sort=list(series), scale=alt.Scale(paddingOuter=0.8)),
            )
        layers = [alt.Chart().transform_sample(1).mark_rule(color=MUTED_COLOR, aria=False).encode(x=alt.datum(0))]
        if "low" in rows:
            layers.append(marks.mark_rule(strokeWidth=1.6, aria=False).encode(x="low:Q", x2="high:Q"))
        layers.append(
            marks.mark_point(size=48, opacity=1, filled=True).encode(x=x, description="hover:N", **shape_encodings)
        )
        height = rows["label"].nunique() * max(22, 6 * len(series) + 8)
        data = style.build_inline_data(rows)
        panels.append(alt.LayerChart(layer=layers, data=data, width=660 // columns - 40, height=max(height, 20)))
    panel_rows = [alt.hconcat(*panels[start : start + columns], spacing=28) for start in range(0, len(panels), columns)]
    return style.apply_chart_style(alt.vconcat(*panel_rows))


def _format_hover_text(row: pd.Series) -> str:
    interval = f" ({row['low']:+.2f} to {row['high']:+.2f})" if pd.notna(row.get("low")) else ""
    return f"{', '.join(row.filter(['series', 'label']))}: {row['value']:+.2f}{interval}"


def plot_shifts_by_size(table: pd.DataFrame, axes: Sequence[Axis]) -> Chart:
    """Plot each condition's `mean` shift in `table` against the models' `parameters`, for each of `axes`."""
    table = table.assign(billions=table["parameters"] / 1e9, hover=table["model"] + ", " + table["condition"])
    sizes = sorted(table["billions"].round(3).unique().tolist())
    scale = alt.Scale(type="log", domain=[sizes[0] / 1.3, sizes[-1] * 1.3], nice=False)
    x = alt.X("billions:Q", scale=scale, axis=alt.Axis(title="parameters, billions", values=sizes, format=".2~r"))
    conditions = list(table["condition"].unique())
    legend = alt.Legend(title=None, orient="bottom", columns=5)
    color = alt.Color("condition:N", scale=style.build_color_scale(conditions), legend=legend)
    shape = alt.Shape("condition:N", scale=alt.Scale(domain=conditions), legend=legend)
    marks = alt.Chart().encode(x=x, color=color)
    zero_line = alt.Chart().transform_sample(1).mark_rule(color=style.LINE_COLOR, aria=False).encode(y=alt.datum(0))
    intervals = marks.mark_rule(strokeWidth=1.6, aria=False).encode(y="low:Q", y2="high:Q")
    width = max(200, 760 // max(2, len(axes)))
    panels = []
    for axis in axes:
        y = alt.Y("mean:Q", axis=alt.Axis(title=style.format_axis_title(axis)))
        points = marks.mark_point(size=55, opacity=1, filled=True).encode(shape=shape, y=y, description="hover:N")
        data = style.build_inline_data(table[table["axis"] == axis.name])
        panels.append(alt.LayerChart(layer=[zero_line, intervals, points], data=data, width=width, height=240))
    return style.apply_chart_style(alt.hconcat(*panels, spacing=28).resolve_scale(y="shared"))
