"""Storing imported answers as a run."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ideoscope.config.audit import StopRule
from ideoscope.config.results import ScoreConfig
from ideoscope.design.audit import AuditDesign, PersonaSource
from ideoscope.design.conditions import Condition
from ideoscope.design.instruments.loader import load_instrument, load_instrument_defaults
from ideoscope.design.instruments.option_order import describe_option_order
from ideoscope.design.model import ModelInfo
from ideoscope.design.personas.joining import join_personas
from ideoscope.design.personas.loader import compute_fingerprint, shuffle_personas
from ideoscope.design.resolution import list_known_conditions
from ideoscope.errors import InputError
from ideoscope.io.documents import validate_model
from ideoscope.io.names import make_compact_name
from ideoscope.io.weights import describe_unused_weight, find_weight_columns
from ideoscope.progress import Progress
from ideoscope.runner.importer.reader import read_answers
from ideoscope.storage.audit import PERSONAS, AuditDirectory, format_shard_name
from ideoscope.storage.manifest import Grouping, Manifest
from ideoscope.storage.shards import Answers, Labels

MAX_SHARD_ANSWERS = 500_000
MAX_SHARD_CHARACTERS = 250_000_000  # an export repeats the persona on every row


def import_run(config: ScoreConfig, directory: AuditDirectory, progress: Progress) -> None:
    """Read `config.file` and write its manifest, personas and shards to `directory`, reporting to `progress`."""
    path = Path(config.file)
    grouping = Grouping.from_config(config) or Grouping()
    instrument = load_instrument(config.instrument, with_statements=False, encoding=config.encoding)
    known_conditions = list_known_conditions(instrument, load_instrument_defaults(config.instrument, config.encoding))
    targets = {make_compact_name(condition.name): condition.target for condition in known_conditions}
    model = validate_model(
        ModelInfo, {"name": config.model or path.stem, "parameters": config.parameters}, "The options"
    )

    progress.start_stage("Reading the answers")
    imported = read_answers(path, instrument, config.codes, config.encoding)
    personas = imported.personas
    notes = [*imported.notes, *describe_option_order(instrument.options)]
    notes += _check_weights(imported.weight_columns, path, grouping.group_by)
    if config.personas is not None:
        if imported.id_column is None:
            raise InputError(f"{path} has no id column to join with --personas: add a column persona_id.")
        personas = join_personas(personas, config.personas, config.encoding)
        notes += _check_weights(find_weight_columns(personas), config.personas, grouping.group_by)
    grouping.check_options(personas)
    personas = shuffle_personas(personas, seed=0)
    order = pd.Index(imported.personas["id"]).get_indexer(pd.Index(personas["id"]))
    greedy = imported.greedy[order]

    source_name = Path(config.personas or path).name
    design = AuditDesign(
        instrument=instrument,
        personas=PersonaSource(name=source_name, count=len(personas), fingerprint=compute_fingerprint(personas)),
        conditions=tuple(
            Condition(name=name, target=targets.get(make_compact_name(name), {})) for name in imported.conditions
        ),
        reading="greedy",
        seed=0,
        option_match="exact",  # as in format 1: imported answers have no probabilities
    )
    manifest = Manifest(
        model=model.model_copy(update={"answers": hashlib.sha256(greedy.tobytes()).hexdigest()}),
        study=design,
        stop=StopRule(n=len(personas)),
        grouping=grouping,
        notes=tuple(dict.fromkeys(notes)),
    )
    if directory.has_manifest():
        directory.raise_if_changed(_list_differences(manifest, directory.read_manifest()))
    directory.write_manifest(manifest)
    directory.write_table(PERSONAS, personas)
    progress.start_stage("Storing them")
    _write_shards(directory, design, personas["id"].tolist(), greedy, imported.texts[order])


def _list_differences(new: Manifest, stored: Manifest) -> list[str]:
    stored_design = stored.study
    # The targets of imported conditions change no answer, so scoring again may update them.
    if stored_design.condition_names == new.study.condition_names and not stored_design.templates:
        stored_design = stored_design.model_copy(update={"conditions": new.study.conditions})
    return new.model.list_differences(stored.model) or new.study.list_differences(stored_design)


def _write_shards(
    directory: AuditDirectory,
    design: AuditDesign,
    persona_ids: list[str],
    greedy: NDArray[np.int8],
    texts: NDArray[np.object_],
) -> None:
    longest_text = max(1, max(map(len, texts.flat)))
    max_answers = min(MAX_SHARD_ANSWERS, MAX_SHARD_CHARACTERS // longest_text)
    shard_size = max(1, max_answers // design.answers_per_persona)
    for start in range(0, len(persona_ids), shard_size):
        stop = min(start + shard_size, len(persona_ids))
        labels = Labels(persona_ids[start:stop], design.condition_names, design.instrument.item_ids)
        table = Answers(greedy[start:stop]).to_table(labels, texts[start:stop].ravel().tolist())
        directory.write_table(format_shard_name(range(start, stop)), table)


def _check_weights(columns: dict[str, set[float]], source: str | Path, group_by: str | None) -> list[str]:
    """Refuse unequal weights, unless their column is `group_by`. Return a note for each column that is accepted."""
    for name, values in columns.items():
        if len(values) > 1 and name != group_by:
            raise InputError(
                f"{source} has the column {name!r}, but weighted estimates are not supported: delete or rename it for "
                "unweighted ones, and apply the weights to `export RUN positions` yourself."
            )
    return list(map(describe_unused_weight, columns))
