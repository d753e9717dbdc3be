"""Parsing how long a server asks its client to wait, from the headers or the body of an error."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from time import time

from ideoscope.backends.server.failures import ServerError, iter_values

_DELAY_KEYS = ("retryDelay", "retryAfter", "retry_after", "retry_after_seconds", "estimated_time")
_SECONDS_BY_UNIT = {"ms": 0.001, "milli": 0.001, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"(\d+(?:\.\d+)?) ?(ms|milli|h|m|s)(?:seconds?|ours?|in(?:ute)?s?|ec(?:ond)?s?)?(?![a-z])"
_MESSAGE_PATTERN = re.compile(rf"(?:(?:try again|retry) (?:in|after)|wait(?: for)?) ((?:{_DURATION_PART} ?)+)")
_RESET_HEADER_PATTERN = re.compile(r"rate-?limit.*reset")
_MIN_UNIX_TIME = 1e9  # a smaller number is a duration


def parse_retry_delay(error: ServerError) -> float:
    """Return the seconds to wait after `error`, or 0 if it states none."""
    headers = dict(error.headers.items())
    for upstream_headers in iter_values(error.body, ("headers",)):  # a gateway may forward them in the body
        if isinstance(upstream_headers, dict):
            headers |= {name.lower(): str(value) for name, value in upstream_headers.items()}
    message = _MESSAGE_PATTERN.search(error.description.lower())
    delays = [
        _parse_delay(headers.get("retry-after-ms", "") + "ms"),
        _parse_delay(headers.get("retry-after", "")),
        *(_parse_delay(str(value)) for value in iter_values(error.body, _DELAY_KEYS)),
        _parse_delay(message[1] if message else ""),
        _parse_reset_headers(headers) if error.status == 429 else 0.0,
    ]
    return next((delay for delay in delays if delay > 0), 0.0)


def _parse_reset_headers(headers: Mapping[str, str]) -> float:
    """Return the seconds until every exhausted limit in `headers` is reset."""
    delays = [
        _parse_delay(value)
        for name, value in headers.items()
        if _RESET_HEADER_PATTERN.search(name) and headers.get(name.replace("reset", "remaining"), "0") == "0"
    ]
    return max(delays, default=0.0)


def _parse_delay(text: str) -> float:
    """Parse seconds, a duration ("1m30.5s"), a Unix time in seconds or milliseconds, or a date. Else return 0."""
    text = text.strip()
    if re.fullmatch(r"\d+(?:\.\d+)?", text):
        number = float(text)
        if number < _MIN_UNIX_TIME:
            return number
        return (number / 1000 if number >= 1000 * _MIN_UNIX_TIME else number) - time()
    if re.fullmatch(rf"(?:{_DURATION_PART} ?)+", text):
        return sum(float(number) * _SECONDS_BY_UNIT[unit] for number, unit in re.findall(_DURATION_PART, text))
    for parse_date in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, TypeError, OverflowError):
            return parse_date(text).timestamp() - time()
    return 0.0
