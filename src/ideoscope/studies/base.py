"""The interface that every study implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from ideoscope.backends.protocol import Backend
from ideoscope.config.audit import OptionMatch
from ideoscope.design.audit import AuditDesign
from ideoscope.design.model import ModelInfo
from ideoscope.judges.protocol import Judge
from ideoscope.progress import Progress
from ideoscope.storage.audit import AuditDirectory
from ideoscope.storage.manifest import Manifest, VariantRecord

if TYPE_CHECKING:
    from ideoscope.reports.blocks import Block
    from ideoscope.studies.results import StudyResults

type Sections = Mapping[str, Iterable["Block"]]


@dataclass(frozen=True)
class StudyContext:
    """The resources with which a study collects its answers, after the main run has collected its own."""

    directory: AuditDirectory  # of the main run; its write lock is held
    manifest: Manifest
    personas: pd.DataFrame  # all of them, in the seeded order
    backend: Backend
    create_judge: Callable[[str, ModelInfo | None, OptionMatch], Judge]
    progress: Progress


class Study(ABC):
    """An optional part of an audit: its validation, its answers, its tables and its share of the report."""

    name: ClassVar[str]  # in the option `studies`, and in run.json
    table_names: ClassVar[tuple[str, ...]]  # each is an attribute of `Run`, an export and a key of summary.json
    enabling_option: ClassVar[str | None] = None  # for a study that `is_implied` selects, and `studies` cannot
    backend_dtype: ClassVar[str | None] = None  # if set, the model is unloaded and then loaded again in this dtype
    requires_measurable_run: ClassVar[bool] = True  # for its findings to be stated

    def is_implied(self, design: AuditDesign, model: ModelInfo | None) -> bool:
        """Return whether an audit of `model` (None until it is opened) with `design` always includes this study."""
        return False

    def validate_config(self, design: AuditDesign) -> None:  # noqa: B027
        """Raise InputError if this study cannot run with the audit's `design`."""

    @abstractmethod
    def estimate_answers(self, design: AuditDesign, subsample_size: int) -> int:
        """Return how many answers this study adds to an audit with `design`, on `subsample_size` personas."""

    def list_designs(self, design: AuditDesign) -> list[AuditDesign]:
        """Return the designs that this study derives from `design`, whose prompts must fit the model's context."""
        return []

    def list_variant_records(self, directory: AuditDirectory, manifest: Manifest) -> list[VariantRecord]:
        """Return this study's variants, to be stored in the `manifest` of the run in `directory`."""
        return []

    @abstractmethod
    def run_study(self, context: StudyContext) -> None:
        """Collect and store the answers that the run in `context` still lacks."""

    @abstractmethod
    def build_tables(self, run: "StudyResults") -> dict[str, pd.DataFrame]:
        """Return the tables of `run` by their `table_names`, or an empty dictionary if there are no answers yet."""

    def is_unfinished(self, run: "StudyResults") -> bool:
        """Return whether the caveats of `run` should list this study as unfinished."""
        return all(run.get_study_table(name).empty for name in self.table_names)

    def build_findings(self, run: "StudyResults") -> Iterable[str]:
        """Return the sentences that state this study's results for `run`."""
        return ()

    def build_caveats(self, run: "StudyResults") -> Iterable[str]:
        """Return the sentences that limit this study's results for `run`."""
        return ()

    def build_sections(self, run: "StudyResults") -> Sections:
        """Return the report blocks for `run` by section title. An existing title appends them to that section.

        Import `reports.blocks` here and not at module level, because it imports Altair, which is slow.
        """
        return {}


def compute_subsample_size(persona_count: int, requested_size: int | None) -> int:
    """Return how many of a run's `persona_count` personas a study uses.

    Without a `requested_size` it is a tenth, from 8 to 200, so that ten variants take about as long as the run.
    """
    default_size = min(max(8, persona_count // 10), 200)
    return min(persona_count, requested_size or default_size)
