"""`report` and `export`: writing a stored run's page and tables. No language model is loaded."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ideoscope.api.results import Run, Tuning, load_audit, resolve_run
from ideoscope.api.signature import accept_options
from ideoscope.config.results import ExportConfig, ReportConfig
from ideoscope.errors import InputError
from ideoscope.io.filesystem import write_text
from ideoscope.io.writers import write_csv, write_table
from ideoscope.storage.directory import REPORT, SUMMARY

if TYPE_CHECKING:
    from ideoscope.reports.blocks import Report


@accept_options(ReportConfig, "*runs")
def report(config: ReportConfig) -> Path:
    """Rebuild the report and summary of one of `runs`, or compare several. Return the path of the page, `out`.

    `figures` is a directory that gets every figure as PNG, SVG and PDF, and every table as CSV and LaTeX.
    """
    from ideoscope.reports.html import write_html, write_tables_and_figures  # Altair is slow to import

    runs = [resolve_run(run, config) for run in config.runs]
    if not runs:
        raise InputError("No run is named: give at least one run directory.")
    if config.out is not None and Path(config.out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is one page, so {config.out} must end in .html.")
    if len(runs) > 1:
        contents = _build_comparison(runs)
        page_path = Path(config.out or "comparison.html")
    else:
        [run] = runs
        if config.out is None:
            write_text(run.path / SUMMARY, json.dumps(run.summary, indent=1, ensure_ascii=False) + "\n")
        contents = run.report_contents
        page_path = Path(config.out or run.path / REPORT)
    write_html(contents, page_path)
    if config.figures is not None:
        write_tables_and_figures(contents, Path(config.figures))
    return page_path


def _build_comparison(runs: list[Run | Tuning]) -> "Report":
    from ideoscope.finetune.reports.pages import build_topics_report
    from ideoscope.reports.comparison import build_comparison_report

    tunings = [run for run in runs if isinstance(run, Tuning)]
    if len(tunings) == len(runs):
        return build_topics_report(tunings)
    return build_comparison_report(list(map(load_audit, runs)))


@accept_options(ExportConfig, "run", "table", "to")
def export(config: ExportConfig) -> pd.DataFrame | None:
    """Return the `table` of `run`, or write it `to` a .csv, .parquet or .tex file ("-": CSV on standard output)."""
    run = resolve_run(config.run, config)
    table = config.table
    if table not in run.TABLES:
        raise InputError(f"There is no table {table!r}: give one of {', '.join(run.TABLES)}.")
    if config.to is None:
        return pd.DataFrame(getattr(run, table))
    if isinstance(run, Run):
        run.check_table_exists(table)
    batches = run.answer_batches() if isinstance(run, Run) and table == "answers" else [getattr(run, table)]
    if config.to == "-":
        write_csv(batches, sys.stdout)
    elif run.directory.is_run_file(Path(config.to)):
        raise InputError(f"{config.to} is one of the run's own files: write to another.")
    else:
        write_table(batches, Path(config.to))
    return None
