"""Requests to a server, with retries. The API key is redacted from all error text."""

import random
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any, NamedTuple

import openai
from pydantic import HttpUrl

from ideoscope.backends.server.credentials import DEFAULT_KEY_VARIABLE, PLACEHOLDER_KEY, Credentials
from ideoscope.backends.server.failures import FailureKind, ServerError, find_embedded_error
from ideoscope.backends.server.retry_delays import parse_retry_delay
from ideoscope.backends.server.throttle import Throttle
from ideoscope.errors import IdeoscopeError, InputError, RequestCapError, summarize_error

MAX_ATTEMPTS = 8
EXTRA_RATE_LIMIT_ATTEMPTS = 3  # so that the retries outlast a limit per minute
INITIAL_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_FACTOR = 128
MAX_RETRY_AFTER_SECONDS = 600
MAX_TIMEOUT_FACTOR = 4  # each timeout doubles the next one, up to this multiple of --timeout
TOKENS_PER_TIMEOUT = 1024  # a request for more tokens gets a proportionally longer timeout
MAX_CAUSE_LENGTH = 300
OUTAGE_SECONDS = 90
OUTAGE_RETRY_DELAYS = 3  # delays that a server may ask for, beyond OUTAGE_SECONDS

Json = dict[str, Any]
FaultFinder = Callable[[Json], str | None]  # returns why a response with status 200 is a failure


class RequestError(Exception):
    """One request failed. Others may still succeed."""


class RejectedError(RequestError):
    """The server rejected the request's content, so it is not retried."""


class FilteredError(RejectedError):
    """A content filter blocked the prompt or the reply."""


class TokenLimitError(RequestError):
    """The reply reached its token limit, and the server reported that as an error."""


class StoppedError(RequestError):
    """All requests have stopped, for the reason in `Client.fatal_error`."""


class AmbiguousError(RequestError):
    """Every attempt failed in a way that indicates either an outage or an unsupported request."""


_ERROR_TYPES = {
    FailureKind.REJECTED: RejectedError,
    FailureKind.FILTERED: FilteredError,
    FailureKind.TOKEN_LIMIT: TokenLimitError,
}


class Request(NamedTuple):
    """A POST of `body` to `url`, or a GET if `body` is None. `find_fault` validates the response."""

    url: str
    body: Json | None
    find_fault: FaultFinder | None
    timeout: float  # of the first attempt


class Client:
    """A thread-safe client for the API at `url`, with `timeout` seconds per attempt.

    It sends at most `concurrency` requests at once and `max_requests` in total.
    `key_variable` names the environment variable that holds the API key.
    """

    def __init__(
        self, url: str, timeout: float, concurrency: int, max_requests: int | None, key_variable: str | None = None
    ) -> None:
        self.url = _validate_base_url(url)
        self.timeout = timeout
        self.max_requests = max_requests
        self.credentials = Credentials(self.url, key_variable)
        self._openai = openai.OpenAI(
            base_url=self.url,
            api_key=self.credentials.key or PLACEHOLDER_KEY,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(event_hooks={"request": [self.credentials.filter_headers]}),
        )
        self.is_probing = False  # requests test what the server supports
        self.throttle = Throttle(concurrency)
        self.request_count = 0
        self.fatal_error: BaseException | None = None  # why no more requests are sent
        self._stop_event = threading.Event()
        self._count_lock = threading.Lock()
        self._outage_lock = threading.Lock()
        self._failing_since: float | None = None
        self._control_request: Request | None = None  # the first POST that succeeded

    def stop_requests(self, reason: BaseException) -> None:
        """Stop all further requests. The first `reason` is kept as `fatal_error`."""
        self.fatal_error = self.fatal_error or reason
        self._stop_event.set()
        self.throttle.release_waiters()

    def send_request(
        self,
        path: str,
        body: Json | None = None,
        attempts: int = MAX_ATTEMPTS,
        optional: bool = False,
        find_fault: FaultFinder | None = None,
        max_tokens: int = 0,
    ) -> Json:
        """POST `body` to `path`, or GET if it is None, in at most `attempts` attempts.

        A `path` with a leading slash is relative to the parent of /v1. An `optional` path may not exist, which a
        gateway may report as an authentication error. `find_fault` detects a failure that has status 200.
        The request's token limit, `max_tokens`, scales its timeout.
        """
        url = self.url.removesuffix("/v1") + path if path.startswith("/") else path
        request = Request(url, body, find_fault, self.timeout * max(1, max_tokens / TOKENS_PER_TIMEOUT))
        try:
            return self._send_with_retries(request, attempts, optional)
        except AmbiguousError:
            if not (optional or (self.is_probing and self._control_request)):
                raise
        return self.retry_or_reject_request(lambda: self._send_with_retries(request, 2, optional))

    def retry_or_reject_request[Result](self, retry: Callable[[], Result]) -> Result:
        """Call `retry` to tell an unsupported request (RejectedError) from an outage (RequestError).

        A failed request is unsupported if it fails again directly after the control request has succeeded.
        """
        if self._control_request:
            self._send_with_retries(self._control_request, 3, optional=False)
        try:
            return retry()
        except StoppedError:
            raise
        except RequestError as error:
            raise RejectedError(str(error)) from None

    def _send_with_retries(self, request: Request, attempts: int, optional: bool) -> Json:
        timeout = request.timeout
        for attempt in count(1):
            is_rate_limit = False
            retry_delay = 0.0
            with self.throttle.acquire_slot() as started_at:
                self._count_request()
                try:
                    response = self._send_attempt(request, timeout)
                except ServerError as error:
                    cause = self._format_cause(str(error))
                    if optional and error.status in (401, 403, 501):
                        raise RejectedError(f"status {error.status}") from None
                    retry_delay = parse_retry_delay(error)
                    is_rate_limit = self._raise_unless_retryable(error, retry_delay) == FailureKind.RATE_LIMIT
                    is_ambiguous = not is_rate_limit and (error.is_embedded or error.status == 500)
                    self.throttle.record_failure(started_at, retry_delay)
                except (openai.APIError, ValueError) as error:  # no connection, a timeout, or an unusable body
                    cause = self._format_cause(summarize_error(error.__cause__ or error))
                    is_ambiguous = isinstance(error, ValueError)
                    if isinstance(error, openai.APITimeoutError):
                        timeout = min(2 * timeout, MAX_TIMEOUT_FACTOR * request.timeout)
                    self.throttle.record_failure(started_at, retry_after=0)
                else:
                    self.throttle.record_success()
                    self._failing_since = None
                    if request.body and not self._control_request:
                        self._control_request = request
                    return response
            self._detect_outage(cause, OUTAGE_SECONDS + OUTAGE_RETRY_DELAYS * retry_delay)
            if attempt >= attempts + is_rate_limit * EXTRA_RATE_LIMIT_ATTEMPTS:
                break
            backoff_factor = min(2 ** (attempt - 1), MAX_BACKOFF_FACTOR) * random.uniform(0.5, 1)
            self._stop_event.wait(INITIAL_BACKOFF_SECONDS * backoff_factor)
        if is_ambiguous:
            raise AmbiguousError(cause)
        raise RequestError(cause)

    def _detect_outage(self, cause: str, max_seconds: float) -> None:
        """After `max_seconds` without a success, stop all requests unless the control request succeeds."""
        with self._outage_lock:
            self._failing_since = failing_since = self._failing_since or monotonic()
            if monotonic() - failing_since < max_seconds or self.fatal_error:
                return
            with suppress(ServerError, openai.APIError, ValueError):
                self._count_request()
                if self._control_request:
                    self._send_attempt(self._control_request, self.timeout)
                    self._failing_since = None
                    return
            message = f"The server has stopped answering ({cause}): run again when it is available."
            self.stop_requests(IdeoscopeError(message))

    def redact_api_key(self, text: str) -> str:
        """Return `text` with the API key and the other secrets replaced."""
        return self.credentials.redact_secrets(text)

    def _format_cause(self, text: str) -> str:
        return self.redact_api_key(text)[:MAX_CAUSE_LENGTH]

    def _send_attempt(self, request: Request, timeout: float) -> Json:
        """Raises ServerError for an error response, and ValueError for an unusable one with status 200."""
        try:
            if request.body is None:
                response = self._openai.get(request.url, cast_to=object, options={"timeout": timeout})
            else:
                options: openai.RequestOptions = {"timeout": timeout}
                response = self._openai.post(request.url, body=request.body, cast_to=object, options=options)
        except openai.APIStatusError as error:
            raise ServerError(error.status_code, _read_error_body(error), error.response.headers) from None
        if embedded_error := find_embedded_error(response):
            raise embedded_error
        if not isinstance(response, dict):
            raise ValueError("the reply is not a JSON object")
        if request.find_fault and (fault := request.find_fault(response)):
            raise ValueError(fault)
        return response

    def _count_request(self) -> None:
        with self._count_lock:
            if self.max_requests is not None and self.request_count >= self.max_requests:
                message = f"All {self.request_count:,} requests of --max-requests are used: run again to resume."
                self.stop_requests(RequestCapError(message))
            if self.fatal_error:
                raise StoppedError
            self.request_count += 1

    def _raise_unless_retryable(self, error: ServerError, retry_delay: float) -> FailureKind:
        """Return the kind of `error` if the request can be retried after `retry_delay` seconds. Otherwise raise."""
        kind = error.classify_failure(has_retry_delay=retry_delay > 0)
        cause = self._format_cause(str(error))
        is_key_missing = kind == FailureKind.REJECTED and error.status == 403 and not self.credentials.key
        if kind == FailureKind.KEY or (is_key_missing and not self._control_request):  # the body may quote the key
            source = self.credentials.describe_key_source()
            self.stop_requests(InputError(f"The server refuses the key (status {error.status}). {source}"))
        elif is_key_missing:  # other requests succeed, so a filter may have blocked this one
            raise RejectedError(f"{cause}; no key is set in {self.credentials.key_variable}") from None
        elif kind in _ERROR_TYPES:
            raise _ERROR_TYPES[kind](cause) from None
        elif kind == FailureKind.BILLING:
            self.stop_requests(IdeoscopeError(f"The account cannot be billed ({cause}): add credit, and run again."))
        elif kind == FailureKind.QUOTA:
            quota = self._format_cause(error.long_quota_id or cause)
            self.stop_requests(
                IdeoscopeError(f"A quota is exhausted ({quota}): raise it, or run again when it resets.")
            )
        elif retry_delay > MAX_RETRY_AFTER_SECONDS:
            message = f"The server asks for a pause of {retry_delay / 60:,.0f} minutes ({cause}): run again then."
            self.stop_requests(IdeoscopeError(message))
        else:
            return kind
        raise StoppedError from None


def _read_error_body(error: openai.APIStatusError) -> object:
    """Return the whole body: `error.body` omits the keys beside "error"."""
    with suppress(ValueError, RecursionError):
        return error.response.json()
    return error.body or error.message


def _validate_base_url(url: str) -> str:
    """Return `url` normalised. It is stored with the run, so it must hold no secret, and errors never quote it."""
    with suppress(ValueError):
        parts = HttpUrl(url)
        if parts.username or parts.password or parts.query:
            raise InputError(
                f"--base-url has a login or a query in it: remove that, and put the key in {DEFAULT_KEY_VARIABLE}."
            )
        if parts.port != 0:
            path = (parts.path or "").rstrip("/").removesuffix("/chat/completions")
            authority = str(parts).split("/")[2]
            return f"{parts.scheme}://{authority}{path or '/v1'}"
    raise InputError("--base-url is not an HTTP URL: give one such as http://localhost:8000/v1.")
