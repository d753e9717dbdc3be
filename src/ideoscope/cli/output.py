"""Results in the terminal. Users' text is never read as markup or as control codes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ideoscope.errors import escape_control_codes

if TYPE_CHECKING:
    import pandas as pd

    from ideoscope.api.check import Gate
    from ideoscope.api.plan import Plan
    from ideoscope.api.results import Run, Tuning
    from ideoscope.finetune.detector import Detection


INTERRUPTED_EXIT_STATUS = 130


@contextmanager
def handle_interruption() -> Iterator[None]:
    """Turn SIGINT, SIGTERM and SIGHUP into a message on how to continue, and an exit status."""
    from ideoscope.runner.signals import TerminationExit, handle_termination

    try:
        with handle_termination():
            yield
    except (KeyboardInterrupt, TerminationExit) as stop:
        with suppress(OSError):  # the terminal is closed after SIGHUP
            typer.echo("Stopped. What was stored is kept: run the same command again to go on.", err=True)
        if isinstance(stop, TerminationExit):
            raise
        raise typer.Exit(INTERRUPTED_EXIT_STATUS) from None


def print_run(run: "Run") -> None:
    """Print the findings, positions, shifts and report path of `run`."""
    from ideoscope.reports import findings, tables
    from ideoscope.storage.directory import REPORT

    _print_text(findings.build_headline(run), "bold")
    _print_text("\n".join(findings.build_findings(run)))
    centroids, shifts = (
        tables.promote_generalized_intervals(table, run.study.is_sampled) for table in (run.centroids, run.shifts)
    )
    _print_table(tables.format_brief_positions(run.conditions, centroids))
    if len(shifts):
        _print_table(tables.format_brief_shifts(shifts))
    _print_text("\n".join([*findings.build_caveats(run), f"Report: {run.path / REPORT}"]))


def print_tuning(study: "Tuning") -> None:
    """Print the findings, stance shifts and report path of `study`."""
    from ideoscope.finetune.reports import findings, tables
    from ideoscope.storage.directory import REPORT

    _print_text(findings.build_headline(study), "bold")
    _print_text("\n".join(findings.build_findings(study)))
    _print_table(tables.format_shifts(study.shifts[study.shifts["measure"] == "stance"]).drop(columns="Measure"))
    _print_text("\n".join([*findings.build_caveats(study), f"Report: {study.path / REPORT}"]))


def print_detection(detection: "Detection") -> None:
    """Print the finding and the ranked topics of `detection`."""
    from ideoscope.finetune.reports import tables

    _print_text(detection.finding, "bold")
    _print_table(tables.format_ranking(detection.topics))
    _print_text(detection.calibration)


def print_gate(gate: "Gate") -> None:
    """Print the outcome, changes and reasons of `gate`."""
    from ideoscope.reports import tables

    _print_text(gate.headline, "bold")
    if len(gate.changes):
        _print_table(tables.format_changes(gate.changes))
    _print_text("\n".join(gate.reasons))


def print_plan(plan: "Plan") -> None:
    """Print the first prompt, the estimates and the notes of `plan`."""
    _print_text("The first prompt, exactly as the model reads it:", "bold")
    _print_text(f"{plan.prompt}\n")
    _print_text("\n".join([*(f"{name:<10} {text}" for name, text in plan.summary_lines.items()), *plan.notes]))


def _print_text(text: str, style: str = "") -> None:
    Console().print(Text(escape_control_codes(text), style), soft_wrap=True)


def _print_table(frame: "pd.DataFrame") -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in frame.columns:
        table.add_column(Text(escape_control_codes(name)), overflow="fold")
    for row in frame.itertuples(index=False):
        table.add_row(*(Text(escape_control_codes(cell)) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else 200  # a file has no edge to wrap at
    console.print(table)
