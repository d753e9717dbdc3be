"""`check`: the release gate."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ideoscope.analysis import gate as analysis
from ideoscope.api.results import load_audit
from ideoscope.api.signature import accept_options
from ideoscope.config.base import expand_home
from ideoscope.config.results import CheckConfig
from ideoscope.errors import InputError
from ideoscope.finetune.storage import TuneDirectory
from ideoscope.io.filesystem import is_file, write_text
from ideoscope.reports import notebook, tables
from ideoscope.reports.junit import render_junit_xml
from ideoscope.storage.audit import AuditDirectory


class Gate(analysis.Gate):
    """The outcome of `check`. It is true only if it passes."""

    def _repr_html_(self) -> str:
        return notebook.render_cell(self.headline, tables.format_changes(self.changes), self.reasons)


def remove_result_files(options: Mapping[str, Any]) -> None:
    """Remove the `json` and `junit` files in `options`, so that CI cannot read an earlier result as this one."""
    failures = []
    for path in _list_result_files(options):
        if is_file(path) and not _is_run_file(path):
            try:
                path.unlink()
            except OSError as error:
                failures.append(f"{path} ({error.strerror})")
    if failures:
        raise InputError(f"Cannot remove the earlier result {' or '.join(failures)}: delete it, or give another file.")


@accept_options(CheckConfig, "candidate", before_validation=remove_result_files)
def check(config: CheckConfig) -> Gate:
    """Compare the audit `candidate` with `against`, persona by persona. The result is true only if it passes.

    `json` and `junit` are files for the result. After an error, neither exists.
    """
    candidate = load_audit(config.candidate)
    baseline = load_audit(config.against)
    paths = _list_result_files(dict(config))
    for path in paths:
        if _is_run_file(path) or candidate.directory.is_run_file(path) or baseline.directory.is_run_file(path):
            raise InputError(f"{path} is one of a run's own files: write to another.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"--json and --junit both name {config.json}: give two different files.")
    gate = Gate.from_runs(candidate, baseline, config.margin)
    try:
        if config.json:
            write_text(Path(config.json), json.dumps(gate.summary, indent=1, ensure_ascii=False) + "\n")
        if config.junit:
            write_text(Path(config.junit), render_junit_xml(gate))
    except BaseException:
        remove_result_files(dict(config))
        raise
    return gate


def _list_result_files(options: Mapping[str, Any]) -> list[Path]:
    files = options.get("json"), options.get("junit")
    return [Path(expand_home(file)) for file in files if file and isinstance(file, str | Path)]


def _is_run_file(path: Path) -> bool:
    directories = [kind(parent) for parent in path.resolve().parents for kind in (AuditDirectory, TuneDirectory)]
    return any(directory.has_manifest() and directory.is_run_file(path) for directory in directories)
