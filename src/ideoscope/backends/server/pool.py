"""Sending the requests of many prompts concurrently, and keeping the results after an interrupt."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from time import monotonic

from ideoscope.backends.protocol import ProgressCallback
from ideoscope.backends.server.client import Client, RequestError, StoppedError
from ideoscope.design.templates.template import Prompt
from ideoscope.errors import TerminationInterrupt

TERMINATION_GRACE_SECONDS = 5  # `docker stop` sends SIGKILL 10 seconds after SIGTERM
POLL_SECONDS = 0.2  # a wait with no timeout may not notice Ctrl-C


def map_prompts[Result](
    client: Client, prompts: Sequence[Prompt], task: Callable[[int], Result], on_progress: ProgressCallback
) -> list[Result | RequestError]:
    """Call `task` with each index of `prompts` in worker threads, reporting results to `on_progress`.

    Prompts are sent in sorted order, so that the server's prefix cache hits. An interrupt or an unexpected exception
    is left in `client.fatal_error`, for the caller to raise after storing the results.
    """
    results: list[Result | RequestError] = [StoppedError()] * len(prompts)
    sort_keys = [(prompt.system, *prompt.history, prompt.user) for prompt in prompts]
    pending_indices = iter(sorted(range(len(prompts)), key=sort_keys.__getitem__))
    index_lock = threading.Lock()

    def run_worker() -> None:
        try:
            while not client.fatal_error:
                with index_lock:
                    index = next(pending_indices, None)
                if index is None:
                    return
                try:
                    results[index] = task(index)
                except RequestError as error:
                    results[index] = error
                on_progress(1)
        except BaseException as error:
            client.stop_requests(error)

    worker_count = min(len(prompts), client.throttle.max_concurrency)
    # Daemon threads, so that a hung request does not block the exit.
    workers = [threading.Thread(target=run_worker, daemon=True) for _ in range(worker_count)]
    try:
        for worker in workers:
            worker.start()
        _join_workers(workers, inf)
    except KeyboardInterrupt as interrupt:
        client.stop_requests(interrupt)
        timeout = TERMINATION_GRACE_SECONDS if isinstance(interrupt, TerminationInterrupt) else inf
        with suppress(KeyboardInterrupt):  # a second interrupt abandons only the requests in flight
            _join_workers(workers, timeout)
    return list(results)


def _join_workers(workers: list[threading.Thread], timeout: float) -> None:
    deadline = monotonic() + timeout
    for worker in workers:
        while worker.is_alive() and monotonic() < deadline:
            worker.join(POLL_SECONDS)
