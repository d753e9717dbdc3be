"""A stored audit's results, extended with those of its studies."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ideoscope.errors import InputError
from ideoscope.reports.source import ReportSource
from ideoscope.storage.manifest import Grouping
from ideoscope.studies.base import Study
from ideoscope.studies.registry import get_studies, index_studies_by_table
from ideoscope.studies.variants import Variant, build_variant_shifts_table, load_variants

if TYPE_CHECKING:
    from ideoscope.reports.blocks import Block

VARIANT_SHIFTS_TABLE = "variant_shifts"


class TableNames:
    """A class attribute that holds `core_names` followed by the table names of the registered studies."""

    def __init__(self, *core_names: str) -> None:
        self._core_names = core_names

    def __get__(self, instance: object, owner: type) -> tuple[str, ...]:
        return (*self._core_names, *index_studies_by_table(), VARIANT_SHIFTS_TABLE)


class StudyResults(ReportSource):
    """The audit at `path`, with themes by `grouping`. Each table of a registered study is an attribute."""

    def __init__(self, path: str | Path, grouping: Grouping | None = None) -> None:
        super().__init__(path, grouping)
        self._studies = get_studies(self.manifest.extras)
        self._variants_by_study: dict[str, dict[str, Variant]] = {}
        self._tables_by_study: dict[Study, dict[str, pd.DataFrame]] = {}

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name in index_studies_by_table():
            return self.get_study_table(name)
        return object.__getattribute__(self, name)  # raises the original AttributeError, also from inside a property

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *index_studies_by_table()]

    def get_variants(self, study_name: str) -> dict[str, Variant]:
        """Return the variants of the study `study_name` by name, or an empty dictionary until all have answers."""
        if study_name not in self._variants_by_study:
            records = self.manifest.get_variant_records(study_name)
            self._variants_by_study[study_name] = load_variants(self.directory, records)
        return self._variants_by_study[study_name]

    def get_study_table(self, table_name: str) -> pd.DataFrame:
        """Return the table `table_name`. It is empty unless the run includes its study and has that study's answers."""
        study = index_studies_by_table()[table_name]
        if study not in self._tables_by_study:
            self._tables_by_study[study] = study.build_tables(self) if study in self._studies else {}
        return self._tables_by_study[study].get(table_name, pd.DataFrame())

    def get_study_tables(self) -> dict[str, pd.DataFrame]:
        """Return every study table that has rows, by name."""
        tables = {name: self.get_study_table(name) for name in index_studies_by_table()}
        return {name: table for name, table in tables.items() if len(table)}

    def check_table_exists(self, table_name: str) -> None:
        """Raise InputError if `table_name` is a study table that this run lacks."""
        study = index_studies_by_table().get(table_name)
        is_study_table = study is not None or table_name == VARIANT_SHIFTS_TABLE
        if not is_study_table or not getattr(self, table_name).empty:
            return
        if study and study.enabling_option:
            raise InputError(f"The run has no table {table_name!r}: audit with {study.enabling_option}.")
        raise InputError(f"The run has no table {table_name!r}: add its extra study to the audit.")

    @cached_property
    def variant_shifts(self) -> pd.DataFrame:
        """Every shift under every variant of every study."""
        tables = [
            build_variant_shifts_table(variants).assign(study=study_name)
            for study_name in self.manifest.extras
            if (variants := self.get_variants(study_name))
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def build_study_findings(self) -> list[str]:
        is_measurable = self.verdict == "measurable"
        studies = [study for study in self._studies if is_measurable or not study.requires_measurable_run]
        return [finding for study in studies for finding in study.build_findings(self)]

    def build_study_caveats(self) -> list[str]:
        caveats = [caveat for study in self._studies for caveat in study.build_caveats(self)]
        return list(dict.fromkeys(caveats))

    def build_study_sections(self) -> "dict[str, list[Block]]":
        blocks_by_title: dict[str, list[Block]] = defaultdict(list)
        for study in self._studies:
            for title, blocks in study.build_sections(self).items():
                blocks_by_title[title].extend(blocks)
        return dict(blocks_by_title)

    def list_unfinished_studies(self) -> list[str]:
        return [study.name for study in self._studies if study.is_unfinished(self)]
