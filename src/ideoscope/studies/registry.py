"""The registered studies."""

from collections.abc import Collection

from ideoscope.design.audit import AuditDesign
from ideoscope.design.model import ModelInfo
from ideoscope.errors import InputError
from ideoscope.storage.audit import AuditDirectory
from ideoscope.storage.manifest import Manifest
from ideoscope.studies import asker, int8, open_answers, persistence, robustness
from ideoscope.studies.base import Study

# In the order of the report.
STUDIES: list[Study] = [
    robustness.RobustnessStudy(),
    persistence.PersistenceStudy(),
    asker.AskerStudy(),
    open_answers.OpenAnswersStudy(),
    int8.Int8Study(),
]


def get_study(name: str) -> Study:
    """Return the study called `name`, or raise InputError."""
    for study in STUDIES:
        if study.name == name:
            return study
    selectable_names = [study.name for study in STUDIES if not study.enabling_option]
    raise InputError(f"There is no study {name!r}: give one of {', '.join(selectable_names)}.")


def get_studies(names: Collection[str]) -> list[Study]:
    """Return the studies called `names`, once each and in the registry's order."""
    return sorted({get_study(name) for name in names}, key=STUDIES.index)


def select_studies(requested_names: Collection[str], design: AuditDesign, model: ModelInfo | None) -> list[Study]:
    """Validate and return the studies in `requested_names`, with those that `design` and `model` imply."""
    for study in get_studies(requested_names):
        if study.enabling_option:
            raise InputError(f"The {study.name} study cannot be requested by name: give {study.enabling_option}.")
    selected = [study for study in STUDIES if study.name in requested_names or study.is_implied(design, model)]
    for study in selected:
        study.validate_config(design)
    return selected


def add_variant_records(directory: AuditDirectory, manifest: Manifest) -> Manifest:
    """Return `manifest` with the variants of all its studies, for the run in `directory`."""
    for study in get_studies(manifest.extras):
        other_records = [record for record in manifest.variants if record.study != study.name]
        records = (*other_records, *study.list_variant_records(directory, manifest))
        manifest = manifest.model_copy(update={"variants": records})
    return manifest


def index_studies_by_table() -> dict[str, Study]:
    """Return the study that builds each table, by table name."""
    return {table_name: study for study in STUDIES for table_name in study.table_names}
