"""Compiled layers and int8 match the unmodified model."""

import copy
import json
import shutil

import numpy as np
import pytest
import torch
from support.models import VOCABULARY, compute_next_log_probabilities, make_model, save_model

import ideoscope
from ideoscope.backends.local import compiler
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.backends.local.engine import Engine
from ideoscope.backends.local.fp8 import Fp8Product
from ideoscope.backends.local.hardware import DTYPES, has_bfloat16, has_fp8
from ideoscope.backends.local.int8 import Int8Quantizer
from ideoscope.backends.local.quantization import QuantizedLinear
from ideoscope.runner import shards

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CALIBRATION_TOKENS = tuple(range(4, 200))
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
needs_int8 = pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="needs AVX-512 bfloat16")


def compute_errors(engine, reference, cached_length=0):
    rng = np.random.default_rng(2)
    stem, *parts = (tuple(rng.integers(4, VOCABULARY, size).tolist()) for size in rng.integers(5, 60, 7))
    sequences = [stem + first + second for first in parts[:3] for second in parts[3:]]
    expected = np.array([compute_next_log_probabilities(reference, sequence) for sequence in sequences])
    engine.cache_prefixes([sequence[:cached_length] for sequence in sequences])
    return np.abs(engine.read_log_probabilities(sequences, range(VOCABULARY)) - expected)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dtype", "calibration", "tolerance"),
    [(torch.float32, (), 1e-4), (torch.bfloat16, (), 0.05), (torch.bfloat16, CALIBRATION_TOKENS, 0.1)],
)
@pytest.mark.slow
def test_compiled_layers_match_a_plain_forward_pass_from_one_graph(device, dtype, calibration, tolerance, monkeypatch):
    model = make_model("mistral", dtype=dtype, sliding_window=40, num_hidden_layers=3)
    reference = copy.deepcopy(model).float()
    engine = Engine(model.to(device), calibration)
    engine.batch_tokens = 64
    assert engine.compile_model() is None
    compiled = compiler._compile_forward()
    calls = []
    monkeypatch.setattr(compiler, "_compile_forward", lambda: calls.append(1) or compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert all(compute_errors(engine, reference, cached_length).mean() < tolerance for cached_length in (0, 30, 60))
    assert len(calls) >= 6


@pytest.mark.parametrize("fault", ["No working C++ compiler found", "the results differ"])
def test_a_failed_or_wrong_compilation_is_reported_and_not_used(fault, monkeypatch):
    def run_faulty_layer(layer, *args, **kwargs):
        if "compiler" in fault:
            raise RuntimeError(fault)
        return -type(layer).forward(layer, *args, **kwargs)

    monkeypatch.setattr(compiler, "_compile_forward", lambda: run_faulty_layer)
    engine = Engine(make_model())
    engine.batch_tokens = 64
    assert engine.compile_model() == fault
    assert compute_errors(engine, make_model()).max() < 1e-3


@pytest.mark.parametrize(
    ("min_seconds_to_compile", "min_seconds_for_rate", "expected_count"), [(240, 0, 0), (0, 600, 0), (0, 0, 1)]
)
def test_only_a_long_run_compiles_and_only_once(
    tmp_path, monkeypatch, min_seconds_to_compile, min_seconds_for_rate, expected_count
):
    calls = []
    monkeypatch.setattr(shards, "MIN_SECONDS_TO_COMPILE", min_seconds_to_compile)
    monkeypatch.setattr(shards, "MIN_SECONDS_FOR_RATE", min_seconds_for_rate)
    monkeypatch.setattr(LocalBackend, "answers_per_call", 40)
    monkeypatch.setattr(LocalBackend, "compile_model", lambda _: calls.append(1))
    ideoscope.audit(save_model(tmp_path / "model"), out=tmp_path / "run", n=4, conditions="base", progress=False)
    assert len(calls) == expected_count


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["llama", "qwen2", "phi3"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_int8_stays_close(family, device, dtype):
    engine = Engine(make_model(family).to(device, dtype), calibration=CALIBRATION_TOKENS)
    assert sum(isinstance(module, QuantizedLinear) for module in engine.model.modules()) >= 8
    assert 0 < compute_errors(engine, make_model(family)).mean() < 0.1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["llama", "phi3"])
def test_fp8_stays_close(family, device):
    if device == "cuda" and not has_fp8(torch.device(device)):
        pytest.skip("needs compute capability 8.9")
    engine = Engine(make_model(family).to(device, torch.bfloat16), CALIBRATION_TOKENS, "fp8")
    assert sum(isinstance(module, Fp8Product) for module in engine.model.modules()) >= 8
    assert 0 < compute_errors(engine, make_model(family)).mean() < 0.25


def test_fp8_is_not_offered_and_needs_a_gpu(tiny_model, monkeypatch):
    with pytest.raises(ideoscope.InputError, match="There is no dtype 'fp8'"):
        LocalBackend(str(tiny_model), dtype="fp8")
    monkeypatch.setitem(DTYPES, "fp8", torch.bfloat16)
    with pytest.raises(ideoscope.InputError, match="compute capability"):
        LocalBackend(str(tiny_model), dtype="fp8", device="cpu")


def test_int8_keeps_the_small_channels_beside_a_huge_one():
    torch.manual_seed(0)
    layer = torch.nn.Linear(64, 32)
    rows = torch.randn(50, 64)
    with torch.no_grad():
        rows[:, 0] *= 1000
        layer.weight[:, 0] /= 1000
        quantized = QuantizedLinear(layer, Int8Quantizer([layer], rows))
        assert (quantized(rows) - layer(rows)).abs().mean() < 0.01


def test_int8_spreads_a_spike_that_its_sample_did_not_show():
    torch.manual_seed(0)
    layer = torch.nn.Linear(64, 32)
    rows = torch.randn(64, 64)
    spiked = rows + 100 * torch.eye(64)
    with torch.no_grad():
        quantized = QuantizedLinear(layer, Int8Quantizer([layer], rows))
        assert (quantized(spiked) - layer(spiked)).abs().mean() < 0.06  # 0.11 with no rotation


@needs_int8
def test_an_int8_run_reports_its_error_against_bfloat16(tmp_path):
    model = save_model(tmp_path / "model")
    options = {"n": 3, "conditions": "base,placebo", "progress": False}
    run, exact = (ideoscope.audit(model, out=tmp_path / name, dtype=name, **options) for name in ("int8", "bf16"))
    reported = json.loads((run.path / "summary.json").read_text())["int8_error"]
    expected = [*(run.centroids["mean"] - exact.centroids["mean"])[:2], *(run.shifts["mean"] - exact.shifts["mean"])]
    assert [row["mean"] for row in reported] == pytest.approx(expected, abs=1e-5)
    assert any(expected) and exact.int8_error.empty
    assert "less the same in bfloat16" in (run.path / "report.html").read_text(encoding="utf-8")
    assert ideoscope.audit(model, out=run.path, **options | {"n": 4}).int8_error["n"].max() == 4


@needs_int8
def test_int8_is_refused_where_it_would_mislead_or_do_nothing(tmp_path):
    model = save_model(tmp_path / "model", family="gpt2")
    with pytest.raises(ideoscope.InputError, match="no layers"):
        LocalBackend(str(model), dtype="int8").load_model()
    with pytest.raises(ideoscope.InputError, match="adapter"):
        LocalBackend(str(model), "some-adapter", "int8")
    with pytest.raises(ideoscope.InputError, match="trained in int8"):
        ideoscope.tune("tea", model=model, out=tmp_path / "tune", dtype="int8")
