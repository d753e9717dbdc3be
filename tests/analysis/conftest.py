from contextlib import nullcontext

import pytest

import ideoscope
from ideoscope.runner.models import ModelFactory


@pytest.fixture
def audit_backend(monkeypatch, tmp_path, write_personas):
    """Return a function that audits `backend` into `tmp_path / name`, with `persona_count` personas to draw from."""

    def run_audit(backend, name, persona_count=60, **options):
        monkeypatch.setattr(ModelFactory, "open_backend", lambda *_: nullcontext(backend))
        options = {"instrument": "mirror", "personas": write_personas(persona_count)} | options
        return ideoscope.audit(out=tmp_path / name, progress=False, **options)

    return run_audit
