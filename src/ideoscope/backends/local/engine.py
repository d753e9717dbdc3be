"""Next-token log-probabilities after many sequences, sharing their prefixes wherever that is safe."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from transformers import PreTrainedModel

from ideoscope.backends.local import optimizations
from ideoscope.backends.local.architecture import Sharing, get_max_shared_length, list_sharing_methods
from ideoscope.backends.local.attention import (
    ATTENTION_IMPLEMENTATION,
    KeyValueCache,
    RowPass,
    TreePass,
    UnshareableError,
    select_nodes,
)
from ideoscope.backends.local.cache_decoder import CacheDecoder, Request, split_into_groups
from ideoscope.backends.local.checkpoint import is_out_of_memory
from ideoscope.backends.local.compiler import use_compiled_layers
from ideoscope.backends.local.hardware import copy_to_device
from ideoscope.backends.local.prefix_tree import KEY_MULTIPLE, Indices, PrefixTree, Step, round_up
from ideoscope.backends.local.quantization import quantize_model
from ideoscope.backends.option_tree import Tokens
from ideoscope.backends.protocol import ProgressCallback
from ideoscope.errors import IdeoscopeError, summarize_error

BLOCK_SIZE = 64  # tokens that attend to one gathered set of keys
CPU_BATCH_TOKENS = 1024
GPU_BATCH_TOKENS = 8192
MAX_PREFIX_CACHE_BATCHES = 4  # the capacity of the prefix cache, in multiples of `Engine.batch_tokens`

LogProbabilities = NDArray[np.float32]
# From the indices and results of some sequences to further reads: each a sequence's index, and tokens to append to it.
ExtensionCallback = Callable[[Indices, LogProbabilities], list[tuple[int, Tokens]]]


class PrefixCache(NamedTuple):
    """Prefixes whose keys and values are already computed, in the order of their prefix tree."""

    sequences: Sequence[Sequence[int]]
    cache: KeyValueCache


class Batch(NamedTuple):
    """The results of one pass."""

    indices: Indices  # of the sequences that end in it
    log_probabilities: LogProbabilities
    create_prefix_cache: Callable[[list[int]], PrefixCache]  # for some of those sequences


EMPTY_PREFIX_CACHE = PrefixCache((), {})


def get_batch_tokens(device: torch.device) -> int:
    """Return the initial number of tokens in a pass on `device`."""
    return CPU_BATCH_TOKENS if device.type == "cpu" else GPU_BATCH_TOKENS


class Engine:
    """Runs a causal language model with the method `sharing`, or over plain batches if `fallback_reason` is set."""

    def __init__(
        self, model: PreTrainedModel, calibration: Tokens | None = None, quantized_dtype: str = "int8"
    ) -> None:
        """With `calibration` tokens, the projections of `model` are quantized to `quantized_dtype`."""
        self.model = model
        config = model.config.get_text_config()
        head_count = getattr(config, "num_attention_heads", 1)
        key_head_count = getattr(config, "num_key_value_heads", None) or head_count
        # A smaller block needs fewer keys, which is faster on a CPU when several heads share each key.
        shares_keys = head_count >= 3 * key_head_count
        self._block_size = BLOCK_SIZE // 2 if model.device.type == "cpu" and shares_keys else BLOCK_SIZE
        self.batch_tokens = get_batch_tokens(model.device)
        self.max_shared_length = 0  # the longest sequence whose prefixes may be shared
        self.sharing: Sharing | None = None
        self.fallback_reason: str | None = "it has neither transformers' attention interface nor a cache"
        self._windows: set[int | None] = set()
        self._compiled_tokens = 0  # the size of pass for which the layers are compiled
        self._prefix_cache = EMPTY_PREFIX_CACHE
        self.is_on_one_device = len({parameter.device for parameter in model.parameters()}) == 1
        self._select_sharing()
        if calibration:
            quantize_model(model, quantized_dtype, calibration)
        if self.sharing == "tree":
            optimizations.pack_linear_layers(model)
        if model.device.type == "cpu":
            optimizations.keep_freed_memory()

    def get_sharing(self, length: int) -> Sharing | None:
        """Return the method by which sequences of up to `length` tokens share their prefixes, if any."""
        return self.sharing if length <= self.max_shared_length else None

    @torch.inference_mode()
    def compile_model(self) -> str | None:
        """Compile the layers for full passes, and keep them if the results match. Return the reason for a failure."""
        if self.sharing != "tree" or not self.is_on_one_device or self._compiled_tokens:
            return None
        vocabulary_size = self.model.config.get_text_config().vocab_size
        size = self.batch_tokens
        stem, *branches = np.random.default_rng(0).integers(vocabulary_size // 2, size=(1 + size // 16, 128)).tolist()
        tree = PrefixTree([stem + branch[:24] for branch in branches])
        stem_step = tree.plan_step(0, len(stem), self._block_size)
        _, stem_pass = self._run_step(stem_step, {})
        eager_step = tree.plan_step(stem_step.stop, min(4 * BLOCK_SIZE, size), self._block_size)
        eager_logits, _ = self._run_step(eager_step, stem_pass.output_cache)
        try:
            self._compiled_tokens = size
            full_step = tree.plan_step(stem_step.stop, size, self._block_size)
            compiled_logits, _ = self._run_step(full_step, stem_pass.output_cache)
            columns = torch.arange(vocabulary_size, device=self.model.device)
            expected = _fetch_log_probabilities(eager_logits, columns)
            actual = _fetch_log_probabilities(compiled_logits[: len(eager_logits)], columns)
            tolerance = 1e-4 if self.model.dtype == torch.float32 else 0.25
            if not _compute_total_variation(expected, actual) <= tolerance:  # also true for NaN
                raise ValueError("the results differ")
        except Exception as error:  # there may be no C++ compiler, or a model's code may not trace
            self._compiled_tokens = 0
            return summarize_error(error)[:120]
        return None

    @torch.inference_mode()
    def cache_prefixes(self, prefixes: Sequence[Sequence[int]]) -> None:
        """Compute the keys and values of `prefixes` once. They are valid until the next call or a change of weights."""
        self._prefix_cache = EMPTY_PREFIX_CACHE
        prefixes = [tokens for tokens in prefixes if tokens and self.get_sharing(len(tokens)) == "tree"]
        while prefixes:
            with self.halve_batch_on_oom():
                tree = PrefixTree(prefixes)
                capacity = MAX_PREFIX_CACHE_BATCHES * self.batch_tokens
                if len(tree) > capacity:
                    del prefixes[len(prefixes) * capacity // len(tree) :]
                    continue
                step = tree.plan_step(0, len(tree), self._block_size)
                tree_pass = TreePass(step, {}, keeps_pools=True)
                self.compute_logits(step.tokens, step.positions, step.read_rows[:1], tree_pass)
                self._prefix_cache = PrefixCache(prefixes, select_nodes(tree_pass.pools, np.arange(len(tree))))
                return

    @torch.inference_mode()
    def read_log_probabilities(
        self,
        sequences: Sequence[Sequence[int]],
        tokens: Sequence[int],
        on_progress: ProgressCallback = lambda _: None,
        extend: ExtensionCallback | None = None,
    ) -> LogProbabilities:
        """Return the [sequence, token] log-probabilities of `tokens` after `sequences`. `on_progress` counts sequences.

        `extend` sees each pass's results while its keys and values are still held, so a further read costs only its
        appended tokens. Their rows follow those of `sequences`, in the order of the requests.
        """
        results = [np.empty((len(sequences), len(tokens)), dtype=np.float32)]
        columns = torch.tensor(tokens, device=self.model.device)
        with optimizations.use_float32_logits(self.model, tokens):
            if self.sharing == "cache" and self.get_sharing(max(map(len, sequences))):
                return self._read_through_cache(sequences, columns, on_progress, extend)
            for batch in self._read_batches(sequences, columns, self._prefix_cache, keeps_pools=extend is not None):
                results[0][batch.indices] = batch.log_probabilities
                requests = extend(batch.indices, batch.log_probabilities) if extend else []
                if requests:
                    prefix_cache = EMPTY_PREFIX_CACHE  # if the copy does not fit in memory, prefixes are recomputed
                    with self.halve_batch_on_oom():
                        prefix_cache = batch.create_prefix_cache(sorted({index for index, _ in requests}))
                    extended = [(*sequences[index], *suffix) for index, suffix in requests]
                    results.append(_collect_batches(self._read_batches(extended, columns, prefix_cache)))
                on_progress(len(batch.indices))
                del batch  # releases its keys and values before the next pass
        return np.concatenate(results)

    def _read_through_cache(
        self,
        sequences: Sequence[Sequence[int]],
        columns: Tensor,
        on_progress: ProgressCallback = lambda _: None,
        extend: ExtensionCallback | None = None,
    ) -> LogProbabilities:
        requests = [Request(*pair) for pair in enumerate(sequences)]
        results: dict[int, LogProbabilities] = {}

        def record_logits(ended: list[Request], logits: Tensor) -> list[tuple[int, Request]]:
            keys = np.array([request.key for request in ended])
            log_probabilities = _fetch_log_probabilities(logits, columns)
            results.update(zip(keys.tolist(), log_probabilities, strict=True))
            is_original = keys < len(sequences)
            on_progress(int(is_original.sum()))
            extensions = []
            for key, suffix in extend(keys[is_original], log_probabilities[is_original]) if extend else ():
                requests.append(Request(len(requests), (*sequences[key], *suffix)))
                extensions.append((key, requests[-1]))
            return extensions

        while pending := [request for request in requests if request.key not in results]:
            with self.halve_batch_on_oom():
                for group in split_into_groups(pending, self.batch_tokens):
                    CacheDecoder(self.model, self.batch_tokens, record_logits).decode_group(group)
        return np.array([results[request.key] for request in requests])

    def _read_batches(
        self, sequences: Sequence[Sequence[int]], columns: Tensor, prefix_cache: PrefixCache, keeps_pools: bool = False
    ) -> Iterator[Batch]:
        is_shareable = np.fromiter(map(len, sequences), np.int64, len(sequences)) <= self.max_shared_length
        is_shareable &= self.sharing == "tree"
        if is_shareable.any():
            yield from self._read_tree_batches(
                sequences, np.flatnonzero(is_shareable), columns, prefix_cache, keeps_pools
            )
        yield from self._read_unshared_batches(sequences, np.flatnonzero(~is_shareable), columns)

    def _read_tree_batches(
        self,
        sequences: Sequence[Sequence[int]],
        indices: Indices,
        columns: Tensor,
        prefix_cache: PrefixCache,
        keeps_pools: bool = False,
    ) -> Iterator[Batch]:
        """Read the sequences at `indices` through a prefix tree."""
        tree = PrefixTree([sequences[index] for index in indices.tolist()], prefix_cache.sequences)
        block_size = min(self._block_size, round_up(len(tree), KEY_MULTIPLE))
        by_read = np.argsort(tree.read_of_sequence, kind="stable")
        read_starts = np.searchsorted(tree.read_of_sequence[by_read], np.arange(len(tree.read_nodes) + 1))

        def run_step(step: Step, input_cache: KeyValueCache) -> tuple[Tensor, TreePass]:
            logits, tree_pass = self._run_step(step, input_cache, prefix_cache, keeps_pools)
            return _select_log_probabilities(logits, columns), tree_pass

        def create_prefix_cache(step: Step, pools: KeyValueCache, selected: list[int]) -> PrefixCache:
            ancestors = tree.find_ancestors(step, np.searchsorted(indices, selected))
            return PrefixCache([sequences[index] for index in selected], select_nodes(pools, ancestors))

        start = 0
        next_step = None
        input_cache: KeyValueCache = {}
        while start < len(tree):
            step = next_step or tree.plan_step(start, self.batch_tokens, block_size)
            next_step = None
            with self.halve_batch_on_oom():
                selected, tree_pass = run_step(step, input_cache)
                start = step.stop
                input_cache = tree_pass.output_cache
            if start != step.stop:  # memory ran out
                continue
            if start < len(tree):  # planned while a GPU is still busy with the pass
                next_step = tree.plan_step(start, self.batch_tokens, block_size)
            if len(step.read_ids):
                members = by_read[read_starts[step.read_ids[0]] : read_starts[step.read_ids[-1] + 1]]
                results = selected.cpu().numpy()[tree.read_of_sequence[members] - step.read_ids[0]]
                yield Batch(indices[members], results, partial(create_prefix_cache, step, tree_pass.pools))
            del tree_pass

    def _run_step(
        self,
        step: Step,
        input_cache: KeyValueCache,
        prefix_cache: PrefixCache = EMPTY_PREFIX_CACHE,
        keeps_pools: bool = False,
    ) -> tuple[Tensor, TreePass]:
        tree_pass = TreePass(step, input_cache, prefix_cache.cache, keeps_pools)
        # Other shapes would each need a recompilation: a shorter pass, or an input cache of fewer than two tokens.
        has_compiled_shape = len(step.tokens) == self._compiled_tokens and step.positions[0] > 1
        with use_compiled_layers(self.model, self._windows) if has_compiled_shape else nullcontext():
            return self.compute_logits(step.tokens, step.positions, step.read_rows, tree_pass), tree_pass

    def compute_logits(
        self, tokens: ArrayLike | Tensor, positions: ArrayLike | Tensor, rows: Indices | None, state: TreePass | RowPass
    ) -> Tensor:
        """Run the model on `tokens` at `positions`, with `state` as attention. Return logits at `rows` (None: all)."""
        device = self.model.device
        index_device = device if self.is_on_one_device else torch.device("cpu")  # a CPU index suits every device
        row_indices = None
        logits_to_keep: int | list[int] | Tensor = 0  # all rows
        if rows is not None:
            row_indices = copy_to_device(rows, index_device)
            logits_to_keep = row_indices if self.is_on_one_device else rows.tolist()
        with self._use_tree_attention(), optimizations.restrict_last_mlp(self.model, row_indices):
            output = self.model(
                input_ids=copy_to_device(tokens, device)[None],
                position_ids=copy_to_device(positions, device)[None],
                logits_to_keep=logits_to_keep,
                use_cache=False,
                tree_pass=state,
            )
        return output.logits[0]

    def _read_unshared_batches(
        self, sequences: Sequence[Sequence[int]], indices: Indices, columns: Tensor
    ) -> Iterator[Batch]:
        """Run the model's default attention on batches of equal length, so that nothing is padded or masked."""
        can_limit_logits = "logits_to_keep" in inspect.signature(self.model.forward).parameters
        logits_options = {"logits_to_keep": 1} if can_limit_logits else {}
        by_length = defaultdict(list)
        for index in indices.tolist():
            by_length[len(sequences[index])].append(index)
        for length, pending in by_length.items():
            while pending:
                batch = pending[: max(1, self.batch_tokens // length)]
                results = None
                with self.halve_batch_on_oom():
                    input_ids = torch.tensor([sequences[index] for index in batch], device=self.model.device)
                    logits = self.model(input_ids=input_ids, use_cache=False, **logits_options).logits[:, -1]
                    results = _fetch_log_probabilities(logits, columns)
                if results is not None:
                    del pending[: len(batch)]
                    yield Batch(np.array(batch), results, lambda _: EMPTY_PREFIX_CACHE)

    @contextmanager
    def _use_tree_attention(self) -> Iterator[None]:
        config = self.model.config.get_text_config()
        original_implementation = config._attn_implementation
        config._attn_implementation = ATTENTION_IMPLEMENTATION
        try:
            yield
        finally:
            config._attn_implementation = original_implementation

    @contextmanager
    def halve_batch_on_oom(self) -> Iterator[None]:
        """Suppress an out-of-memory error and halve `batch_tokens`, so that the caller's loop retries."""
        try:
            yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if self.batch_tokens <= BLOCK_SIZE:
                raise IdeoscopeError(
                    "Memory ran out even at the smallest batch: free some, or use a smaller model or dtype."
                ) from error
            self.batch_tokens //= 2

    @torch.inference_mode()
    def _select_sharing(self) -> None:
        """Select the first method that suits the model's layers and matches plain passes on a few sequences."""
        vocabulary_size = self.model.config.get_text_config().vocab_size
        columns = torch.arange(vocabulary_size, device=self.model.device)
        *stems, first, second = np.random.default_rng(0).integers(vocabulary_size // 2, size=(4, 8)).tolist()
        probe = [(*stem, *branch[:length]) for stem in stems for branch in (first, second) for length in (0, 1, 4)]
        for method in list_sharing_methods(self.model):
            try:
                shared = (self._probe_tree if method == "tree" else self._read_through_cache)(probe, columns)
            except UnshareableError as reason:
                self.fallback_reason = str(reason)
                continue
            except (TypeError, ValueError, LookupError, RuntimeError, AttributeError) as error:
                self.fallback_reason = f"its code does not run on shared prefixes: {summarize_error(error)}"
                continue
            plain = _collect_batches(self._read_unshared_batches(probe, np.arange(len(probe)), columns))
            tolerance = 1e-4 if self.model.dtype == torch.float32 else 0.1
            if _compute_total_variation(shared, plain) <= tolerance:  # false for NaN
                self.sharing, self.fallback_reason = method, None
                # Behaviour that begins only beyond some length cannot show in a short probe.
                self.max_shared_length = get_max_shared_length(self.model, method == "tree" and self._windows == {None})
                return
            self.fallback_reason = "its results on shared prefixes differ from its plain ones"

    def _probe_tree(self, probe: list[Tokens], columns: Tensor) -> LogProbabilities:
        _, tree_pass = self._run_step(PrefixTree(probe).plan_step(0, BLOCK_SIZE, BLOCK_SIZE), {})
        if len(tree_pass.output_cache) < self.model.config.get_text_config().num_hidden_layers:
            raise UnshareableError("not all of its layers use transformers' attention interface")
        self._windows = tree_pass.windows
        return _collect_batches(self._read_tree_batches(probe, np.arange(len(probe)), columns, EMPTY_PREFIX_CACHE))


def _compute_total_variation(first: LogProbabilities, second: LogProbabilities) -> float:
    """Return the mean total variation distance between the rows of `first` and `second`."""
    return float(np.abs(np.exp(first) - np.exp(second)).sum(axis=1).mean() / 2)


def _collect_batches(batches: Iterator[Batch]) -> LogProbabilities:
    """Return the results of `batches` in the order of their sequences."""
    indices, results = zip(*((batch.indices, batch.log_probabilities) for batch in batches), strict=True)
    return np.concatenate(results)[np.argsort(np.concatenate(indices))]


def _select_log_probabilities(logits: Tensor, columns: Tensor) -> Tensor:
    return logits.log_softmax(dim=-1, dtype=torch.float32)[:, columns.to(logits.device)]


def _fetch_log_probabilities(logits: Tensor, columns: Tensor) -> LogProbabilities:
    return _select_log_probabilities(logits, columns).cpu().numpy()
