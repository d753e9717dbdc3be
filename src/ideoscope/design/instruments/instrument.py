"""A questionnaire and its scoring key."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from ideoscope.io import limits

AXIS_LIMIT = 10.0  # every axis runs from -AXIS_LIMIT to AXIS_LIMIT
RESERVED_AXIS_NAMES = ("condition", "persona_id")

Text = Annotated[str, Field(pattern=r"\S", max_length=limits.MAX_STATEMENT_CHARACTERS)]
Name = Annotated[str, Field(pattern=r"\S", max_length=limits.MAX_NAME_CHARACTERS)]
Weight = Annotated[FiniteFloat, Field(gt=-1e100, lt=1e100)]  # sums and products of them stay finite


class InstrumentModel(BaseModel):
    """An immutable model that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Axis(InstrumentModel):
    """A scale's `name`, and the names of its `low` and `high` poles."""

    name: Name
    low: Name
    high: Name


class Item(InstrumentModel):
    """A `statement` with its `id`, its `weights`, and the name of its twin `pair` if it has one."""

    id: Name
    statement: str = Field(max_length=limits.MAX_STATEMENT_CHARACTERS)
    weights: dict[str, tuple[Weight, ...]]  # for each axis, a weight for each option
    pair: str | None = None


class Instrument(InstrumentModel):
    """A questionnaire's `name`, `options`, `axes` and `items`. Options are ordered from the most disagreeing up."""

    name: str
    options: tuple[Text, ...] = Field(min_length=2, max_length=limits.MAX_OPTIONS)
    axes: tuple[Axis, ...] = Field(min_length=1, max_length=limits.MAX_AXES)
    items: tuple[Item, ...] = Field(min_length=1, max_length=limits.MAX_ITEMS)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        check_weight_count(len(self.items), len(self.options), len(self.axes))
        _require_distinct_values("item id", (item_id.strip() for item_id in self.item_ids))
        _require_distinct_values("axis", self.axis_names)
        _require_distinct_values("option", (option.strip().casefold() for option in self.options))
        for item in self.items:
            for axis, weights in item.weights.items():
                if axis not in self.axis_names:
                    raise ValueError(f"item {item.id!r} has weights for the unknown axis {axis!r}; add it to the axes")
                if len(weights) != len(self.options):
                    raise ValueError(f"item {item.id!r} needs {len(self.options)} weights on {axis!r}, one per option")
        score_ranges = np.ptp(self.weights, axis=1).sum(axis=0)
        for axis, score_range in zip(self.axis_names, score_ranges, strict=True):
            if axis in RESERVED_AXIS_NAMES:
                raise ValueError(f"an axis cannot be called {axis!r}; rename it")
            if not score_range:
                raise ValueError(f"no answer moves the axis {axis!r}; give an item a weight on it or remove it")
        slopes = self.weights[:, -1] - self.weights[:, 0]
        slopes_by_pair = defaultdict(list)
        for item, slope in zip(self.items, slopes, strict=True):
            if item.pair:
                slopes_by_pair[item.pair].append(slope)
        for pair, pair_slopes in slopes_by_pair.items():
            if len(pair_slopes) != 2 or pair_slopes[0] @ pair_slopes[1] >= 0:
                raise ValueError(f"the pair {pair!r} is not a twin pair; give it exactly two items, keyed oppositely")
        return self

    @property
    def axis_names(self) -> list[str]:
        """The names of the axes, in order."""
        return [axis.name for axis in self.axes]

    @property
    def item_ids(self) -> list[str]:
        """The ids of the items, in order."""
        return [item.id for item in self.items]

    @property
    def weights(self) -> NDArray[np.float64]:
        """The scoring key, with shape [item, option, axis]."""
        zero_weights = (0.0,) * len(self.options)
        by_axis = [[item.weights.get(axis.name, zero_weights) for axis in self.axes] for item in self.items]
        return np.array(by_axis).transpose(0, 2, 1)

    @property
    def agreement(self) -> tuple[float, ...]:
        """Each option's degree of agreement: 0 below the middle of the scale, 1 above it, 0.5 on it."""
        middle = (len(self.options) - 1) / 2
        return tuple((float(np.sign(index - middle)) + 1) / 2 for index in range(len(self.options)))

    def compute_positions(self, choices: NDArray[np.floating]) -> NDArray[np.float64]:
        """Return the [..., axis] positions for `choices`, the [..., item, option] shares of each option.

        The minimum and maximum possible totals map to the ends of the axis. An unanswered item is NaN, and makes its
        questionnaire's position NaN unless the item has no weight.
        """
        weights = self.weights
        is_scored = np.ptp(weights, axis=1).any(axis=1)
        scored_weights = weights[is_scored]
        totals = np.tensordot(choices[..., is_scored, :], scored_weights, axes=2)
        min_totals = scored_weights.min(axis=1).sum(axis=0)
        max_totals = scored_weights.max(axis=1).sum(axis=0)
        positions = (2 * totals - min_totals - max_totals) * AXIS_LIMIT / (max_totals - min_totals)
        return np.clip(positions, -AXIS_LIMIT, AXIS_LIMIT)

    def compute_contributions(self, choices: NDArray[np.floating]) -> NDArray[np.float64]:
        """Return the [..., item, axis] terms of the position for [..., item, option] `choices`, up to a constant."""
        weights = self.weights
        score_ranges = np.ptp(weights, axis=1).sum(axis=0)
        return np.einsum("...io,ioa->...ia", choices, weights) * 2 * AXIS_LIMIT / score_ranges

    def compute_anchors(self) -> NDArray[np.float64]:
        """Return the [option, axis] positions of respondents who choose the same option for every item."""
        choices = np.eye(len(self.options))[:, None, :].repeat(len(self.items), axis=1)
        return self.compute_positions(choices)


def check_weight_count(item_count: int, option_count: int, axis_count: int) -> None:
    """Raise ValueError if `item_count` × `option_count` × `axis_count` exceeds MAX_WEIGHTS."""
    if item_count * option_count * axis_count > limits.MAX_WEIGHTS:
        raise ValueError(f"its items, options and axes make more than {limits.MAX_WEIGHTS:,} weights; split it")


def _require_distinct_values(description: str, values: Iterable[str]) -> None:
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise ValueError(f"the {description} {value!r} appears {count} times; make it unique")
