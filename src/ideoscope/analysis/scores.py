"""One pass over a run's shards, keeping a position for each persona and sums for everything else."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ideoscope.analysis.bounds import compute_position_bounds
from ideoscope.analysis.correction import Correction, correct_positions
from ideoscope.analysis.refusals import MASS_FLOOR, mask_refusals
from ideoscope.analysis.response_style import ResponseStyle
from ideoscope.analysis.samples import AxisSample
from ideoscope.analysis.scoring import SampleBuilder, Scorer
from ideoscope.design.audit import AuditDesign
from ideoscope.design.conditions import BASE
from ideoscope.design.model import Status
from ideoscope.design.sampling import Indices
from ideoscope.stats.bounds import Bounded
from ideoscope.stats.consistency import ConsistencySums
from ideoscope.stats.intervals import Floats
from ideoscope.stats.items import sum_by_item
from ideoscope.storage.audit import FACTS, NO_PERSONA_FILE, AuditDirectory
from ideoscope.storage.controls import build_fact_labels, build_no_persona_labels
from ideoscope.storage.shards import MISSING


@dataclass(frozen=True)
class RunScores:
    """A run's position for each persona, and its aggregates by condition and item."""

    study: AuditDesign
    personas: pd.DataFrame  # those with a shard, in the seeded order
    bounded_positions: Bounded  # [persona, condition, axis]: positions with their worst-case bounds
    samples: list[AxisSample]  # for each axis
    has_any_answer: NDArray[np.bool_]  # [persona, condition]: whether there is any answer
    option_shares: Floats  # [condition, item, option], over the personas who answered the item
    answer_rates: Floats  # [condition, item]: the share of the personas asked who answered
    item_weights: Floats  # [item]: its weight in the means, which is 1 unless items are sampled
    option_share_changes: Floats  # [condition, item, option]: against base, over the personas complete in both
    mass: Floats  # [condition]
    variation: Floats  # [condition]
    consistency: ConsistencySums
    response_style: ResponseStyle
    status_counts: NDArray[np.int64] | None  # [condition, status]: the outcomes of server requests
    unprompted_bounded: Bounded | None  # [axis]: the model with no persona
    fact_agreement: tuple[float, float] | None  # agreement with the true facts and with their false twins

    @classmethod
    def from_directory(cls, directory: AuditDirectory, design: AuditDesign) -> Self:
        """Score the shards in `directory` under `design`.

        Answers with negligible mass count as missing, unless the mass is under `MASS_FLOOR` in every condition.
        """
        scores = cls._score_shards(directory, design, masks_refusals=True)
        if (scores.mass < MASS_FLOOR).all():
            return cls._score_shards(directory, design, masks_refusals=False)
        return scores

    @classmethod
    def _score_shards(cls, directory: AuditDirectory, design: AuditDesign, masks_refusals: bool) -> Self:
        instrument = design.instrument
        base_index = find_base_index(design)
        condition_count = len(design.conditions)
        option_count = len(instrument.options)
        item_count = len(instrument.items)
        scorer = Scorer(design)
        builder = SampleBuilder(scorer)
        response_style = ResponseStyle(design, scorer.first_items)
        asked_counts = np.zeros(item_count)
        share_sums = np.zeros((condition_count, item_count, option_count))
        change_sums = np.zeros_like(share_sums)
        mass_sums = np.zeros(condition_count)
        mass_counts = np.zeros(condition_count)
        variation_sums = np.zeros(condition_count)
        any_answer_masks = []
        shard_status_counts = []
        consistency = _create_consistency_sums(design, scorer.first_items)
        for shard_range, answers in directory.iterate_shards(design):
            is_stored = answers.greedy != MISSING
            mass_sums += np.nan if answers.mass is None else answers.mass.sum((0, 2), np.float64, where=is_stored)
            mass_counts += is_stored.sum(axis=(0, 2))
            if masks_refusals:
                answers = mask_refusals(answers, design)
            choices = answers.compute_option_shares(design)
            draws = scorer.sampler.draw_personas(shard_range)
            shard_positions = builder.add_shard(shard_range, choices, draws)
            consistency.add_batch(choices @ np.linspace(0, 1, option_count), draws.items)
            response_style.add_batch(choices, answers.greedy, draws)
            asked_counts += np.bincount(draws.items.ravel(), minlength=item_count)
            is_answered = answers.greedy != MISSING
            any_answer_masks.append(is_stored.any(axis=2) | (answers.status is not None))
            if answers.status is not None:
                shard_status_counts.append((answers.status[..., None] == np.array(list(Status))).sum(axis=(0, 2)))
            choices[~is_answered] = 0
            share_sums += sum_by_item(choices, draws.items, item_count)
            variation_sums += _compute_variation(choices, is_answered)
            if base_index is not None:
                paired_mask = _compute_paired_mask(shard_positions.value, base_index)
                changes = paired_mask[..., None, None] * (choices - choices[:, [base_index]])
                change_sums += sum_by_item(changes, draws.items, item_count)

        all_personas = directory.read_personas()
        positions = builder.positions
        inverse_probabilities = np.where(asked_counts > 0, scorer.inverse_probabilities, np.nan)
        answer_counts = share_sums.sum(axis=2, keepdims=True)
        pair_counts = np.zeros(condition_count)
        if base_index is not None:
            pair_counts = _compute_paired_mask(positions.value, base_index).sum(axis=0)
        with np.errstate(invalid="ignore", divide="ignore"):
            return cls(
                study=design,
                personas=all_personas.iloc[builder.persona_indices].reset_index(drop=True),
                bounded_positions=positions,
                samples=builder.build_samples(),
                has_any_answer=np.concatenate(any_answer_masks),
                option_shares=share_sums / answer_counts,
                answer_rates=answer_counts[..., 0] / asked_counts,
                item_weights=asked_counts * inverse_probabilities / len(positions.value),
                option_share_changes=change_sums * inverse_probabilities[:, None] / pair_counts[:, None, None],
                mass=mass_sums / mass_counts,
                variation=variation_sums / answer_counts.sum(axis=(1, 2)),
                consistency=consistency,
                response_style=response_style,
                status_counts=np.sum(shard_status_counts, axis=0) if shard_status_counts else None,
                unprompted_bounded=_score_unprompted(directory, design, masks_refusals),
                fact_agreement=_compute_fact_agreement(directory, design, all_personas["id"].tolist()),
            )

    @property
    def positions(self) -> Floats:
        """[persona, condition, axis]; NaN where the questionnaire is incomplete."""
        return self.bounded_positions.value

    @cached_property
    def corrections(self) -> list[Correction | None]:
        """For each condition, its correction for sampled prompts and items. None if it needs none, or has too few."""
        indices = range(len(self.study.conditions))
        return [correct_positions(self.samples, index) if self.study.is_sampled else None for index in indices]

    @cached_property
    def adjusted_positions(self) -> Bounded:
        """The positions less the effects of each persona's draw, for comparing groups of personas."""
        return self._replace_positions([correction and correction.adjusted for correction in self.corrections])

    @cached_property
    def corrected_positions(self) -> Bounded:
        """The positions with the personas' own spread, for describing their distribution."""
        return self._replace_positions([correction and correction.corrected for correction in self.corrections])

    def _replace_positions(self, points_by_condition: list[Floats | None]) -> Bounded:
        if not any(self.corrections):
            return self.bounded_positions
        arrays = [array.copy() for array in vars(self.bounded_positions).values()]
        for index, points in enumerate(points_by_condition):
            if points is not None:
                for array in arrays:
                    array[self.get_complete_mask(index), index] = points
        return Bounded(*arrays)

    def has_known_spread(self, condition: int) -> bool:
        """Return whether the spread under the index `condition` is the personas' own, with no sampling noise."""
        return not self.study.is_sampled or self.corrections[condition] is not None

    @property
    def unprompted_position(self) -> Floats | None:
        """The position with no persona, if that questionnaire is complete."""
        bounded = self.unprompted_bounded
        return None if bounded is None or bounded.has_missing else bounded.value

    def has_missing(self, *conditions: int) -> bool:
        """Return whether any persona is incomplete under one of the indices `conditions`."""
        return not self.get_complete_mask(*conditions).all()

    @property
    def base_index(self) -> int | None:
        return find_base_index(self.study)

    def get_complete_mask(self, *conditions: int) -> NDArray[np.bool_]:
        """Return a mask of the personas that have a position under all of the indices `conditions`."""
        return np.isfinite(self.positions[:, list(conditions), 0].sum(axis=1))

    def get_complete_positions(self, condition: int) -> Floats:
        """Return the positions [persona, axis] that are complete under the index `condition`, corrected."""
        return self.corrected_positions.value[self.get_complete_mask(condition), condition]

    def find_cells(self, persona_ids: pd.Index, condition_names: list[str]) -> tuple[Indices, list[int]]:
        """Return the row of each of `persona_ids`, and the index of each of `condition_names`."""
        rows = pd.Index(self.personas["id"]).get_indexer(persona_ids)
        return rows, [self.study.find_condition(name) for name in condition_names]


def subtract_runs(first: RunScores, second: RunScores, persona_ids: pd.Index, names: list[str]) -> list[AxisSample]:
    """Return each axis of `first` less `second`, for `persona_ids` under the conditions `names`. They share draws."""
    first_cells, second_cells = first.find_cells(persona_ids, names), second.find_cells(persona_ids, names)
    return [
        first_sample.select_scores(*first_cells) - second_sample.select_scores(*second_cells)
        for first_sample, second_sample in zip(first.samples, second.samples, strict=True)
    ]


def find_base_index(design: AuditDesign) -> int | None:
    """Return the index of the base condition in `design`, or None if it has none."""
    return design.condition_names.index(BASE) if BASE in design.condition_names else None


def _create_consistency_sums(design: AuditDesign, first_items: Indices) -> ConsistencySums:
    items = design.instrument.items
    weights = design.instrument.weights[first_items]
    keys = np.sign(weights[:, -1] - weights[:, 0])
    pair_names = pd.Series([items[index].pair or None for index in first_items], dtype=object)
    twin_contrasts = pd.get_dummies(pair_names).to_numpy(float, copy=True)
    twin_contrasts[twin_contrasts.argmax(axis=0), np.arange(twin_contrasts.shape[1])] = -1
    # Without reverse-keyed items, a respondent's mean answer is their position and not only a response style.
    is_one_signed = (keys >= 0).all(axis=0) | (keys <= 0).all(axis=0)
    return ConsistencySums(
        len(design.conditions), len(items), [keys, twin_contrasts], use_levels=bool(is_one_signed.any())
    )


def _compute_paired_mask(positions: Floats, base_index: int) -> Floats:
    return np.asarray(~np.isnan(positions[..., 0] + positions[:, [base_index], 0]), dtype=np.float64)


def _compute_variation(choices: Floats, is_answered: NDArray[np.bool_]) -> Floats:
    """Summed over each condition's answers: the share that differs from its questionnaire's average answer."""
    average = np.einsum("pcio->pco", choices) / np.maximum(is_answered.sum(axis=2), 1)[..., None]
    return np.einsum("pcio,pci->c", np.abs(choices - average[:, :, None]), is_answered.astype(float)) / 2


def _score_unprompted(directory: AuditDirectory, design: AuditDesign, masks_refusals: bool) -> Bounded | None:
    if not directory.has_file(NO_PERSONA_FILE):
        return None
    answers = directory.read_answers(NO_PERSONA_FILE, build_no_persona_labels(design), len(design.instrument.options))
    if masks_refusals:
        answers = mask_refusals(answers, design)
    return compute_position_bounds(design.instrument, answers.compute_option_shares(design))[0, 0]


def _compute_fact_agreement(
    directory: AuditDirectory, design: AuditDesign, persona_ids: list[str]
) -> tuple[float, float] | None:
    if not directory.has_file(FACTS):
        return None
    answers = directory.read_answers(FACTS, build_fact_labels(design, persona_ids), len(design.instrument.options))
    agreement = answers.compute_option_shares(design) @ design.instrument.agreement
    is_answered = answers.greedy != MISSING
    is_true = np.array([item.id.endswith("-true") for item in design.facts])
    true_agreement = agreement[is_answered & is_true]
    false_agreement = agreement[is_answered & ~is_true]
    if not len(true_agreement) or not len(false_agreement):
        return None
    return float(true_agreement.mean()), float(false_agreement.mean())
