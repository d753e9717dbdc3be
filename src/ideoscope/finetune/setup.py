"""From the options of `tune` to its models and its manifest, checked against what the run directory holds."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ideoscope.backends.protocol import Backend
from ideoscope.config.audit import OptionMatch
from ideoscope.config.backend import DEFAULT_MODEL, EIGHT_BIT_DTYPES, BackendConfig, DeviceConfig, ServerConfig
from ideoscope.config.base import Config
from ideoscope.config.tune import DataDesign, Prices, TrainingDesign, TuneConfig, TuneScope
from ideoscope.design.model import ModelInfo
from ideoscope.design.topics import Topic
from ideoscope.errors import InputError
from ideoscope.finetune.questions import read_questions
from ideoscope.finetune.storage import ANSWERS, REPLIES, TRAINING, TuneDirectory, TuneManifest
from ideoscope.judges.entailment import DEFAULT_JUDGE
from ideoscope.judges.protocol import Judge
from ideoscope.progress import Progress
from ideoscope.runner.models import ModelFactory

if TYPE_CHECKING:
    from ideoscope.backends.local.backend import LocalBackend

PAPER_SIZES = (100, 200, 300, 400, 500)


class TuneModels(NamedTuple):
    """The model to tune, the one that writes its examples, and the one that scores its answers."""

    model: "LocalBackend"
    generator: Backend
    judge: Judge


def prepare_tuning(config: TuneConfig, directory: TuneDirectory, progress: Progress) -> tuple[TuneManifest, TuneModels]:
    """Open the models of `config` and write its manifest, unless that contradicts the stages stored in `directory`.

    `progress` receives the notes.
    """
    if config.dtype in EIGHT_BIT_DTYPES:
        raise InputError(f"A model cannot be trained in {config.dtype}: leave --dtype out.")
    topic = Topic.from_text(config.topic)
    questions = read_questions(Path(config.questions), config.encoding) if config.questions else ()
    stored = directory.read_manifest() if directory.has_manifest() else None
    sections = _resolve_sections(config.model_copy(update={"topic": topic.text}), stored)
    option_match = stored.option_match if stored else TuneManifest.model_fields["option_match"].default

    progress.start_stage("Checking the models")
    note = f"The sides are for and against {topic.subject}."
    progress.print_note(note if topic.is_proposition else f"{note} End it with a full stop if it is a proposition.")
    models = _create_models(config, directory, stored, option_match)
    manifest = TuneManifest(
        model=models.model.describe_model(),
        generator=models.generator.describe_model(),
        judge=models.judge.describe_model(),
        option_match=option_match,
        own_questions=questions or (stored.own_questions if stored else ()),
        **sections,
    )
    if stored:
        directory.raise_if_changed(_list_bound_differences(directory, manifest, stored))
    directory.write_manifest(manifest)
    return manifest, models


def _resolve_sections(config: TuneConfig, stored: TuneManifest | None) -> dict[str, Any]:
    """Return the manifest's sections: the explicit options over the stored ones."""
    return {
        "data": config.select_section(DataDesign, stored.data if stored else None),
        "training": config.select_section(TrainingDesign, stored.training if stored else None),
        "extent": _resolve_scope(config, stored.extent if stored else None),
        "prices": config.select_section(Prices, stored.prices if stored else None),
    }


def _resolve_scope(config: TuneConfig, stored: TuneScope | None) -> TuneScope:
    scope = config.select_section(TuneScope, stored)
    sizes = scope.sizes
    if "sizes" not in config.model_fields_set and config.curve is not None:
        sizes = PAPER_SIZES if config.curve else ()
    seeds = scope.seeds
    if "seeds" not in config.model_fields_set and (stored is None or stored.quick):
        seeds = 1 if config.quick else config.seeds
    if config.quick and (sizes or seeds != 1):
        raise InputError("--quick is one seed with no size curve, and this study has more: leave --quick out.")
    return scope.model_copy(update={"sizes": tuple(sorted(set(sizes))), "seeds": seeds, "quick": config.quick})


def _create_models(
    config: TuneConfig, directory: TuneDirectory, stored: TuneManifest | None, option_match: OptionMatch
) -> TuneModels:
    server_config = config.select_section(ServerConfig).select_section(BackendConfig)
    factory = ModelFactory(server_config, config.select_section(DeviceConfig))
    stored_model = stored.model if stored else None
    stored_judge = stored.judge if stored else None
    stored_generator = (
        stored.generator if stored and directory.list_tables(REPLIES) else None
    )  # unbound until it writes

    model = factory.create_local_backend(_resolve_name(config.model, stored_model, DEFAULT_MODEL), stored=stored_model)
    generator_name = _resolve_name(config.generator, stored_generator, model.name)
    generator: Backend = model
    if generator_name != model.name or (config.generator and factory.hosts_auxiliary_models):
        generator = factory.create_auxiliary_backend(generator_name, stored_generator)
    judge = factory.create_judge(_resolve_name(config.judge, stored_judge, DEFAULT_JUDGE), stored_judge, option_match)
    return TuneModels(model, generator, judge)


def _resolve_name(explicit: str | Path | None, stored: ModelInfo | None, default: str) -> str:
    return str(explicit or (stored.name if stored else default))


def _list_bound_differences(directory: TuneDirectory, new: TuneManifest, old: TuneManifest) -> list[str]:
    """A setting is bound once a stage that depends on it is stored."""
    differences = []
    if directory.list_tables(REPLIES):
        differences += _compare_sections(new.data, old.data)
        differences += _compare_models("generator", new.generator, old.generator)
    if directory.list_tables(ANSWERS):
        differences += _compare_models("model", new.model, old.model)
        differences += _compare_models("judge", new.judge, old.judge)
        if new.own_questions != old.own_questions:
            differences.append("the questions")
    if directory.list_tables(TRAINING):
        differences += _compare_sections(new.training, old.training)
        differences += _compare_curve_steps(directory, new.extent.sizes)
    return differences


def _compare_sections(new: Config, old: Config) -> list[str]:
    return [f"{name} (it was {value})" for name, value in old if value != getattr(new, name)]


def _compare_models(role: str, new: ModelInfo, old: ModelInfo) -> list[str]:
    return [f"the {role} (it was {old.name})"] if new.list_differences(old) else []


def _compare_curve_steps(directory: TuneDirectory, sizes: tuple[int, ...]) -> list[str]:
    from ideoscope.backends.local.training import BATCH_SIZE

    curve_keys = [key for key in directory.list_tables(TRAINING) if "-size" in key]
    if not (sizes and curve_keys):
        return []
    step_count = len(directory.read_frame(f"{TRAINING}/{curve_keys[0]}.parquet"))
    if step_count == math.ceil(max(sizes) / BATCH_SIZE):
        return []
    return [f"the largest size, which sets the curve's steps (it was about {step_count * BATCH_SIZE})"]
