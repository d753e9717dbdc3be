from hypothesis import given
from hypothesis import strategies as st

from ideoscope.backends.local.prefix_tree import PrefixTree
from ideoscope.backends.option_tree import count_shared_tokens

SEQUENCES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9).map(tuple), min_size=1, max_size=20)


def collect_prefixes(sequences):
    return {sequence[:length] for sequence in sequences for length in range(1, len(sequence) + 1)}


@given(SEQUENCES, st.just([]) | SEQUENCES)
def test_every_prefix_is_computed_once_unless_it_is_cached(sequences, cached_sequences):
    assert len(PrefixTree(sequences, cached_sequences)) == len(
        collect_prefixes(sequences) - collect_prefixes(cached_sequences) | set(sequences)
    )


@given(SEQUENCES, st.just([]) | SEQUENCES, st.integers(1, 12), st.integers(1, 5))
def test_each_read_sees_exactly_its_sequence(sequences, cached_sequences, size, block_size):
    tree = PrefixTree(sequences, cached_sequences)
    cached_prefixes = sorted(
        collect_prefixes(cached_sequences)
    )  # a prefix stands in for the key and value of its last token
    start = 0
    input_cache = []
    prefix_by_read = {}
    while start < len(tree):
        step = tree.plan_step(start, size, block_size)
        fetched = [cached_prefixes[node] for node in step.fetch_indices]
        assert set(fetched) <= collect_prefixes(sequences)
        pool = [*input_cache, *fetched]
        computed = []
        for row in range(step.stop - start):
            keys = step.keys[row // block_size]
            full_mask = step.build_visibility_mask()[divmod(row, block_size)]
            window_mask = step.build_visibility_mask(2)[divmod(row, block_size)]
            assert len(pool) in keys[window_mask]
            ancestors = sorted((pool[key] for key in keys[full_mask] if key != len(pool)), key=len)
            assert [pool[key] for key in keys[window_mask] if key != len(pool)] == ancestors[-1:]
            parent = ancestors[-1] if ancestors else ()
            prefix = (*parent, step.tokens[row])
            assert ancestors == [prefix[:length] for length in range(1, step.positions[row] + 1)]
            computed.append(prefix)
            pool.append(prefix)
        prefix_by_read |= {read: computed[row] for row, read in zip(step.read_rows, step.read_ids, strict=True)}
        start = step.stop
        input_cache = [pool[index] for index in step.carry_indices]
    assert [prefix_by_read[read] for read in tree.read_of_sequence] == sequences


LONG_TOKENS = st.lists(st.sampled_from([0, 1, 255, 256, 65_536, 2**31 - 1]), max_size=6)


@given(LONG_TOKENS, LONG_TOKENS, LONG_TOKENS)
def test_the_shared_length_counts_tokens_and_not_bytes(stem, first, second):
    extra_length = max(
        length for length in range(min(len(first), len(second)) + 1) if first[:length] == second[:length]
    )
    assert count_shared_tokens(stem + first, stem + second) == len(stem) + extra_length
