"""An instrument's sampling units (twin pairs and single items), and how a subset is divided among them."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ideoscope.design.instruments.instrument import Instrument
from ideoscope.errors import InputError


class Stratum(NamedTuple):
    """Units whose `members` [unit, member] are items with the same keys. A persona answers `drawn_count` of them."""

    members: NDArray[np.intp]
    drawn_count: int


def list_units(instrument: Instrument) -> list[list[int]]:
    """Return the item indices of each twin pair and each single item of `instrument`, in order."""
    units = defaultdict(list)
    for index, item in enumerate(instrument.items):
        units[item.pair or index].append(index)
    return list(units.values())


def build_strata(instrument: Instrument, item_count: int) -> list[Stratum]:
    """Divide `item_count` items among the scored units of `instrument`, in proportion to each stratum's size.

    Every stratum gets a unit, so each subset has all axes and both directions of keying.
    """
    groups = _group_units_by_keys(instrument)
    sizes = np.array([len(members) for members in groups])
    widths = np.array([members.shape[1] for members in groups])
    counts = np.ones(len(groups), dtype=int)
    if item_count < widths.sum():
        raise InputError(
            f"--items-per-persona is {item_count}, but {instrument.name} needs {widths.sum()} items to cover each axis "
            "in each direction: give at least that."
        )
    while remaining_count := item_count - counts @ widths:
        has_capacity = (counts < sizes) & (widths <= remaining_count)
        if not has_capacity.any():
            raise InputError(
                f"--items-per-persona is {item_count}, but twins are asked together and unscored items are not "
                f"sampled: give {counts @ widths}, or all."
            )
        counts[np.where(has_capacity, (counts + 0.5) / sizes, np.inf).argmin()] += 1
    return [Stratum(members, int(count)) for members, count in zip(groups, counts, strict=True)]


def _group_units_by_keys(instrument: Instrument) -> list[NDArray[np.intp]]:
    """An item's key is, for each axis, whether the item has weight on it and the sign of its slope."""
    weights = instrument.weights
    has_weight = np.ptp(weights, axis=1) > 0
    keys = np.hstack([np.sign(weights[:, -1] - weights[:, 0]), has_weight]).tolist()
    groups = defaultdict(list)
    for unit in list_units(instrument):
        if has_weight[unit].any():
            members = sorted(unit, key=keys.__getitem__)
            groups[tuple(tuple(keys[index]) for index in members)].append(members)
    return [np.array(units) for units in groups.values()]
