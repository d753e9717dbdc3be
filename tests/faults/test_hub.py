"""A hub model that is read from the cache because the hub cannot be reached. No connection is opened."""

import shutil

import httpx2
import pytest
from huggingface_hub import constants
from support import jobs

import ideoscope

MODEL_NAME = "example/tiny"
COMMIT = "abcdef0123" * 4
pytestmark = pytest.mark.usefixtures("skip_report")


@pytest.fixture
def hub(tiny_model, tmp_path, monkeypatch):
    """The mock hub's state. A status of None is a connection error."""
    repository = tmp_path / "hub" / "models--example--tiny"
    state = {"status": 503}
    shutil.copytree(tiny_model, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("ideoscope.backends.hub._fallback_notes", {})

    def handle_request(_, request):
        if state["status"] is None:
            raise httpx2.ConnectError("refused")
        body = [] if "/tree/" in request.url.path else {"id": MODEL_NAME, "sha": COMMIT}
        return httpx2.Response(state["status"], json=body)

    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", handle_request)
    return state


def audit_hub_model(out, personas, n):
    return ideoscope.audit(
        MODEL_NAME, out=out, personas=personas, n=n, conditions="base", dtype="float32", progress=False
    )


@pytest.mark.parametrize("status", [503, None])
def test_the_cached_commit_is_logged_and_persists_in_the_notes(
    hub, write_personas, tmp_path, caplog, monkeypatch, status
):
    hub["status"] = status
    [note] = audit_hub_model(tmp_path / "run", write_personas(2), 1).manifest.notes
    assert "could not be reached" in note and COMMIT in note and note in caplog.messages
    hub["status"] = 200
    monkeypatch.setattr("ideoscope.backends.hub._fallback_notes", {})  # as in a new process
    assert audit_hub_model(tmp_path / "run", write_personas(2), 2).manifest.notes == (note,)


def test_a_reachable_hub_gives_no_note(hub, write_personas, tmp_path):
    hub["status"] = 200
    assert audit_hub_model(tmp_path / "run", write_personas(2), 1).manifest.notes == ()


def test_a_tune_keeps_the_note(hub, tmp_path, monkeypatch):
    jobs.shrink_workload(monkeypatch)
    jobs.run_tune(MODEL_NAME, tmp_path / "run")
    hub["status"] = 200
    monkeypatch.setattr("ideoscope.backends.hub._fallback_notes", {})
    [note] = jobs.run_tune(MODEL_NAME, tmp_path / "run").manifest.notes
    assert COMMIT in note
