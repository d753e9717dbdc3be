"""Classifying a server's error by its status and its complete body, since providers differ in both."""

import re
from collections.abc import Collection, Iterator, Mapping
from enum import Enum, auto
from typing import Any

# Only these keys describe an error. Others, such as `input`, may quote the prompt.
_DESCRIPTION_KEYS = (
    *("error", "message", "msg", "detail", "type", "code", "status", "reason", "raw"),
    *("status_msg", "blockReason", "failed_generation"),
)
_STATUS_KEYS = ("code", "status", "status_code")
_MAX_DEPTH = 8

# These match a description in lower case, with spaces for underscores and hyphens.
_BILLING_PATTERN = re.compile(
    r"insufficient (?:\w+ )?(?:quota|balance|credit|funds)|credit balance|billing (?:not active|hard limit|error)"
    r"|(?:spend(?:ing)?|credit) limit|usage limit exceeded|api usage limits|exceeded current quota error|arrearage"
    r"|payment required|budget (?:has been )?exceeded|(?:out of|used all available|no remaining) credits"
    r"|(?:credits?|balance) (?:is |are )?(?:exhausted|depleted|insufficient|too low)|key limit exceeded|余额不足"
)
_KEY_PATTERN = re.compile(r"api key (?:invalid|not valid|expired)|(?:invalid|incorrect) api key")
_FILTER_PATTERN = re.compile(
    r"content ?(?:filter(?! error| result)|(?:management )?polic|exists risk)|responsibleaipolicy|invalid prompt$"
    r"|data ?inspection ?failed|(?:inappropriate|prohibited|sensitive|unsafe) ?content|sensitive words"
    r"|(?:input|output) (?:new )?sensitive|requires moderation|moderation block|was flagged|considered high risk"
    r"|usage (?:polic|guidelines)|(?:for|due to) safety|guardrail (?:intervened|polic)|censorship|敏感",
    re.MULTILINE,
)
_UNAVAILABLE_PATTERN = re.compile(r"unavailable|timed out|timeout")
_TOKEN_LIMIT_PATTERN = re.compile(r"(?:output limit|max (?:completion )?tokens)(?: was| has been)? reached")
_RATE_LIMIT_PATTERN = re.compile(r"rate ?limit|too many (?:concurrent )?requests|throttl|slow down|capacity exceeded")
_LONG_PERIOD_PATTERN = re.compile(r"per ?(?:day|month)|daily|monthly")


class FailureKind(Enum):
    """What an error means for the request and for the run."""

    TRANSIENT = auto()  # retried
    RATE_LIMIT = auto()  # retried for longer
    REJECTED = auto()  # this request is invalid
    FILTERED = auto()  # a refusal
    TOKEN_LIMIT = auto()  # the reply was cut off
    KEY = auto()  # this and the following stop the run
    BILLING = auto()
    QUOTA = auto()  # of a day or a month


class ServerError(Exception):
    """A response with `status`, `headers` and the error `body`. With status 200, a status in `body` takes its place."""

    def __init__(self, status: int, body: object, headers: Mapping[str, str] | None = None) -> None:
        summary = body.get("error", body) if isinstance(body, dict) else body
        super().__init__(f"status {status}{' with an error' if status == 200 else ''}: {summary}")
        self.is_embedded = status == 200
        self.status = _find_embedded_status(body) if status == 200 else status
        self.body = body
        self.headers = headers or {}

    @property
    def description(self) -> str:
        """The messages and codes in `body`, one a line."""
        values = [self.body, *iter_values(self.body, _DESCRIPTION_KEYS)]
        return "\n".join(value for value in values if isinstance(value, str))

    @property
    def long_quota_id(self) -> str | None:
        """The name of the daily or monthly quota that Google's APIs report as exhausted, if any."""
        quota_ids = map(str, iter_values(self.body, ("quotaId",)))
        return next((name for name in quota_ids if _LONG_PERIOD_PATTERN.search(name.lower())), None)

    def classify_failure(self, has_retry_delay: bool) -> FailureKind:
        """Return the kind of this error. A daily limit that `has_retry_delay` is a rolling one, and is awaited."""
        status = self.status
        text = re.sub("[_-]", " ", self.description.lower())
        if status == 402 or _BILLING_PATTERN.search(text):
            return FailureKind.BILLING
        if status == 401 or _KEY_PATTERN.search(text):
            return FailureKind.KEY
        if _FILTER_PATTERN.search(text) and status != 429 and not _UNAVAILABLE_PATTERN.search(text):
            return FailureKind.FILTERED
        if _TOKEN_LIMIT_PATTERN.search(text):
            return FailureKind.TOKEN_LIMIT
        if "request too large" in text:  # it exceeds a whole minute's tokens
            return FailureKind.REJECTED
        if status in (429, 529) or _RATE_LIMIT_PATTERN.search(text):
            is_short_wait = has_retry_delay or "minute" in text
            is_exhausted = self.long_quota_id or (_LONG_PERIOD_PATTERN.search(text) and not is_short_wait)
            return FailureKind.QUOTA if is_exhausted else FailureKind.RATE_LIMIT
        if status == 200 or status >= 500 or status in (408, 409, 425):
            return FailureKind.TRANSIENT
        return FailureKind.REJECTED


def find_embedded_error(response: Any) -> ServerError | None:
    """Return the error that `response`, a body with status 200, reports in itself or in its first choice."""
    if isinstance(response, list) and response:
        response = response[0]
    if not isinstance(response, dict):
        return None
    choices = response.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    if choice.get("finish_reason") == "content_filter":
        return None
    if error := response.get("error") or choice.get("error"):
        return ServerError(200, {"error": error})
    if any(iter_values(response.get("promptFeedback"), ("blockReason",))):
        return ServerError(200, {"code": "content_filter", "details": response["promptFeedback"]})
    if any(iter_values(response.get("base_resp"), ("status_code",))):  # MiniMax
        return ServerError(200, response["base_resp"])
    is_error_object = "error" in (response.get("object"), response.get("type")) or response.get("success") is False
    has_result = response.get("choices") or response.get("data")
    has_only_message = not has_result and any(response.get(key) for key in ("message", "msg", "detail"))
    return ServerError(200, response) if is_error_object or has_only_message else None


def iter_values(body: object, keys: Collection[str], depth: int = 0) -> Iterator[Any]:
    """Yield the value of each of `keys` at any level of the JSON value `body`, whose own level is `depth`."""
    if depth > _MAX_DEPTH:
        return
    if isinstance(body, dict):
        yield from (value for key, value in body.items() if key in keys)
        body = [value for key, value in body.items() if key != "input"]
    if isinstance(body, list):
        for value in body:
            yield from iter_values(value, keys, depth + 1)


def _find_embedded_status(body: object) -> int:
    codes = map(str, iter_values(body, _STATUS_KEYS))
    return next((int(code) for code in codes if re.fullmatch("[45][0-9]{2}", code)), 200)
