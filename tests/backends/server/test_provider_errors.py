"""Providers' forms of a content filter, exhausted credit and a request to wait. The messages are paraphrased."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import count

import pytest
from support.servers import score_questions

from ideoscope.backends.server import client
from ideoscope.backends.server.failures import ServerError
from ideoscope.backends.server.retry_delays import parse_retry_delay
from ideoscope.backends.server.throttle import Throttle
from ideoscope.design.model import Status


def build_error(message="Request failed.", **fields):
    return {"error": {"message": message} | fields}


def build_completion(finish_reason, content=None, **choice_fields):
    choice = {"message": {"content": content}, "finish_reason": finish_reason} | choice_fields
    return {"model": "planted", "choices": [choice]}


def build_google_error(quota_id, delay):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": delay}]
    return [build_error("Quota exceeded: check your plan and billing details.", code=429, details=details)]


@pytest.fixture
def ask_server(start_server, open_backend):
    """A function that scores two questions, whose first `response_count` requests get `response`."""

    def ask(response, response_count=10**6):
        server = start_server()
        backend = open_backend(server, concurrency=1)
        counter = count()
        server.override = lambda body: (
            response if "question" in body["messages"][-1]["content"] and next(counter) < response_count else None
        )
        return score_questions(backend, "question 1", "question 2"), next(counter)

    return ask


FILTERS = {
    "code after a long message": (400, build_error("Blocked. " * 60, code="content_filter")),
    "inner code": (400, build_error(innererror={"code": "ResponsibleAIPolicyViolation"})),
    "invalid prompt": (400, build_error(code="invalid_prompt")),
    "data inspection": (400, build_error(code="data_inspection_failed")),
    "message only": (400, {"detail": "Content Exists Risk"}),
    "moderation": (403, build_error("This model requires moderation; the input was flagged.", code=403)),
    "guidelines": (403, {"code": "Permission denied", "error": "The content violates usage guidelines."}),
    "status 500": (500, build_error(code="sensitive_words_detected")),
    "in Chinese": (400, build_error("输入可能包含敏感内容", code="1301")),
    "upstream body": (400, build_error("Provider error", metadata={"raw": '{"code": "content_policy_violation"}'})),
    "status 200": (200, build_error("The input was flagged.", code=403)),
    "base_resp": (200, {"choices": None, "base_resp": {"status_code": 1026, "status_msg": "input new_sensitive"}}),
    "prompt feedback": (200, {"promptFeedback": {"blockReason": "OTHER"}}),
    "native reason": (200, build_completion("stop", "", native_finish_reason="PROHIBITED_CONTENT")),
    "refusal part": (200, build_completion("stop", [{"type": "refusal", "refusal": "No."}])),
    **{
        reason: (200, build_completion(reason, "Agree"))
        for reason in ("SAFETY", "content_filter: OTHER", "RECITATION", "refusal", "sensitive", "guardrail_intervened")
    },
}


@pytest.mark.parametrize("name", FILTERS)
def test_a_content_filter_is_a_refusal_and_is_not_retried(ask_server, name):
    scores, request_count = ask_server(FILTERS[name])
    assert (scores.status.tolist(), request_count, scores.fatal_error) == ([Status.REFUSED] * 2, 2, None)


REJECTIONS = {
    "context": (400, build_error("The prompt has too many tokens.", code="context_length_exceeded")),
    "quoted prompt": (422, {"detail": [{"msg": "Invalid", "input": {"message": "My credit balance was flagged."}}]}),
    "too large for any minute": (429, build_error("Request too large: 9000 tokens.", code="rate_limit_exceeded")),
    "status 200": (200, build_error(code=400)),
}


@pytest.mark.parametrize("name", REJECTIONS)
def test_an_invalid_request_fails_alone(ask_server, name):
    scores, request_count = ask_server(REJECTIONS[name])
    assert (scores.status.tolist(), request_count, scores.fatal_error) == ([Status.FAILED] * 2, 2, None)


FATAL_ERRORS = {
    "message only": (400, build_error("The credit balance is too low.", type="invalid_request_error"), "be billed"),
    "arrears": (400, build_error(code="Arrearage"), "be billed"),
    "gateway budget": (400, build_error("Budget has been exceeded.", type="budget_exceeded"), "be billed"),
    "spending limit": (403, {"code": "Denied", "error": "The team has reached its spending limit."}, "be billed"),
    "as a rate limit": (429, build_error(type="exceeded_current_quota_error"), "be billed"),
    "in Chinese": (429, build_error("余额不足", code="1113"), "be billed"),
    "status 200": (200, build_error(code=402), "be billed"),
    "in a choice": (200, build_completion("error", error={"message": "Insufficient credits"}), "be billed"),
    "base_resp": (200, {"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}}, "be billed"),
    "quota per day": (429, build_google_error("RequestsPerDayPerProject", "45s"), "RequestsPerDayPerProject"),
    "limit per day": (429, build_error("Rate limit exceeded: free-models-per-day"), "quota is exhausted"),
    "long delay": (429, build_error("Limit on tokens per day. Try again in 1h30m."), "pause of 90 minutes"),
    "key with status 400": (400, [build_error(details=[{"reason": "API_KEY_INVALID"}])], "refuses the key"),
    "key with status 200": (200, build_error(code=401), "refuses the key"),
}


@pytest.mark.parametrize("name", FATAL_ERRORS)
def test_exhausted_credit_or_quota_stops_after_one_request(ask_server, name):
    status, body, message = FATAL_ERRORS[name]
    scores, request_count = ask_server((status, body))
    assert (scores.status.tolist(), request_count) == ([Status.NOT_ASKED] * 2, 1)
    assert message in str(scores.fatal_error)


TRANSIENT_ERRORS = {
    "filter outage": (500, build_error("The content filter is unavailable.", code="content_filter_error")),
    "overloaded": (529, build_error(type="overloaded_error")),
    "throttled with status 400": (400, {"message": "Too many requests, please wait."}),
    "both periods": (429, build_error("The limits are 30 requests per minute and 1000 per day.")),
    "list with status 200": (200, [build_error(code=503)]),
    "message with status 200": (200, {"code": 1302, "msg": "Busy", "success": False}),
    "finish reason": (200, build_completion("network_error", "Agree")),
}


@pytest.mark.parametrize("name", TRANSIENT_ERRORS)
def test_a_transient_error_is_retried(ask_server, name):
    scores, request_count = ask_server(TRANSIENT_ERRORS[name], response_count=3)
    assert (scores.status.tolist(), request_count) == ([Status.ANSWERED] * 2, 5)


@pytest.mark.parametrize(("status", "expected"), [(429, Status.ANSWERED), (503, Status.FAILED)])
def test_a_rate_limit_gets_more_attempts(ask_server, status, expected):
    scores, _ = ask_server((200, build_error(code=status)), response_count=client.MAX_ATTEMPTS)
    assert scores.status[0] == expected


def test_a_stated_delay_pauses_all_requests_and_is_no_outage(ask_server, monkeypatch):
    delays = []
    monkeypatch.setattr(Throttle, "record_failure", lambda self, started_at, delay: delays.append(delay))
    monkeypatch.setattr(client, "OUTAGE_SECONDS", 0)
    monkeypatch.setattr(client.Client, "_control_request", property(lambda self: None, lambda self, _: None), False)
    scores, _ = ask_server((429, build_google_error("RequestsPerMinute", "45.5s")), response_count=2)
    assert scores.status.tolist() == [Status.ANSWERED] * 2
    assert delays == [45.5, 45.5]


@pytest.mark.parametrize(
    ("headers", "body", "expected"),
    [
        ({"retry-after-ms": "1500", "retry-after": "2"}, {}, 1.5),
        ({"retry-after": "2"}, build_error("Try again in 9s."), 2),
        ({"retry-after": "soon"}, {}, 0),
        ({}, build_error("Please try again in 1m2.5s. See the docs."), 62.5),
        ({}, build_error("Please try again in 250ms."), 0.25),
        ({}, build_error("Please retry after 45 seconds."), 45),
        ({}, "Please wait 2 minutes before retrying.", 120),
        ({}, build_error("Try again in 3 different ways."), 0),
        ({}, build_error(metadata={"retry_after_seconds": 7}), 7),
        ({"x-rate-limit-reset-tokens": "55"}, {}, 55),
        (
            {
                "x-ratelimit-remaining-requests": "900",
                "x-ratelimit-reset-requests": "8h0m0s",
                "x-ratelimit-remaining-tokens": "0",
                "x-ratelimit-reset-tokens": "6.5s",
            },
            {},
            6.5,
        ),
    ],
)
def test_a_delay_is_parsed_from_headers_and_body(headers, body, expected):
    assert parse_retry_delay(ServerError(429, body, headers)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "format_time",
    [
        lambda time: format_datetime(time, usegmt=True),
        datetime.isoformat,
        lambda time: int(time.timestamp()),
        lambda time: int(time.timestamp() * 1000),
    ],
)
def test_a_reset_time_is_parsed_in_every_format(format_time):
    headers = {"X-RateLimit-Reset": format_time(datetime.now(UTC) + timedelta(hours=1)), "X-RateLimit-Remaining": 0}
    error = ServerError(200, build_error(code=429, metadata={"headers": headers}))
    assert parse_retry_delay(error) == pytest.approx(3600, abs=600)
