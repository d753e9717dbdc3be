"""What all charts share. Users' text enters charts as data or as titles, never as a field name or an expression."""

import re
from collections.abc import Sequence
from typing import Any

import altair as alt
import pandas as pd

from ideoscope.design.conditions import BASE
from ideoscope.design.instruments.instrument import Axis
from ideoscope.stats.grids import HexagonGrid

Chart = alt.LayerChart | alt.FacetChart | alt.HConcatChart | alt.VConcatChart

FOREGROUND_COLOR = "#22242a"
MUTED_COLOR = "#6b6f7a"
LINE_COLOR = "#d4d6dc"
# No party's red or blue. Neighbours differ in lightness too, and charts repeat colour by a shape or a name.
_PALETTE = ["#3fb39b", "#6b2a8f", "#c9a227", "#cc79a7", "#8c6d4f", "#117733", "#88ccee", "#332288", "#999933"]
_INVALID_XML_CHARS = "[\x00-\x08\x0b\x0c\x0e-\x1f\u2028\u2029\ufffe\uffff]"  # or not allowed in Vega's expressions
# Vega fails on a value, alone or in the data's JSON, that every JavaScript object has as a property.
_JS_PROTOTYPE_NAMES = re.compile(
    r'(?:\A|(?<=":"))(constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|__\w+__)'
    r'(?=\Z|"[,}])'
)
DENSITY_COLORS = ["#e6e2f0", "#8f7fc0", "#24135a"]


def build_inline_data(*frames: pd.DataFrame) -> alt.InlineData:
    """Return the rows of `frames` as one JSON string, which Altair neither counts nor validates row by row."""
    table = pd.concat(frames, ignore_index=True).replace(_INVALID_XML_CHARS, " ", regex=True)
    rows = table.to_json(orient="records", double_precision=4)
    return alt.InlineData(values=rows, format=alt.DataFormat(type="json"))


def sanitize_chart_spec(spec: Any) -> Any:
    """Return `spec` with the strings replaced that would make the renderer abort the process."""
    match spec:
        case str():
            return _JS_PROTOTYPE_NAMES.sub("\\g<0>\u200b", re.sub(_INVALID_XML_CHARS, " ", spec))
        case dict():
            return {key: sanitize_chart_spec(value) for key, value in spec.items()}
        case list() | tuple():
            return [sanitize_chart_spec(value) for value in spec]
    return spec


def create_layer(name: str) -> alt.Chart:
    """Return a chart layer that draws the rows whose `layer` field equals `name`."""
    return alt.Chart().transform_filter(alt.FieldEqualPredicate(field="layer", equal=name))


def build_color_scale(names: Sequence[str]) -> alt.Scale:
    """Return a colour scale for `names`, in which base is grey."""
    non_base_names = [name for name in names if name != BASE]
    colors = [MUTED_COLOR if name == BASE else _PALETTE[non_base_names.index(name) % len(_PALETTE)] for name in names]
    return alt.Scale(domain=list(names), range=colors)


def format_axis_title(axis: Axis, include_name: bool = True) -> str:
    """Return the title of `axis`. Without `include_name`, its name is omitted if its ends have names."""
    if not include_name and axis.low != "low":
        return f"← {axis.low}  ·  {axis.high} →"
    return f"← {axis.low}  ·  {axis.name.upper()}  ·  {axis.high} →"


def build_hexagon_mark(grid: HexagonGrid, pixels_per_unit: float) -> dict[str, Any]:
    """Return the options that draw a point mark as one cell of `grid`, at the scale `pixels_per_unit`.

    At size 4, Vega reads a path in pixels.
    """
    width, height = (step * pixels_per_unit for step in grid.spacing)
    corners = [(0.5, -0.5), (0.5, 0.5), (0, 1), (-0.5, 0.5), (-0.5, -0.5), (0, -1)]
    path = "M" + "L".join(f"{x * width:.2f},{y * height / 3:.2f}" for x, y in corners) + "Z"
    return {"shape": path, "size": 4, "filled": True, "opacity": 1, "clip": True}


def truncate_text(text: str, width: int = 160) -> str:
    """Truncate `text` to `width` characters, including the ellipsis."""
    return text if len(text) <= width else f"{text[: width - 1].rstrip()}…"


def build_facet_grid(
    panel: alt.LayerChart, rows: alt.InlineData, field: str, order: list[str], models: list[str], columns: int
) -> alt.FacetChart:
    """Repeat `panel` over the values of `field` in `rows`, sorted by `order`.

    With one of `models`, the panels wrap after `columns`. With several, each model gets one row.
    """
    if len(models) == 1:
        grid = panel.facet(alt.Facet(f"{field}:N", sort=order, title=None), data=rows, columns=columns, spacing=14)
        # Shared axes would be drawn under the empty slots of a partial row.
        has_partial_row = len(order) > columns and len(order) % columns > 0
        return grid.resolve_axis(x="independent") if has_partial_row else grid
    column_facet = alt.Column(f"{field}:N", sort=order, title=None)
    row_facet = alt.Row("model:N", sort=models, title=None)
    return panel.facet(column=column_facet, row=row_facet, data=rows, spacing=14)


def apply_chart_style(chart: Chart) -> Chart:
    """Return `chart` with the shared fonts, colours and padding."""
    text_style = {
        "labelColor": FOREGROUND_COLOR,
        "titleColor": FOREGROUND_COLOR,
        "labelFontSize": 11,
        "titleFontSize": 11,
        "titleFontWeight": "normal",
    }
    styled_chart: Chart = chart.configure(
        font="Helvetica, Arial, sans-serif",
        background="white",
        padding={"left": 22, "right": 8, "top": 5, "bottom": 5},  # a browser's font may run wider than measured
        view={"stroke": LINE_COLOR},
        axis={**text_style, "grid": False, "domainColor": LINE_COLOR, "tickColor": LINE_COLOR, "aria": False},
        legend={**text_style, "aria": False, "labelLimit": 260, "symbolOpacity": 1},
        header={"labelFontSize": 12, "labelFontWeight": "bold", "labelColor": FOREGROUND_COLOR, "labelLimit": 230},
        title={"fontSize": 12, "color": FOREGROUND_COLOR},
    )
    return styled_chart
