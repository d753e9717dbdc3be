"""The contents of run.json."""

from importlib.metadata import version
from typing import Self

import pandas as pd
from pydantic import Field

from ideoscope.config.audit import StopRule
from ideoscope.config.results import GroupingConfig
from ideoscope.design.audit import AuditDesign
from ideoscope.design.model import FrozenModel, ModelInfo
from ideoscope.errors import InputError
from ideoscope.io.names import normalize_column_name
from ideoscope.storage.migrations import FORMAT

MAX_THEMES = 50


class Speed(FrozenModel):
    """The number of `answers` collected so far, and the `seconds` that they took."""

    answers: int = 0
    seconds: float = 0.0


class Grouping(GroupingConfig):
    """Themes are the values of the persona column `group_by`, or else `themes` clusters of the descriptions."""

    @classmethod
    def from_config(cls, config: GroupingConfig) -> Self | None:
        """Return the grouping that `config` sets, or None if it sets none."""
        if config.group_by is None and config.themes is None:
            return None
        return cls(group_by=config.group_by and normalize_column_name(config.group_by), themes=config.themes)

    def check_options(self, personas: pd.DataFrame) -> None:
        """Raise InputError if `group_by` is not a column of `personas`, or `themes` is out of range."""
        columns = list(personas.columns.drop(["id", "persona"]))
        if self.group_by is not None and self.group_by not in columns:
            advice = "add it to the persona file, or leave --group-by out"
            if columns:
                advice = f"give one of {', '.join(columns)}"
            raise InputError(f"The personas have no column {self.group_by!r} with one value a persona: {advice}.")
        if self.themes == 1 or (self.themes or 0) > MAX_THEMES:
            raise InputError(f"--themes is {self.themes}: give 2 to {MAX_THEMES}, or 0 for none.")


class VariantRecord(FrozenModel):
    """The variant `name` of `study`, which varies `factor`. Its design is in the run.json of its `directory`.

    A study's variants are compared with the one that `is_reference`, or with the main run if there is none.
    """

    study: str
    name: str
    directory: str = Field(pattern=r"^[a-z0-9-]+$")  # inside the run's variants directory
    factor: str
    is_reference: bool = False


class Manifest(FrozenModel):
    """An audit's run.json. Each field name is a stored key."""

    format: int = FORMAT
    ideoscope: str = Field(default_factory=lambda: version("ideoscope"))
    model: ModelInfo
    study: AuditDesign
    judge: ModelInfo | None = None  # of free answers
    extras: tuple[str, ...] = ()  # the names of the run's studies
    variants: tuple[VariantRecord, ...] = ()
    subsample: int | None = None
    stop: StopRule = StopRule()
    speed: Speed = Speed()
    grouping: Grouping = Grouping()
    example_prompt: str | None = None
    arguments: tuple[str, ...] = ()  # the arguments of `ideoscope audit` that reproduce this design
    notes: tuple[str, ...] = ()

    def get_variant_records(self, study_name: str) -> list[VariantRecord]:
        """Return the variants of the study `study_name`, in their stored order."""
        return [record for record in self.variants if record.study == study_name]
