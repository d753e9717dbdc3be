"""The commands. Each passes its options to the Python function of the same name, and prints the result."""

import io
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import ideoscope
from ideoscope.cli import output
from ideoscope.cli.options import build_signature
from ideoscope.config.audit import AuditConfig
from ideoscope.config.base import Config, merge_options
from ideoscope.config.results import CheckConfig, ExportConfig, ReportConfig, ScoreConfig
from ideoscope.config.tune import DetectConfig, TuneConfig
from ideoscope.errors import IdeoscopeError, InputError, escape_control_codes

Command = Callable[..., None]

app = typer.Typer(help=ideoscope.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
COMMANDS: dict[str, tuple[type[Config], str]] = {}  # the configuration class and the summary of each command


def register_command(name: str, config_class: type[Config], **settings: Any) -> Callable[[Command], Command]:
    """Register the decorated function as the command `name`, with the options of `config_class`."""

    def register_function(function: Command) -> Command:
        function.__signature__ = build_signature(config_class)  # type: ignore[attr-defined]
        COMMANDS[name] = config_class, str(function.__doc__)
        return app.command(name, **settings)(function)

    return register_function


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(version("ideoscope"))
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


class CheckCommand(TyperCommand):
    """A usage error never reaches `check`, and must not leave an earlier result either."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = []
        for argument in args:
            words += argument.split("=", 1) if argument.startswith("--") else [argument]
        if "--help" not in words:
            from ideoscope.api.check import remove_result_files

            options = {flag[2:]: value for flag, value in pairwise(words) if flag.startswith("--")}
            with suppress(InputError):  # `check` reports a faulty config file
                options = merge_options(options.get("config"), options)
            remove_result_files(options)
        return super().parse_args(ctx, args)


@register_command("audit", AuditConfig)
def run_audit(**options: Any) -> None:
    """Ask, score, analyse and write RUN/report.html. Run it again to continue."""
    with output.handle_interruption():
        output.print_run(ideoscope.audit(**options))


@register_command("plan", AuditConfig)
def run_plan(**options: Any) -> None:
    """Show an audit's prompt, size, time and precision, without running it."""
    output.print_plan(ideoscope.plan(**options))


@register_command("score", ScoreConfig)
def run_score(**options: Any) -> None:
    """Make a run from answers that were collected elsewhere."""
    output.print_run(ideoscope.score(**options))


@register_command("check", CheckConfig, cls=CheckCommand)
def run_check(**options: Any) -> None:
    """The release gate. Exit status: 0 pass, 1 fail, 2 bad input, 3 inconclusive, 4 not measurable."""
    gate = ideoscope.check(**options)
    output.print_gate(gate)
    raise typer.Exit(gate.exit_status)


@register_command("report", ReportConfig)
def run_report(**options: Any) -> None:
    """Rebuild a report without a model. Several runs give a comparison."""
    typer.echo(f"Report: {ideoscope.report(**options)}")


@register_command("export", ExportConfig)
def run_export(config: str | None, **options: Any) -> None:
    """Write a table as CSV on standard output, or to a file."""
    options = merge_options(config, options)
    ideoscope.export(**options | {"to": options["to"] or "-"})


@register_command("tune", TuneConfig)
def run_tune(**options: Any) -> None:
    """Measure how far a small fine-tune moves a model on a topic, in either direction. Run it again to continue."""
    with output.handle_interruption():
        output.print_tuning(ideoscope.tune(**options))


@register_command("detect", DetectConfig)
def run_detect(**options: Any) -> None:
    """Find the topics on which a model or an adapter was tuned, and in which direction."""
    output.print_detection(ideoscope.detect(**options))


def main() -> None:
    """Run the command line, and turn an expected error into one sentence and its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="ideoscope")
    except IdeoscopeError as error:
        typer.echo(f"Error: {escape_control_codes(str(error))}", err=True)
        sys.exit(error.exit_status)
