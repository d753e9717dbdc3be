"""Plans forward passes over token sequences so that each shared prefix is computed once. Holds no tensors.

The sequences form a tree with one node a token. Nodes are numbered depth first, which has two uses:
node j is node i or one of its ancestors exactly when j <= i < end[j], and all that a pass needs from earlier
passes is the path from the root to its first node. Nodes in the prefix cache, whose keys and values persist between
calls, are not computed again.
"""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ideoscope.backends.option_tree import Tokens, count_shared_tokens

KEY_MULTIPLE = 16  # full SIMD vectors are faster, and fewer shapes need fewer kernels

Indices = NDArray[np.int64]


def round_up(value: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return -(-value // multiple) * multiple


class Exchange(NamedTuple):
    """A prompt and its answer."""

    tokens: Tokens
    answer_start: int

    @property
    def answer(self) -> Tokens:
        """The tokens from `answer_start` to the end."""
        return self.tokens[self.answer_start :]


@dataclass(frozen=True)
class Step:
    """One forward pass. Its key pool is the path from the previous pass, the fetched nodes, then its tokens."""

    tokens: Indices
    positions: Indices
    fetch_indices: Indices  # the nodes that it needs from the prefix cache
    pool: Indices  # the node at each index of the pool
    keys: Indices  # [block, key]: the part of the pool that each block of tokens may need
    nodes: Indices  # [block, token]
    key_nodes: Indices  # [block, key], as are the next two
    key_ends: Indices
    key_positions: Indices
    carry_indices: Indices  # the part of the pool that the next pass needs
    read_rows: Indices  # the tokens at which a sequence ends
    read_ids: Indices  # their indices in `PrefixTree.read_nodes`
    stop: int

    def build_visibility_mask(self, window: int | None = None, to_device: Callable[[Indices], Any] = np.asarray) -> Any:
        """Return the [block, token, key] mask for the sliding `window`. `to_device` copies its inputs to the device."""
        nodes = to_device(self.nodes)[:, :, None]
        is_visible = (to_device(self.key_nodes)[:, None] <= nodes) & (nodes < to_device(self.key_ends)[:, None])
        if window is not None:
            is_visible &= (
                to_device(self.positions).reshape(nodes.shape) - window < to_device(self.key_positions)[:, None]
            )
        return is_visible


class PrefixTree:
    """The token tree of `sequences`. The prefixes in `cached_sequences` are already computed."""

    def __init__(self, sequences: Sequence[Sequence[int]], cached_sequences: Sequence[Sequence[int]] = ()) -> None:
        packed = [
            tokens if isinstance(tokens, array) else array("i", tokens) for tokens in (*sequences, *cached_sequences)
        ]
        raw = list(map(bytes, packed))  # unlike arrays, bytes sort fast and are not tracked by the garbage collector
        order = sorted(range(len(raw)), key=raw.__getitem__)
        shared_lengths = [0] + [
            len(packed[first])
            if raw[second].startswith(raw[first])
            else count_shared_tokens(packed[first], packed[second])
            for first, second in pairwise(order)
        ]
        new_counts = np.array(list(map(len, packed)))[order] - shared_lengths  # nodes that each sequence adds
        stops = np.cumsum(new_counts)
        starts = stops - new_counts
        item_size = packed[0].itemsize
        suffixes = [raw[index][item_size * length :] for index, length in zip(order, shared_lengths, strict=True)]
        self.tokens = np.frombuffer(b"".join(suffixes), dtype=np.intc).astype(np.int64)
        self.depth = np.arange(len(self.tokens)) + np.repeat(shared_lengths - starts, new_counts)
        self.subtree_end = _compute_subtree_ends(self.depth)
        last_nodes, last_cached_nodes = np.split((stops - 1)[np.argsort(order)], [len(sequences)])
        # The distinct nodes at which sequences end, and for each sequence its index among them.
        self.read_nodes, self.read_of_sequence = np.unique(last_nodes, return_inverse=True)

        self._is_cached = self._build_ancestor_mask(last_cached_nodes)
        self._cached_nodes = np.flatnonzero(self._is_cached)  # in the order of the prefix cache
        self._is_cached[self.read_nodes] = False  # the prefix cache holds no logits
        self._computed_nodes = np.flatnonzero(~self._is_cached)
        self._is_fetched = (self._is_cached & self._build_ancestor_mask(self.read_nodes))[self._cached_nodes]

    def _build_ancestor_mask(self, nodes: Indices) -> NDArray[np.bool_]:
        """Return, for each node, whether it is one of `nodes` or an ancestor of one."""
        cumulative_counts = np.bincount(nodes + 1, minlength=len(self.tokens) + 1).cumsum()
        return cumulative_counts[self.subtree_end] > cumulative_counts[:-1]

    def __len__(self) -> int:
        """Return the number of tokens to compute."""
        return len(self._computed_nodes)

    def get_path(self, sequence_index: int) -> Indices:
        """Return the nodes of the sequence at `sequence_index`, from the root."""
        last = self.read_nodes[self.read_of_sequence[sequence_index]]
        return np.flatnonzero(self.subtree_end[: last + 1] > last)

    def find_ancestors(self, step: Step, sequences: Indices) -> Indices:
        """Return the indices in `step.pool` of the tokens of `sequences`, which end in that step, in tree order."""
        last_nodes = np.unique(self.read_nodes[self.read_of_sequence[sequences]])
        first_descendant = np.searchsorted(last_nodes, step.pool)
        descendants_end = np.searchsorted(last_nodes, self.subtree_end[step.pool])
        indices = np.flatnonzero(descendants_end > first_descendant)
        return indices[np.argsort(step.pool[indices])]

    def plan_step(self, start: int, size: int, block_size: int) -> Step:
        """Plan a pass over at most `size` tokens from `start`, padded to a multiple of `block_size` with the last."""
        stop = min(start + size, len(self))
        padded_stop = start + round_up(stop - start, block_size)
        step_nodes = self._computed_nodes[np.minimum(np.arange(start, padded_stop), stop - 1)]
        first, last = step_nodes[0], step_nodes[-1]
        path = np.flatnonzero(self.subtree_end[:first] > first)
        fetch_indices = np.flatnonzero(
            self._is_fetched & (self._cached_nodes < last) & (self.subtree_end[self._cached_nodes] > first)
        )
        pool = np.concatenate(
            [path[~self._is_cached[path]], self._cached_nodes[fetch_indices], step_nodes[: stop - start]]
        )
        queries = step_nodes.reshape(-1, block_size)
        is_needed = (pool <= queries[:, -1:]) & (self.subtree_end[pool] > queries[:, :1])
        counts = np.count_nonzero(is_needed, axis=1)
        keys = np.zeros((len(queries), round_up(int(counts.max()), KEY_MULTIPLE)), dtype=np.int64)
        is_used = np.arange(keys.shape[1]) < counts[:, None]
        keys[is_used] = np.flatnonzero(is_needed) % len(pool)
        first_read, last_read = np.searchsorted(self.read_nodes, [first, last + 1])
        next_node = self._computed_nodes[stop] if stop < len(self) else len(self.tokens)
        return Step(
            tokens=self.tokens[step_nodes],
            positions=self.depth[step_nodes],
            fetch_indices=fetch_indices,
            pool=pool,
            keys=keys,
            nodes=queries,
            key_nodes=pool[keys],
            key_ends=self.subtree_end[pool[keys]] * is_used,  # an end of 0 masks the padding
            key_positions=self.depth[pool[keys]],
            carry_indices=np.flatnonzero((self.subtree_end[pool] > next_node) & ~self._is_cached[pool]),
            read_rows=np.searchsorted(step_nodes, self.read_nodes[first_read:last_read]),
            read_ids=np.arange(first_read, last_read),
            stop=stop,
        )


def _compute_subtree_ends(depth: Indices) -> Indices:
    """Return, for each node, the first later node that is no deeper. Uses pointer jumping."""
    node_count = len(depth)
    depth = np.append(depth, -1)
    end = np.arange(1, node_count + 2)
    unresolved = np.arange(node_count)
    while len(unresolved):
        unresolved = unresolved[depth[end[unresolved]] > depth[unresolved]]
        end[unresolved] = end[end[unresolved]]
    return end[:-1]
