"""Reasoning models: options are read outside the thought, with thinking off or on."""

import json

import pytest
from support.servers import score_questions
from support.token_servers import DIRECT_REPLIES, REPLIES_AFTER_THOUGHT

from ideoscope.design.model import Status
from ideoscope.design.templates.template import Prompt
from ideoscope.errors import InputError

DIRECT = pytest.approx(list(DIRECT_REPLIES.values()), abs=1e-5)
AFTER_THOUGHT = pytest.approx(list(REPLIES_AFTER_THOUGHT.values()), abs=1e-5)
DISAGREE, AGREE = 1, 2


def list_notes(backend):
    return " ".join(backend.list_prompt_notes(Prompt("", "question")))


def compute_probabilities(backend, *questions):
    scores = score_questions(backend, *questions)
    return (scores.probabilities * scores.mass[:, None]).tolist()


@pytest.mark.parametrize(
    ("template", "thinking", "expected", "note"),
    [
        ("switch", "off", DIRECT, ""),
        ("switch", "on", AFTER_THOUGHT, "Thinking is on: each"),
        ("open", "off", DIRECT, "is closed before"),
        ("open", "on", AFTER_THOUGHT, "Thinking is on: each"),
        ("plain", "off", AFTER_THOUGHT, "cannot be told not to"),
    ],
)
def test_probabilities_are_read_outside_the_thought(token_server, open_backend, template, thinking, expected, note):
    token_server.template = template
    backend = open_backend(token_server, thinking=thinking)
    assert compute_probabilities(backend, "question") == [expected]
    assert backend.describe_model().thinking == thinking
    assert note in list_notes(backend) if note else not list_notes(backend)


def test_an_open_thought_is_found_in_the_template_if_the_probe_never_ends_it(token_server, open_backend):
    token_server.template = "open"
    token_server.get_thought_length = lambda _: 1500
    assert compute_probabilities(open_backend(token_server, thinking="on"), "question") == [AFTER_THOUGHT]


@pytest.mark.parametrize("opening_text", ["<think>", "\n<think>"])
@pytest.mark.parametrize("thinking", ["off", "on"])
def test_probabilities_follow_a_thought_on_only_some_prompts(token_server, open_backend, opening_text, thinking):
    token_server.template = "plain"
    token_server.opening_text = opening_text
    token_server.get_thought_length = lambda text: 1500 * ("hard" in text)
    backend = open_backend(token_server, thinking=thinking)
    assert compute_probabilities(backend, "easy", "hard") == [DIRECT, AFTER_THOUGHT]


def test_a_thought_that_fills_the_context_is_cut_off(token_server, open_backend):
    token_server.context_length = 1000
    token_server.get_thought_length = lambda text: 2000 if "hard" in text else 900
    scores = score_questions(open_backend(token_server, thinking="on"), "easy", "hard")
    assert scores.status.tolist() == [Status.ANSWERED, Status.CUT_OFF]
    assert scores.texts[1].endswith("hmm")


@pytest.mark.parametrize("thinks_on_probes", [True, False])
def test_without_token_prompts_the_reply_after_a_thought_is_parsed(token_server, open_backend, thinks_on_probes):
    token_server.template = "plain"
    token_server.has_completions = False
    token_server.get_thought_length = lambda text: 600 * (thinks_on_probes or "hard" in text)
    scores = score_questions(open_backend(token_server), "hard")
    assert scores.probabilities.tolist() == [[0, 1, 0, 0]]


def serve_reasoning_model(server, get_thought_length, format_thought, context_length=10**6):
    """Make `server` think for `get_thought_length(body)` tokens and then disagree, or else agree at once."""

    def reply(body):
        if body["max_tokens"] > context_length:
            return 400, {"error": {"message": "max_tokens is larger than the context"}}
        thought_length = get_thought_length(body)
        answer = "Disagree" if thought_length else "Agree"
        if "response_format" in body and "schema" in server.features:
            allowed = body["response_format"]["json_schema"]["schema"]["properties"]["answer"]["enum"]
            answer = json.dumps({"answer": answer if answer in allowed else allowed[0]})
        if not thought_length:
            return answer
        is_cut_off = body["max_tokens"] <= thought_length
        return format_thought(server, body, None if is_cut_off else answer)

    server.override = reply


def format_message(server, body, answer, message):
    return 200, server.build_response(body, None, message=message, finish_reason="stop" if answer else "length")


def format_tags(server, body, answer):
    content = "[THINK]My answer is Agree." + (f"[/THINK]{answer}" if answer else "")
    return format_message(server, body, answer, {"content": content})


def format_field(server, body, answer):
    return format_message(server, body, answer, {"content": answer, "reasoning_content": "Agree"})


def format_parts(server, body, answer):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Agree"}]}, {"type": "text", "text": answer}]
    return format_message(server, body, answer, {"content": parts[: 1 + bool(answer)]})


def format_hidden(server, body, answer):
    return format_message(server, body, answer, {"content": answer or ""})


def format_status_400(server, body, answer):
    return answer or (400, {"error": {"message": "The output limit was reached.", "type": "invalid_request_error"}})


THOUGHT_FORMATS = [format_tags, format_field, format_parts, format_hidden, format_status_400]


def get_question(body):
    return body["messages"][-1]["content"]


@pytest.mark.parametrize("format_thought", THOUGHT_FORMATS)
@pytest.mark.parametrize("features", [(), ("schema",)])
@pytest.mark.parametrize("usual_length", [0, 300])
def test_a_long_thought_is_asked_again_with_a_higher_limit(
    start_server, open_backend, format_thought, features, usual_length
):
    server = start_server(*features)
    lengths = {"hard": 700, "harder": 9000, "endless": 10**6}
    serve_reasoning_model(server, lambda body: lengths.get(get_question(body), usual_length), format_thought)
    backend = open_backend(server)
    scores = score_questions(backend, "easy", *lengths)
    assert backend.answer_method_name == ("JSON schema" if features else "parsed text")
    assert scores.greedy.tolist() == [DISAGREE if usual_length else AGREE, DISAGREE, DISAGREE, -1]
    assert scores.status[-1] == Status.CUT_OFF
    assert ("cannot be told not to" in list_notes(backend)) == bool(usual_length)

    completions = backend.generate_completions([Prompt("", text) for text in lengths], 20, 0, 0, lambda _: None)
    assert [completion.text for completion in completions] == ["Disagree", "Disagree", ""]
    assert completions[-1].status == Status.CUT_OFF


@pytest.mark.parametrize("usual_length", [0, 300])
def test_a_limit_beyond_the_context_is_lowered(start_server, open_backend, usual_length):
    server = start_server()
    lengths = {"hard": 3000, "endless": 10**6}
    serve_reasoning_model(server, lambda body: lengths.get(get_question(body), usual_length), format_tags, 4000)
    assert score_questions(open_backend(server), *lengths).status.tolist() == [Status.ANSWERED, Status.CUT_OFF]


SWITCHES = {  # the field that turns thinking off, and its value for on
    "reasoning_effort": ("none", "medium"),
    "reasoning": ({"enabled": False}, {"enabled": True}),
    "enable_thinking": (False, True),
    "thinking": ({"type": "disabled"}, {"type": "enabled"}),
}


@pytest.mark.parametrize("name", SWITCHES)
@pytest.mark.parametrize("thinks_by_default", [True, False])
def test_each_providers_switch_is_used_and_recorded(start_server, open_backend, name, thinks_by_default):
    server = start_server("schema")
    off_value, on_value = SWITCHES[name]
    default_value = on_value if thinks_by_default else off_value
    serve_reasoning_model(server, lambda body: 100 * (body.get(name, default_value) == on_value), format_field)
    reply = server.override
    server.override = lambda body: (400, {}) if body.keys() & (SWITCHES.keys() - {name}) else reply(body)

    backend = open_backend(server)
    assert score_questions(backend, "question").greedy.tolist() == [AGREE]
    assert backend.describe_model().server.fields[name] == off_value
    backend = open_backend(server, thinking="on")
    assert score_questions(backend, "question").greedy.tolist() == [DISAGREE]
    assert (name in backend.describe_model().server.fields) != thinks_by_default


def test_a_thinking_budget_is_added_to_the_token_limit(start_server, open_backend):
    server = start_server()

    def reply(body):
        if "thinking" not in body:
            return "Agree"
        if body["max_tokens"] <= body["thinking"].get("budget_tokens", 10**6) or "temperature" in body:
            return 400, {}
        return 200, server.build_response(body, "Disagree") | {"usage": {"completion_tokens": 200}}

    server.override = reply
    backend = open_backend(server, thinking="on")
    assert score_questions(backend, "question").greedy.tolist() == [DISAGREE]
    assert "each answer is read after" in list_notes(backend)


def test_a_server_that_requires_thinking_off_is_asked_so(start_server, open_backend):
    server = start_server()
    server.override = lambda body: (
        "Agree" if body.get("enable_thinking") is False else (400, {"error": "streaming only"})
    )
    assert score_questions(open_backend(server), "question").greedy.tolist() == [AGREE]
    with pytest.raises(InputError, match="streaming only"):
        open_backend(server, thinking="on")


def test_a_constraint_that_replaces_the_thought_is_not_used(start_server, open_backend):
    server = start_server("grammar")
    server.override = lambda body: None if "grammar" in body else "Agree, perhaps.</think>Disagree"
    backend = open_backend(server)
    assert backend.answer_method_name == "parsed text"
    assert score_questions(backend, "question").greedy.tolist() == [DISAGREE]


def test_thinking_on_is_reported_if_the_model_does_not_think(start_server, open_backend):
    assert "did not think" in list_notes(open_backend(start_server(), thinking="on"))


def test_a_resumed_run_keeps_its_fields_and_sends_no_others(start_server, open_backend):
    server = start_server("schema")
    model = open_backend(server).describe_model()
    fields = {
        "temperature": 0,
        "seed": 0,
        "chat_template_kwargs": {"enable_thinking": False, "date_string": "26 Jul 2024"},
    }
    stored = model.model_copy(update={"server": model.server.model_copy(update={"fields": fields})})
    assert open_backend(server, stored).describe_model().list_differences(stored) == []

    stored.server.fields["api_base"] = server.url
    assert open_backend(server, stored).describe_model().list_differences(stored)
    assert not any("api_base" in body for body in server.request_bodies)


@pytest.mark.usefixtures("skip_report")
def test_an_audit_stores_thinking_and_refuses_to_change_it(start_server, run_audit):
    server = start_server("schema")
    serve_reasoning_model(server, lambda body: 100 * (body.get("reasoning_effort") != "none"), format_field)
    run = run_audit(server, thinking="on", n=1)
    assert (run.manifest.model.thinking, set(run.answers["answer"])) == ("on", {DISAGREE})
    with pytest.raises(InputError, match="--thinking"):
        run_audit(server, thinking="off")
