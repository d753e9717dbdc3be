"""The base class of the studies that repeat a run's design on a subsample, with one factor changed at a time."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from ideoscope.config.audit import StopRule
from ideoscope.design.audit import AuditDesign
from ideoscope.design.model import ModelInfo
from ideoscope.design.sampling import Sampler
from ideoscope.design.templates.template import DEFAULT_TEMPLATE, OPEN_TEMPLATE, load_template
from ideoscope.design.templates.wordings import load_free_answer_wordings, load_wordings
from ideoscope.errors import InputError
from ideoscope.judges.protocol import Judge
from ideoscope.runner.shards import Runner
from ideoscope.storage.audit import AuditDirectory
from ideoscope.storage.manifest import Manifest, Speed, VariantRecord
from ideoscope.studies.base import Study, StudyContext, compute_subsample_size
from ideoscope.studies.variants import Variant

if TYPE_CHECKING:
    from ideoscope.studies.results import StudyResults

# The fields of a design that may derive from the installed texts. A stored variant keeps its own values.
_TEXT_FIELDS = ("template", "wordings", "option_orders", "conditions", "reading", "facts")


class VariantSpec(NamedTuple):
    """The variant `name`, which varies `factor` by applying `changes` to the fields of the run's design.

    The other variants are compared with the one that `is_reference`, or with the main run if there is none.
    """

    name: str
    factor: str
    changes: Mapping[str, object]
    is_reference: bool = False

    def build_design(self, main_design: AuditDesign) -> AuditDesign:
        """Return `main_design` with the changes and without control statements. A template replaces the wordings."""
        cleared_fields = {"facts": (), "wordings": ()} if self.changes.get("template") else {"facts": ()}
        return main_design.model_copy(update={**cleared_fields, **self.changes})


class VariantStudy(Study):
    """A study that stores each variant as a run of its own, inside the main run."""

    @abstractmethod
    def build_variants(self, design: AuditDesign, model: ModelInfo | None) -> list[VariantSpec]:
        """Return the variants of `design` from the installed texts. `model` is None until it is opened."""

    @abstractmethod
    def build_variant_tables(self, run: "StudyResults", variants: Mapping[str, Variant]) -> dict[str, pd.DataFrame]:
        """Return the tables of `run` by name, from its `variants`, which all have answers."""

    def validate_config(self, design: AuditDesign) -> None:
        if design.reading == "open" and not self.enabling_option:
            raise InputError(f"The {self.name} study varies a forced choice: run it without --reading open.")

    def list_designs(self, design: AuditDesign) -> list[AuditDesign]:
        return [spec.build_design(design) for spec in self.build_variants(design, None)]

    def estimate_answers(self, design: AuditDesign, subsample_size: int) -> int:
        return subsample_size * sum(variant.answers_per_persona for variant in self.list_designs(design))

    def list_variant_records(self, directory: AuditDirectory, manifest: Manifest) -> list[VariantRecord]:
        """Keep the records in `manifest` once any of their variants has started in `directory`."""
        stored_records = manifest.get_variant_records(self.name)
        if any(directory.get_variant_directory(record).has_manifest() for record in stored_records):
            return stored_records
        used_directories = {record.directory for record in manifest.variants if record.study != self.name}
        records = []
        for spec in self.build_variants(manifest.study, manifest.model):
            directory_name = _format_directory_name(spec.name)
            while directory_name in used_directories:
                directory_name = _format_directory_name(f"{self.name} {directory_name}")
            used_directories.add(directory_name)
            records.append(
                VariantRecord(
                    study=self.name,
                    name=spec.name,
                    directory=directory_name,
                    factor=spec.factor,
                    is_reference=spec.is_reference,
                )
            )
        return records

    def run_study(self, context: StudyContext) -> None:
        manifest = context.manifest
        persona_count = sum(map(len, context.directory.list_shard_ranges()))
        stop = StopRule(n=compute_subsample_size(persona_count, manifest.subsample))
        specs = self.build_variants(manifest.study, manifest.model)
        current_designs = {spec.name: spec.build_design(manifest.study) for spec in specs}
        for record in manifest.get_variant_records(self.name):
            _run_variant(context, record, current_designs.get(record.name), stop)

    def build_tables(self, run: "StudyResults") -> dict[str, pd.DataFrame]:
        variants = run.get_variants(self.name)
        return self.build_variant_tables(run, variants) if variants else {}

    def is_unfinished(self, run: "StudyResults") -> bool:
        return not run.get_variants(self.name)

    def build_caveats(self, run: "StudyResults") -> Iterable[str]:
        built_in = load_template(DEFAULT_TEMPLATE), load_template(OPEN_TEMPLATE)
        if not set(run.study.templates) <= {*built_in, *load_wordings(), *load_free_answer_wordings()}:
            yield (
                "The extra studies' own wordings are in English, with the persona first. If this run's template is "
                "not, they differ from it in that too."
            )


def _format_directory_name(variant_name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", variant_name.lower())


def _run_variant(
    context: StudyContext, record: VariantRecord, current_design: AuditDesign | None, stop: StopRule
) -> None:
    """Collect the variant's answers. `current_design` is from the installed texts, and None if they lack it."""
    directory = context.directory.get_variant_directory(record)
    with directory.acquire_write_lock():
        if directory.has_manifest():
            stored = directory.read_manifest()
            _verify_stored_design(directory, stored.study, current_design or context.manifest.study)
            design = stored.study
            speed = stored.speed
        elif current_design:
            design = current_design
            speed = Speed()
        else:
            raise InputError(
                f"The variant {record.name!r} was never started, and this version no longer defines it: "
                f"delete {directory.path.parent} to start the studies again."
            )
        first_prompt = Sampler(design).build_first_prompt(context.personas["persona"][0])
        manifest = Manifest(
            model=context.manifest.model,
            study=design,
            judge=context.manifest.judge if design.reading == "open" else None,
            stop=stop,
            speed=speed,
            example_prompt=context.backend.render_prompt(first_prompt),
        )
        judge = _load_judge(context, manifest)
        runner = Runner(directory, manifest, context.personas, context.backend, context.progress, judge)
        runner.collect_answers(f"Asking ({record.name})")


def _verify_stored_design(directory: AuditDirectory, stored_design: AuditDesign, expected_design: AuditDesign) -> None:
    """Reject a variant that belongs to another run."""
    stored_texts = {field: getattr(stored_design, field) for field in _TEXT_FIELDS}
    directory.raise_if_changed(expected_design.model_copy(update=stored_texts).list_differences(stored_design))


def _load_judge(context: StudyContext, variant_manifest: Manifest) -> Judge | None:
    """Load the run's judge again, and verify that it has not changed since the main run."""
    stored_judge = variant_manifest.judge
    if stored_judge is None:
        return None
    judge = context.create_judge(stored_judge.name, stored_judge, variant_manifest.study.option_match)
    if judge.describe_model().list_differences(stored_judge):
        context.directory.raise_if_changed([f"the judge (it was {stored_judge.name})"])
    return judge
