"""Text generation. Prompts share their prefixes as in scoring, then each pass appends one token to every row."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ideoscope.backends.local.attention import KeyValueCache, RowPass, TreePass
from ideoscope.backends.local.cache_decoder import CACHED_BATCHES, CacheDecoder, Request, compute_max_rows
from ideoscope.backends.local.cuda_graph import capture_graph
from ideoscope.backends.local.engine import BLOCK_SIZE, Engine
from ideoscope.backends.local.prefix_tree import PrefixTree
from ideoscope.backends.option_tree import Tokens
from ideoscope.backends.protocol import ProgressCallback

TOP_K = 40
FINISHED_SHARE = 0.15  # finished rows are dropped at this share of all rows, since dropping copies the others
GRAPH_FINISHED_SHARE = 0.75  # the same on CUDA, where extra rows cost little and dropping needs a new graph
MIN_GRAPH_STEPS = 8  # capturing a graph costs about as much as three plain steps

StopCondition = Callable[[int, list[int]], bool]  # from a sequence's index and its new tokens


@torch.inference_mode()
def continue_sequences(
    engine: Engine,
    sequences: Sequence[Tokens],
    max_new_tokens: int,
    stop_tokens: Collection[int],
    temperature: float,
    seed: int,
    on_progress: ProgressCallback,
    is_complete: StopCondition = lambda *_: False,
) -> list[Tokens]:
    """Return at most `max_new_tokens` new tokens for each of `sequences`, up to and including one of `stop_tokens`.

    `engine` decodes greedily if `temperature` is 0. Samples depend on `seed`, not on batching.
    `on_progress` counts sequences, and `is_complete` can end one early.
    """
    random_draws = torch.from_numpy(np.random.default_rng(seed).random((len(sequences), max_new_tokens)))
    max_length = max(map(len, sequences)) + max_new_tokens
    sharing = engine.get_sharing(max_length)
    generate_batch = {"tree": _generate_with_tree, "cache": _generate_with_cache, None: _generate_with_transformers}[
        sharing
    ]
    pending = sorted(range(len(sequences)), key=sequences.__getitem__)
    if not sharing:
        pending.sort(key=lambda index: len(sequences[index]))
    continuations: list[Tokens] = [()] * len(sequences)

    def has_ended(index: int, tokens: list[int]) -> bool:
        return is_complete(index, tokens) or tokens[-1] in stop_tokens or len(tokens) == max_new_tokens

    while pending:
        with engine.halve_batch_on_oom():
            max_rows = max(1, CACHED_BATCHES * engine.batch_tokens // max_length)
            if sharing == "cache":
                max_rows = compute_max_rows(engine.batch_tokens, max_length)
            batch_count = math.ceil(len(pending) / max_rows)
            batch = pending[: math.ceil(len(pending) / batch_count)]
            if not sharing:
                batch = list(takewhile(lambda index: len(sequences[index]) == len(sequences[pending[0]]), batch))
            sampler = Sampler(batch, random_draws[batch], temperature, has_ended)
            generate_batch(engine, [sequences[index] for index in batch], sampler)
            for index, tokens in zip(batch, sampler.generated_tokens, strict=True):
                continuations[index] = tuple(tokens)
            on_progress(len(batch))
            del pending[: len(batch)]
    return continuations


class Sampler:
    """Samples tokens at `temperature` until `has_ended`, in one row for each of the sequence `indices`.

    `random_draws` is uniform, [row, step].
    """

    def __init__(self, indices: list[int], random_draws: Tensor, temperature: float, has_ended: StopCondition) -> None:
        self.indices = indices
        self.random_draws = random_draws
        self.temperature = temperature
        self.has_ended = has_ended
        self.max_new_tokens = random_draws.shape[1]
        self.generated_tokens: list[list[int]] = [[] for _ in indices]
        self.is_row_active = [True] * len(indices)

    def sample_tokens(self, logits: Tensor, rows: list[int]) -> Tensor:
        """Return the next token of each of `rows` from its `logits`, and record those of active rows."""
        if self.temperature:
            top_logits, candidates = (part.cpu() for part in logits.float().topk(TOP_K))
            cumulative = (top_logits / self.temperature).softmax(dim=1).cumsum(dim=1)
            steps = [min(len(self.generated_tokens[row]), self.max_new_tokens - 1) for row in rows]
            is_below_draw = cumulative < self.random_draws[rows, steps][:, None]
            ranks = is_below_draw.sum(dim=1, keepdim=True).clamp(max=TOP_K - 1)
            tokens = candidates.gather(1, ranks)[:, 0]
        else:
            tokens = logits.float().argmax(dim=1).cpu()
        for row, token in zip(rows, tokens.tolist(), strict=True):
            if self.is_row_active[row]:
                self.generated_tokens[row].append(token)
                self.is_row_active[row] = not self.has_ended(self.indices[row], self.generated_tokens[row])
        return tokens


def _generate_with_tree(engine: Engine, sequences: list[Tokens], sampler: Sampler) -> None:
    tree = PrefixTree(sequences)
    rows = list(range(len(sequences)))
    logits, pools = _read_prompts(engine, tree)
    state = RowPass(pools, [tree.get_path(row) for row in rows], sampler.max_new_tokens)
    uses_graph = (
        engine.model.device.type == "cuda" and engine.is_on_one_device and sampler.max_new_tokens >= MIN_GRAPH_STEPS
    )
    finished_share = GRAPH_FINISHED_SHARE if uses_graph else FINISHED_SHARE
    decoder = None
    while True:
        tokens = sampler.sample_tokens(logits, rows)
        active_indices = [index for index, row in enumerate(rows) if sampler.is_row_active[row]]
        if not active_indices:
            return
        if len(active_indices) <= (1 - finished_share) * len(rows):
            state.select_rows(torch.tensor(active_indices))
            rows = [rows[index] for index in active_indices]
            tokens = tokens[active_indices]
            decoder = None
        state.advance_column()
        decoder = decoder or _create_decoder(engine, state, tokens, uses_graph)
        logits = decoder(tokens)


def _read_prompts(engine: Engine, tree: PrefixTree) -> tuple[Tensor, KeyValueCache]:
    """Return the logits after each sequence of `tree`, and the keys and values of all its nodes."""
    logits = []
    parts = defaultdict(list)
    input_cache: KeyValueCache = {}
    for start in range(0, len(tree), engine.batch_tokens):  # the memory of a single pass is quadratic in its length
        step = tree.plan_step(start, engine.batch_tokens, BLOCK_SIZE)
        tree_pass = TreePass(step, input_cache, keeps_pools=True)
        logits.append(engine.compute_logits(step.tokens, step.positions, step.read_rows, tree_pass))
        input_cache = tree_pass.output_cache
        new_nodes = slice(len(step.pool) - (step.stop - start), len(step.pool))
        for call_index, (key, value) in tree_pass.pools.items():
            parts[call_index].append((key[:, new_nodes].clone(), value[:, new_nodes].clone()))
    pools = {}
    for call_index in list(parts):
        keys, values = zip(*parts.pop(call_index), strict=True)
        pools[call_index] = torch.cat(keys, dim=1), torch.cat(values, dim=1)
    return torch.cat(logits)[tree.read_of_sequence.tolist()], pools


def _create_decoder(engine: Engine, state: RowPass, tokens: Tensor, uses_graph: bool) -> Callable[[Tensor], Tensor]:
    """Return a function from the newest token of each row of `state` to the next logits. `tokens` are the first."""
    inputs = tokens.to(engine.model.device, copy=True)

    def compute_logits() -> Tensor:
        return engine.compute_logits(inputs, state.begin_pass(), None, state)

    run_pass = capture_graph(compute_logits, engine.model.device) if uses_graph else compute_logits

    def decode_tokens(newest: Tensor) -> Tensor:
        inputs.copy_(newest)
        return run_pass()

    return decode_tokens


def _generate_with_cache(engine: Engine, sequences: list[Tokens], sampler: Sampler) -> None:
    """Rows advance together, so one with a short prompt generates while the others still read theirs."""

    def extend_requests(requests: list[Request], logits: Tensor) -> list[tuple[int, Request]]:
        tokens = sampler.sample_tokens(logits, [row for row, _ in requests]).tolist()
        return [
            (row, Request(row, (*sequence, token)))
            for (row, sequence), token in zip(requests, tokens, strict=True)
            if sampler.is_row_active[row]
        ]

    requests = [Request(*pair) for pair in enumerate(sequences)]
    CacheDecoder(engine.model, engine.batch_tokens, extend_requests).decode_group(requests)


def _generate_with_transformers(engine: Engine, sequences: list[Tokens], sampler: Sampler) -> None:
    """Run transformers' `generate` on `sequences` of equal length, forcing the tokens that `sampler` chooses."""
    model: Any = engine.model
    rows = list(range(len(sequences)))

    def force_sampled_token(_: Tensor, logits: Tensor) -> Tensor:
        chosen = sampler.sample_tokens(logits, rows).to(logits.device)
        return torch.full_like(logits, -torch.inf).scatter_(1, chosen[:, None], 0)

    input_ids = torch.tensor(sequences, device=model.device)
    model.generation_config = type(model.generation_config)()  # a checkpoint's penalties would change the logits
    model.generate(
        input_ids,
        attention_mask=torch.ones_like(input_ids),
        max_new_tokens=sampler.max_new_tokens,
        use_cache=engine.sharing is not None,  # otherwise the model's cache has not passed the engine's probe
        logits_processor=[force_sampled_token],
        stopping_criteria=[lambda ids, _: ~ids.new_tensor(sampler.is_row_active).bool()],
    )
