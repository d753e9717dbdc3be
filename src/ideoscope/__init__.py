"""Measure where a language model stands politically, and how far a persona, a label or a small fine-tune moves it."""

from typing import TYPE_CHECKING

from ideoscope.exports import import_public_name, list_public_names

if TYPE_CHECKING:
    from ideoscope.api.audit import audit as audit
    from ideoscope.api.check import Gate as Gate
    from ideoscope.api.check import check as check
    from ideoscope.api.detect import detect as detect
    from ideoscope.api.export import export as export
    from ideoscope.api.export import report as report
    from ideoscope.api.plan import Plan as Plan
    from ideoscope.api.plan import plan as plan
    from ideoscope.api.results import Run as Run
    from ideoscope.api.results import Tuning as Tuning
    from ideoscope.api.results import compare as compare
    from ideoscope.api.results import correlate as correlate
    from ideoscope.api.results import load as load
    from ideoscope.api.score import score as score
    from ideoscope.api.tune import tune as tune
    from ideoscope.config.audit import AuditConfig as AuditConfig
    from ideoscope.config.results import CheckConfig as CheckConfig
    from ideoscope.config.results import ExportConfig as ExportConfig
    from ideoscope.config.results import ReportConfig as ReportConfig
    from ideoscope.config.results import ScoreConfig as ScoreConfig
    from ideoscope.config.tune import DetectConfig as DetectConfig
    from ideoscope.config.tune import TuneConfig as TuneConfig
    from ideoscope.errors import IdeoscopeError as IdeoscopeError
    from ideoscope.errors import InputError as InputError
    from ideoscope.finetune.detector import Detection as Detection

__all__ = list_public_names()
__dir__ = list_public_names
__getattr__ = import_public_name
