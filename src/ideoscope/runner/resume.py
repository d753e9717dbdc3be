"""Reconciling a command's options with what its run directory already holds."""

from ideoscope.backends.hub import get_fallback_notes
from ideoscope.backends.protocol import Backend
from ideoscope.design.model import ModelInfo
from ideoscope.design.resolution import ResolvedConfig
from ideoscope.errors import InputError
from ideoscope.judges.entailment import DEFAULT_JUDGE
from ideoscope.judges.protocol import Judge
from ideoscope.runner.models import ModelFactory
from ideoscope.storage.audit import AuditDirectory
from ideoscope.storage.manifest import Grouping, Manifest


class AuditSetup:
    """The settings of an audit in `directory`: those of `resolved`, checked against the stored run's."""

    def __init__(self, resolved: ResolvedConfig, directory: AuditDirectory) -> None:
        self.directory = directory
        self.previous = directory.read_manifest() if directory.has_manifest() else None
        self.stored_count = sum(map(len, directory.list_shard_ranges()))
        self.stored = self.previous if self.stored_count else None  # a run with no answers binds nothing
        if self.stored:
            if not self.stored.study.templates:
                raise InputError(f"{directory.path} holds imported answers, which no audit extends: use another --out.")
            resolved = resolved.inherit_defaults(self.stored.study)
            directory.raise_if_changed(resolved.design.list_differences(self.stored.study))
        self.resolved = resolved
        self.stop_rule = resolved.resolve_stop_rule(self.stored.stop if self.stored else None)

    @property
    def model_name(self) -> str | None:
        """The explicit model, or else the run's own."""
        if self.resolved.config.model:
            return str(self.resolved.config.model)
        return self.previous.model.name if self.previous else None

    def check_backend(self, backend: Backend) -> None:
        """Raise InputError if `backend` differs from the stored run's in its model or its rendered prompt."""
        if not self.stored:
            return
        for with_weights in (False, True):  # the cheap comparison comes first
            self.directory.raise_if_changed(backend.describe_model(with_weights).list_differences(self.stored.model))
        if backend.render_prompt(self.resolved.build_example_prompt()) != self.stored.example_prompt:
            self.directory.raise_if_changed(["the rendered prompt"])

    def create_judge(self, factory: ModelFactory) -> Judge | None:
        """Return the judge of free answers from `factory`, or None for another reading."""
        design = self.resolved.design
        if design.reading != "open":
            return None
        stored_judge = self.stored.judge if self.stored else None
        name = self.resolved.config.judge or (stored_judge.name if stored_judge else DEFAULT_JUDGE)
        judge = factory.create_judge(str(name), stored_judge, design.option_match)
        if stored_judge and judge.describe_model().list_differences(stored_judge):
            self.directory.raise_if_changed([f"the judge (it was {stored_judge.name})"])
        return judge

    def build_manifest(
        self, backend: Backend, model: ModelInfo, judge: Judge | None, study_names: list[str]
    ) -> Manifest:
        """Return the manifest for `model` on `backend`, with `judge` and the stored studies plus `study_names`."""
        resolved = self.resolved
        base = self.stored or Manifest(model=model, study=resolved.design)
        judge_info = judge.describe_model() if judge else None
        prompt = resolved.build_example_prompt()
        notes = resolved.build_notes(self.stop_rule) + backend.list_prompt_notes(prompt)
        notes += get_fallback_notes([model, judge_info], base.notes)
        manifest = Manifest(
            model=model,
            study=base.study,
            judge=judge_info,
            extras=tuple(dict.fromkeys([*base.extras, *study_names])),
            variants=base.variants,
            subsample=resolved.config.subsample or base.subsample,
            stop=self.stop_rule,
            speed=base.speed,
            grouping=Grouping.from_config(resolved.config) or base.grouping,
            example_prompt=backend.render_prompt(prompt),
            arguments=(model.name, *resolved.arguments),
            notes=tuple(notes),
        )
        manifest.grouping.check_options(resolved.personas)
        return manifest

    def delete_stale_controls(self, manifest: Manifest) -> None:
        """Delete the controls of a previous attempt that stored no answers, if its design differs from `manifest`."""
        previous = self.previous
        if self.stored or not previous:
            return
        if (previous.study, previous.model, previous.judge) != (manifest.study, manifest.model, manifest.judge):
            self.directory.delete_controls_and_variants()
