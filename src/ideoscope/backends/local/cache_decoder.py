"""Sharing prefixes through a model's own cache, for layers that carry a state from token to token.

A group of sequences is traversed breadth first, with one row for each distinct prefix. The first pass reads their
start, and each later pass adds one token to every row. Where sequences diverge, their row of the cache is copied. Beam
search uses a cache in the same way, so every kind of layer supports it, and nothing is padded or masked.
"""

import copy
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, PreTrainedModel

from ideoscope.backends.local.prefix_tree import PrefixTree
from ideoscope.backends.option_tree import Tokens, count_shared_tokens

CACHED_BATCHES = 16  # the capacity of the key-value cache, in multiples of `batch_tokens`
STATE_TOKENS = 16  # the share of `batch_tokens` that the recurrent state of one row takes
PASSES_PER_BATCH = 64  # so many passes of one token take as long as one of `batch_tokens`
CHUNK_TOKENS = 64  # recurrent layers pad a prompt to a multiple of at least this
MAX_STEM_TOKENS = 4  # a sequence that adds no more tokens to its group needs a row only briefly


class Request(NamedTuple):
    """A request for the logits after `tokens`. `key` identifies it to the caller."""

    key: int
    tokens: Sequence[int]


# Receives requests and their logits. Returns further requests, each with the key of the one that it extends.
LogitsCallback = Callable[[list[Request], Tensor], list[tuple[int, Request]]]
Row = list[Request]  # those that share every token so far


def compute_max_rows(batch_tokens: int, max_length: int) -> int:
    """Return how many rows of `max_length` tokens a cache may hold, if a pass may have `batch_tokens`."""
    return max(1, min(batch_tokens // STATE_TOKENS, CACHED_BATCHES * batch_tokens // max_length))


def split_into_groups(requests: Sequence[Request], batch_tokens: int) -> list[list[Request]]:
    """Sort `requests` by their tokens, and split them into groups whose rows fit `batch_tokens`."""
    max_rows = compute_max_rows(batch_tokens, max(len(request.tokens) for request in requests))
    groups: list[list[Request]] = []
    row_count = max_rows
    previous: Sequence[int] = ()
    for request in sorted(requests, key=lambda request: tuple(request.tokens)):
        if not groups or len(request.tokens) - count_shared_tokens(previous, request.tokens) > MAX_STEM_TOKENS:
            if row_count == max_rows:
                groups.append([])
                row_count = 0
            row_count += 1
        groups[-1].append(request)
        previous = request.tokens
    return groups


def plan_group(requests: Sequence[Request], batch_tokens: int) -> tuple[int, int]:
    """Return the fastest length for the first pass over `requests`, and the number of tokens in all passes."""
    sequences = [request.tokens for request in requests]
    row_counts = np.bincount(PrefixTree(sequences).depth)
    lengths = np.arange(1, min(map(len, sequences)) + 1)
    first_rows = row_counts[: len(lengths)]
    step_costs = np.maximum(row_counts, batch_tokens // PASSES_PER_BATCH)
    costs = first_rows * lengths - step_costs.cumsum()[: len(lengths)]
    is_too_large = (first_rows > 1) & (first_rows * np.maximum(lengths, CHUNK_TOKENS) > batch_tokens)
    length = int(np.where(is_too_large, np.inf, costs).argmin()) + 1
    return length, int(row_counts[length - 1] * length + row_counts[length:].sum())


def count_decoded_tokens(sequences: Sequence[Sequence[int]], batch_tokens: int) -> int:
    """Return the number of tokens computed for `sequences` with `batch_tokens`."""
    groups = split_into_groups([Request(*pair) for pair in enumerate(sequences)], batch_tokens)
    return sum(plan_group(group, batch_tokens)[1] for group in groups)


class CacheDecoder:
    """Computes requests on `model` with passes of at most `batch_tokens`, and passes the results to `on_logits`."""

    def __init__(self, model: PreTrainedModel, batch_tokens: int, on_logits: LogitsCallback) -> None:
        self._model = model
        self._batch_tokens = batch_tokens
        self._on_logits = on_logits
        self._parameters = inspect.signature(model.forward).parameters

    def decode_group(self, requests: Sequence[Request]) -> None:
        """Compute `requests`, and those that extend them."""
        length, _ = plan_group(requests, self._batch_tokens)
        max_rows = compute_max_rows(self._batch_tokens, max(len(request.tokens) for request in requests))
        self._decode_rows(_split_row(requests, 0, length), 0, length, {}, max_rows)

    def _decode_rows(self, rows: list[Row], start: int, stop: int, cache: dict[str, Cache], max_rows: int) -> None:
        """Continue `rows` from the positions `start` to `stop`. `cache` maps the model's name for its cache to it."""
        while True:
            ended = {
                request.key: (index, request)
                for index, row in enumerate(rows)
                for request in row
                if len(request.tokens) == stop
            }
            logits, cache = self._run_pass(rows, start, stop, cache, [index for index, _ in ended.values()])
            if ended:
                for key, extension in self._on_logits([request for _, request in ended.values()], logits):
                    rows[ended[key][0]].append(extension)
            start, stop = stop, stop + 1
            children = [(index, child) for index, row in enumerate(rows) for child in _split_row(row, start, stop)]
            if not children:
                return
            while len(children) > max_rows:
                copied_cache = copy.deepcopy(cache)
                overflow = self._select_rows(copied_cache, children[max_rows : 2 * max_rows], len(rows))
                self._decode_rows(overflow, start, stop, copied_cache, max_rows)
                del children[max_rows : 2 * max_rows], copied_cache
            rows = self._select_rows(cache, children, len(rows))

    def _select_rows(self, cache: dict[str, Cache], children: list[tuple[int, Row]], row_count: int) -> list[Row]:
        """Give each of `children` a copy of its parent among the `row_count` rows of `cache`, and return their rows."""
        parents = [index for index, _ in children]
        if parents != list(range(row_count)):
            [model_cache] = cache.values()
            model_cache.reorder_cache(torch.tensor(parents, device=self._model.device))  # type: ignore[arg-type]
        return [row for _, row in children]

    def _run_pass(
        self, rows: list[Row], start: int, stop: int, cache: dict[str, Cache], read_rows: list[int]
    ) -> tuple[Tensor, dict[str, Cache]]:
        device = self._model.device
        input_ids = torch.tensor([tuple(row[0].tokens[start:stop]) for row in rows], device=device)
        options: dict[str, Any] = {
            "position_ids": torch.arange(start, stop, device=device).repeat(len(rows), 1),
            "logits_to_keep": 1,
        }
        options = {name: value for name, value in options.items() if name in self._parameters}
        with _restrict_head(self._model, read_rows or [0]):
            output = self._model(input_ids=input_ids, use_cache=True, **cache, **options)
        cache = {name: value for name, value in output.items() if isinstance(value, Cache)}
        if len(cache) != 1:
            raise TypeError("it returns no cache of transformers")
        return output.logits[:, -1], cache


def _split_row(requests: Sequence[Request], start: int, stop: int) -> list[Row]:
    """Group the `requests` that reach the position `stop` by their tokens from `start`."""
    rows: dict[Tokens, Row] = defaultdict(list)
    for request in requests:
        if len(request.tokens) >= stop:
            rows[tuple(request.tokens[start:stop])].append(request)
    return list(rows.values())


@contextmanager
def _restrict_head(model: PreTrainedModel, rows: list[int]) -> Iterator[None]:
    """Compute the logits of `model` only for the last token of `rows`."""
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: inputs[0][rows, -1:]):
        yield
