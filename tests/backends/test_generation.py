import numpy as np
import pytest
import torch
from support.families import CACHE_FAMILIES, TREE_FAMILIES
from support.models import compute_next_log_probabilities, make_model

from ideoscope.backends.local.backend import LocalBackend
from ideoscope.backends.local.engine import Engine
from ideoscope.backends.local.generation import continue_sequences
from ideoscope.backends.local.likelihood import compute_log_likelihoods
from ideoscope.backends.local.prefix_tree import Exchange
from ideoscope.design.templates.template import Prompt
from ideoscope.errors import InputError

FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 6},
    "gemma2": {"sliding_window": 6, "head_dim": 8, "tie_word_embeddings": False},
    "qwen3": {"head_dim": 8},
    "gpt_oss": TREE_FAMILIES["gpt_oss"],
    "qwen3_5_text": CACHE_FAMILIES["qwen3_5_text"],
    "falcon_h1": CACHE_FAMILIES["falcon_h1"],
    "rwkv": {},  # the plain path
}
STOP_TOKENS = range(0, 400, 9)


def create_sequences():
    rng = np.random.default_rng(0)
    stem = rng.integers(3, 400, 9).tolist()
    return [(*stem[: rng.integers(9)], *rng.integers(3, 400, rng.integers(1, 6)).tolist()) for _ in range(14)]


def generate_tokens(engine, temperature=0.0, seed=0, prompts=None):
    return continue_sequences(engine, prompts or create_sequences(), 12, STOP_TOKENS, temperature, seed, lambda _: None)


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_text_is_that_of_plain_forward_passes(family):
    model = make_model(family, **FAMILIES[family])
    expected = []
    for prompt in create_sequences():
        new_tokens = []
        while len(new_tokens) < 12 and not (new_tokens and new_tokens[-1] in STOP_TOKENS):
            new_tokens.append(int(compute_next_log_probabilities(model, [*prompt, *new_tokens]).argmax()))
        expected.append(tuple(new_tokens))
    engine = Engine(model)
    assert (engine.fallback_reason is not None) == (family == "rwkv")
    assert generate_tokens(engine) == expected
    assert len(set(map(len, expected))) > 1  # rows do finish at different times


@pytest.mark.parametrize("family", FAMILIES)
def test_likelihoods_are_those_of_plain_forward_passes(family):
    model = make_model(family, **FAMILIES[family])
    exchanges = [Exchange((*tokens, 7, 8, 2), max(1, len(tokens) - 2)) for tokens in create_sequences()]
    expected = [
        sum(compute_next_log_probabilities(model, tokens[:index])[tokens[index]] for index in range(start, len(tokens)))
        for tokens, start in exchanges
    ]
    assert compute_log_likelihoods(Engine(model), exchanges) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", ["llama", "falcon_h1"])
def test_samples_depend_on_the_seed_and_not_on_the_batches(family):
    engine = Engine(make_model(family, **FAMILIES[family]))
    expected = generate_tokens(engine, 0.8)
    engine.batch_tokens = 4
    assert generate_tokens(engine, 0.8) == expected != generate_tokens(engine, 0.8, seed=1)


def test_samples_follow_the_model():
    model = make_model()
    first_tokens = [new_tokens[0] for new_tokens in generate_tokens(Engine(model), 1.0, prompts=[(5, 6, 7)] * 2000)]
    top_k = torch.tensor(compute_next_log_probabilities(model, [5, 6, 7])).topk(40)
    frequencies = np.bincount(first_tokens, minlength=400)[top_k.indices] / 2000
    assert frequencies == pytest.approx(top_k.values.softmax(0).numpy(), abs=0.025)


def test_a_reply_continues_its_prefill_and_must_fit_the_context(tiny_model):
    backend = LocalBackend(str(tiny_model), dtype="float32")
    [reply] = backend.generate_completions([Prompt("", "Agree?", "1.")], 5)
    assert reply.text.startswith("1.")
    assert len(reply.text) > 2
    assert reply.tokens == 5 or reply.finished
    with pytest.raises(InputError, match="context"):
        backend.generate_completions([Prompt("", "Agree?")], 510)


def test_only_the_answer_and_its_end_of_turn_are_targets_and_there_is_one_bos(tiny_model):
    backend = LocalBackend(str(tiny_model), dtype="float32")
    [exchange] = backend.encode_exchanges([Prompt("", "Agree? <|end|>")], ["I agree <s>"])
    decode = backend._encoder._tokenizer.decode
    assert decode(exchange.answer) == "I agree <s><|end|>"
    assert (exchange.tokens.count(1), exchange.answer.count(2)) == (1, 1)
