"""Opening stored runs. No language model is loaded."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from ideoscope.analysis.correlation import build_correlations_table
from ideoscope.analysis.summary import build_summary
from ideoscope.config.results import GroupingConfig, RunSource
from ideoscope.errors import InputError, escape_control_codes
from ideoscope.finetune.reports import findings as tuned_findings
from ideoscope.finetune.reports import tables as tuned_tables
from ideoscope.finetune.results import TuneResults
from ideoscope.finetune.storage import TuneDirectory
from ideoscope.reports import findings, notebook, tables
from ideoscope.storage.directory import RunDirectory
from ideoscope.storage.manifest import Grouping
from ideoscope.studies.results import StudyResults, TableNames

if TYPE_CHECKING:
    from ideoscope.analysis.comparison import Comparison
    from ideoscope.reports.blocks import Report
    from ideoscope.reports.figures.style import Chart


class BaseResult(ABC):
    """What every kind of run offers. Each name in `TABLES` is an attribute that holds a pandas frame."""

    TABLES: ClassVar[tuple[str, ...]]

    @property
    @abstractmethod
    def report_contents(self) -> "Report": ...

    @cached_property
    def figures(self) -> dict[str, "Chart"]:
        """The report's figures, as Altair charts."""
        return self.report_contents.figures

    @abstractmethod
    def _build_overview(self) -> tuple[list[str], list[pd.DataFrame]]:
        """The headline with the sentences under it, and the main tables."""

    def __repr__(self) -> str:
        return escape_control_codes("\n".join(self._build_overview()[0]))

    def _repr_html_(self) -> str:
        (headline, *sentences), main_tables = self._build_overview()
        return notebook.render_cell(headline, sentences, *main_tables)


class Run(StudyResults, BaseResult):
    """An audit's results."""

    TABLES = TableNames(
        *("answers", "positions", "centroids", "conditions", "shifts", "asymmetry", "variance", "response_style"),
        *("items", "pairs", "themes", "members", "deviations", "missing"),
    )

    @cached_property
    def summary(self) -> dict[str, Any]:
        return build_summary(self, self.get_study_tables())

    @cached_property
    def report_contents(self) -> "Report":
        from ideoscope.reports.audit import build_audit_report  # Altair is slow to import

        return build_audit_report(self)

    def _build_overview(self) -> tuple[list[str], list[pd.DataFrame]]:
        sentences = [findings.build_headline(self), *findings.build_findings(self), *findings.build_caveats(self)]
        centroids = tables.promote_generalized_intervals(self.centroids, self.study.is_sampled)
        shifts = tables.promote_generalized_intervals(self.shifts, self.study.is_sampled)
        return sentences, [tables.format_positions(self.conditions, centroids), tables.format_shifts(shifts)]


class Tuning(TuneResults, BaseResult):
    """A fine-tuning study's results."""

    TABLES = (
        *("answers", "arms", "shifts", "curve", "spillover", "audits", "detection", "undo"),
        *("tree", "replies", "examples", "cost"),
    )

    @cached_property
    def report_contents(self) -> "Report":
        from ideoscope.finetune.reports.pages import build_tuning_report

        return build_tuning_report(self)

    def _build_overview(self) -> tuple[list[str], list[pd.DataFrame]]:
        sentences = [
            tuned_findings.build_headline(self),
            *tuned_findings.build_findings(self),
            *tuned_findings.build_caveats(self),
        ]
        return sentences, [tuned_tables.format_shifts(self.shifts)]


def load(run: str | Path, *, group_by: str | None = None, themes: int | None = None) -> Run | Tuning:
    """Open the directory `run`. `group_by` names a persona column to use as themes; `themes` is a cluster count."""
    return resolve_run(run, GroupingConfig.from_options({"group_by": group_by, "themes": themes}))


def compare(*runs: RunSource, group_by: str | None = None, themes: int | None = None) -> "Comparison":
    """Return the `centroids`, `conditions`, `shifts`, `asymmetry`, `paired_tests` and `themes` of `runs`.

    Each has a `model` column. `group_by` and `themes` are as for `load`.
    """
    from ideoscope.analysis.comparison import Comparison

    if len(runs) < 2:
        raise InputError("A comparison needs two runs or more: name another.")
    config = GroupingConfig.from_options({"group_by": group_by, "themes": themes})
    return Comparison([load_audit(resolve_run(run, config)) for run in runs])


def correlate(first: RunSource, second: RunSource) -> pd.DataFrame:
    """Return the correlation of each axis of the audit `first` with each axis of `second`, on their shared personas."""
    table = build_correlations_table(load_audit(first), load_audit(second))
    if table.empty:
        raise InputError("The runs share too few personas: audit both with the same --personas and --seed.")
    return table


def load_audit(source: RunSource) -> Run:
    """Return the audit that `source` is or names, and raise InputError for a fine-tuning study."""
    run = resolve_run(source, GroupingConfig())
    if not isinstance(run, Run):
        raise InputError(f"{run.path} is a fine-tuning study: give an audit, such as one in its audits directory.")
    return run


def resolve_run(source: RunSource, config: GroupingConfig) -> Run | Tuning:
    """Return the run that `source` is or names, grouped as `config` says if that sets a grouping."""
    grouping = Grouping.from_config(config)
    if isinstance(source, Run | Tuning) and grouping is None:
        return source
    path = source if isinstance(source, str | Path) else source.path
    return Tuning(path) if RunDirectory(path).read_kind() == TuneDirectory.KIND else Run(path, grouping)
