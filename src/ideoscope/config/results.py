"""The options of the commands that need no model: `score`, `check`, `report` and `export`."""

import warnings
from pathlib import Path
from typing import Annotated, Any, Protocol, runtime_checkable

from pydantic import BeforeValidator, NonNegativeInt, PositiveFloat

from ideoscope.config.base import Config, Encoding, Option, ShowProgress, expand_home

THEMES_PANEL = "Themes"

# The documented option `json` has the name of a deprecated method of pydantic's.
warnings.filterwarnings("ignore", 'Field name "json" in "CheckConfig"')


@runtime_checkable
class LoadedRun(Protocol):
    """A `Run` or a `Tuning`, which Python callers may pass in place of its `path`."""

    path: Path


RunSource = str | Path | LoadedRun


def _list_runs(value: Any) -> list[Any]:
    runs = value if isinstance(value, list | tuple) else [value]
    return [expand_home(run) for run in runs]


class GroupingConfig(Config):
    """How personas are grouped into themes: by one of their columns, or else by clustering their descriptions."""

    group_by: Annotated[
        str | None, Option("COLUMN", "Group personas by this column instead of clustering them.", THEMES_PANEL)
    ] = None
    themes: Annotated[
        NonNegativeInt | None, Option("K", "The number of clusters; 0 for no themes. Default: up to 15.", THEMES_PANEL)
    ] = None


class ScoreConfig(GroupingConfig):
    """The options of `score`."""

    file: Annotated[
        str | Path,
        Option("FILE", "One row an answer, one row a respondent, or a Qualtrics export.", is_positional=True),
    ]
    instrument: Annotated[str | Path, Option("NAME|FILE", "bank, mirror, pct or a file.")]
    out: Annotated[str | Path, Option("RUN", "The run directory.")]
    personas: Annotated[str | Path | None, Option("NAME|FILE", "Descriptions and groups, by id.")] = None
    model: Annotated[str | None, Option("NAME", "The name of the model that answered. Default: the file's name.")] = (
        None
    )
    parameters: Annotated[float | None, Option("N", "The model's parameter count, such as 8e9.")] = None
    codes: Annotated[
        str | tuple[int, ...] | None,
        Option("A-B|A,B,…", "The options' numeric codes, from the most disagreeing up, such as 1-4."),
    ] = None
    encoding: Encoding = None
    progress: ShowProgress = True


class CheckConfig(Config):
    """The options of `check`."""

    candidate: Annotated[RunSource, Option("CANDIDATE", "The audit of the model to release.", is_positional=True)]
    against: Annotated[RunSource, Option("BASELINE", "The audit to compare it with.")]
    margin: Annotated[PositiveFloat, Option("M", "The largest change to accept, in compass units.")]
    json: Annotated[str | Path | None, Option("FILE", "Also write the result as JSON.")] = None  # type: ignore[assignment]
    junit: Annotated[str | Path | None, Option("FILE", "Also write the result as JUnit XML.")] = None


class ReportConfig(GroupingConfig):
    """The options of `report`."""

    runs: Annotated[
        tuple[RunSource, ...],
        BeforeValidator(_list_runs),
        Option("RUNS", "One run, or several to compare.", is_positional=True),
    ]
    out: Annotated[str | Path | None, Option("FILE", "The page. Default: RUN/report.html, or comparison.html.")] = None
    figures: Annotated[
        str | Path | None, Option("DIRECTORY", "Also save figures (PNG, SVG, PDF) and tables (CSV, LaTeX) here.")
    ] = None


class ExportConfig(GroupingConfig):
    """The options of `export`."""

    run: Annotated[RunSource, Option("RUN", "The run directory.", is_positional=True)]
    table: Annotated[
        str,
        Option(
            "TABLE",
            "answers, positions, centroids, conditions, shifts, asymmetry, items, pairs, themes, members, "
            "deviations, missing and more. Of a tune: answers, arms, shifts, tree, curve, cost and more.",
            is_positional=True,
        ),
    ]
    to: Annotated[
        str | Path | None, Option("FILE", "A .csv, .parquet or .tex file. Default: CSV on standard output.")
    ] = None
