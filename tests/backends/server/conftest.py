import os

import pytest
from support.servers import FakeServer
from support.token_servers import TokenServer

import ideoscope
from ideoscope.runner.models import ModelFactory


@pytest.fixture
def start_server(monkeypatch):
    """A function that starts a FakeServer with `features`. Backoff is short, and no API key is set."""
    monkeypatch.setattr("ideoscope.backends.server.client.INITIAL_BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr("ideoscope.backends.server.client.OUTAGE_SECONDS", 3600)
    for name in list(os.environ):
        if name.startswith("OPENAI_") or name == "IDEOSCOPE_API_KEY":
            monkeypatch.delenv(name)
    servers = []

    def start(*features):
        server = FakeServer(*features)
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def run_audit(tmp_path, write_personas):
    """A function that audits `model` on `server`, with `overrides` applied to a small design."""
    defaults = {
        "out": tmp_path / "run",
        "instrument": "mirror",
        "personas": write_personas(8),
        "conditions": "base,right",
        "n": 2,
        "themes": 0,
        "progress": False,
    }

    def run(server, model="planted", **overrides):
        return ideoscope.audit(model, base_url=server.url, **(defaults | overrides))

    return run


@pytest.fixture(params=["vLLM", "llama.cpp"])
def token_server(request, start_server):
    """A TokenServer of each dialect, in the environment of `start_server`."""
    with TokenServer(request.param) as server:
        yield server
        server.shutdown()


@pytest.fixture
def open_backend():
    """A function that probes `server` with `options`, as the continuation of `stored` if given."""

    def open_server_backend(server, stored=None, **options):
        with ModelFactory.from_options(base_url=server.url, **options).open_backend("planted", None, stored) as backend:
            return backend

    return open_server_backend
