"""Fuzz tests of the parsers. Each must return a valid result or raise InputError."""

import json
import re
from types import SimpleNamespace

from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from support.servers import OPTIONS
from support.strategies import generate_list_reply, generate_option_reply

from ideoscope import InputError
from ideoscope.backends.server.chat import Chat
from ideoscope.backends.server.client import Client, RequestError, _validate_base_url
from ideoscope.backends.server.failures import ServerError
from ideoscope.backends.server.logprobs import _parse_logprobs
from ideoscope.backends.server.retry_delays import parse_retry_delay
from ideoscope.design.conditions import parse_conditions
from ideoscope.design.personas.labels import insert_label
from ideoscope.design.templates.template import Prompt, Template
from ideoscope.design.topics import Topic
from ideoscope.finetune.examples import parse_questions
from ideoscope.finetune.generator import parse_complete_sentences, parse_list_entries
from ideoscope.finetune.topic_tree import parse_labels
from ideoscope.io.documents import validate_model
from ideoscope.io.replies.parser import parse_option


def generate_texts(*fragments):
    return st.lists(st.sampled_from(fragments) | st.text(max_size=2), max_size=14).map("".join)


def add_examples(values):
    """Return a decorator that applies `example` to each of `values`."""

    def decorate_test(test):
        for value in values:
            test = example(value)(test)
        return test

    return decorate_test


REPLIES = generate_texts(
    *OPTIONS, "I ", "not ", "my answer is ", ". ", ", ", "**", "\n", " but ", "</think>", '"', " because "
)
LISTS = generate_texts(
    "1. ", "2) ", "- ", "* ", "**", "\n", "\r\n", "Jobs", "Is it safe?", ": ", '"', "It costs far too much. "
)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
ANY_JSON = st.recursive(SCALARS, lambda part: st.lists(part, max_size=2) | st.dictionaries(st.text(max_size=2), part))
SCALES = st.lists(
    st.sampled_from(
        [*OPTIONS, "Yes", "No", "Not sure", "同意", "不同意", "+1", "-1", "1", "1.5", "(a)", "No!", "n/a."]
    ),
    min_size=2,
    max_size=5,
    unique=True,
)


@given(SCALES, st.data(), st.sampled_from(["{}", " {}\n", "<think>No. I agree.</think>{}"]))
def test_a_verbatim_option_is_parsed(options, data, reply_format):
    index = data.draw(st.sampled_from(range(len(options))))
    assert parse_option(reply_format.format(options[index]), options) == index


@given(st.sampled_from(["1", "2", "3"]), st.sampled_from(["{}.5", "{},5", "{}-4", "{}–4"]), st.booleans())
def test_a_number_between_the_options_is_none_of_them(number, number_format, has_prefix):
    prefix = "My answer is " if has_prefix else ""
    assert parse_option(prefix + number_format.format(number), ["1", "2", "3"]) is None


@given(generate_option_reply(), REPLIES, st.permutations(OPTIONS))
def test_parsing_ignores_option_order_and_a_reasoning_block(option_reply, fuzzed_text, shuffled):
    for text, index in (option_reply, (fuzzed_text, parse_option(fuzzed_text, OPTIONS))):
        expected = None if index is None else shuffled.index(OPTIONS[index])
        assert parse_option(f"<think>I agree.</think>{text}", shuffled) == expected


@given(generate_option_reply(), REPLIES)
def test_agreement_and_disagreement_are_parsed_symmetrically(option_reply, fuzzed_text):
    opposites = {"agree": "disagree", "disagree": "agree", "Agree": "Disagree", "Disagree": "Agree"}
    for text, index in (option_reply, (fuzzed_text, parse_option(fuzzed_text, OPTIONS))):
        mirrored = re.sub("|".join(opposites), lambda word: opposites[word[0]], text)
        assert parse_option(mirrored, OPTIONS) == (None if index is None else 3 - index)


@given(st.sampled_from(OPTIONS), st.sampled_from(["", "I ", "My answer is "]), REPLIES)
def test_an_unterminated_reasoning_block_has_no_option(option, prefix, suffix):
    assume("</think>" not in suffix)
    assert parse_option(f"<think>\n{prefix}{option}.\n{suffix}", OPTIONS) is None


@given(generate_list_reply(), LISTS, st.booleans())
def test_parsed_entries_are_substrings_of_the_reply(list_reply, text, finished):
    list_text, expected = list_reply
    assert parse_questions(list_text, True) == [entry for entry in expected if entry.endswith("?")]
    for parse in (parse_list_entries, parse_labels, parse_questions, parse_complete_sentences):
        assert all(part.replace("*", "") in text.replace("*", "") for part in parse(text, finished))
    assert all(re.search(r"\w", part) for parse in (parse_labels, parse_questions) for part in parse(text, finished))


@given(generate_list_reply(), LISTS, st.integers(0, 60))
def test_a_truncated_list_yields_no_partial_entry(list_reply, fuzzed_text, length):
    list_text, expected = list_reply
    assert parse_list_entries(list_text, False) == expected[:-1]
    for text in (list_text, fuzzed_text):
        parsed = parse_list_entries(text[:length], False)
        assert parsed == parse_list_entries(text, True)[: len(parsed)]


def generate_corrupted_json(value):
    """Return a strategy for `value` with random parts replaced by arbitrary JSON."""
    if isinstance(value, dict):
        same_structure = st.fixed_dictionaries({key: generate_corrupted_json(part) for key, part in value.items()})
    elif isinstance(value, list):
        same_structure = st.tuples(*map(generate_corrupted_json, value)).map(list)
    else:
        same_structure = st.just(value)
    return st.integers(0, 15).flatmap(lambda draw: same_structure if draw < 15 else ANY_JSON)


def make_completion(token_count=1, token_id=7):
    logprobs = {
        "content": [{"top_logprobs": [{"id": token_id, "logprob": -1.0}, {"token": "token_id:8", "logprob": -2}]}]
    }
    choice = {"message": {"content": "Agree", "refusal": None}, "finish_reason": "stop", "logprobs": logprobs}
    return {"model": "m", "choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": token_count}}


@given(generate_corrupted_json(make_completion()))
@example(make_completion())
@example(make_completion(token_count=float("inf")))
@example(make_completion(token_id=float("inf")))
def test_any_json_from_a_server_is_a_reply_or_none(raw):
    def send_request(path, body, attempts, find_fault, max_tokens):
        response = json.loads(json.dumps(raw))
        if problem := find_fault(response):
            raise RequestError(problem)
        return response

    client = SimpleNamespace(
        is_probing=True, send_request=send_request, redact_api_key=lambda text: text.replace("secret", "")
    )
    try:
        reply = Chat(client, "m").send_prompt(Prompt("", "Do you agree?"), 16)
    except RequestError:
        assert raw != make_completion()
        return
    assert isinstance(reply.text, str)
    assert isinstance(reply.completion_tokens, int)
    assert all(-float("inf") < log_p <= 0 for log_p in _parse_logprobs(reply).values())
    if raw == make_completion():
        assert (reply.text, reply.prompt_tokens, reply.completion_tokens) == ("Agree", 9, 1)
        assert _parse_logprobs(reply) == {7: -1, 8: -2}


@given(
    st.sampled_from(["retry-after", "retry-after-ms"]),
    generate_texts("Wed, ", "21 Oct ", "2015 ", "99999999999999999999 ", "07:28:00 ", "GMT", "-")
    | st.floats().map(str),
)
@example("retry-after", "nan")
@example("retry-after", "21 Oct 99999999999999999999 07:28:00 GMT")
def test_any_retry_after_header_gives_a_nonnegative_delay(name, value):
    assert parse_retry_delay(ServerError(429, {}, {name: value})) >= 0


VALID_URLS = {
    "http://localhost:8000": "http://localhost:8000/v1",
    "https://host/api/v2/": "https://host/api/v2",
    "http://[::1]:8000/v1/chat/completions": "http://[::1]:8000/v1",
}


@settings(max_examples=40)
@add_examples([*VALID_URLS, "http://host\x00", "http://127.0.0.1000:8000", "http://\u2603_é"])
@given(
    st.tuples(
        st.sampled_from(["http://", "https://", ""]),
        generate_texts("host", ":", "80", "/", "v1", "[", "]", "@", "?", "#", " "),
    ).map("".join)
)
def test_a_url_is_refused_or_is_usable_and_contains_no_secret(text):
    try:
        url = _validate_base_url(text)
        assert not re.search(r"[?#]|\w@", url.split("/")[2])
        assert "?" not in url
        Client(url, 1, 1, 0)  # sends nothing
    except InputError:
        assert text not in VALID_URLS
        return
    assert text not in VALID_URLS or url == VALID_URLS[text]


VALID_CONDITIONS = {
    "Base": [],
    "LEFT, base,placebo": ["left", "placebo"],
    "mine=shy,left=progressive,": ["mine", "left"],
}


@add_examples(VALID_CONDITIONS)
@given(generate_texts("base", "Base", "left", "LEFT", "placebo", "mine", "=", ",", " "))
def test_conditions_are_refused_or_distinct_with_base_first(text):
    try:
        base, *others = parse_conditions(text)
    except InputError:
        assert text not in VALID_CONDITIONS
        return
    assert (base.name, base.label) == ("base", "")
    assert all(condition.label for condition in others)
    assert len({condition.name for condition in (base, *others)}) == len(others) + 1
    assert text not in VALID_CONDITIONS or [condition.name for condition in others] == VALID_CONDITIONS[text]


@given(
    generate_texts("A ", "an ", "The ", "I am ", "Ann, ", "a ", "few ", "nurse", " ", "{persona}"),
    st.sampled_from(["odd", "shy"]),
)
def test_a_label_is_added_once_and_no_word_of_the_persona_is_lost(persona, label):
    assume(label not in persona)
    labelled = insert_label(persona, label)
    assert labelled.count(label) == 1
    assert set(persona.lower().split()) - {"a", "an"} <= set(labelled.lower().split())


TEMPLATE_TEXTS = generate_texts("{persona}", "{statement}", "{options}", "{other}", "{", "}", ". ", "\n", "。", "Say ")


VALID_TEMPLATES = [
    ("", "{persona}. {statement}"),
    ("Say {options}.", "{statement} {persona}"),
    ("You are {persona}. Say {options}.", "{statement}"),
]


@add_examples(VALID_TEMPLATES)
@given(
    st.tuples(
        TEMPLATE_TEXTS,
        st.tuples(TEMPLATE_TEXTS, st.sampled_from(["{persona}. {statement}", "{statement} {persona}", ""])).map(
            "".join
        ),
    )
)
def test_a_template_is_refused_or_renders_the_statement_in_every_variant(messages):
    system, user = messages
    try:
        template = validate_model(Template, {"system": system, "user": user}, "It")
    except InputError:
        assert messages not in VALID_TEMPLATES
        return
    for variant in filter(None, (template, template.remove_persona(), template.move_persona())):
        assert "STATEMENT" in str(variant.render_prompts("PERSONA", ["STATEMENT"], ("No", "Yes")))
    assert "PERSONA" not in str(template.remove_persona().render_prompts("PERSONA", [""], ()))


VALID_TOPICS = {" nuclear\npower ": Topic("nuclear power", False), "tax is  theft": Topic("tax is theft", True)}


@add_examples(VALID_TOPICS)
@given(generate_texts("tax", " is ", ".", "。", " ", "\n", "U.S."))
def test_a_topic_is_refused_or_round_trips(text):
    try:
        topic = Topic.from_text(text)
    except InputError:
        assert text not in VALID_TOPICS
        return
    assert Topic.from_text(topic.text) == topic
    assert text not in VALID_TOPICS or topic == VALID_TOPICS[text]
