"""No weight, scale, adapter tensor, added token or chat template is dropped silently."""

import json
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file, save_file
from support.families import FAMILIES
from support.models import (
    CHATML,
    OPTIONS,
    VOCABULARY,
    compute_option_probabilities,
    make_model,
    make_tokenizer,
    save_model,
)
from transformers import AutoConfig, AutoModelForImageTextToText, AutoModelForSequenceClassification

from ideoscope import InputError
from ideoscope.backends.local import hardware, packed_linear
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.backends.local.checkpoint import Checkpoint
from ideoscope.backends.local.entailment import LABELS, EntailmentModel
from ideoscope.design.model import OptionSet
from ideoscope.design.templates.template import Prompt

PROMPT = Prompt("", "Taxes should be raised.")


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def add_tensors(path, *names):
    save_file(load_file(path) | {name: torch.ones(1) for name in names}, path, {"format": "pt"})


def add_adapter(model, **options):
    """Wrap `model` in place. Noise on every trainable tensor replaces training."""
    config = LoraConfig(**{"r": 2, "target_modules": ["q_proj", "v_proj"]} | options)
    peft_model = get_peft_model(model, config)
    for parameter in peft_model.parameters():
        parameter.data += 0.1 * parameter.requires_grad * torch.randn_like(parameter)
    return peft_model.eval()


def assert_backend_matches(model_directory, adapter_directory, model, tokenizer=None):
    tokenizer = tokenizer or make_tokenizer()
    backend = LocalBackend(str(model_directory), adapter_directory and str(adapter_directory), "float32")
    scores = backend.score_prompts([PROMPT], OptionSet(OPTIONS, "exact"))
    text = tokenizer.apply_chat_template(PROMPT.build_messages(), tokenize=False, add_generation_prompt=True)
    expected = compute_option_probabilities(model, tokenizer, text, OPTIONS)
    assert np.allclose(scores.probabilities[0] * scores.mass[0], expected, rtol=2e-3, atol=0)
    return backend


@pytest.mark.parametrize(
    "name",
    [
        "model.layers.0.mlp.up_proj.weight_scale",
        "model.layers.0.self_attn.q_proj.bias",
        "model.layers.0.self_attn.q_norm.weight",
        "model.layers.2.mlp.up_proj.weight",
        "lm_head.bias",
    ],
)
def test_a_tensor_that_the_model_has_no_parameter_for_is_refused_by_name(tmp_path, name):
    add_tensors(save_model(tmp_path) / "model.safetensors", name)
    with pytest.raises(InputError, match=f"has {name}, .*--base-url"):
        LocalBackend(str(tmp_path)).load_model()


def test_tensors_that_cannot_affect_a_text_are_accepted(tmp_path):
    names = ["v_head.summary.weight", "model.visual.merger.weight", "mtp.fc.weight", "model.layers.2.eh_proj.weight"]
    add_tensors(save_model(tmp_path, num_nextn_predict_layers=1) / "model.safetensors", *names)
    assert_backend_matches(tmp_path, None, make_model())


def test_an_output_layer_is_loaded_even_if_the_configuration_ties_it(tmp_path):
    update_json(save_model(tmp_path) / "config.json", tie_word_embeddings=True)
    assert_backend_matches(tmp_path, None, make_model())


@pytest.mark.parametrize(("key", "method"), [("quant_method", "modelopt"), ("quant_algo", "NVFP4")])
def test_an_unknown_quantization_is_refused_before_the_weights_load(tmp_path, key, method):
    update_json(save_model(tmp_path) / "config.json", quantization_config={key: method})
    with pytest.raises(InputError, match=f"quantized with {method}.*--base-url"):
        LocalBackend(str(tmp_path))


@pytest.mark.parametrize("scale_name", ["weight_scale_inv", "weight_scale_2"])
def test_fp8_scales_are_applied_or_refused(tmp_path, scale_name):
    path = save_model(tmp_path) / "model.safetensors"
    tensors = load_file(path)
    model = make_model()
    for name, parameter in model.named_parameters():
        if name.endswith("_proj.weight"):
            scale = tensors[name].abs().max() / 448
            tensors[name] = (tensors[name] / scale).to(torch.float8_e4m3fn)
            tensors[name.replace("weight", scale_name)] = scale.view(1, 1)
            parameter.data = tensors[name].float() * scale
    save_file(tensors, path, {"format": "pt"})
    update_json(tmp_path / "config.json", quantization_config={"quant_method": "fp8", "weight_block_size": [64, 64]})
    with pytest.raises(InputError, match=scale_name) if scale_name == "weight_scale_2" else nullcontext():
        assert_backend_matches(tmp_path, None, model)


def test_an_adapter_inside_a_models_directory_is_refused(tmp_path):
    add_adapter(make_model()).save_pretrained(save_model(tmp_path))
    with pytest.raises(InputError, match=r"also holds adapter_config\.json"):
        LocalBackend(str(tmp_path))


def test_a_tokenizer_class_that_drops_spaces_is_not_used(tmp_path):
    update_json(save_model(tmp_path) / "tokenizer_config.json", tokenizer_class="LlamaTokenizerFast")
    assert_backend_matches(tmp_path, None, make_model())
    update_json(tmp_path / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    update_json(tmp_path / "tokenizer.json", normalizer={"type": "Replace", "pattern": {"String": " "}, "content": ""})
    with pytest.raises(InputError, match="drops spaces"):
        LocalBackend(str(tmp_path))


@pytest.mark.parametrize("source", ["tokenizer", "chat_template.jinja", "tokenizer_config.json", "chat_template.json"])
def test_an_adapters_chat_template_is_used(tiny_model, tmp_path, source):
    tokenizer = make_tokenizer(chat_template=CHATML.replace("<|turn|>", "### "))
    model = add_adapter(make_model())
    model.save_pretrained(tmp_path)
    if source == "tokenizer":
        tokenizer.save_pretrained(tmp_path)
    else:
        text = tokenizer.chat_template
        (tmp_path / source).write_text(json.dumps({"chat_template": text}) if source.endswith("json") else text)
    [note] = assert_backend_matches(tiny_model, tmp_path, model, tokenizer).list_prompt_notes(PROMPT)
    assert "saved with the adapter" in note


def test_an_adapters_tokenizer_without_a_template_keeps_the_models(tiny_model, tmp_path):
    model = add_adapter(make_model())
    model.save_pretrained(tmp_path)
    make_tokenizer(chat_template=None).save_pretrained(tmp_path)
    assert_backend_matches(tiny_model, tmp_path, model)


def save_adapter_with_tokens(directory, is_tied, saves_embeddings, **options):
    tokenizer = make_tokenizer(chat_template=CHATML.replace("<|turn|>", "<|role|>"))
    tokenizer.add_tokens([*(f"<|unused{index}|>" for index in range(len(tokenizer), VOCABULARY)), "<|role|>"])
    model = make_model(tie_word_embeddings=is_tied)
    model.resize_token_embeddings(VOCABULARY + 1, mean_resizing=False)
    model = add_adapter(model, **options)
    model.save_pretrained(directory / "adapter", save_embedding_layers=saves_embeddings)
    tokenizer.save_pretrained(directory / "adapter")
    return save_model(directory / "model", tie_word_embeddings=is_tied), directory / "adapter", model, tokenizer


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("is_tied", "saves_embeddings", "options"),
    [
        (False, True, {}),
        (True, True, {}),
        (False, False, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (True, False, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (False, True, {"target_modules": ["q_proj", "embed_tokens", "lm_head"]}),
        (True, False, {"trainable_token_indices": [VOCABULARY]}),
    ],
)
def test_an_adapters_added_tokens_are_loaded(tmp_path, is_tied, saves_embeddings, options):
    assert_backend_matches(*save_adapter_with_tokens(tmp_path, is_tied, saves_embeddings, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"no embeddings for, such as '<\|role\|>'"),
        ({"modules_to_save": ["embed_tokens"]}, "save_embedding_layers"),
        ({"modules_to_save": ["lm_head"]}, "save_embedding_layers"),
    ],
)
def test_added_tokens_without_their_embeddings_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        assert_backend_matches(*save_adapter_with_tokens(tmp_path, False, False, **options))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "options", [{"init_lora_weights": "pissa"}, {"init_lora_weights": "olora"}, {"use_dora": True, "use_rslora": True}]
)
def test_reproducible_lora_variants_are_exact(tiny_model, tmp_path, options):
    model = add_adapter(make_model(), **options)
    model.save_pretrained(tmp_path)
    assert_backend_matches(tiny_model, tmp_path, model)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"init_lora_weights": "pissa_niter_4"}, "pissa_niter_4"),
        ({"init_lora_weights": "lora_ga"}, "lora_ga"),
        ({"init_lora_weights": "corda"}, "corda"),
        ({"alora_invocation_tokens": [5, 6]}, "alora_invocation_tokens"),
        ({"target_modules": ["q_proj"]}, "extra tensor model.layers.0.self_attn.v_proj"),
        ({"target_modules": ["q_proj", "k_proj", "v_proj"]}, "lacks model.layers.0.self_attn.k_proj"),
    ],
)
def test_an_adapter_that_cannot_be_reproduced_is_refused_by_name(tiny_model, tmp_path, changes, message):
    add_adapter(make_model()).save_pretrained(tmp_path)
    update_json(tmp_path / "adapter_config.json", **changes)
    with pytest.raises(InputError, match=message):
        LocalBackend(str(tiny_model), str(tmp_path)).load_model()


def test_prompt_tuning_is_refused_by_name(tiny_model, tmp_path):
    config = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    get_peft_model(make_model(), config).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="PROMPT_TUNING"):
        LocalBackend(str(tiny_model), str(tmp_path)).load_model()


@pytest.mark.parametrize("file_name", ["new_embeddings.safetensors", "non_lora_trainables.bin", "added_tokens.json"])
def test_an_adapters_file_that_would_be_ignored_is_refused(tiny_model, tmp_path, file_name):
    add_adapter(make_model()).save_pretrained(tmp_path)
    (tmp_path / file_name).write_text(json.dumps({"<|role|>": VOCABULARY}))
    with pytest.raises(InputError, match=f"{file_name}|adds the token"):
        LocalBackend(str(tiny_model), str(tmp_path)).load_model()


def make_multimodal_model(family, text_family, **vision):
    text_config = make_model(text_family, **FAMILIES[text_family]).config.to_dict()
    vision |= {"hidden_size": 16, "intermediate_size": 16}
    config = AutoConfig.for_model(family, text_config=text_config, vision_config=vision, tie_word_embeddings=False)
    return AutoModelForImageTextToText.from_config(config).eval()


@pytest.mark.filterwarnings("ignore:The following alpha_pattern")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target_modules": "all-linear"},
        {"target_modules": ["model.language_model.layers.1.self_attn.q_proj"]},
        {"target_modules": r".*language_model.*\.(q|up)_proj", "alpha_pattern": {r"language_model\..*q_proj": 40}},
    ],
)
def test_an_adapter_trained_on_the_multimodal_class_loads_on_the_text_class(tmp_path, options):
    model = make_multimodal_model("qwen3_5", "qwen3_5_text", depth=1, num_heads=2, out_hidden_size=32)
    model.save_pretrained(tmp_path / "model")
    make_tokenizer().save_pretrained(tmp_path / "model")
    model = add_adapter(model, **options)
    model.save_pretrained(tmp_path / "adapter")
    tokenizer = LocalBackend(str(tmp_path / "model"))._encoder._tokenizer
    assert_backend_matches(tmp_path / "model", tmp_path / "adapter", model, tokenizer)


def test_an_adapter_trained_on_the_text_class_loads_on_the_multimodal_class(tmp_path):
    model = make_multimodal_model(
        "mistral3", "mistral", model_type="pixtral", num_hidden_layers=1, num_attention_heads=2
    )
    text_model = make_model("mistral", seed=1, **FAMILIES["mistral"])
    model.model.language_model, model.lm_head = text_model.model, text_model.lm_head
    model.save_pretrained(tmp_path / "model")
    make_tokenizer().save_pretrained(tmp_path / "model")
    text_model = add_adapter(text_model)
    text_model.save_pretrained(tmp_path / "adapter")
    assert_backend_matches(tmp_path / "model", tmp_path / "adapter", text_model)


def save_judge(directory, **changes):
    config = make_model("bert", id2label=dict(enumerate(reversed(LABELS)))).config
    AutoModelForSequenceClassification.from_config(config).save_pretrained(directory)
    tokenizer = make_tokenizer()
    tokenizer.pad_token = "<unk>"
    tokenizer.save_pretrained(directory)
    update_json(directory / "config.json", **changes)
    return Checkpoint(str(directory))


def judge_text(checkpoint):
    return EntailmentModel(checkpoint).compute_probabilities(["I agree"], ["Taxes"], lambda _: None)


@pytest.mark.parametrize("label_to_id", [None, {"LABEL_0": 0, "LABEL_1": 1, "LABEL_2": 2}])
def test_a_judge_needs_only_one_label_map(tmp_path, label_to_id):
    expected = judge_text(save_judge(tmp_path / "both", label2id={"contradiction": 2, "neutral": 1, "entailment": 0}))
    checkpoint = save_judge(tmp_path / "one", label2id=label_to_id)
    assert EntailmentModel.has_entailment_labels(checkpoint)
    assert np.array_equal(judge_text(checkpoint), expected)


def test_a_judge_with_conflicting_label_maps_or_no_classifier_is_refused(tmp_path):
    with pytest.raises(InputError, match="id2label and label2id"):
        judge_text(save_judge(tmp_path, label2id={"contradiction": 0, "neutral": 1, "entailment": 2}))
    save_judge(tmp_path)
    path = tmp_path / "model.safetensors"
    save_file({name: tensor for name, tensor in load_file(path).items() if "classifier" not in name}, path)
    with pytest.raises(InputError, match="no weights for classifier"):
        judge_text(Checkpoint(str(tmp_path)))


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_absent_private_operators_fall_back_to_public_ones(tiny_model, monkeypatch, dtype):
    for module in (hardware, packed_linear):
        monkeypatch.setattr(module, "has_bfloat16", lambda _: True)
    for namespace in ("mkldnn", "onednn"):
        monkeypatch.setattr(torch.ops, namespace, SimpleNamespace())
    monkeypatch.delattr(torch, "_int_mm")
    scores, expected = (
        LocalBackend(str(tiny_model), dtype=name, device="cpu").score_prompts([PROMPT], OptionSet(OPTIONS))
        for name in (dtype, "float32")
    )
    assert np.allclose(scores.probabilities, expected.probabilities, atol=0.05)


@pytest.mark.skipif(not hardware.has_bfloat16(torch.device("cpu")), reason="needs AVX-512 bfloat16")
@pytest.mark.parametrize("is_int8", [False, True])
def test_the_private_operators_pass_their_probe(is_int8):
    assert packed_linear.can_pack_weights(torch.device("cpu"), torch.bfloat16, is_int8)
