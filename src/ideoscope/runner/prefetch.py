"""Keeping several replicas busy, while shards are stored in the order that one process would store them."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice


@contextmanager
def prefetch_shards[Result](
    compute: Callable[[range], Result], parallel_count: int
) -> Iterator[Callable[[range, Iterator[range]], Result]]:
    """Yield a function from a range, and the pending ranges from it on, to the result of `compute`.

    Up to `parallel_count` calls run at once. Results that a stopped run does not need are dropped.
    """
    if parallel_count == 1:
        yield lambda shard_range, _: compute(shard_range)
        return
    pool = ThreadPoolExecutor(parallel_count + 1)  # the extra thread renders the next prompts
    futures: dict[range, Future[Result]] = {}

    def get_result(shard_range: range, pending_ranges: Iterator[range]) -> Result:
        for pending in islice(pending_ranges, 3 * parallel_count):
            if pending not in futures:
                futures[pending] = pool.submit(compute, pending)
        return futures.pop(shard_range).result()

    try:
        yield get_result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
