from contextlib import nullcontext

import pytest
from support.chat_respondents import ChatRespondent
from support.writers import KeywordJudge

import ideoscope
from ideoscope.runner.models import ModelFactory


@pytest.fixture
def judge(monkeypatch):
    """Replace the judge of free answers with one that matches keywords."""
    keyword_judge = KeywordJudge()
    monkeypatch.setattr(ModelFactory, "create_judge", lambda *_: keyword_judge)
    return keyword_judge


@pytest.fixture
def audit(monkeypatch, tmp_path, write_personas):
    """Return a function that audits a fake `backend` into `tmp_path / out`."""

    def run_audit(backend=None, out="run", **options):
        monkeypatch.setattr(ModelFactory, "open_backend", lambda *_: nullcontext(backend or ChatRespondent()))
        defaults = {"instrument": "mirror", "personas": write_personas(60), "n": 8}
        return ideoscope.audit(out=tmp_path / out, progress=False, **defaults | options)

    return run_audit
