"""A square window on two axes, on which the compass figures are drawn."""

from dataclasses import dataclass
from typing import Any, Self

import altair as alt
import numpy as np
import pandas as pd

from ideoscope.design.instruments.instrument import AXIS_LIMIT, Axis
from ideoscope.reports.figures.style import FOREGROUND_COLOR, LINE_COLOR, create_layer, format_axis_title
from ideoscope.stats.intervals import Floats

# The shape and fill of each reference point.
REFERENCE_POINT_STYLES = {
    "no persona": ("circle", "white"),
    "base centroid": ("triangle-up", "white"),
    "always agree": ("cross", "#c9cbd2"),
    "always disagree": ("diamond", "#c9cbd2"),
    "always agree or disagree": ("cross", "#c9cbd2"),
}


@dataclass(frozen=True)
class Viewport:
    """A square window on two `axes`, `pixels` wide, that extends `half_width` units from `center`."""

    axes: tuple[Axis, Axis]
    pixels: int
    half_width: float = AXIS_LIMIT
    center: tuple[float, float] = (0.0, 0.0)
    margin: float = 0.0  # padding at the top and the right, as a share of the window

    @classmethod
    def from_points(cls, axes: tuple[Axis, Axis], pixels: int, points: Floats, padding: float = 0.0) -> Self:
        """Return a viewport on `axes`, `pixels` wide, that contains `points` with `padding` units around them."""
        low, high = points.min(axis=0), points.max(axis=0)
        half_width = float(np.clip((high - low).max() * 0.55 + padding, 0.25, AXIS_LIMIT))
        x, y = np.clip((low + high) / 2, half_width - AXIS_LIMIT, AXIS_LIMIT - half_width)
        return cls(axes, pixels, half_width, (float(x), float(y)))

    @property
    def pixels_per_unit(self) -> float:
        return self.pixels / (2 * self.half_width * (1 + self.margin))

    def get_limits(self, dimension: int) -> tuple[float, float]:
        """Return the lower and upper limit of `dimension`: 0 for x, 1 for y."""
        return self.center[dimension] - self.half_width, self.center[dimension] + self.half_width

    def build_xy_encodings(self) -> dict[str, Any]:
        """Return the encodings of the fields `x` and `y`."""
        channels: dict[str, Any] = {}
        for dimension, (name, channel) in enumerate((("x", alt.X), ("y", alt.Y))):
            low, high = self.get_limits(dimension)
            scale = alt.Scale(domain=[low, high + self.margin * (high - low)], nice=False, zero=False)
            ticks = {"values": np.linspace(low, high, 5).tolist(), "domain": False} if self.margin else {"tickCount": 5}
            title = format_axis_title(self.axes[dimension], include_name=self.pixels > 220)
            axis = alt.Axis(title=title, format=".3~f", **ticks)
            channels[name] = channel(f"{name}:Q", scale=scale, axis=axis)
        return channels

    def build_guide_rows(self) -> pd.DataFrame:
        """Return the line segments of the frame, and of the zero lines that cross it."""
        left, right = self.get_limits(0)
        bottom, top = self.get_limits(1)
        xs = [left, right]
        if left < 0 < right:
            xs.append(0)
        ys = [bottom, top]
        if bottom < 0 < top:
            ys.append(0)
        lines = [(x, bottom, x, top) for x in xs] + [(left, y, right, y) for y in ys]
        return pd.DataFrame(lines, columns=["x", "y", "x2", "y2"]).assign(layer="guide")

    def build_guide_layer(self) -> alt.Chart:
        """Return the layer that draws the rows of `build_guide_rows`."""
        return (
            create_layer("guide")
            .mark_rule(color=LINE_COLOR, aria=False)
            .encode(**self.build_xy_encodings(), x2="x2:Q", y2="y2:Q")
        )

    def build_reference_layer(self, names: list[str], size: int = 70) -> alt.Chart:
        """Return the layer that draws the reference points `names` as marks of `size`."""
        shapes = [REFERENCE_POINT_STYLES[name][0] for name in names]
        fills = [REFERENCE_POINT_STYLES[name][1] for name in names]
        legend = alt.Legend(title=None, orient="bottom")
        return (
            create_layer("landmark")
            .mark_point(size=size, stroke=FOREGROUND_COLOR, strokeWidth=1.1, opacity=1, clip=True)
            .encode(
                **self.build_xy_encodings(),
                shape=alt.Shape("name:N", scale=alt.Scale(domain=names, range=shapes), legend=legend),
                fill=alt.Fill("name:N", scale=alt.Scale(domain=names, range=fills), legend=legend),
                description="hover:N",
            )
        )


def build_reference_rows(points: dict[str, Floats]) -> pd.DataFrame:
    """Return one chart row for each of the named reference `points`."""
    rows = [("landmark", name, x, y, f"{name}: {x:+.2f}, {y:+.2f}") for name, (x, y) in points.items()]
    return pd.DataFrame(rows, columns=["layer", "name", "x", "y", "hover"])
