"""Which server gets which key. An in-process transport replaces the network, so no connection is opened."""

import httpx2
import pytest

from ideoscope.backends.server.client import Client, RejectedError, StoppedError
from ideoscope.errors import InputError

OPENAI_SETTINGS = {
    "OPENAI_API_KEY": "secret-openai-key",
    "OPENAI_ADMIN_KEY": "secret-admin-key",
    "OPENAI_ORG_ID": "secret-organisation",
    "OPENAI_PROJECT_ID": "secret-project",
    "OPENAI_CUSTOM_HEADERS": "X-Team: secret-team\nUser-Agent: secret-agent\nCookie: secret-cookie",
}


class FakeTransport:
    def __init__(self):
        self.requests = []
        self.redirects = {}
        self.status = 200

    def handle_request(self, request):
        self.requests.append(request)
        if location := self.redirects.get(str(request.url)):
            return httpx2.Response(307, headers={"Location": location})
        return httpx2.Response(self.status, json={})


@pytest.fixture
def transport(monkeypatch, start_server):
    for name, value in (OPENAI_SETTINGS | {"IDEOSCOPE_API_KEY": "own-server-key"}).items():
        monkeypatch.setenv(name, value)
    mock = FakeTransport()
    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", lambda _, request: mock.handle_request(request))
    return mock


def send_request(url, key_variable=None):
    Client(url, 5, 1, None, key_variable).send_request("chat/completions", {"model": "m"})


def has_openai_setting(request):
    return any(b"secret" in value for _, value in request.headers.raw)


@pytest.mark.parametrize(
    "url", ["https://api.openai.com/v1", "https://API.openai.com:443", "https://eu.api.openai.com/v1"]
)
def test_openai_gets_its_settings(transport, url):
    send_request(url)
    headers = transport.requests[0].headers
    assert headers["Authorization"] == "Bearer secret-openai-key"
    assert (headers["OpenAI-Organization"], headers["OpenAI-Project"]) == ("secret-organisation", "secret-project")
    assert headers["X-Team"] == "secret-team"


@pytest.mark.parametrize(
    "url",
    [
        "http://api.openai.com/v1",
        "https://api.openai.com:8443/v1",
        "https://api.openai.com.example/v1",
        "https://server.example/api.openai.com/v1",
        "http://gateway.example/v1",
        "https://gateway.example:8443/v1",
    ],
)
def test_other_origins_get_only_their_own_key(transport, monkeypatch, url):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/v1")
    send_request(url)
    [request] = transport.requests
    assert request.headers["Authorization"] == "Bearer own-server-key"
    assert not has_openai_setting(request)


def test_the_origin_of_openai_base_url_gets_the_openai_key(transport, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/openai/v1")
    send_request("https://gateway.example/v1")
    assert transport.requests[0].headers["Authorization"] == "Bearer secret-openai-key"


def test_an_authorization_custom_header_does_not_reach_a_keyless_server(transport, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer secret-token")
    monkeypatch.delenv("IDEOSCOPE_API_KEY")
    send_request("https://server.example/v1")
    assert not has_openai_setting(transport.requests[0])


@pytest.mark.parametrize(
    ("source", "target", "expected_authorization"),
    [
        ("https://api.openai.com/v1", "https://other.example/v1", None),
        ("https://api.openai.com/v1", "http://api.openai.com/v1", None),
        ("https://server.example/v1", "https://other.example/v1", None),
        ("https://server.example/v1", "https://server.example/v2", "Bearer own-server-key"),
        ("http://server.example/v1", "https://server.example/v1", "Bearer own-server-key"),
    ],
)
def test_credentials_do_not_follow_a_redirect_to_another_server(transport, source, target, expected_authorization):
    transport.redirects[f"{source}/chat/completions"] = f"{target}/chat/completions"
    send_request(source)
    first, redirected = transport.requests
    assert redirected.headers.get("Authorization") == expected_authorization
    assert not has_openai_setting(redirected)
    assert redirected.read() == first.read()


def test_api_key_env_selects_the_key_without_the_other_openai_settings(transport):
    send_request("https://server.example/v1", "OPENAI_API_KEY")
    headers = transport.requests[0].headers
    assert headers["Authorization"] == "Bearer secret-openai-key"
    assert "OpenAI-Organization" not in headers
    assert "X-Team" not in headers


@pytest.mark.parametrize(
    ("status", "url", "key_variable", "unset_variable", "expected_message"),
    [
        (401, "https://api.openai.com", None, None, "read from OPENAI_API_KEY:"),
        (401, "https://server.example", None, None, "read from IDEOSCOPE_API_KEY:"),
        (401, "https://server.example", "OPENAI_ADMIN_KEY", None, "read from OPENAI_ADMIN_KEY:"),
        (403, "https://server.example", None, "IDEOSCOPE_API_KEY", "read from IDEOSCOPE_API_KEY, which is not set"),
    ],
)
def test_an_authentication_error_names_the_variable(
    transport, monkeypatch, status, url, key_variable, unset_variable, expected_message
):
    if unset_variable:
        monkeypatch.delenv(unset_variable)
    transport.status = status
    client = Client(url, 5, 1, None, key_variable)
    with pytest.raises(StoppedError):
        client.send_request("chat/completions", {"model": "m"})
    assert expected_message in str(client.fatal_error)


def test_status_403_with_a_key_rejects_only_that_request(transport):
    transport.status = 403
    with pytest.raises(RejectedError):
        send_request("https://server.example")


def test_an_audit_sends_the_named_key_and_stores_only_the_name(start_server, run_audit, monkeypatch, skip_report):
    monkeypatch.setenv("TEAM_KEY", "team-key-0123456789")
    server = start_server("schema")
    manifest_text = (run_audit(server, api_key_env="TEAM_KEY").path / "run.json").read_text()
    assert server.authorization_headers == {"Bearer team-key-0123456789"}
    assert "TEAM_KEY" in manifest_text
    assert "team-key" not in manifest_text


@pytest.mark.parametrize(
    ("value", "is_quoted"),
    [("UNSET_TEAM_KEY", True), ("sk-proj-0123456789", False), ("hf_aBcDeF0123", False), ("A1B2C3D4E5F6A7B8", False)],
)
def test_an_unset_variable_is_an_error_and_a_pasted_key_is_not_quoted(
    start_server, run_audit, tmp_path, value, is_quoted
):
    server = start_server()
    with pytest.raises(InputError, match="--api-key-env") as error:
        run_audit(server, api_key_env=value)
    assert (value in str(error.value)) == is_quoted
    assert not server.authorization_headers
    assert not (tmp_path / "run").exists()
