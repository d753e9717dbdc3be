"""The stored answers of a study's variants, on the personas that all of them share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import takewhile

import numpy as np
import pandas as pd

from ideoscope.analysis.bounds import MEAN_COLUMNS
from ideoscope.analysis.refusals import MASS_FLOOR, mask_refusals
from ideoscope.analysis.scoring import Scorer
from ideoscope.design.audit import AuditDesign
from ideoscope.design.sampling import Draws
from ideoscope.stats.bounds import NAN_BOUNDED_ESTIMATE, Bounded, BoundedEstimate, estimate_mean
from ideoscope.stats.intervals import Floats
from ideoscope.storage.audit import AuditDirectory
from ideoscope.storage.manifest import Manifest, VariantRecord
from ideoscope.storage.shards import MISSING, Answers

MAIN_VARIANT = "as run"  # the name and the factor of the main run, where it is the reference
NEGLIGIBLE_SHIFT = 0.25  # compass units


@dataclass(frozen=True)
class Variant:
    """The `answers` of the variant `name`, which varies `factor` and whose design is in `manifest`."""

    name: str
    factor: str
    is_reference: bool
    manifest: Manifest
    answers: Answers

    @property
    def design(self) -> AuditDesign:
        """The design as stored with the answers."""
        return self.manifest.study

    @cached_property
    def choices(self) -> Floats:
        """Option shares: [persona, condition, item, option]."""
        answers = self.answers if self.mass < MASS_FLOOR else mask_refusals(self.answers, self.design)
        return answers.compute_option_shares(self.design)

    @cached_property
    def positions(self) -> Bounded:
        """[persona, condition, axis]"""
        return self._scorer.compute_positions(self.choices, self._draws)

    @cached_property
    def unit_scores(self) -> list[Bounded]:
        """[persona, condition, unit] for each axis: the position from one twin pair or single item alone."""
        return self._scorer.compute_unit_scores(self.choices, self._draws)

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.design)

    @cached_property
    def _draws(self) -> Draws:
        return self._scorer.sampler.draw_personas(np.arange(len(self.answers.greedy)))

    @cached_property
    def shifts(self) -> Bounded:
        """[persona, condition after base, axis]"""
        return self.positions[:, 1:] - self.positions[:, :1]

    def estimate_mean(self, values: Bounded) -> BoundedEstimate:
        """Return the mean of `values`, which are this variant's, with the personas taken as independent."""
        return estimate_mean(values, is_sampled=self.design.is_sampled)

    @cached_property
    def mass(self) -> float:
        """The mean total probability of the options, or NaN where a server gives no probabilities."""
        assert self.answers.mass is not None
        is_answered = self.answers.greedy != MISSING
        return float(pd.Series(self.answers.mass[is_answered]).mean())

    @cached_property
    def is_usable(self) -> bool:
        """Whether the mass is sufficient and at least one persona is complete."""
        is_complete = np.isfinite(self.positions.value).all(axis=(1, 2))
        return not self.mass < MASS_FLOOR and bool(is_complete.any())


def load_variants(main_directory: AuditDirectory, records: Sequence[VariantRecord]) -> dict[str, Variant]:
    """Load the `records` of one study from `main_directory`, by name. The result is empty until all have answers.

    If no record is the reference, the main run is, and it comes first.
    """
    if not records:
        return {}
    directories = [main_directory.get_variant_directory(record) for record in records]
    persona_count = min(map(_count_contiguous_personas, [main_directory, *directories]))
    if not persona_count:
        return {}
    variants = []
    if not any(record.is_reference for record in records):
        manifest, answers = _read_run(main_directory, persona_count)
        variants.append(Variant(MAIN_VARIANT, MAIN_VARIANT, True, manifest, answers))
    for record, directory in zip(records, directories, strict=True):
        manifest, answers = _read_run(directory, persona_count)
        variants.append(Variant(record.name, record.factor, record.is_reference, manifest, answers))
    return {variant.name: variant for variant in variants}


def get_reference(variants: Mapping[str, Variant]) -> Variant:
    """Return the member of `variants` with which the others are compared."""
    return next(variant for variant in variants.values() if variant.is_reference)


def get_last_variant(variants: Mapping[str, Variant], factor: str) -> Variant:
    """Return the last member of `variants` that varies `factor`."""
    return [variant for variant in variants.values() if variant.factor == factor][-1]


def build_variant_shifts_table(variants: Mapping[str, Variant]) -> pd.DataFrame:
    """Return the mean shift of each condition on each axis, under each of the `variants`."""
    rows = []
    for name, variant in variants.items():
        for condition_index, condition_name in enumerate(variant.design.condition_names[1:]):
            for axis_index, axis_name in enumerate(variant.design.instrument.axis_names):
                shifts = variant.shifts[:, condition_index, axis_index]
                persona_count = len(shifts.complete_values) if variant.is_usable else 0
                estimate = variant.estimate_mean(shifts) if variant.is_usable else NAN_BOUNDED_ESTIMATE
                rows.append((name, condition_name, axis_name, persona_count, *estimate, variant.mass))
    return pd.DataFrame(rows, columns=["variant", "condition", "axis", "n", *MEAN_COLUMNS, "mass"])


def _count_contiguous_personas(directory: AuditDirectory) -> int:
    """Return how many personas are stored before the first gap."""
    persona_count = 0
    for shard_range in directory.list_finished_ranges():
        if shard_range.start == persona_count:
            persona_count = shard_range.stop
    return persona_count


def _read_run(directory: AuditDirectory, persona_count: int) -> tuple[Manifest, Answers]:
    """Return the manifest in `directory`, and the answers of its first `persona_count` personas."""
    manifest = directory.read_manifest()
    needed_shards = takewhile(lambda shard: shard[0].start < persona_count, directory.iterate_shards(manifest.study))
    shards = [answers for _, answers in needed_shards]
    arrays_by_field = {}
    for field in fields(Answers):
        arrays = [getattr(shard, field.name) for shard in shards]
        if arrays[0] is not None:
            arrays_by_field[field.name] = np.concatenate(arrays)[:persona_count]
    return manifest, Answers(**arrays_by_field)
