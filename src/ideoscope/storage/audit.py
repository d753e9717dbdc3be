"""The files of an audit."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import pandas as pd

from ideoscope.design.audit import AuditDesign
from ideoscope.design.model import Status
from ideoscope.design.sampling import Sampler
from ideoscope.errors import InputError
from ideoscope.io.filesystem import remove_path
from ideoscope.storage.directory import REPORT, SUMMARY, RunDirectory
from ideoscope.storage.manifest import Manifest, VariantRecord
from ideoscope.storage.shards import Answers, Labels

PERSONAS = "personas.parquet"
SHARDS = "answers"
THEMES = "themes.parquet"
VARIANTS = "variants"
FACTS = "controls/facts.parquet"
NO_PERSONA_FILE = "controls/no-persona.parquet"
_SHARD_NAME = re.compile(r"(\d+)-(\d+)\.parquet")


class AuditDirectory(RunDirectory):
    """The directory of an audit. A shard holds all answers of a range of personas, indexed in the seeded order."""

    KIND = "audit"
    ENTRY_NAMES = (PERSONAS, SHARDS, FACTS, NO_PERSONA_FILE, SUMMARY, REPORT, THEMES, VARIANTS)

    def read_manifest(self) -> Manifest:
        """Return the validated contents of run.json."""
        return self._load_manifest(Manifest)

    def get_variant_directory(self, record: VariantRecord) -> "AuditDirectory":
        """Return the directory of the variant in `record`, which is a run of its own inside this one."""
        return AuditDirectory(self.resolve_safe_path(f"{VARIANTS}/{record.directory}"))

    def read_personas(self) -> pd.DataFrame:
        """Return the first personas in the seeded order, including all that have a shard."""
        with self._translate_read_errors(PERSONAS):
            personas = pd.DataFrame(self.read_table(PERSONAS).to_pandas())
            if not {"id", "persona"} <= set(personas.columns):
                raise ValueError("the column 'id' or 'persona' is missing")
            return personas

    def list_shard_ranges(self) -> list[range]:
        """Return the persona range of every shard, in order. Raise InputError if two overlap."""
        matches = [_SHARD_NAME.fullmatch(path.name) for path in (self.path / SHARDS).glob("*.parquet")]
        shard_ranges = [range(int(match[1]), int(match[2])) for match in matches if match]
        shard_ranges.sort(key=lambda shard_range: shard_range.start)
        for previous, current in pairwise(shard_ranges):
            if current.start < previous.stop:
                shard_path = self.path / format_shard_name(current)
                raise InputError(f"{shard_path} overlaps another shard: delete it and run again.")
        return shard_ranges

    def iterate_shards(self, design: AuditDesign, required: bool = True) -> Iterator[tuple[range, Answers]]:
        """Yield the range and the answers of each finished shard, validated against `design`.

        Only one shard is in memory at a time. If `required`, a run without any raises InputError.
        """
        shard_ranges = self.list_finished_ranges(required)
        persona_ids = self.read_personas()["id"].tolist() if shard_ranges else []
        option_count = len(design.instrument.options)
        sampler = Sampler(design)
        for shard_range in shard_ranges:
            labels = build_shard_labels(sampler, persona_ids, shard_range)
            yield shard_range, self.read_answers(format_shard_name(shard_range), labels, option_count)

    def list_finished_ranges(self, required: bool = False) -> list[range]:
        """Return the ranges of the shards with no unsent request. If `required`, raise InputError for none."""
        shard_ranges = self.list_shard_ranges()
        if shard_ranges and self.read_manifest().model.has_answer_status:
            shard_ranges = [shard_range for shard_range in shard_ranges if self._is_shard_finished(shard_range)]
        if required and not shard_ranges:
            raise InputError(f"{self.path} holds no answers yet: run the command that started it again.")
        return shard_ranges

    def read_answers(self, name: str, labels: Labels, option_count: int) -> Answers:
        """Read the file `name`, which must hold the answers for `labels`, each with `option_count` options."""
        with self._translate_read_errors(name):
            return Answers.from_table(self.read_table(name, exclude=["persona"]), labels, option_count)

    def has_failures(self, name: str) -> bool:
        """Return whether the file `name` records a failed or an unsent request."""
        return bool(self._read_statuses(name) & {Status.FAILED.label, Status.NOT_ASKED.label})

    def _is_shard_finished(self, shard_range: range) -> bool:
        return Status.NOT_ASKED.label not in self._read_statuses(format_shard_name(shard_range))

    def _read_statuses(self, name: str) -> set[str]:
        with self._translate_read_errors(name):
            return set(self.read_table(name, columns=["status"])["status"].unique().to_pylist())

    def delete_controls_and_variants(self) -> None:
        """Delete all answers other than the run's own shards."""
        for name in (VARIANTS, FACTS, NO_PERSONA_FILE):
            remove_path(self.resolve_safe_path(name))


def build_shard_labels(sampler: Sampler, persona_ids: Sequence[str], shard_range: range) -> Labels:
    """Return the labels of the shard for `shard_range` of all `persona_ids`, with the items that `sampler` draws."""
    design = sampler.design
    shard_ids = persona_ids[shard_range.start : shard_range.stop]
    items = sampler.draw_personas(shard_range).items[: len(shard_ids)] if design.items_per_persona else None
    return Labels(shard_ids, design.condition_names, design.instrument.item_ids, items)


def format_shard_name(shard_range: range) -> str:
    """Return the path, relative to the run, of the shard for the personas in `shard_range`."""
    return f"{SHARDS}/{shard_range.start:07d}-{shard_range.stop:07d}.parquet"
