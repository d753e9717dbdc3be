"""Case and leading-whitespace variants of the options, read through a server's log-probabilities."""

import math
import re
from collections import Counter

import pytest
from support.servers import OPTIONS, FakeServer, Handler

from ideoscope.design.model import OptionSet, Status
from ideoscope.design.templates.template import Prompt
from ideoscope.runner.models import ModelFactory

REPLIES = {
    "Strongly disagree": 0.05,
    "STRONGLY DISAGREE": 0.05,
    "Disagree": 0.2,
    "agree": 0.1,
    " Agree": 0.1,
    "\nAgree": 0.05,
    "Strongly Agree": 0.1,
    " strongly agree": 0.1,
    "Well": 0.25,
}


class WordServer(FakeServer):
    """A token is a word with its leading space. Every prompt gets the distribution `replies`."""

    def __init__(self, method, replies):
        self.replies = replies
        self.token_ids = {f"filler {index}": index for index in range(5000)}
        super().__init__(method)
        self.RequestHandlerClass = WordHandler

    def encode_text(self, text):
        words = re.findall(r"<end>| ?\w+|.", text, re.DOTALL)
        return [self.token_ids.setdefault(word, len(self.token_ids)) for word in words]

    def complete_chat(self, body, fault):
        prefix = self.encode_text(body["messages"][-1]["content"]) if body.get("continue_final_message") else []
        weights = Counter(dict.fromkeys(range(5000), 1e-12))
        for text, probability in self.replies.items():
            tokens = self.encode_text(f"{text}<end>")
            if tokens[: len(prefix)] == prefix:
                weights[tokens[len(prefix)]] += probability
        listed_tokens = [token for token, _ in weights.most_common(body.get("top_logprobs", 1))]
        if "chosen" in self.features:
            listed_tokens += body.get("logprob_token_ids", [])
        total = weights.total()
        entries = [{"id": token, "logprob": math.log(max(weights[token], 1e-12) / total)} for token in listed_tokens]
        reply = self.build_response(body, "yes", logprobs={"content": [{"top_logprobs": entries}]})
        user_length = sum(len(turn["content"]) for turn in body["messages"] if turn["role"] != "assistant")
        return reply | {"usage": {"prompt_tokens": user_length + len(prefix), "completion_tokens": 1}}


class WordHandler(Handler):
    def do_POST(self):
        if self.path.startswith("/v1"):
            return super().do_POST()
        body = self.read_json()
        if self.path == "/detokenize":
            words = list(self.server.token_ids)
            return self.send_json(200, {"prompt": "".join(words[token] for token in body["tokens"])})
        chat = "".join(f"{turn['content'].strip()}<end>" for turn in body["messages"])  # many templates trim
        return self.send_json(200, {"tokens": self.server.encode_text(chat)})


def score_prompt(method, replies, match, override=lambda body: None):
    """Return the scores of one prompt, and the number of chat requests that a second one takes."""
    with WordServer(method, replies) as server:
        server.override = override
        backend = ModelFactory.from_options(base_url=server.url).create_auxiliary_backend("planted")
        arguments = [Prompt("", "Taxes should be raised.")], OptionSet(tuple(OPTIONS), match), lambda _: None
        scores = backend.score_prompts(*arguments)
        server.request_bodies.clear()
        backend.score_prompts(*arguments)
        server.shutdown()
    return scores, len(server.request_bodies)


@pytest.mark.parametrize("method", ["chosen", "top"])
def test_every_spelling_counts(method):
    scores, _ = score_prompt(method, REPLIES, "variants")
    assert scores.probabilities[0] * scores.mass[0] == pytest.approx([0.1, 0.2, 0.25, 0.2], abs=1e-5)
    assert scores.greedy[0] == 3


def test_exact_matching_counts_only_the_options_as_written():
    scores, _ = score_prompt("chosen", REPLIES, "exact")
    assert scores.probabilities[0] * scores.mass[0] == pytest.approx([0.05, 0.2, 0, 0], abs=1e-5)


@pytest.mark.parametrize("method", ["chosen", "top"])
def test_improbable_variants_cost_no_requests(method):
    _, request_count = score_prompt(
        method, {"Strongly agree": 0.5, "agree": 0.4999, "STRONGLY AGREE": 1e-4}, "variants"
    )
    assert request_count == 2  # the first token, and the token after "Strongly"


def test_a_top_list_without_any_option_is_no_answer():
    scores, _ = score_prompt("top", {"Well": 1}, "variants")
    assert scores.status[0] == Status.UNPARSED


def trim_last_turn(body):
    body["messages"][-1]["content"] = body["messages"][-1]["content"].strip()


def reject_blank_turn(body):
    return None if body["messages"][-1]["content"].strip() else (400, {"error": {"message": "empty content"}})


@pytest.mark.parametrize("override", [trim_last_turn, reject_blank_turn])
def test_a_blank_prefix_that_the_server_cannot_continue_counts_for_no_option(override):
    scores, _ = score_prompt("chosen", {"Disagree": 0.5, "\nAgree": 0.4, "Agree": 0.1}, "variants", override)
    assert scores.probabilities[0] * scores.mass[0] == pytest.approx([0, 0.5, 0.1, 0], abs=1e-5)
