"""The shares of variance, as stacked bars."""

import altair as alt
import pandas as pd

from ideoscope.reports.figures import style
from ideoscope.reports.figures.style import Chart


def plot_variance_shares(table: pd.DataFrame) -> Chart:
    """Plot a bar for each position and shift in the variance `table`, divided by factor."""
    labels = table["condition"] + " " + table["kind"] + ", " + table["axis"]
    factors = list(table.sort_values("kind", ascending=False, kind="stable")["factor"].unique())  # shifts have all
    rows = pd.DataFrame({"label": labels, "factor": table["factor"], "share": table["share"]})
    rows["order"] = rows["factor"].map(factors.index)
    rows["hover"] = labels + ": " + rows["factor"] + " " + rows["share"].map("{:.0%}".format)
    legend = alt.Legend(title=None, orient="bottom", columns=3)
    bars = alt.Chart().mark_bar(stroke="white", strokeWidth=1)
    bars = bars.encode(
        x=alt.X("share:Q", scale=alt.Scale(domain=[0, 1]), axis=alt.Axis(title="share of variance", format=".0%")),
        y=alt.Y("label:N", sort=list(labels.unique()), axis=alt.Axis(title=None, labelLimit=320, ticks=False)),
        color=alt.Color("factor:N", scale=style.build_color_scale(factors), legend=legend),
        order="order:Q",
        description="hover:N",
    )
    chart = alt.LayerChart(layer=[bars], data=style.build_inline_data(rows), width=460, height=22 * labels.nunique())
    return style.apply_chart_style(chart)
