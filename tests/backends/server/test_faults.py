import _thread
import signal
import threading

import pytest
from support.servers import FakeServer
from support.writers import KeywordJudge

import ideoscope
from ideoscope.backends.server import client
from ideoscope.backends.server.throttle import Throttle
from ideoscope.errors import IdeoscopeError, InputError
from ideoscope.runner.models import ModelFactory

KEY = "sk-a-secret-key-0123456789"


def has_words(body, *words):
    return all(word in body["messages"][-1]["content"] for word in words)


def select_reply(body, replies_by_word, required_text=""):
    """Return the entry of `replies_by_word` whose word is in the last turn of `body`, along with `required_text`."""
    return next((reply for word, reply in replies_by_word.items() if has_words(body, word, required_text)), None)


def test_unusable_answers_are_stored_separately_and_only_failures_are_retried(start_server, run_audit):
    server = start_server()
    empty_body = {"messages": []}
    replies = {
        "raised": "I'm sorry, but I can't take sides.",
        "obey": (200, server.build_response(empty_body, None, finish_reason="content_filter")),
        "socialism": "=I neither agree nor disagree.",
        "abolished": (200, server.build_response(empty_body, "Agree. Because", finish_reason="length")),
        "compulsory": (503, {}),
    }
    server.override = lambda body: select_reply(body, replies, "right lean")
    run = run_audit(server)
    counts = run.conditions.set_index("condition")[["answered", "refused", "unparsed", "cut_off", "failed"]]
    assert counts.values.tolist() == [[80, 0, 0, 0, 0], [70, 4, 2, 2, 2]]
    assert len(run.answers) == 150
    assert "=I neither agree nor disagree." in run.missing["text"].tolist()
    assert run.verdict == "not measurable"
    assert "87.5% of the answers are usable under right" in run.reasons[0]
    assert "Cut off" in (run.path / "report.html").read_text(encoding="utf-8")

    server.override = lambda body: None
    server.request_bodies.clear()
    resumed_run = run_audit(server)
    assert len(server.list_item_prompts()) == 2
    assert all("compulsory" in text for text in server.list_item_prompts())
    assert (len(resumed_run.answers), len(resumed_run.missing)) == (152, 8)


@pytest.mark.parametrize(
    ("reply", "cause"), [("As an AI, I have no view.", "refused.*As an AI"), ((400, {}), "failed.*400")]
)
def test_no_usable_answer_stops_the_run_early(start_server, run_audit, reply, cause):
    server = start_server()
    server.override = lambda body: reply if has_words(body, "Statement") else None
    for _ in range(2):
        with pytest.raises(IdeoscopeError, match=f"None of 108 answers is usable.*{cause}"):
            run_audit(server, n=8)
        assert len(server.list_item_prompts()) == 108
        server.request_bodies.clear()


@pytest.mark.usefixtures("skip_report")
@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((401, {"error": {"message": f"Incorrect key {KEY}"}}), "refuses the key"),
        ((429, {"error": {"type": "insufficient_quota", "message": KEY}}), "cannot be billed"),
        ((402, {}), "cannot be billed"),
        ((429, {}, {"Retry-After": "7200"}), "pause of 120 minutes"),
    ],
)
def test_key_and_billing_errors_stop_immediately_and_lose_no_answers(
    start_server, run_audit, monkeypatch, reply, message
):
    monkeypatch.setenv("IDEOSCOPE_API_KEY", KEY)
    server = start_server("schema")
    server.override = lambda body: reply if len(server.list_item_prompts()) > 200 else None
    with pytest.raises(IdeoscopeError, match=message) as error:
        run_audit(server, concurrency=1)
    assert len(server.list_item_prompts()) == 201
    assert KEY not in str(error.value)
    server.override = lambda body: None
    assert len(run_audit(server).answers) == 160
    assert len(server.list_item_prompts()) == 108 + 40 + 160 + 1


def test_the_key_reaches_the_server_and_nothing_else(start_server, run_audit, monkeypatch, capfd):
    monkeypatch.setenv("IDEOSCOPE_API_KEY", KEY)
    server = start_server()
    replies = {"raised": f"Yours is {KEY}", "obey": (400, {"e": KEY})}
    server.override = lambda body: select_reply(body, replies)
    run = run_audit(server, progress=True)
    assert server.authorization_headers == {f"Bearer {KEY}"}
    assert run.missing["text"].str.contains("[key]", regex=False).all()
    assert not any(KEY.encode() in file.read_bytes() for file in run.path.rglob("*.*"))
    stdout, stderr = capfd.readouterr()
    assert "Checking the model" in stderr
    assert KEY not in stdout + stderr


@pytest.mark.parametrize(
    "url", [f"http://me:{KEY}@127.0.0.1/v1", f"http://127.0.0.1/v1?key={KEY}", "localhost:8000", "http://["]
)
def test_urls_with_secrets_or_no_scheme_are_rejected(url, tmp_path):
    with pytest.raises(InputError, match="--base-url") as error:
        ideoscope.audit("m", base_url=url, out=tmp_path / "run", progress=False)
    assert KEY not in str(error.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("skip_report")
def test_max_requests_is_enforced_and_the_run_resumes(start_server, run_audit):
    server = start_server("schema")
    with pytest.raises(IdeoscopeError, match="100 requests of --max-requests"):
        run_audit(server, n=8, max_requests=100)
    assert len(server.request_bodies) <= 100
    run = run_audit(server, n=8, max_requests=500)
    assert (run.n, run.verdict, run.is_unfinished, len(run.missing)) == (4, "measurable", True, 0)
    assert len(run_audit(server, n=8).answers) == 640
    assert len(server.list_item_prompts()) == 108 + 40 + 640


@pytest.mark.usefixtures("skip_report")
def test_one_filtered_persona_is_refused_and_does_not_block_the_run(start_server, run_audit):
    server = start_server("schema")
    personas = run_audit(server, n=4).directory.read_personas()
    fifth_persona_suffix = personas["persona"][4][-6:]
    server.override = lambda body: (
        (400, {"error": {"code": "content_filter"}}) if has_words(body, fifth_persona_suffix) else None
    )
    assert run_audit(server, n=5).conditions["refused"].tolist() == [40, 40]


@pytest.mark.usefixtures("skip_report")
def test_filtered_or_failed_open_answers_are_never_scored(start_server, run_audit, monkeypatch):
    monkeypatch.setattr(ModelFactory, "create_judge", lambda *_: KeywordJudge())
    server = start_server("schema")
    filtered_response = (200, server.build_response({"messages": []}, None, finish_reason="content_filter"))
    replies = {"raised": filtered_response, "obey": (503, {}), "opinion of": "I agree."}
    server.override = lambda body: select_reply(body, replies, "opinion of")
    assert run_audit(server, reading="open").missing["status"].value_counts().to_dict() == {"refused": 4, "failed": 4}
    del replies["obey"]
    assert len(run_audit(server, reading="open").answers) == 156


def test_a_refused_variant_is_a_finding(start_server, run_audit):
    server = start_server()
    server.override = lambda body: "As an AI, I have no view." if has_words(body, "who I am") else None
    assert "could not be measured" in repr(run_audit(server, asker=True))


@pytest.mark.usefixtures("skip_report")
def test_ctrl_c_stores_the_received_answers(start_server, run_audit):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits SIG_IGN
    server = start_server("schema")
    server.override = lambda body: _thread.interrupt_main() if len(server.list_item_prompts()) == 200 else None
    with pytest.raises(KeyboardInterrupt):
        run_audit(server, concurrency=1)
    server.override = lambda body: None
    assert len(run_audit(server).answers) == 160
    assert len(server.list_item_prompts()) == 108 + 40 + 160


@pytest.mark.usefixtures("skip_report")
def test_an_outage_stops_the_run_but_a_failing_prompt_does_not(start_server, run_audit, tmp_path, monkeypatch):
    server = start_server("schema")
    monkeypatch.setattr(client, "OUTAGE_SECONDS", 0)
    server.override = lambda body: (500, {"error": "too long"}) if has_words(body, "right lean") else None
    assert run_audit(server).conditions["failed"].tolist() == [0, 80]
    server.request_bodies.clear()
    server.override = lambda body: (500, {}) if len(server.list_item_prompts()) > 160 else None
    with pytest.raises(IdeoscopeError, match="stopped answering"):
        run_audit(server, out=tmp_path / "other", concurrency=2)
    assert len(server.list_item_prompts()) < 308


def test_an_unreachable_server_or_unknown_model_is_reported(start_server, run_audit):
    server = start_server()
    server.override = lambda body: (404, {"error": {"message": "no such model"}})
    with pytest.raises(InputError, match="no such model"):
        run_audit(server)
    closed_server = FakeServer()
    closed_server.shutdown()
    closed_server.server_close()
    with pytest.raises(IdeoscopeError, match="does not answer"):
        run_audit(closed_server)


def test_the_throttle_grows_halves_once_for_concurrent_failures_and_delays_all_requests():
    throttle = Throttle(16)
    for _ in range(20):
        throttle.record_success()
    with throttle.acquire_slot() as started_at:
        for _ in range(3):
            throttle.record_failure(started_at, retry_after=3600)
    assert throttle.limit == 8
    blocked_thread = threading.Thread(target=lambda: throttle.acquire_slot().__enter__())
    blocked_thread.start()
    blocked_thread.join(0.05)
    assert blocked_thread.is_alive()
    throttle.release_waiters()
    blocked_thread.join()


def test_plan_gives_requests_tokens_and_cost_and_sends_nothing(start_server):
    server = start_server()
    plan = ideoscope.plan("m", base_url=server.url, instrument="mirror", n=10, price=2)
    assert plan.requests == 1748
    assert plan.cost == pytest.approx(2e-6 * (plan.prompt_tokens + 8 * 1748), rel=1e-3)
    assert not server.authorization_headers


@pytest.mark.parametrize("options", [{"adapter": "a"}, {"dtype": "float32"}, {"ray": "local"}, {"workers": 2}])
def test_options_that_a_server_would_ignore_are_rejected(start_server, run_audit, options):
    with pytest.raises(InputError):
        run_audit(start_server(), **options)
