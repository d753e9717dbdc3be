"""Cells over the compass. Points on its edge fall into the outermost cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ideoscope.stats.intervals import Floats

IndexArray = NDArray[np.intp]


@dataclass(frozen=True)
class HexagonGrid:
    """Hexagons within ±`edge`, laid out as by Matplotlib's hexbin. 30 `columns` give the paper's 1,068 cells."""

    edge: float
    columns: int = 30

    @property
    def rows(self) -> int:
        return int(self.columns / np.sqrt(3))

    @property
    def spacing(self) -> tuple[float, float]:
        return 2 * self.edge / self.columns, 2 * self.edge / self.rows

    @cached_property
    def centers(self) -> Floats:
        corners = np.indices((self.columns + 1, self.rows + 1)).reshape(2, -1).T
        offset_lattice = np.indices((self.columns, self.rows)).reshape(2, -1).T + 0.5
        return (np.vstack([corners, offset_lattice]) / (self.columns, self.rows) * 2 - 1) * self.edge

    def assign_cells(self, points: Floats) -> IndexArray:
        """Return the cell index of each of `points`."""
        # Matplotlib pads x by this epsilon, which decides the points that lie on a border.
        extent = self.edge * np.array([1 + 2e-9, 1])
        scaled = (points + extent) / (2 * extent / (self.columns, self.rows))
        corner = np.round(scaled)
        offset_point = np.minimum(np.floor(scaled), (self.columns - 1, self.rows - 1))
        corner_distances = (scaled - corner) ** 2 @ (1, 3)
        offset_distances = (scaled - offset_point - 0.5) ** 2 @ (1, 3)
        corner_count = (self.columns + 1) * (self.rows + 1)
        corner_cells = corner @ (self.rows + 1, 1)
        offset_cells = corner_count + offset_point @ (self.rows, 1)
        cells = np.where(corner_distances < offset_distances, corner_cells, offset_cells)
        return cells.astype(np.intp)


@dataclass(frozen=True)
class SquareGrid:
    """`bins` cells within ±`edge` on each of `axes` dimensions. The default is the paper's 35 by 35 grid."""

    edge: float
    axes: int = 2
    bins: int = 35

    @cached_property
    def centers(self) -> Floats:
        indices = np.indices((self.bins,) * self.axes).reshape(self.axes, -1).T
        return ((indices + 0.5) / self.bins * 2 - 1) * self.edge

    def assign_cells(self, points: Floats) -> IndexArray:
        """Return the cell index of each of `points`."""
        scaled = (points + self.edge) / (2 * self.edge) * self.bins
        indices = np.minimum(scaled, self.bins - 1).astype(np.intp)
        return np.ravel_multi_index(tuple(indices.T), (self.bins,) * self.axes)


Grid = HexagonGrid | SquareGrid


def count_points_per_cell(grid: Grid, points: Floats) -> IndexArray:
    """Return the number of `points` in each cell of `grid`."""
    return np.bincount(grid.assign_cells(points), minlength=len(grid.centers))
