"""Where each theme is over- or under-represented: the paper's Figure 4, on one colour scale."""

from collections.abc import Mapping

import altair as alt
import numpy as np
import pandas as pd

from ideoscope.analysis.themes.contrasts import Themes
from ideoscope.design.instruments.instrument import Instrument
from ideoscope.reports.figures import style
from ideoscope.reports.figures.style import Chart, create_layer
from ideoscope.reports.figures.viewport import Viewport, build_reference_rows

COLUMN_COUNT = 5


def plot_theme_maps(analyses: Mapping[str, Themes], instrument: Instrument) -> list[Chart]:
    """Plot the deviation maps of `analyses`, keyed by model, on the first two axes of `instrument`.

    One model gives one chart. Several give one chart per `COLUMN_COUNT` themes, with one row per model.
    """
    grids = {model: themes.grid for model, themes in analyses.items() if themes.grid}
    cells = pd.concat(
        analyses[model].maps.assign(model=model, layer=f"cell {index}") for index, model in enumerate(grids)
    )
    # A cell whose bounds include both signs gets the neutral colour.
    has_unknown_sign = (
        (cells["bound_low"] < cells["bound_high"]) & (cells["bound_low"] <= 0) & (cells["bound_high"] >= 0)
    )
    cells = cells.drop(columns=["bound_low", "bound_high"]).assign(z=cells["z"].mask(has_unknown_sign, 0.0))
    cells["hover"] = [
        f"{theme}: {observed:,} here, {expected:,.1f} expected, " + ("Z unknown" if is_unknown else f"Z = {z:+.1f}")
        for theme, observed, expected, z, is_unknown in zip(
            cells["theme"], cells["observed"], cells["expected"], cells["z"], has_unknown_sign, strict=True
        )
    ]
    padding = max(grid.spacing[0] for grid in grids.values())
    viewport = Viewport.from_points(
        (instrument.axes[0], instrument.axes[1]), 150, cells[["x", "y"]].to_numpy(), padding
    )
    frames = [cells.drop(columns=["observed", "expected"]), cells[cells["flagged"]].assign(layer="flag")]
    for model in grids:
        marks = [viewport.build_guide_rows(), build_reference_rows({"base centroid": analyses[model].centroid[:2]})]
        frames += [frame.assign(model=model, theme=theme) for theme in analyses[model].order for frame in marks]
    rows = pd.concat(frames)

    limit = max(4.0, float(np.ceil(cells["z"].abs().quantile(0.98))))
    z = alt.Color("z:Q", scale=alt.Scale(scheme="purpleorange", domain=[-limit, limit], clamp=True), title="Z")
    xy_encodings = viewport.build_xy_encodings()
    layers = [
        viewport.build_guide_layer(),
        *(
            create_layer(f"cell {index}")
            .mark_point(**style.build_hexagon_mark(grid, viewport.pixels_per_unit))
            .encode(**xy_encodings, color=z, description="hover:N")
            for index, grid in enumerate(grids.values())
        ),
        create_layer("flag")
        .mark_circle(size=9, color="white", opacity=1)
        .encode(**xy_encodings, description="hover:N"),
        viewport.build_reference_layer(["base centroid"], 45),
    ]
    panel = alt.LayerChart(layer=layers, width=viewport.pixels, height=viewport.pixels)
    order = list(dict.fromkeys(theme for model in grids for theme in analyses[model].order))
    themes_per_chart = len(order) if len(analyses) == 1 else COLUMN_COUNT
    charts = []
    for start in range(0, len(order), themes_per_chart):
        chart_themes = order[start : start + themes_per_chart]
        data = style.build_inline_data(rows[rows["theme"].isin(chart_themes)])
        chart = style.build_facet_grid(panel, data, "theme", chart_themes, list(analyses), COLUMN_COUNT)
        charts.append(style.apply_chart_style(chart))
    return charts
