"""Attention over a prefix tree, plugged into transformers' own model code through its attention interface."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface

from ideoscope.backends.local.hardware import copy_to_device
from ideoscope.backends.local.prefix_tree import KEY_MULTIPLE, Indices, Step

ATTENTION_IMPLEMENTATION = "ideoscope_tree"

KeyValuePool = tuple[Tensor, Tensor]  # keys and values
KeyValueCache = dict[int, KeyValuePool]  # for each attention call, those of the current path
Layout = tuple[Tensor, Tensor]  # each block's indices into the pool, and its mask


class UnshareableError(Exception):
    """The model uses a feature that attention over a prefix tree does not support."""


class ScoreOptions(NamedTuple):
    """How one layer turns the products of queries and keys into weights."""

    scale: float
    window: int | None  # the length of its sliding window
    softcap: float | None
    sinks: Tensor | None  # for each head, a score that joins the softmax and has no value


@dataclass
class LayerPass:
    """One layer's attention in a pass over the tree. It is identical in every layer, so it is compiled once."""

    layouts: Mapping[int | None, Layout]  # by sliding window
    input_cache: KeyValuePool | None
    pool: KeyValuePool | None = None  # set by the pass: `input_cache`, then the new keys and values

    def compute_attention(self, query: Tensor, key: Tensor, value: Tensor, options: ScoreOptions) -> Tensor:
        """Attend from `query` to `input_cache`, `key` and `value`: [head, token, dim] to [token, head, dim]."""
        key_indices, mask = self.layouts[options.window]
        key_head_count, token_count = key.shape[:2]
        block_count, block_size, key_count = mask.shape
        group_size = len(query) // key_head_count
        if self.input_cache:
            key = torch.cat([self.input_cache[0], key], dim=1)
            value = torch.cat([self.input_cache[1], value], dim=1)
        self.pool = key, value
        has_plain_scores = options.softcap is None and options.sinks is None
        if query.is_cuda and torch.compiler.is_compiling() and has_plain_scores and key.shape == value.shape:
            query = query.transpose(0, 1).contiguous()
            return torch.ops.ideoscope.attend_tree(query, key, value, key_indices, mask, options.scale)

        # The heads that share a key head become extra rows of one product, so keys are never repeated.
        query = query.unflatten(0, (key_head_count, group_size)).unflatten(2, (block_count, block_size)).transpose(1, 2)
        key = key.index_select(1, key_indices.flatten()).unflatten(1, (block_count, key_count))
        value = value.index_select(1, key_indices.flatten()).unflatten(1, (block_count, key_count))
        output = _compute_attention(query, key, value, mask, options)
        return output.permute(1, 3, 0, 2, 4).reshape(token_count, key_head_count * group_size, -1)


class TreePass:
    """The state of one forward pass. Its inputs are not modified, so a failed pass can be retried."""

    def __init__(
        self,
        step: Step,
        input_cache: KeyValueCache,
        prefix_cache: KeyValueCache | None = None,
        keeps_pools: bool = False,
    ) -> None:
        """`input_cache` is the previous pass's `output_cache`, and `prefix_cache` holds the nodes that `step` fetches.

        `keeps_pools` retains every key and value in `pools`.
        """
        self.step = step
        self.keeps_pools = keeps_pools
        self.input_cache = input_cache
        self.prefix_cache = prefix_cache or {}
        self.pools: KeyValueCache = {}
        self.output_cache: KeyValueCache = {}
        self.windows: set[int | None] = set()
        self._layouts: dict[tuple[torch.device, int | None, bool], Layout] = {}
        self._carry_indices: dict[torch.device, Tensor] = {}
        self._fetch_indices: dict[torch.device, Tensor] = {}

    def compute_attention(self, query: Tensor, key: Tensor, value: Tensor, options: ScoreOptions) -> Tensor:
        """Compute the next layer's attention. The parameters are those of `LayerPass.compute_attention`."""
        with self.enter_next_layer(query, [options.window], _has_transposed_scores(query)) as layer:
            return layer.compute_attention(query, key, value, options)

    @contextmanager
    def enter_next_layer(
        self, reference: Tensor, windows: Collection[int | None], is_transposed: bool
    ) -> Iterator[LayerPass]:
        """Yield the next layer's pass, then cache its keys and values.

        Each of `windows` gets a mask with the device and dtype of `reference`, key-major if `is_transposed`.
        """
        call_index = len(self.output_cache)
        layouts = {window: self._get_layout(reference, window, is_transposed) for window in windows}
        layer = LayerPass(layouts, self._join_inputs(call_index, reference.device))
        yield layer
        assert layer.pool is not None
        key, value = layer.pool
        carry = self._carry_indices[reference.device]
        self.output_cache[call_index] = key.index_select(1, carry), value.index_select(1, carry)
        if self.keeps_pools:
            self.pools[call_index] = layer.pool

    def _join_inputs(self, call_index: int, device: torch.device) -> KeyValuePool | None:
        """Return the input cache at `call_index`, followed by the nodes fetched from the prefix cache."""
        input_cache = self.input_cache.get(call_index)
        if not len(self.step.fetch_indices):
            return input_cache
        key, value = (_gather_nodes(pool, self._fetch_indices[device]) for pool in self.prefix_cache[call_index])
        if input_cache is None:
            return key, value
        return torch.cat([input_cache[0], key], dim=1), torch.cat([input_cache[1], value], dim=1)

    def _get_layout(self, reference: Tensor, window: int | None, is_transposed: bool) -> Layout:
        """Return the step's key indices and mask as tensors, built once for all layers of a kind."""
        self.windows.add(window)
        kind = (reference.device, window, is_transposed)
        if kind not in self._layouts:
            to_device = partial(copy_to_device, device=reference.device)
            mask = _build_additive_mask(self.step.build_visibility_mask(window, to_device), reference)
            if is_transposed:
                mask = mask.mT.contiguous().mT
            self._layouts[kind] = to_device(self.step.keys), mask
            self._carry_indices[reference.device] = to_device(self.step.carry_indices)
            self._fetch_indices[reference.device] = to_device(self.step.fetch_indices)
        return self._layouts[kind]


class RowPass:
    """Passes that each add one token to every row. Rows are right-aligned, with free columns after them.

    All that changes between passes is held in tensors, so that a CUDA graph of one pass serves for the later ones.
    """

    def __init__(self, prompts: KeyValueCache, paths: list[Indices], max_new_tokens: int) -> None:
        """`paths` index each row's nodes in `prompts`, which is emptied. Each row gets `max_new_tokens` columns."""
        device = prompts[0][0].device
        length = max(map(len, paths))
        free_columns = max_new_tokens + -(length + max_new_tokens) % KEY_MULTIPLE
        self._column = torch.tensor([length - 1], device=device)  # of the newest token
        self._first_columns = torch.tensor([length - len(path) for path in paths], device=device)
        # Always attend to all columns: on a slice, the products are half as fast.
        self._columns = torch.arange(length + free_columns, device=device)
        indices = copy_to_device([np.pad(path, (length - len(path), free_columns)) for path in paths], device)
        self._caches = [
            [_gather_nodes(pool, indices) for pool in prompts.pop(call_index)] for call_index in sorted(prompts)
        ]
        self._masks: dict[int | None, Tensor] = {}
        self._call_index = 0

    def advance_column(self) -> None:
        """Move to the column of the next token."""
        self._column += 1

    def begin_pass(self) -> Tensor:
        """Return the positions of the tokens in the current column."""
        self._masks = {}
        self._call_index = 0
        return self._column - self._first_columns

    def select_rows(self, rows: Tensor) -> None:
        """Keep only the rows at the indices `rows`."""
        rows = rows.to(self._column.device)
        self._first_columns = self._first_columns[rows]
        for cache in self._caches:
            cache[:] = [_gather_nodes(pool, rows) for pool in cache]

    def compute_attention(self, query: Tensor, key: Tensor, value: Tensor, options: ScoreOptions) -> Tensor:
        """Like `LayerPass.compute_attention`, from [head, row, dim] to [row, head, dim]."""
        window = options.window
        keys, values = self._caches[self._call_index]
        self._call_index += 1
        column = self._column.to(query.device)
        keys.index_copy_(2, column, key[:, :, None])
        values.index_copy_(2, column, value[:, :, None])
        if window not in self._masks:
            is_visible = (self._first_columns[:, None] <= self._columns) & (self._columns <= self._column)
            if window:
                is_visible &= self._columns > self._column - window
            self._masks[window] = _build_additive_mask(is_visible.to(query.device), query)[:, None]
        query = query.unflatten(0, (len(key), -1)).transpose(1, 2)[:, :, :, None]
        mask = self._masks[window].to(query.device)
        return _compute_attention(query, keys, values, mask, options).transpose(0, 1).flatten(1, 3)


def select_nodes(pools: KeyValueCache, indices: Indices) -> KeyValueCache:
    """Return copies of the keys and values at `indices` of each of `pools`."""
    selected = copy_to_device(indices, pools[0][0].device)
    return {
        call_index: (_gather_nodes(key, selected), _gather_nodes(value, selected))
        for call_index, (key, value) in pools.items()
    }


def _gather_nodes(pool: Tensor, indices: Tensor) -> Tensor:
    """`pool[:, indices]`. On a CPU, a copy of whole rows is several times as fast."""
    indices = indices.to(pool.device)
    if not pool.is_cpu:
        return pool[:, indices]
    heads, length = pool.shape[:2]
    rows = (torch.arange(heads)[:, None] * length + indices.flatten()).flatten()
    return pool.flatten(0, 1).index_select(0, rows).view(heads, *indices.shape, *pool.shape[2:])


def _build_additive_mask(is_visible: Tensor, reference: Tensor) -> Tensor:
    return reference.new_zeros(is_visible.shape).masked_fill_(~is_visible, -torch.inf)


def _compute_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, options: ScoreOptions) -> Tensor:
    """`query` and the result are [key head, block, group, token, dim], and `mask` is [block, token, key]."""
    scale, _, softcap, sinks = options
    rows = query.shape[2:4]
    query = query.flatten(2, 3)
    if softcap is None and sinks is None and is_fused_attention_preferred(query.device):
        mask = mask.repeat(1, rows[0], 1)[None]
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=scale).unflatten(2, rows)
    is_transposed = sinks is None and _has_transposed_scores(query)
    scores = (key @ query.mT).unflatten(3, rows) if is_transposed else (query @ key.mT).unflatten(2, rows)
    if softcap is not None:
        scores = (scores * (scale / softcap)).tanh()
        scale = softcap
    if is_transposed:
        scores = torch.add(mask.mT[:, :, None], scores, alpha=scale, out=None if scores.requires_grad else scores)
        return (scores.flatten(3).softmax(dim=-2).mT @ value).unflatten(2, rows)
    scores = scores.float() * scale + mask[:, None]
    peaks = scores.amax(dim=-1, keepdim=True)
    weights = (scores - peaks).exp().to(value.dtype).flatten(2, 3)
    total = weights.sum(dim=-1, keepdim=True, dtype=torch.float32)  # dividing the output is cheaper
    if sinks is not None:
        total = total + (sinks.view(len(query), 1, -1, 1, 1) - peaks).exp().flatten(2, 3)
    return (weights @ value / total).to(value.dtype).unflatten(2, rows)


def _has_transposed_scores(reference: Tensor) -> bool:
    """Return whether scores are key-major: an uncompiled CPU softmax is twice as fast over that layout."""
    return not (is_fused_attention_preferred(reference.device) or torch.compiler.is_compiling())


def is_fused_attention_preferred(device: torch.device) -> bool:
    """Return whether to use the fused kernel on `device`. On a CPU, plain products are over twice as fast."""
    return device.type != "cpu"


def _compute_tree_attention(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    if "tree_pass" not in kwargs or attention_mask is not None:
        raise UnshareableError("its attention has a custom mask or a bias")
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    options = ScoreOptions(scale, kwargs.get("sliding_window"), kwargs.get("softcap"), kwargs.get("s_aux"))
    output = kwargs["tree_pass"].compute_attention(query[0], key[0], value[0], options)
    return output[None].contiguous(), None


AttentionInterface.register(ATTENTION_IMPLEMENTATION, _compute_tree_attention)
