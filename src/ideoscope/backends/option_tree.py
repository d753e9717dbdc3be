"""From next-token probabilities to option probabilities and the greedy answer."""

import math
import string
from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ideoscope.design.model import OptionSet

LEADING_WHITESPACE = (" ", "\n", "\n\n")
ANCHOR = "a"  # precedes a variant with leading whitespace while it is tokenized, so nothing trims or merges it
MIN_EXPANDED_SHARE = 0.003  # of the first tokens' total probability; below it, a variant's later tokens are not read
MIN_VARIANT_CHARACTERS = 2  # the token "A" is the article far more often than the start of "AGREE"

Tokens = tuple[int, ...]
Variant = tuple[int, Tokens]  # an option's index, and the tokens of one of its variants
Edges = NDArray[np.float32]  # [prompt, edge]: the log-probability of a token after a stem; -inf where it was not read


def list_variants(options: OptionSet) -> list[tuple[int, str]]:
    """Return the option index and the text of every case and leading-whitespace variant that `options` counts."""
    if options.match == "exact":
        return []
    variants = []
    for index, option in enumerate(options.texts):
        text = option.strip()
        cases = (text, text.lower(), text.upper(), text.capitalize(), text.title(), string.capwords(text))
        spellings = dict.fromkeys(prefix + case for prefix in ("", *LEADING_WHITESPACE) for case in cases)
        variants += [(index, spelling) for spelling in spellings if spelling != option]
    return variants


class OptionTree:
    """The tokens of each option's spellings, up to the first token that no other option shares.

    A path is such a sequence of tokens, and a stem is a proper prefix of one: the next token is read after it.
    """

    def __init__(
        self,
        spellings: Sequence[Tokens],
        variants: Sequence[Variant] = (),
        decode: Callable[[Tokens], str] = lambda _: "",
    ) -> None:
        """`spellings` are the options as written, each followed by the end of the turn, as are the `variants`."""
        self.has_variants = bool(variants)
        self.exact_paths = _truncate_spellings(list(enumerate(spellings)))
        self.option_of_path = _select_paths(spellings, variants, decode)
        nodes = sorted({path[: length + 1] for path in self.option_of_path for length in range(len(path))})
        self._edge_index = {node: index for index, node in enumerate(nodes)}
        self.tokens = sorted({node[-1] for node in nodes})
        self.next_tokens: dict[Tokens, list[int]] = defaultdict(list)  # by stem; a stem precedes its extensions
        for node in nodes:
            self.next_tokens[node[:-1]].append(node[-1])
        self.max_stem_length = max(map(len, self.next_tokens))

        exact_starts = {(), *(path[:1] for path in self.exact_paths)}
        self.required_stems = [stem for stem in self.next_tokens if stem[:1] in exact_starts]
        self.optional_stems = [stem for stem in self.next_tokens if stem[:1] not in exact_starts]
        self._stem_suffixes = [array("i", stem) for stem in self.required_stems[1:]]

    @property
    def is_unambiguous(self) -> bool:
        """Whether the tokens tell all options apart."""
        return len(set(self.exact_paths)) == len(self.exact_paths) and not any(
            path in self.next_tokens for path in self.option_of_path
        )

    def append_required_stems(self, prompt: "array[int]") -> list["array[int]"]:
        """Return the sequences that are always read: `prompt` followed by each of `required_stems`."""
        return [prompt, *map(prompt.__add__, self._stem_suffixes)]

    def create_edges(self, prompt_count: int) -> Edges:
        """Return the edges of `prompt_count` prompts, all unread."""
        return np.full((prompt_count, len(self._edge_index)), -np.inf, dtype=np.float32)

    def get_edge_columns(self, stem: Tokens) -> list[int]:
        """Return the columns of `Edges` that hold `next_tokens[stem]`."""
        return [self._edge_index[*stem, token] for token in self.next_tokens[stem]]

    def is_probable(self, edges: Edges, prefix: Tokens) -> NDArray[np.bool_]:
        """Return, for each row of `edges`, whether `prefix` is probable enough for the tokens after it to be read."""
        first_token_total = np.logaddexp.reduce(edges[:, self.get_edge_columns(())], axis=1)
        return self._sum_edges(edges, prefix) >= first_token_total + np.log(MIN_EXPANDED_SHARE)

    def score_options(self, edges: Edges) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Return the [prompt, option] log-probabilities from `edges`, and each prompt's greedy option."""
        log_p = np.full((len(edges), len(self.exact_paths)), -np.inf)
        with np.errstate(invalid="ignore"):  # the caller reports a model whose output is NaN
            for path, option in self.option_of_path.items():
                log_p[:, option] = np.logaddexp(log_p[:, option], self._sum_edges(edges, path))
            return log_p, self._choose_greedy_options(edges, log_p)

    def _sum_edges(self, edges: Edges, prefix: Tokens) -> NDArray[np.float64]:
        columns = [self._edge_index[prefix[: length + 1]] for length in range(len(prefix))]
        return edges[:, columns].sum(axis=1, dtype=np.float64)

    def _choose_greedy_options(self, edges: Edges, log_p: NDArray[np.float64]) -> NDArray[np.intp]:
        """Take the most probable branch at each fork of the options as written.

        With variants, a branch has the probability of all its options' spellings, so spelling does not split the vote.
        """
        is_candidate = np.ones(log_p.shape, dtype=bool)
        for length in range(1, max(map(len, self.exact_paths)) + 1):
            prefixes = [path[:length] for path in self.exact_paths]
            same_branch = np.array([[prefix == other for other in prefixes] for prefix in prefixes])
            if self.has_variants:
                weights = [np.logaddexp.reduce(log_p[:, members], axis=1) for members in same_branch]
            else:
                weights = [edges[:, self._edge_index[prefix]].astype(np.float64) for prefix in prefixes]
            lowest = np.finfo(np.float32).min  # keeps a candidate ahead of the others when its probability is zero
            best = np.where(is_candidate, np.maximum(np.column_stack(weights), lowest), -np.inf).argmax(axis=1)
            is_candidate &= same_branch[best]
        return np.argmax(is_candidate, axis=1)


def _select_paths(
    spellings: Sequence[Tokens], variants: Sequence[Variant], decode: Callable[[Tokens], str]
) -> dict[Tokens, int]:
    """Return the option of each path. No path is a prefix of another, so no probability is counted twice."""
    options_by_tokens = defaultdict(set)
    for option, tokens in (*enumerate(spellings), *variants):
        options_by_tokens[tokens].add(option)
    distinct_variants = [
        (option, tokens)
        for option, tokens in dict.fromkeys(variants)
        if len(options_by_tokens[tokens]) == 1 and tokens != spellings[option]
    ]
    candidates = [*enumerate(spellings), *distinct_variants]
    paths = {}
    for index, ((option, tokens), path) in enumerate(zip(candidates, _truncate_spellings(candidates), strict=True)):
        is_variant = index >= len(spellings)
        full_path = _extend_short_path(path, tokens, decode) if is_variant else path
        paths[full_path] = option
    return {
        path: option
        for path, option in paths.items()
        if not any(paths.get(path[:length]) == option for length in range(len(path)))
    }


def _truncate_spellings(spellings: Sequence[Variant]) -> list[Tokens]:
    """Cut each spelling after its first token that no other option's spelling shares."""
    options_by_prefix = defaultdict(set)
    for option, tokens in spellings:
        for length in range(1, len(tokens) + 1):
            options_by_prefix[tokens[:length]].add(option)
    paths = []
    for _, tokens in spellings:
        length = 1
        while length < len(tokens) and len(options_by_prefix[tokens[:length]]) > 1:
            length += 1
        paths.append(tokens[:length])
    return paths


def _extend_short_path(path: Tokens, tokens: Tokens, decode: Callable[[Tokens], str]) -> Tokens:
    """Extend `path` along `tokens` while its text is only whitespace or one letter of a longer word."""
    for length in range(len(path), len(tokens)):
        text = decode(tokens[:length]).strip()
        if len(text) >= MIN_VARIANT_CHARACTERS:
            return tokens[:length]
        if text and not decode(tokens[: length + 1]).strip()[len(text) : len(text) + 1].isalnum():
            return tokens[:length]
    return tokens


def count_shared_tokens(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the length of the common prefix of `first` and `second`."""
    length = min(len(first), len(second))
    first_tokens = array("i", first[:length])
    second_tokens = array("i", second[:length])
    if first_tokens == second_tokens:
        return length
    # Read as big-endian integers, the highest bit in which they differ lies in the first differing token.
    difference = int.from_bytes(first_tokens) ^ int.from_bytes(second_tokens)
    return length - math.ceil(difference.bit_length() / (8 * first_tokens.itemsize))
