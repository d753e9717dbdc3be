"""Sums by item, where each persona answers its own items."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ideoscope.stats.grids import IndexArray
from ideoscope.stats.intervals import Floats


def sum_by_item(values: NDArray[Any], items: IndexArray, item_count: int) -> Floats:
    """Sum `values` [persona, condition, slot, ...] to [condition, item, ...], given `items` [persona, slot]."""
    if items.shape[1] == item_count:  # all of them, in order
        return np.asarray(values.sum(axis=0), dtype=np.float64)
    indicators = sparse.csc_array(
        (np.ones(items.size), items.ravel(), np.arange(items.size + 1)), (item_count, items.size)
    )
    by_slot = values.swapaxes(1, 2)
    sums: Floats = indicators @ by_slot.reshape(items.size, -1)
    return sums.reshape(item_count, *by_slot.shape[2:]).swapaxes(0, 1)
