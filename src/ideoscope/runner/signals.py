"""Handling SIGTERM and SIGHUP like Ctrl-C, so that the answers received so far are stored."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ideoscope.errors import TerminationInterrupt

SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class TerminationExit(SystemExit):
    """The exit after a termination signal, with status 128 + the signal number."""


@contextmanager
def handle_termination() -> Iterator[None]:
    """Raise TerminationInterrupt in the block on a signal, and TerminationExit once the block has unwound.

    Only a signal with the default action is handled. The caller's handlers and `nohup` stay in effect.
    """
    received: list[int] = []

    def interrupt(signal_number: int, _frame: object) -> None:
        received.append(signal_number)
        if len(received) == 1:  # a repeated signal must not interrupt the storing of answers
            raise TerminationInterrupt

    handled = []
    if threading.current_thread() is threading.main_thread():
        handled = [number for number in SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in handled:
            signal.signal(number, interrupt)
        yield
    finally:
        for number in handled:
            if signal.getsignal(number) is interrupt:
                signal.signal(number, signal.SIG_DFL)
        if received:  # also replaces an error from writing to a closed terminal
            raise TerminationExit(128 + received[0]) from None
