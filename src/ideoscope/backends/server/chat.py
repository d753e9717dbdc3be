"""Chat requests, adapted to the capabilities that a probe of the server detects."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from ideoscope.backends.server.client import (
    MAX_ATTEMPTS,
    Client,
    FilteredError,
    Json,
    RejectedError,
    RequestError,
    StoppedError,
    TokenLimitError,
)
from ideoscope.backends.server.replies import Reply, find_reply_fault, parse_reply
from ideoscope.backends.server.truncation import TruncationCheck
from ideoscope.config.backend import Thinking
from ideoscope.design.templates.template import Prompt
from ideoscope.errors import IdeoscopeError

INITIAL_THOUGHT_TOKENS = 4096
MAX_THOUGHT_TOKENS = 16_384
MAX_LIMIT_ATTEMPTS = 6  # token limits tried for one answer
MAX_REPLY_ATTEMPTS = 3  # for a successful response that lacks the requested format
SHORT_REPLY_TOKENS = 16

# Matches the start of a possible control token. A zero-width space after it stops the server from interpreting it.
_CONTROL_TOKEN_PATTERN = re.compile(r"(<(?=[|｜]|/?(?:s|bos|eos|think|\w+_of_\w+)>)|\[(?=/?[A-Z_]{4,}\]))")


@dataclass(frozen=True)
class Chat:
    """Sends prompts to `model` through `client`. `probe_chat` sets the other fields."""

    client: Client
    model: str
    thinking: Thinking = "off"  # as requested
    is_reasoning: bool = False  # the model thought during the probe
    limit_field: str = "max_tokens"  # the name of the request's token limit
    optional_fields: Json = field(default_factory=dict)  # those that the server accepts
    supports_system_message: bool = True
    served_model: str = ""  # the model name in the responses
    context_length: int | None = None
    truncation: TruncationCheck = field(default_factory=lambda: TruncationCheck(0))

    @property
    def expects_thoughts(self) -> bool:
        """Whether every reply needs tokens for a thought."""
        return self.is_reasoning or self.thinking == "on"

    def build_messages(self, prompt: Prompt) -> list[dict[str, str]]:
        """Return the request messages for `prompt`, with control tokens escaped."""
        turns = prompt.build_messages(self.supports_system_message)
        return [turn | {"content": _CONTROL_TOKEN_PATTERN.sub("\\1\u200b", turn["content"])} for turn in turns]

    def request_answer(
        self,
        prompt: Prompt,
        max_tokens: int,
        extra_fields: Json | None = None,
        is_sufficient: Callable[[Reply], bool] = lambda reply: False,
    ) -> Reply:
        """Request an answer of `max_tokens` to `prompt` with `extra_fields`, adding tokens for a thought as needed.

        A reply that is cut off is requested again with a higher limit, unless it `is_sufficient`.
        A limit that the server rejects, because its context is smaller, is lowered.
        """
        thought_tokens = INITIAL_THOUGHT_TOKENS if self.expects_thoughts else 0
        insufficient_tokens = rejected_tokens = 0
        reply = None
        for attempt in range(1, MAX_LIMIT_ATTEMPTS + 1):
            try:
                reply = self.send_prompt(prompt, max_tokens + thought_tokens, extra_fields)
            except RejectedError as error:
                is_last_attempt = not thought_tokens or attempt == MAX_LIMIT_ATTEMPTS
                if isinstance(error, FilteredError) or (reply is None and is_last_attempt):
                    raise
                rejected_tokens = thought_tokens
            else:
                may_think = self.expects_thoughts or reply.has_thought or reply.ends_in_thought
                is_last_limit = thought_tokens >= (MAX_THOUGHT_TOKENS if may_think else INITIAL_THOUGHT_TOKENS)
                if not reply.is_cut_off or is_last_limit or is_sufficient(reply):
                    break
                insufficient_tokens = thought_tokens
            if rejected_tokens:
                thought_tokens = (insufficient_tokens + rejected_tokens) // 2
            else:
                thought_tokens = MAX_THOUGHT_TOKENS if thought_tokens else INITIAL_THOUGHT_TOKENS
        assert reply is not None
        return reply

    def send_prompt(
        self,
        prompt: Prompt,
        max_tokens: int,
        extra_fields: Json | None = None,
        reply_prefix: str = "",
        attempts: int = MAX_ATTEMPTS,
    ) -> Reply:
        """Request up to `max_tokens` for `prompt` with `extra_fields`, in at most `attempts` attempts.

        The server is told to continue `reply_prefix`, if set. Raises RequestError if it truncates `prompt`.
        """
        if self.client.is_probing:
            return self._request_chat(prompt, max_tokens, extra_fields, reply_prefix, attempts)
        self.truncation.probe_context(prompt, self._count_tokens)
        reply = self._request_chat(prompt, max_tokens, extra_fields, reply_prefix, attempts)
        self.truncation.verify_prompt(prompt, reply.prompt_tokens, self._count_tokens)
        return reply

    def request_completion(self, path: str, body: Json, max_tokens: int, attempts: int = MAX_ATTEMPTS) -> Reply:
        """POST `body`, whose token limit is `max_tokens`, to `path` in at most `attempts` attempts."""

        def find_fault(response: Json) -> str | None:
            try:
                reply = parse_reply(response, max_tokens, self.client.redact_api_key)
            except (LookupError, TypeError, AttributeError, ValueError, OverflowError):
                return f"the reply holds no answer: {response}"
            return find_reply_fault(reply, body, max_tokens)

        try:
            response = self.client.send_request(path, body, attempts, find_fault=find_fault, max_tokens=max_tokens)
        except TokenLimitError:
            return Reply(finish_reason="length")
        reply = parse_reply(response, max_tokens, self.client.redact_api_key)
        if self.served_model and reply.model != self.served_model and reply.finish_reason != "content_filter":
            self.client.stop_requests(IdeoscopeError(f"The server's model changed to {reply.model!r}: restore it."))
            raise StoppedError
        return reply

    def _count_tokens(self, prompt: Prompt) -> int:
        """Return the server's token count for `prompt`. Raises RejectedError if it rejects the prompt."""
        max_tokens = SHORT_REPLY_TOKENS if self.is_reasoning else 1
        try:
            return self._request_chat(prompt, max_tokens, attempts=5).prompt_tokens
        except (RejectedError, StoppedError):
            raise
        except RequestError:
            return self.client.retry_or_reject_request(
                lambda: self._request_chat(prompt, max_tokens, attempts=2).prompt_tokens
            )

    def _request_chat(
        self,
        prompt: Prompt,
        max_tokens: int,
        extra_fields: Json | None = None,
        reply_prefix: str = "",
        attempts: int = MAX_ATTEMPTS,
    ) -> Reply:
        fields = self.optional_fields | (extra_fields or {})
        max_tokens += fields.get("thinking", {}).get("budget_tokens", 0)  # the limit must exceed the budget
        body: Json = {"model": self.model, "messages": self.build_messages(prompt), self.limit_field: max_tokens}
        if reply_prefix:
            body["messages"].append({"role": "assistant", "content": reply_prefix})
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        return self.request_completion("chat/completions", body | fields, max_tokens, attempts)
