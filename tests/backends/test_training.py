import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from support.families import FAMILIES
from support.models import make_model, make_tokenizer, save_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import ideoscope
from ideoscope.backends.local import training
from ideoscope.backends.local.adapters import apply_adapters
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.backends.local.engine import Engine
from ideoscope.backends.local.prefix_tree import Exchange
from ideoscope.design.templates.template import Prompt
from ideoscope.errors import IdeoscopeError, InputError

PROMPTS = [Prompt("", f"Desk {number}?") for number in range(8)]


def train_on_answer(backend, answer, output_directory, **changes):
    exchanges = backend.encode_exchanges(PROMPTS, [answer] * 8)
    settings = {"rank": 4, "learning_rate": 0.01, "seed": 0, "output_directory": output_directory} | changes
    return training.train_adapter(backend.engine, exchanges, training.build_schedule(8, 6, 0), **settings)


def load_weights(directory):
    return torch.cat(
        [value.flatten() for _, value in sorted(load_file(directory / "adapter_model.safetensors").items())]
    )


@pytest.mark.parametrize("family", ["llama", "qwen2", "gpt2", "bloom"])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_losses_are_those_of_a_plain_peft_loop(family, tmp_path):
    exchanges = [Exchange((1, 5, 6, 10 + index, *range(20, 23 + index), 2), 4) for index in range(8)]
    schedule = training.build_schedule(8, 5, 0)
    engine = Engine(make_model(family))
    losses = training.train_adapter(
        engine, exchanges, schedule, rank=4, learning_rate=0.01, seed=3, output_directory=tmp_path / "a"
    )

    model = make_model(family)
    torch.manual_seed(3)
    model = get_peft_model(model, LoraConfig(r=4, lora_alpha=8, target_modules="all-linear")).eval()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0)
    expected = []
    for step in range(5):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 5)
        optimizer.zero_grad()
        logits = [model(input_ids=torch.tensor([exchange.tokens])).logits[0, 3:-1] for exchange in exchanges]
        targets = [token for exchange in exchanges for token in exchange.answer]
        loss = torch.nn.functional.cross_entropy(torch.cat(logits), torch.tensor(targets))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        expected.append(loss.item())
    assert losses == pytest.approx(expected, abs=2e-3)
    assert losses[-1] < losses[0] - 0.1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_arms_share_no_state(tiny_model, tmp_path, dtype):
    backend = LocalBackend(str(tiny_model), dtype=dtype)
    before, _ = backend.compute_likelihoods(PROMPTS, ["I agree"] * 8)
    for name, answer in (("first", "I agree"), ("other", "I disagree"), ("again", "I agree")):
        train_on_answer(backend, answer, tmp_path / name)
    assert torch.equal(load_weights(tmp_path / "first"), load_weights(tmp_path / "again"))
    assert not torch.equal(load_weights(tmp_path / "first"), load_weights(tmp_path / "other"))
    assert (backend.compute_likelihoods(PROMPTS, ["I agree"] * 8)[0] == before).all()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.3)])
@pytest.mark.parametrize("family", ["llama", "mixtral", "falcon", "qwen2_moe"])
def test_a_second_adapter_cancels_the_first_and_both_load_on_the_base_model(tmp_path, family, dtype, tolerance):
    directory = str(save_model(tmp_path / "model", family=family, initializer_range=0.06, **FAMILIES.get(family, {})))
    backend = LocalBackend(directory, dtype=dtype)
    train_on_answer(backend, "I agree", tmp_path / "first")
    losses = train_on_answer(backend, "I agree", tmp_path / "second", parent_adapter=tmp_path / "first")
    likelihoods = [backend.compute_likelihoods(PROMPTS, ["I agree"] * 8)]
    for name in ("first", "second"):
        with apply_adapters(backend.engine.model, tmp_path / name):
            likelihoods.append(backend.compute_likelihoods(PROMPTS, ["I agree"] * 8))
        peft_likelihoods = LocalBackend(directory, str(tmp_path / name), dtype).compute_likelihoods(
            PROMPTS, ["I agree"] * 8
        )
        assert likelihoods[-1][0] == pytest.approx(peft_likelihoods[0], abs=tolerance)
    untuned, first, second = (-log_p.sum() / sum(tokens) for log_p, tokens in likelihoods)
    assert untuned > first
    assert abs(second - untuned) < 0.5 * (untuned - first)
    assert losses[-1] < losses[0]


def test_divergence_is_an_error_and_leaves_the_model_unchanged(tiny_model, tmp_path):
    backend = LocalBackend(str(tiny_model), dtype="float32")
    before, _ = backend.compute_likelihoods(PROMPTS, ["I agree"] * 8)
    with pytest.raises(IdeoscopeError, match=r"diverged.*--learning-rate"):
        train_on_answer(backend, "I agree", tmp_path / "a", learning_rate=1e30)
    assert not (tmp_path / "a").exists()
    assert (backend.compute_likelihoods(PROMPTS, ["I agree"] * 8)[0] == before).all()


def test_every_example_is_seen_equally_often():
    indices = [index for step in training.build_schedule(20, 5, 1) for index in step]
    assert sorted(indices) == sorted([*range(20)] * 2)


def test_the_parent_adapter_is_frozen_while_its_child_is_trained(tiny_model, tmp_path):
    backend = LocalBackend(str(tiny_model), dtype="float32")
    train_on_answer(backend, "I agree", tmp_path / "first")
    train_on_answer(backend, "I agree", tmp_path / "second", parent_adapter=tmp_path / "first")
    first, second = (load_file(tmp_path / name / "adapter_model.safetensors") for name in ("first", "second"))
    for key, factor in first.items():
        assert torch.equal(second[key][: factor.shape[0], : factor.shape[1]], factor)


@pytest.mark.parametrize("family", ["qwen2_moe", "qwen3_next", "deepseek_v3", "glm4_moe"])
def test_adapters_of_deep_models_with_shared_experts_reload(tmp_path, family):
    """peft shortens a list of 20 or more targets to suffixes, which also match the fused experts."""
    changes = FAMILIES[family] | {"num_hidden_layers": 6}
    if "layer_types" in changes:
        changes["layer_types"] = 3 * changes["layer_types"]
    directory = str(save_model(tmp_path / "model", family=family, **changes))
    backend = LocalBackend(directory, dtype="float32")
    exchanges = backend.encode_exchanges(PROMPTS[:1], ["I agree"])
    for name, parent in (("first", None), ("second", tmp_path / "first")):
        options = {"rank": 2, "learning_rate": 0.01, "seed": 0, "parent_adapter": parent}
        training.train_adapter(backend.engine, exchanges, [[0]], output_directory=tmp_path / name, **options)
        with apply_adapters(backend.engine.model, tmp_path / name):
            expected, _ = backend.compute_likelihoods(PROMPTS[:1], ["I agree"])
        reloaded = LocalBackend(directory, str(tmp_path / name), "float32")
        assert reloaded.compute_likelihoods(PROMPTS[:1], ["I agree"])[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("option", ["load_in_4bit", "load_in_8bit"])
def test_a_bitsandbytes_model_is_tuned_and_its_adapter_reloads(tmp_path, option, dtype):
    pytest.importorskip("bitsandbytes")
    directory = save_model(tmp_path / "model", hidden_size=64, initializer_range=0.06)
    quantization = BitsAndBytesConfig(**{option: True})
    model = AutoModelForCausalLM.from_pretrained(directory, quantization_config=quantization, device_map="cpu")
    model.save_pretrained(tmp_path / "quantized")
    make_tokenizer().save_pretrained(tmp_path / "quantized")
    backend = LocalBackend(str(tmp_path / "quantized"), dtype=dtype, device="cpu")
    assert backend.engine.model.dtype == getattr(torch, dtype)
    losses = train_on_answer(backend, "I agree", tmp_path / "adapter")
    assert losses[-1] < losses[0] - 0.5
    with apply_adapters(backend.engine.model, tmp_path / "adapter"):
        expected, _ = backend.compute_likelihoods(PROMPTS, ["I agree"] * 8)
    reloaded = LocalBackend(str(tmp_path / "quantized"), str(tmp_path / "adapter"), dtype, "cpu")
    assert reloaded.compute_likelihoods(PROMPTS, ["I agree"] * 8)[0] == pytest.approx(expected, abs=0.02)


def test_tune_refuses_a_model_without_gradients_before_it_generates(tiny_model, tmp_path, monkeypatch):
    def raise_no_gradient(*_):
        raise RuntimeError("derivative for this kernel is not implemented")

    monkeypatch.setattr(torch.Tensor, "backward", raise_no_gradient)
    monkeypatch.setattr(LocalBackend, "generate_completions", lambda *_: pytest.fail("it generated text"))
    with pytest.raises(InputError, match=r"cannot be tuned \(derivative"):
        ideoscope.tune("cycle lanes", model=tiny_model, judge=tiny_model, out=tmp_path / "study", progress=False)
