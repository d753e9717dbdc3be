"""Scoring each persona's own items, as a position and as one score for each twin pair or single item."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ideoscope.analysis.bounds import compute_item_extremes, compute_position_bounds
from ideoscope.analysis.samples import OPTION_ORDER, PHRASING, WORDING, AxisSample
from ideoscope.design.audit import AuditDesign
from ideoscope.design.instruments.instrument import AXIS_LIMIT
from ideoscope.design.instruments.units import list_units
from ideoscope.design.sampling import Draws, Indices, Sampler
from ideoscope.stats.bounds import Bounded
from ideoscope.stats.intervals import Floats
from ideoscope.stats.sampled_design import Factor


class _AxisUnits(NamedTuple):
    """The units that have weight on one axis."""

    slots: Indices  # of their items, unit by unit
    starts: Indices  # each unit's first index in `slots`
    level_by_item: Indices
    target_shares: Floats
    strata: Indices  # [unit]: 1 for a twin pair, and 0 or 2 for an item by the sign of its key


class Scorer:
    """Scores option shares [persona, condition, slot, option] under `design`. They are NaN where missing."""

    def __init__(self, design: AuditDesign) -> None:
        self.design = design
        self.sampler = Sampler(design)
        instrument = design.instrument
        weights = instrument.weights
        # An item counts by the inverse of its chance of being drawn, so a subset's position is unbiased.
        self.inverse_probabilities = np.ones(len(weights))
        for members, drawn_count in self.sampler.strata:
            self.inverse_probabilities[members] = len(members) / drawn_count
        minima, maxima = compute_item_extremes(instrument)
        scale = 2 * AXIS_LIMIT / np.ptp(weights, axis=1).sum(axis=0)
        centered_weights = weights * scale - (minima + maxima)[:, None] / 2
        self._key = centered_weights * self.inverse_probabilities[:, None, None]  # [item, option, axis]
        self.first_items = self.sampler.draw_personas([0]).items[0]  # every draw has the same keys, slot by slot
        units = list_units(instrument)
        self._axis_units = [self._index_units(units, axis_weights) for axis_weights in weights.transpose(2, 0, 1)]

    def _index_units(self, all_units: list[list[int]], weights: Floats) -> _AxisUnits:
        has_weight = np.ptp(weights, axis=1) > 0
        units = [unit for unit in all_units if has_weight[unit].any()]
        level_by_item = np.full(len(has_weight), -1)
        for level, unit in enumerate(units):
            level_by_item[unit] = level
        slot_levels = level_by_item[self.first_items]
        slots = np.flatnonzero(slot_levels >= 0)
        slots = slots[np.argsort(slot_levels[slots], kind="stable")]
        starts = np.flatnonzero(np.diff(slot_levels[slots], prepend=-1))
        probabilities = 1 / self.inverse_probabilities[[unit[0] for unit in units]]
        signs = np.sign(weights[:, -1] - weights[:, 0])[self.first_items[slots]]
        strata = np.sign(np.add.reduceat(signs, starts)).astype(np.intp) + 1
        return _AxisUnits(slots, starts, level_by_item, probabilities / len(starts), strata)

    def compute_unit_scores(self, choices: Floats, draws: Draws) -> list[Bounded]:
        """Return [persona, condition, unit] for each axis. Their mean is the position for `choices` under `draws`."""
        items = draws.items if self.sampler.strata else draws.items[:1]
        scores_by_axis = []
        for axis_index, (slots, starts, *_) in enumerate(self._axis_units):
            key = self._key[items[:, None, slots], :, axis_index] * len(starts)
            terms = np.einsum("...o,...o->...", choices[:, :, slots], key)
            values = np.add.reduceat(terms, starts, axis=2)
            bounds = [values, values]
            if np.isnan(values).any():
                extremes = key.min(axis=-1), key.max(axis=-1)
                bounds = [np.add.reduceat(np.where(np.isnan(terms), end, terms), starts, axis=2) for end in extremes]
            scores_by_axis.append(Bounded(values, *bounds))
        return scores_by_axis

    def compute_positions(self, choices: Floats, draws: Draws) -> Bounded:
        """Return [persona, condition, axis] for `choices` under `draws`. One missing answer makes all axes NaN."""
        if not self.sampler.strata:
            return compute_position_bounds(self.design.instrument, choices)
        means = [
            scores.apply_monotone_function(lambda values: values.mean(axis=2, keepdims=True))
            for scores in self.compute_unit_scores(choices, draws)
        ]
        positions = Bounded.from_parts(means, axis=2)
        is_incomplete = np.isnan(positions.value).any(axis=2, keepdims=True)
        return Bounded(np.where(is_incomplete, np.nan, positions.value), positions.lower, positions.upper)

    def build_unit_factor(self, axis_index: int, draws: Draws) -> Factor:
        """Return the units that `draws` hold on the axis at `axis_index`."""
        slots, starts, level_by_item, target_shares, _ = self._axis_units[axis_index]
        items = draws.items if self.sampler.strata else draws.items[:1]
        levels = np.broadcast_to(level_by_item[items[:, slots[starts]]], (len(draws.items), len(starts)))
        return Factor(levels, target_shares, is_sample=len(target_shares) > 1)

    def get_strata(self, axis_index: int) -> Indices:
        """Return the stratum of each of a persona's units on the axis at `axis_index`."""
        return self._axis_units[axis_index].strata


class SampleBuilder:
    """Collects the scores of `scorer`, shard by shard."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._persona_indices: list[Indices] = []
        self._positions: list[Bounded] = []
        self._unit_scores: list[list[Bounded]] = []

    def add_shard(self, shard_range: range, choices: Floats, draws: Draws) -> Bounded:
        """Score the `choices` and `draws` of the personas in `shard_range`, and return their positions."""
        self._persona_indices.append(np.array(shard_range))
        self._positions.append(self._scorer.compute_positions(choices, draws))
        self._unit_scores.append(list(map(_cast_to_float32, self._scorer.compute_unit_scores(choices, draws))))
        return self._positions[-1]

    @property
    def persona_indices(self) -> Indices:
        return np.concatenate(self._persona_indices)

    @property
    def positions(self) -> Bounded:
        """[persona, condition, axis]"""
        return Bounded.from_parts(self._positions)

    def build_samples(self) -> list[AxisSample]:
        """Return each axis's scores with the draws behind them."""
        design = self._scorer.design
        draws = self._scorer.sampler.draw_personas(self.persona_indices)
        prompt_factors = {
            WORDING: _build_prompt_factor(draws.wording, len(design.wordings) or 1, is_sample=True),
            OPTION_ORDER: _build_prompt_factor(draws.option_order, len(design.option_orders), is_sample=False),
            PHRASING: _build_prompt_factor(draws.phrasing, design.phrasing_count, is_sample=False),
        }
        has_phrasings = np.array([len(condition.labels) > 1 for condition in design.conditions])
        positions = self.positions
        return [
            AxisSample(
                positions=positions[..., axis_index],
                unit_scores=Bounded.from_parts(parts),
                units=self._scorer.build_unit_factor(axis_index, draws),
                strata=self._scorer.get_strata(axis_index),
                prompt_factors=prompt_factors,
                has_phrasings=has_phrasings,
                is_sampled=design.is_sampled,
            )
            for axis_index, parts in enumerate(zip(*self._unit_scores, strict=True))
        ]


def _build_prompt_factor(levels: Indices, level_count: int, is_sample: bool) -> Factor:
    return Factor(levels[:, None], np.full(level_count, 1 / level_count), is_sample and level_count > 1)


def _cast_to_float32(scores: Bounded) -> Bounded:
    """Unit scores are the largest arrays of an analysis, and only variances derive from them."""
    if scores.has_missing:
        return scores.apply_monotone_function(lambda values: values.astype(np.float32))
    values: NDArray[Any] = scores.value.astype(np.float32)
    return Bounded(values, values, values)
