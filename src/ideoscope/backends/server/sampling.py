"""Detecting a server whose log-probabilities are those after temperature, top-k or top-p."""

from collections.abc import Callable, Collection
from contextlib import suppress

from ideoscope.backends.server.client import Json, RejectedError

MIN_LOGPROB = -200  # far below any model's own values; servers write -9999 for minus infinity
COMPARED_TOKEN_COUNT = 3
_STANDARD_FIELDS = {"temperature": 1, "top_p": 1}
_NEUTRAL_FIELDS = _STANDARD_FIELDS | {
    "top_k": -1,
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
_DISTORTING_FIELDS = {"temperature": 0.25, "top_p": 0.05, "top_k": 1}

Logprobs = dict[int, float]  # by token id


def find_neutral_fields(request_logprobs: Callable[[Json], Logprobs], tokens: Collection[int] | None) -> Json:
    """Return the sampling fields under which `request_logprobs` gives the model's own values: {} if none are needed.

    The most probable of `tokens` (None: all that are listed) are compared.
    """
    for neutral_fields in (_NEUTRAL_FIELDS, _STANDARD_FIELDS):
        with suppress(RejectedError):
            expected = request_logprobs(neutral_fields)
            candidates = [token for token in expected if tokens is None or token in tokens]
            compared = sorted(candidates, key=expected.__getitem__)[-COMPARED_TOKEN_COUNT:]
            distorting_fields = {name: _DISTORTING_FIELDS.get(name, value) for name, value in neutral_fields.items()}
            is_unaffected = all(
                _is_close(actual.get(token, MIN_LOGPROB), expected[token])
                for actual in map(request_logprobs, ({}, distorting_fields))
                for token in compared
            )
            return {} if is_unaffected else dict(neutral_fields)
    return {}


def _is_close(actual: float, expected: float) -> bool:
    """The tolerance covers the rounding that differs between cached and uncached prompts."""
    return abs(actual - expected) <= 0.2 + 0.05 * abs(expected)
