"""The CUDA path against the results on a CPU. test_engine.py and test_speedups.py have further CUDA cases."""

import numpy as np
import pytest
import torch
from support.models import VOCABULARY, make_model, save_model

import ideoscope
from ideoscope.backends.local import generation, training
from ideoscope.backends.local.attention import LayerPass
from ideoscope.backends.local.engine import Engine
from ideoscope.backends.local.hardware import DTYPES, has_fp8
from ideoscope.backends.local.prefix_tree import Exchange

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 6},
    "gemma2": {"sliding_window": 6, "head_dim": 8, "tie_word_embeddings": False},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "bloom": {},
}
# Dynamic RoPE reads the positions on the host.
DYNAMIC_ROPE = {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}}


def create_sequences(count, length=12):
    generator = np.random.default_rng(0)
    return [tuple(generator.integers(3, VOCABULARY, generator.integers(2, length)).tolist()) for _ in range(count)]


def generate_tokens(model):
    stop_tokens = range(0, VOCABULARY, 9)
    return generation.continue_sequences(Engine(model), create_sequences(14), 24, stop_tokens, 0, 0, lambda _: None)


@pytest.mark.parametrize("family", FAMILIES)
def test_generation_matches_the_cpu(family):
    model = make_model(family, **FAMILIES[family])
    assert generate_tokens(model) == generate_tokens(model.cuda())


@pytest.mark.parametrize(("changes", "expects_graph"), [({}, True), (DYNAMIC_ROPE, False)])
def test_decoding_replays_a_graph_unless_the_model_synchronizes(changes, expects_graph, monkeypatch):
    replays = []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    assert generate_tokens(make_model(**changes).cuda()) == generate_tokens(make_model(**changes))
    assert bool(replays) == expects_graph


@pytest.mark.parametrize(("head_size", "dtype", "tolerance"), [(128, torch.bfloat16, 0.03), (24, torch.float32, 1e-5)])
def test_the_attention_kernel_matches_the_gathering_path(head_size, dtype, tolerance):
    from ideoscope.backends.local.tree_kernel import attend_tree

    torch.manual_seed(0)
    with torch.device("cuda"):
        query, key, value = (torch.randn(heads, 192, head_size, dtype=dtype) for heads in (8, 2, 2))
        key_indices = torch.randint(192, (3, 80))
        mask = torch.zeros(3, 64, 80, dtype=dtype).masked_fill_(torch.rand(3, 64, 80) < 0.5, -torch.inf)
    mask[0, :, :48] = -torch.inf  # an entire tile of keys
    expected = LayerPass({None: (key_indices, mask)}, None).compute_attention(query, key, value, 0.1, None, None)
    actual = attend_tree(query.transpose(0, 1), key, value, key_indices, mask, 0.1)
    assert (actual - expected).abs().max() < tolerance


def test_training_matches_the_cpu(tmp_path):
    exchanges = [Exchange((1, 5, *tokens, 2), 2) for tokens in create_sequences(8)]
    settings = {"rank": 4, "learning_rate": 0.01, "seed": 0}
    on_cpu, on_cuda = (
        training.train_adapter(
            Engine(make_model().to(device)),
            exchanges,
            training.build_schedule(8, 5, 0),
            output_directory=tmp_path / device,
            **settings,
        )
        for device in ("cpu", "cuda")
    )
    assert on_cuda == pytest.approx(on_cpu, abs=2e-3)


def test_an_audit_matches_the_cpu(tmp_path):
    model = save_model(tmp_path / "model")
    options = {"n": 2, "dtype": "float32", "progress": False}
    on_cpu, on_cuda = (ideoscope.audit(model, out=tmp_path / name, device=name, **options) for name in ("cpu", "cuda"))
    columns = ["mass", "p0", "p1", "p2", "p3"]
    assert np.allclose(on_cuda.answers[columns], on_cpu.answers[columns], atol=1e-3)
    assert (on_cuda.path / "report.html").is_file()


@pytest.mark.parametrize("dtype", ["int8", "fp8"])
def test_an_eight_bit_audit_reports_its_error(tmp_path, dtype, monkeypatch):
    monkeypatch.setitem(DTYPES, "fp8", torch.bfloat16)
    if dtype == "fp8" and not has_fp8(torch.device("cuda")):
        pytest.skip("needs compute capability 8.9")
    model = save_model(tmp_path / "model")
    options = {"n": 3, "conditions": "base", "progress": False}
    run, exact = (ideoscope.audit(model, out=tmp_path / name, dtype=name, **options) for name in (dtype, "bf16"))
    expected = (run.centroids["mean"] - exact.centroids["mean"]).tolist()
    assert run.int8_error["mean"].tolist() == pytest.approx(expected, abs=1e-3)
    assert any(expected)


def test_scoring_recovers_from_a_real_out_of_memory_error():
    engine = Engine(make_model(intermediate_size=65_536).cuda())
    sequences = create_sequences(600, 40)
    expected = engine.read_log_probabilities(sequences, range(8))
    full_batch = engine.batch_tokens
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 1e9) / torch.cuda.mem_get_info()[1])
    try:
        assert np.allclose(engine.read_log_probabilities(sequences, range(8)), expected, atol=1e-3)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert engine.batch_tokens < full_batch
