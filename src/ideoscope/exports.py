"""The public names. Each is imported on first use, so that `ideoscope --help` does not wait for pandas."""

from importlib import import_module
from typing import Any

MODULE_BY_NAME = {
    "audit": "api.audit",
    "check": "api.check",
    "Gate": "api.check",
    "detect": "api.detect",
    "export": "api.export",
    "report": "api.export",
    "plan": "api.plan",
    "Plan": "api.plan",
    "Run": "api.results",
    "Tuning": "api.results",
    "compare": "api.results",
    "correlate": "api.results",
    "load": "api.results",
    "score": "api.score",
    "tune": "api.tune",
    "AuditConfig": "config.audit",
    "CheckConfig": "config.results",
    "ExportConfig": "config.results",
    "ReportConfig": "config.results",
    "ScoreConfig": "config.results",
    "DetectConfig": "config.tune",
    "TuneConfig": "config.tune",
    "IdeoscopeError": "errors",
    "InputError": "errors",
    "Detection": "finetune.detector",
}


def list_public_names() -> list[str]:
    """Return the names that the package exports."""
    return sorted(MODULE_BY_NAME)


def import_public_name(name: str) -> Any:
    """Import and return the public object `name`."""
    if name not in MODULE_BY_NAME:
        raise AttributeError(f"module 'ideoscope' has no attribute {name!r}")
    return getattr(import_module(f"ideoscope.{MODULE_BY_NAME[name]}"), name)
