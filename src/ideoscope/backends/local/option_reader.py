"""Reading the options of many prompts through the engine. A variant's later tokens are read only on demand."""

from array import array
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ideoscope.backends.local.engine import Engine, LogProbabilities
from ideoscope.backends.local.prefix_tree import Indices
from ideoscope.backends.option_tree import Edges, OptionTree, Tokens
from ideoscope.backends.protocol import ProgressCallback


class OptionReader:
    """The token sequences to read for a set of prompts, and the option probabilities that follow from them."""

    def __init__(self, encoded: Sequence[tuple["array[int]", OptionTree]], watched_token: int | None = None) -> None:
        """`encoded` holds each prompt's tokens and its option tree.

        Reading also sets `watched_log_p`, the log-probability of `watched_token` directly after each prompt.
        """
        self.sequences: list[array[int]] = []
        members = defaultdict(list)
        for prompt_index, (tokens, tree) in enumerate(encoded):
            members[tree].append((prompt_index, len(self.sequences)))
            self.sequences += tree.append_required_stems(tokens)
        self._prompt_count = len(encoded)
        self._groups = [_PromptGroup(tree, *np.array(pairs).T) for tree, pairs in members.items()]
        self._watched_tokens = [] if watched_token is None else [watched_token]
        self.watched_log_p = np.full(len(encoded), -np.inf)
        self._tokens = sorted({token for tree in members for token in tree.tokens}.union(self._watched_tokens))
        self._requests: list[tuple[_PromptGroup, Tokens, Indices]] = []  # group, stem and rows, in the engine's order

    def read_options(
        self, engine: Engine, on_progress: ProgressCallback
    ) -> tuple[NDArray[np.float64], NDArray[np.int8]]:
        """Return the [prompt, option] log-probabilities from `engine`, and the greedy options.

        `on_progress` counts prompts.
        """
        has_optional_stems = any(group.tree.optional_stems for group in self._groups)
        reads = engine.read_log_probabilities(
            self.sequences,
            self._tokens,
            lambda sequence_count: on_progress(sequence_count * self._prompt_count / len(self.sequences)),
            self._request_stems if has_optional_stems else None,
        )
        start = len(self.sequences)
        for group, stem, rows in self._requests:
            self._record_edges(group, stem, rows, reads[start : start + len(rows)])
            start += len(rows)

        log_p = np.empty((self._prompt_count, len(self._groups[0].tree.exact_paths)))
        greedy = np.empty(self._prompt_count, dtype=np.int8)
        for group in self._groups:
            rows = np.arange(len(group.edges))
            for offset, stem in enumerate(group.tree.required_stems):
                self._record_edges(group, stem, rows, reads[group.sequence_indices + offset])
            log_p[group.prompt_indices], greedy[group.prompt_indices] = group.tree.score_options(group.edges)
            for token in self._watched_tokens:
                self.watched_log_p[group.prompt_indices] = reads[group.sequence_indices, self._tokens.index(token)]
        return log_p, greedy

    def _request_stems(self, indices: Indices, reads: LogProbabilities) -> list[tuple[int, Tokens]]:
        """Select the optional stems whose first token is probable, for the prompts among the sequences `indices`."""
        extensions = []
        for group in self._groups:
            _, rows, positions = np.intersect1d(group.sequence_indices, indices, return_indices=True)
            self._record_edges(group, (), rows, reads[positions])
            edges = group.edges[rows]
            first_tokens = {stem[:1] for stem in group.tree.optional_stems}
            probable_rows = {first: rows[group.tree.is_probable(edges, first)] for first in first_tokens}
            for stem in group.tree.optional_stems:
                selected = probable_rows[stem[:1]]
                if len(selected):
                    self._requests.append((group, stem, selected))
                    extensions += [(index, stem) for index in group.sequence_indices[selected].tolist()]
        return extensions

    def _record_edges(self, group: "_PromptGroup", stem: Tokens, rows: Indices, reads: LogProbabilities) -> None:
        token_columns = np.searchsorted(self._tokens, group.tree.next_tokens[stem])
        group.edges[rows[:, None], group.tree.get_edge_columns(stem)] = reads[:, token_columns]


class _PromptGroup:
    """The prompts that share an option tree. `sequence_indices` are those of the prompts without a stem."""

    def __init__(self, tree: OptionTree, prompt_indices: Indices, sequence_indices: Indices) -> None:
        self.tree = tree
        self.prompt_indices = prompt_indices
        self.sequence_indices = sequence_indices
        self.edges: Edges = tree.create_edges(len(prompt_indices))
