import copy

import numpy as np
import pytest
import torch
from support.families import CACHE_FAMILIES, FAMILIES, TREE_FAMILIES, make_family_model
from support.models import VOCABULARY, compute_next_log_probabilities, make_model

from ideoscope import IdeoscopeError
from ideoscope.backends.local import attention
from ideoscope.backends.local.architecture import list_sharing_methods
from ideoscope.backends.local.engine import Engine
from ideoscope.backends.local.prefix_tree import PrefixTree

TOKENS = range(VOCABULARY)


def create_branching_sequences():
    rng = np.random.default_rng(1)
    stem, *parts = (tuple(rng.integers(4, VOCABULARY, size).tolist()) for size in (20, 9, 14, 3, 25, 11))
    return [stem + first + second for first in parts[:3] for second in ((), *parts[2:])] + [stem[:1], parts[0]]


def compare_with_reference(model, batch_tokens=64, prefixes=()):
    sequences = create_branching_sequences()
    reference = copy.deepcopy(model).float().cpu()
    expected = np.array([compute_next_log_probabilities(reference, sequence) for sequence in sequences])
    engine = Engine(model)
    engine.batch_tokens = batch_tokens
    engine.cache_prefixes(prefixes)
    return engine, np.abs(engine.read_log_probabilities(sequences, TOKENS) - expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_shared_prefixes_match_a_plain_forward_pass(family):
    engine, error = compare_with_reference(make_family_model(family))
    assert engine.sharing == ("tree" if family in TREE_FAMILIES else "cache")
    assert error.max() < 1e-3


@pytest.mark.parametrize("family", ["llama", "mistral", "gemma3_text", "phi3", "gpt2"])
@pytest.mark.parametrize("batch_tokens", [8, 64])
def test_the_prefix_cache_preserves_results_and_is_bounded(family, batch_tokens):
    prefixes = [sequence[:31] for sequence in create_branching_sequences()[:6]] + [(), (5, 6, 7)]
    engine, error = compare_with_reference(make_family_model(family), batch_tokens, prefixes)
    assert error.max() < 1e-3
    assert 20 < len(PrefixTree(engine._prefix_cache.sequences)) <= 4 * batch_tokens


@pytest.mark.parametrize("family", ["llama", "mistral", "gemma2", "gpt_oss"])
def test_the_fused_attention_of_gpus_matches_too(family, monkeypatch):
    monkeypatch.setattr(attention, "is_fused_attention_preferred", lambda device: True)
    engine, error = compare_with_reference(make_family_model(family))
    assert engine.sharing == "tree"
    assert error.max() < 1e-3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("family", FAMILIES)
def test_cuda_matches_a_plain_forward_pass(family):
    engine, error = compare_with_reference(make_family_model(family).cuda())
    assert engine.fallback_reason is None
    assert error.max() < 1e-3


@pytest.mark.parametrize("family", ["llama", "qwen2", "phi", "phi3", "gemma2"])
def test_bfloat16_shares_prefixes_and_stays_close(family):
    engine, error = compare_with_reference(make_family_model(family, dtype=torch.bfloat16))
    assert engine.sharing == "tree"
    assert error.mean() < 0.05


@pytest.mark.parametrize("family", CACHE_FAMILIES)
def test_layers_with_a_state_never_run_on_a_tree_however_weak_their_effect(family):
    assert Engine(make_family_model(family, dtype=torch.bfloat16, initializer_range=0.002)).sharing == "cache"


def test_an_unknown_layer_type_excludes_the_tree():
    model = make_model()
    model.config.layer_types = ["full_attention", "future_attention"]
    assert list_sharing_methods(model) == ["cache"]


def test_a_model_without_a_cache_takes_the_plain_path():
    engine, error = compare_with_reference(make_model("rwkv"))
    assert "cache" in engine.fallback_reason
    assert error.max() < 1e-3


@pytest.mark.parametrize("batch_tokens", [16, 1024])
@pytest.mark.parametrize("family", ["llama", "falcon_h1", "qwen3_5_text"])
def test_extensions_follow_in_the_order_of_their_requests(family, batch_tokens):
    model = make_family_model(family)
    sequences = create_branching_sequences()
    expected_sequences = list(sequences)

    def request_extensions(indices, _):
        requests = [(index, suffix) for index in indices.tolist() for suffix in ((7,), (7, 8), (9, 8, 7))]
        expected_sequences.extend(sequences[index] + suffix for index, suffix in requests)
        return requests

    engine = Engine(model)
    engine.batch_tokens = batch_tokens
    results = engine.read_log_probabilities(sequences, TOKENS, extend=request_extensions)
    assert len(results) == 4 * len(sequences)
    assert np.allclose(
        results, [compute_next_log_probabilities(model, tokens) for tokens in expected_sequences], atol=1e-3
    )


def test_the_self_check_detects_undeclared_mixing_across_tokens():
    model = make_model()
    model.model.layers[0].register_forward_hook(lambda _, inputs, output: output + output.cumsum(dim=1) / 10)
    engine, error = compare_with_reference(model)
    assert "differ" in engine.fallback_reason
    assert error.max() < 1e-3


def limit_memory(model, max_tokens):
    def raise_out_of_memory(_, inputs):
        if inputs[0].shape[1] > max_tokens:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.model.layers[1].register_forward_pre_hook(raise_out_of_memory)


def test_the_batch_is_halved_until_it_fits():
    engine = Engine(make_model())
    sequences = create_branching_sequences()
    expected = engine.read_log_probabilities(sequences, TOKENS)
    limit_memory(engine.model, 64)
    progress_counts = []
    assert np.allclose(engine.read_log_probabilities(sequences, TOKENS, progress_counts.append), expected, atol=1e-4)
    assert engine.batch_tokens == 64
    assert sum(progress_counts) == pytest.approx(len(sequences))


def test_the_rows_of_a_cache_are_halved_until_they_fit():
    def raise_out_of_memory(_, inputs):
        if len(inputs[0]) > 4:
            raise torch.OutOfMemoryError("CUDA out of memory")

    engine = Engine(make_family_model("lfm2"))
    sequences = create_branching_sequences()
    expected = engine.read_log_probabilities(sequences, TOKENS)
    engine.model.model.layers[1].register_forward_pre_hook(raise_out_of_memory)
    progress_counts = []
    assert np.allclose(engine.read_log_probabilities(sequences, TOKENS, progress_counts.append), expected, atol=1e-4)
    assert (engine.batch_tokens, sum(progress_counts)) == (64, len(sequences))


def test_too_little_memory_for_any_batch_is_a_clear_error():
    engine = Engine(make_model())
    limit_memory(engine.model, 1)
    with pytest.raises(IdeoscopeError, match="Memory ran out"):
        engine.read_log_probabilities(create_branching_sequences(), TOKENS)
