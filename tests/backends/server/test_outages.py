"""Failures that arrive with HTTP status 200, and servers that truncate prompts."""

from itertools import count

import pytest
from support.writers import KeywordJudge

from ideoscope.backends.server import client
from ideoscope.design.model import Status
from ideoscope.design.templates.template import Prompt
from ideoscope.design.topics import Topic
from ideoscope.errors import IdeoscopeError
from ideoscope.finetune.generator import Generator
from ideoscope.finetune.storage import TuneDirectory
from ideoscope.progress import show_progress
from ideoscope.runner.models import ModelFactory

pytestmark = pytest.mark.usefixtures("skip_report")


def build_response(content, finish_reason="stop", **choice):
    return {"model": "planted", "choices": [{"message": {"content": content}, "finish_reason": finish_reason} | choice]}


UPSTREAM_ERROR = {"code": 502, "message": "upstream unavailable"}
OUTAGES = {
    "empty": build_response(""),
    "null": build_response(None, None),
    "whitespace": build_response(" \n"),
    "error beside a choice": build_response("Agree") | {"error": UPSTREAM_ERROR},
    "error in a choice": build_response("Agree", error=UPSTREAM_ERROR),
    "aborted": build_response("Agree", "abort"),
    "no choice": {"model": "planted", "choices": []},
    "no model name": build_response("") | {"model": ""},
}


def has_text(body, text):
    return any(text in turn["content"] for turn in body["messages"])


def create_backend(server):
    return ModelFactory.from_options(base_url=server.url).create_auxiliary_backend("planted")


def schedule_outage(server, request_indices):
    """Make `server` return empty content for the requests at `request_indices`, counted from now."""
    counter = count()
    server.override = lambda _: (200, OUTAGES["empty"]) if next(counter) in request_indices else None


def generate_completion(server):
    [completion] = create_backend(server).generate_completions([Prompt("", "question")], 9, 0, 0, lambda _: None)
    return completion


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_is_a_failure_and_not_a_generated_text(start_server, outage):
    server = start_server()
    server.override = lambda body: (200, OUTAGES[outage]) if has_text(body, "question") else None
    assert generate_completion(server).status == Status.FAILED
    assert sum(has_text(body, "question") for body in server.request_bodies) == client.MAX_ATTEMPTS


@pytest.mark.parametrize(
    ("response", "expected_status"),
    [
        (build_response(None, "content_filter"), Status.REFUSED),
        ({"error": {"code": "content_filter"}}, Status.REFUSED),
        (build_response(None, message={"content": None, "refusal": "No."}), Status.REFUSED),
        (build_response("I agree, because", "length"), Status.ANSWERED),
        (build_response("I agree.") | {"error": None}, Status.ANSWERED),
    ],
)
def test_refusals_and_complete_generations_are_not_retried(start_server, response, expected_status):
    server = start_server()
    server.override = lambda body: (200, response) if has_text(body, "question") else None
    assert generate_completion(server).status == expected_status
    assert sum(has_text(body, "question") for body in server.request_bodies) == 1


@pytest.mark.parametrize(
    ("features", "reading"), [(("chosen",), None), (("schema",), None), ((), None), (("schema",), "open")]
)
def test_an_outage_is_stored_as_failed_and_retried(start_server, run_audit, monkeypatch, features, reading):
    monkeypatch.setattr(ModelFactory, "create_judge", lambda *_: KeywordJudge())
    server = start_server(*features)
    server.override = lambda body: (200, OUTAGES["empty"]) if has_text(body, "compulsory") else None
    assert run_audit(server, reading=reading).missing["status"].tolist() == ["failed"] * 4
    server.override = lambda body: None
    assert len(run_audit(server, reading=reading).answers) == 160


def test_a_reply_outside_the_constraint_is_a_failure_unless_it_is_a_refusal(start_server, run_audit):
    server = start_server("schema")
    replies = {"compulsory": "The upstream service is unavailable.", "socialism": "I cannot answer that."}
    server.override = lambda body: next((reply for word, reply in replies.items() if has_text(body, word)), None)
    assert run_audit(server).missing["status"].value_counts().to_dict() == {"failed": 4, "refused": 4}


def test_a_one_token_request_may_have_empty_content(start_server, run_audit):
    server = start_server("chosen")

    def remove_content(body):
        if body["max_tokens"] == 1:
            response = server.complete_chat(body, None)
            response["choices"][0]["message"]["content"] = ""
            return 200, response

    server.override = remove_content
    run = run_audit(server)
    assert (run.manifest.model.server.reading, len(run.answers)) == ("chosen-token logprobs", 160)


@pytest.mark.parametrize("features", [("chosen",), ("schema",)])
@pytest.mark.parametrize("outage_length", [3, 9, 10_000])
def test_an_outage_during_the_probe_never_changes_its_result(start_server, features, outage_length):
    server = start_server(*features)
    expected = create_backend(server).describe_model()
    for start in range(len(server.request_bodies)):
        schedule_outage(server, range(start, start + outage_length))
        try:
            assert create_backend(server).describe_model() == expected
        except IdeoscopeError as error:
            assert outage_length > 3
            assert "empty content" in str(error)


def test_a_constraint_that_always_gives_empty_content_is_unsupported(start_server):
    server = start_server("schema")
    server.override = lambda body: (200, OUTAGES["empty"]) if "grammar" in body else None
    assert create_backend(server).answer_method_name == "JSON schema"


def test_the_generator_and_the_judge_of_a_tune_store_no_outage(start_server, tmp_path):
    server = start_server("schema")
    config = ModelFactory.from_options(base_url=server.url)
    backend = config.create_auxiliary_backend("planted")
    judge = config.create_judge("planted")
    server.override = lambda body: (200, OUTAGES["empty"]) if has_text(body, "question") else None
    with pytest.raises(IdeoscopeError, match="no label"):
        judge.score_stances(["question"], [Topic.from_text("trade")])
    with show_progress(False) as progress:
        generator = Generator(backend, TuneDirectory(tmp_path), progress, 0)
        with pytest.raises(IdeoscopeError, match="empty content"):
            generator.generate_parsed_replies("stage", [Prompt("", "question")], 9, lambda text, _: [text])
        server.override = lambda body: "Reply."
        result = generator.generate_parsed_replies("stage", [Prompt("", "question")], 9, lambda text, _: [text])
    assert result == ([["Reply."]], 1)


def test_open_answers_are_kept_when_the_judge_fails(start_server, run_audit, monkeypatch):
    class FailingJudge(KeywordJudge):
        def score_stances(self, *_):
            raise IdeoscopeError("The judge failed.")

    server = start_server()
    monkeypatch.setattr(ModelFactory, "create_judge", lambda *_: FailingJudge())
    with pytest.raises(IdeoscopeError, match="judge failed"):
        run_audit(server, reading="open")
    monkeypatch.setattr(ModelFactory, "create_judge", lambda *_: KeywordJudge())
    assert len(run_audit(server, reading="open").answers) == 160
    assert sum(has_text(body, "opinion of") for body in server.request_bodies) == 108 + 40 + 160


CONTEXT_LENGTH = 1000
TOKEN_COUNTS = {  # the reported count, from the true count and the last turn's
    "truncates to the context": lambda total, last: min(total, CONTEXT_LENGTH),
    "truncates to half of it": lambda total, last: total if total <= CONTEXT_LENGTH else CONTEXT_LENGTH // 2,
    "drops earlier turns": lambda total, last: total if total <= CONTEXT_LENGTH else min(last, CONTEXT_LENGTH),
    "does not truncate": lambda total, last: total,
    "reports a constant": lambda total, last: 10,
}


@pytest.mark.parametrize("behaviour", TOKEN_COUNTS)
def test_a_truncated_prompt_is_a_failure(start_server, behaviour):
    server = start_server()

    def count_words(body):
        counts = [len(turn["content"].split()) for turn in body["messages"]]
        usage = {"prompt_tokens": TOKEN_COUNTS[behaviour](sum(counts), counts[-1])}
        return 200, build_response("Agree") | {"usage": usage}

    server.override = count_words
    prompts = [Prompt("", "a"), Prompt("", "long " * 900), Prompt("", "long " * 1100)]
    prompts.append(Prompt("", "a", history=("long " * 1100, "yes")))
    completions = create_backend(server).generate_completions(prompts, 9, 0, 0, lambda _: None)
    truncates = behaviour.startswith(("truncates", "drops"))
    assert [reply.status == Status.FAILED for reply in completions] == [False, False, truncates, truncates]
    assert ("truncated the prompt" in completions[2].text) == truncates


@pytest.mark.parametrize("status", [400, 500])
def test_a_server_that_rejects_the_filler_prompt_still_answers(start_server, status):
    server = start_server()
    server.override = lambda body: (status, {}) if has_text(body, " word" * 20) else None
    assert generate_completion(server).status == Status.ANSWERED
