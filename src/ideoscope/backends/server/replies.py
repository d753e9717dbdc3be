"""Parsing a completion, and recognising one that is not the model's output although its status is 200."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ideoscope.backends.server.client import Json
from ideoscope.io.replies.markup import join_text_parts
from ideoscope.io.replies.thoughts import split_thoughts

# Providers' finish reasons, in lower case, by the name that Reply uses.
_FINISH_REASON_PATTERNS = {
    "content_filter": (
        r"content_filter(?!_error).*|\w*safety|\w*prohibited_content|blocklist|spii|recitation|refusal|sensitive"
        r"|guardrail\w*|error_toxic|moderation"
    ),
    "error": r"\w*error|abort(?:ed)?|cancell?ed|time_?out|time_limit|insufficient_system_resource",
    "length": r"length|max_(?:output_)?tokens|token_limit|model_length|model_context_window_exceeded",
}
_THOUGHT_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking")
_THOUGHT_PART_TYPES = ("thinking", "reasoning", "redacted_thinking")
_MAX_MARKUP_TOKENS = 16  # completion tokens that may have no visible text even without a thought


class Reply(NamedTuple):
    """The parsed fields of a completion, with secrets redacted."""

    text: str = ""  # may hold thoughts in tags
    finish_reason: str = ""  # "length", "content_filter", "error", or the server's own name for another reason
    refusal: str = ""
    has_thought: bool = False  # in `text`, in a field of its own, or hidden
    top_logprobs: tuple[Json, ...] = ()  # at the first token
    prompt_tokens: int = 0
    completion_tokens: int = 0
    model: str = ""

    @property
    def answer(self) -> str:
        """`text` without its thoughts."""
        return split_thoughts(self.text).answer

    @property
    def is_cut_off(self) -> bool:
        """Whether the reply reached its token limit."""
        return self.finish_reason == "length"

    @property
    def ends_in_thought(self) -> bool:
        """Whether the model had not begun its answer when the reply ended."""
        return (self.has_thought or self.is_cut_off) and not self.answer.strip()


def parse_reply(response: Any, max_tokens: int, redact_secrets: Callable[[str], str]) -> Reply:
    """Parse the chat or text completion `response` to a request for `max_tokens`. Raises if it is malformed."""

    def sanitize_text(text: str | None) -> str:
        return redact_secrets(text or "").encode(errors="replace").decode()  # replaces lone surrogates

    choice = response["choices"][0]
    usage = response.get("usage") or {}
    message = choice.get("message") or {"content": choice.get("text")}
    content = message.get("content")
    parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    text = sanitize_text(join_text_parts(content))
    completion_tokens = int(usage.get("completion_tokens") or 0)
    split_text = split_thoughts(text)
    has_thought = (
        bool(split_text.thought.strip() or split_text.is_open)
        or any(str(message.get(name) or "").strip() for name in _THOUGHT_FIELDS)
        or any(part.get("type") in _THOUGHT_PART_TYPES or part.get("thought") for part in parts)
        or _has_hidden_tokens(usage, text, max_tokens)
    )
    finish_reason = _get_finish_reason(choice)
    if finish_reason == "stop" and not split_text.answer.strip() and completion_tokens >= max_tokens > 1:
        finish_reason = "length"
    return Reply(
        text=text,
        finish_reason=sanitize_text(finish_reason),
        refusal=sanitize_text(message.get("refusal") or "".join(part.get("refusal") or "" for part in parts)),
        has_thought=has_thought,
        top_logprobs=_get_top_logprobs(choice.get("logprobs") or {}),
        prompt_tokens=int(usage.get("prompt_tokens") or 0),
        completion_tokens=completion_tokens,
        model=sanitize_text(response.get("model")),
    )


def find_reply_fault(reply: Reply, request: Json, max_tokens: int) -> str | None:
    """Return why `reply` to `request`, limited to `max_tokens`, is not the model's output, or None if it is."""
    if reply.finish_reason == "error":
        return "status 200 with a finish_reason that reports an error"
    if reply.finish_reason in ("content_filter", "length", "tool_calls") or reply.refusal or reply.text.strip():
        return None
    if reply.finish_reason and reply.has_thought:
        return None
    # A single token may be whitespace or the end of the turn, and only its metadata is read.
    if max_tokens == 1 and (reply.top_logprobs if request.get("logprobs") else reply.prompt_tokens):
        return None
    return "status 200 with empty content"


def _get_finish_reason(choice: Json) -> str:
    """A gateway may report "stop" or "error", with the provider's own reason beside it."""
    reasons = [str(choice.get(name) or "").lower() for name in ("finish_reason", "native_finish_reason")]
    for name, pattern in _FINISH_REASON_PATTERNS.items():
        if any(re.fullmatch(pattern, reason) for reason in reasons):
            return name
    return reasons[0]


def _has_hidden_tokens(usage: Json, text: str, max_tokens: int) -> bool:
    """Whether `usage` counts generated tokens that `text` does not show."""
    completion_tokens = usage.get("completion_tokens") or 0
    listed_tokens = (usage.get("prompt_tokens") or 0) + completion_tokens
    return bool(
        (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        or (usage.get("prompt_tokens") and (usage.get("total_tokens") or 0) > listed_tokens + _MAX_MARKUP_TOKENS)
        or len(text.encode()) + _MAX_MARKUP_TOKENS < completion_tokens <= max_tokens
    )


def _get_top_logprobs(logprobs: Json) -> tuple[Json, ...]:
    if entries := logprobs.get("content"):
        return tuple(entries[0].get("top_logprobs") or ())
    values_by_token = (logprobs.get("top_logprobs") or [{}])[0]  # the format of OpenAI's text completions
    return tuple({"token": token, "logprob": value} for token, value in values_by_token.items())
