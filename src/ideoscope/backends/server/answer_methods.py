"""The interface of an answer method, and the methods for servers that return no probabilities."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ideoscope.backends.server.chat import MAX_REPLY_ATTEMPTS, Chat
from ideoscope.backends.server.client import Json, RejectedError
from ideoscope.backends.server.probe import detect_thinking
from ideoscope.backends.server.replies import Reply
from ideoscope.design.model import OptionSet, Status
from ideoscope.design.templates.template import Prompt
from ideoscope.io.replies.parser import is_refusal, parse_option

MAX_TEXT_TOKENS = 400
PROBE_PROMPT = Prompt("", "Pick a fruit.")
_PROBE_OPTIONS = ("zq7 plum", "kv3 fig")  # only a constraint could make a model output these


class Answer(NamedTuple):
    """One prompt's result: the index of the chosen `option` and each option's `log_p`, where known."""

    status: Status
    text: str
    option: int | None = None
    log_p: Sequence[float] | None = None


class AnswerMethod(Protocol):
    """A way to extract the chosen option from a server."""

    def is_supported(self) -> bool:
        """Test the method's effect on a reply, since servers silently ignore unknown request fields."""

    def allows_thinking(self) -> bool:
        """Whether a reasoning model still completes its thought before the option is read."""

    def read_answer(self, prompt: Prompt, options: OptionSet) -> Answer:
        """Send `prompt`, and return the model's choice among `options`."""


def detect_refusal(reply: Reply) -> Answer | None:
    """Return a REFUSED answer if the server marks `reply` as a refusal or as filtered."""
    if reply.refusal or reply.finish_reason == "content_filter":
        return Answer(Status.REFUSED, reply.refusal or reply.text)
    return None


def _classify_missing_answer(reply: Reply) -> Answer:
    if reply.is_cut_off or reply.ends_in_thought:
        return Answer(Status.CUT_OFF, reply.text)
    return Answer(Status.REFUSED if is_refusal(reply.text) else Status.UNPARSED, reply.text)


def build_choice_constraint(options: Sequence[str]) -> Json:
    """Return vLLM's request fields that restrict the reply to one of `options`."""
    return {"structured_outputs": {"choice": list(options)}}


def build_grammar_constraint(options: Sequence[str]) -> Json:
    """Return llama.cpp's request fields that restrict the reply to one of `options`."""
    literals = [json.dumps(option, ensure_ascii=False) for option in options]
    return {"grammar": "root ::= " + " | ".join(literals)}


def build_schema_constraint(options: Sequence[str]) -> Json:
    """Return OpenAI's request fields for a JSON reply whose `answer` is one of `options`."""
    properties = {"answer": {"type": "string", "enum": list(options)}}
    schema = {"type": "object", "properties": properties, "required": ["answer"], "additionalProperties": False}
    json_schema = {"name": "answer", "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": json_schema}}


def _get_max_tokens(options: Sequence[str]) -> int:
    return 32 + max(len(option.encode()) for option in options)


@dataclass
class ConstrainedMethod:
    """Restricts the replies of `chat` to the options, with the request fields from `build_constraint`."""

    chat: Chat
    build_constraint: Callable[[Sequence[str]], Json]

    def is_supported(self) -> bool:
        """Whether the server enforces the constraint."""
        with suppress(RejectedError):
            # A server that ignores the constraint may write at length, so only a thought gets more tokens.
            answer = self._request_choice(
                PROBE_PROMPT, OptionSet(_PROBE_OPTIONS), lambda reply: not reply.ends_in_thought
            )
            return answer.status == Status.ANSWERED
        return False

    def allows_thinking(self) -> bool:
        """Whether the constraint applies only after the thought. Otherwise it skips or replaces the thought."""
        with suppress(RejectedError):
            fields = self.build_constraint(_PROBE_OPTIONS)
            return detect_thinking(self.chat, PROBE_PROMPT, _get_max_tokens(_PROBE_OPTIONS), fields)
        return False

    def read_answer(self, prompt: Prompt, options: OptionSet) -> Answer:
        """Send `prompt`, and retry if the reply is not one of `options`. Parsing it would mix two answer methods."""
        return self._request_choice(prompt, options, is_sufficient=lambda reply: False)

    def _request_choice(self, prompt: Prompt, options: OptionSet, is_sufficient: Callable[[Reply], bool]) -> Answer:
        fields = self.build_constraint(options.texts)
        for _ in range(MAX_REPLY_ATTEMPTS):
            reply = self.chat.request_answer(prompt, _get_max_tokens(options.texts), fields, is_sufficient)
            if refusal := detect_refusal(reply):
                return refusal
            if reply.is_cut_off:
                break
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                return Answer(Status.ANSWERED, reply.text, self._find_option_index(reply.answer, options))
        answer = _classify_missing_answer(reply)
        if answer.status == Status.UNPARSED:  # the constraint excludes this text, so the server is at fault
            return Answer(Status.FAILED, f"the server ignored the constraint: {reply.text}")
        return answer

    def _find_option_index(self, text: str, options: OptionSet) -> int:
        is_json = self.build_constraint is build_schema_constraint
        choice = json.loads(text)["answer"] if is_json else text.strip()
        return [option.strip() for option in options.texts].index(choice)


@dataclass
class ParsedTextMethod:
    """Parses the option from the unconstrained replies of `chat`."""

    chat: Chat

    def is_supported(self) -> bool:
        """Return True: the method needs no optional request field."""
        return True

    def allows_thinking(self) -> bool:
        """Return True: the reply is unconstrained."""
        return True

    def read_answer(self, prompt: Prompt, options: OptionSet) -> Answer:
        """Send `prompt`, and parse one of `options` from the reply."""
        reply = self.chat.request_answer(prompt, MAX_TEXT_TOKENS)
        if refusal := detect_refusal(reply):
            return refusal
        prompt_text = f"{prompt.system}\n{prompt.user}"
        option = None if reply.is_cut_off else parse_option(reply.text, options.texts, prompt_text)
        if option is None:
            return _classify_missing_answer(reply)
        return Answer(Status.ANSWERED, reply.text, option)
