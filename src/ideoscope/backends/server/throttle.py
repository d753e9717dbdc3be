"""An adaptive limit on concurrent requests: additive increase on success, and halving on failure."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

INITIAL_LIMIT = 8


class Throttle:
    """Limits the requests in flight to `limit`, which adapts between 1 and `max_concurrency`."""

    def __init__(self, max_concurrency: int) -> None:
        self.max_concurrency = max_concurrency
        self.limit = float(min(max_concurrency, INITIAL_LIMIT))
        self._active_count = 0
        self._resume_at = 0.0
        self._halved_at = -1.0  # negative until the first failure
        self._condition = threading.Condition()
        self._is_released = False

    @contextmanager
    def acquire_slot(self) -> Iterator[float]:
        """Block until a request may start, and yield its start time."""
        with self._condition:
            while not self._is_released:
                delay = self._resume_at - monotonic()
                if delay <= 0 and self._active_count < int(self.limit):
                    break
                self._condition.wait(delay if delay > 0 else None)
            self._active_count += 1
        try:
            yield monotonic()
        finally:
            with self._condition:
                self._active_count -= 1
                self._condition.notify(2)  # the limit may have grown too

    def record_success(self) -> None:
        """Raise the limit by 1 until the first failure, and by 1 / limit after it."""
        with self._condition:
            increment = 1 if self._halved_at < 0 else 1 / self.limit
            self.limit = min(self.max_concurrency, self.limit + increment)

    def record_failure(self, started_at: float, retry_after: float) -> None:
        """Delay all requests by `retry_after` seconds, and halve the limit unless it was halved after `started_at`."""
        with self._condition:
            self._resume_at = max(self._resume_at, monotonic() + retry_after)
            if started_at > self._halved_at:
                self.limit = max(1.0, self.limit / 2)
                self._halved_at = monotonic()

    def release_waiters(self) -> None:
        """Unblock all waiting threads, so that they detect that the client has stopped."""
        with self._condition:
            self._is_released = True
            self._condition.notify_all()
