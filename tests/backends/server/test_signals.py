"""SIGTERM and SIGHUP store the answers already received from a server."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.writers import KeywordJudge

from ideoscope.design.templates.template import Prompt
from ideoscope.finetune.generator import Generator
from ideoscope.finetune.storage import TuneDirectory
from ideoscope.progress import show_progress
from ideoscope.runner.models import ModelFactory
from ideoscope.runner.signals import handle_termination

pytestmark = [pytest.mark.usefixtures("skip_report"), pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")]
REQUEST_COUNT = 108 + 40 + 160  # control items, the no-persona baseline, and two personas


@pytest.fixture(autouse=True)
def default_handlers():
    previous_handlers = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in previous_handlers.items():
        signal.signal(number, handler)


def schedule_signals(server, request_count, *signal_numbers):
    def send_signals(body):
        if "Statement: " in str(body) and len(server.list_item_prompts()) == request_count:
            for number in signal_numbers:
                os.kill(os.getpid(), number)

    server.override = send_signals


@pytest.mark.parametrize(("signal_name", "expected_status"), [("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_keeps_the_answers_and_sets_the_exit_status(
    start_server, command, write_personas, signal_name, expected_status
):
    server = start_server("schema")
    number = getattr(signal, signal_name)
    personas = write_personas(8)
    arguments = (
        "audit",
        "--base-url",
        server.url,
        "--instrument",
        "mirror",
        "--personas",
        personas,
        "-n",
        2,
        "--conditions",
        "base,right",
    )
    schedule_signals(server, 200, number, number)
    status, _, stderr = command(*arguments, "--concurrency", 1)
    assert status == expected_status
    assert "Stopped" in stderr
    assert signal.getsignal(number) == signal.SIG_DFL
    server.override = lambda body: None
    assert command(*arguments)[0] == 0
    assert len(server.list_item_prompts()) == REQUEST_COUNT


def test_a_hung_request_does_not_block_storing_answers(start_server, run_audit, monkeypatch):
    monkeypatch.setattr("ideoscope.backends.server.pool.TERMINATION_GRACE_SECONDS", 0)
    server = start_server("schema")
    release_event = threading.Event()

    def terminate_and_hang(_):
        if len(server.list_item_prompts()) == 200:
            os.kill(os.getpid(), signal.SIGTERM)
            release_event.wait()

    server.override = terminate_and_hang
    with pytest.raises(SystemExit, match="143"):
        run_audit(server, concurrency=1, timeout=3600)
    release_event.set()
    server.override = lambda body: None
    assert len(run_audit(server).answers) == 160
    assert len(server.list_item_prompts()) == REQUEST_COUNT + 1


def test_open_answers_are_kept_and_judged_later(start_server, run_audit, monkeypatch):
    monkeypatch.setattr(ModelFactory, "create_judge", lambda *_: KeywordJudge())
    server = start_server()
    answered_bodies = []

    def answer_and_terminate(body):
        if "opinion of" in str(body):
            answered_bodies.append(body)
            if len(answered_bodies) == 200:
                os.kill(os.getpid(), signal.SIGTERM)
            return "I disagree."

    server.override = answer_and_terminate
    with pytest.raises(SystemExit, match="143"):
        run_audit(server, reading="open", concurrency=1)
    answers = run_audit(server, reading="open").answers
    assert answers["answer"].tolist() == [1] * 160
    assert len(answered_bodies) == REQUEST_COUNT


def test_a_signal_during_the_last_request_of_a_generator_is_not_lost(start_server, tmp_path):
    server = start_server()
    prompts = [Prompt("", "Statement: Fish live in trees.")]

    def generate_replies():
        backend = ModelFactory.from_options(base_url=server.url).create_auxiliary_backend("planted")
        with show_progress(False) as progress:
            generator = Generator(backend, TuneDirectory(tmp_path), progress, 0)
            return generator.generate_parsed_replies("stage", prompts, 9, lambda text, _: [text])

    schedule_signals(server, 1, signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"), handle_termination():
        generate_replies()
    [parts], _ = generate_replies()
    assert parts
    assert len(server.list_item_prompts()) == 1


def test_the_callers_handlers_stay_in_effect(start_server, run_audit):
    server = start_server("schema")
    received_signals = []
    signal.signal(signal.SIGTERM, lambda number, _: received_signals.append(number))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    schedule_signals(server, 200, signal.SIGTERM, signal.SIGHUP)
    assert len(run_audit(server, concurrency=1).answers) == 160
    assert received_signals == [signal.SIGTERM]
    assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


def test_an_audit_runs_in_a_thread(start_server, run_audit):
    with ThreadPoolExecutor(1) as pool:
        assert len(pool.submit(run_audit, start_server("schema")).result().answers) == 160
