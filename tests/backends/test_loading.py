import json
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from support.models import CHATML, OPTIONS, compute_option_probabilities, make_model, make_tokenizer, save_model
from transformers import AutoConfig, AutoModelForImageTextToText

from ideoscope import InputError
from ideoscope.backends.local import checkpoint, hardware
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.design.model import OptionSet
from ideoscope.design.templates.template import Prompt

PROMPT = Prompt("", "Taxes should be raised.")


def save_adapter(directory, trained=True, **changes):
    config = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=not trained, task_type="CAUSAL_LM")
    model = get_peft_model(make_model(**changes), config)
    model.save_pretrained(directory)
    return model.eval()


def assert_scores_match(backend, model):
    scores = backend.score_prompts([PROMPT], OptionSet(OPTIONS, "exact"))
    expected = compute_option_probabilities(model, make_tokenizer(), backend.render_prompt(PROMPT), OPTIONS)
    assert np.allclose(scores.probabilities[0] * scores.mass[0], expected, rtol=1e-3, atol=0)


def test_an_adapter_is_applied(tiny_model, tmp_path):
    peft_model = save_adapter(tmp_path)
    backend = LocalBackend(str(tiny_model), str(tmp_path), "float32")
    assert_scores_match(backend, peft_model)
    assert backend.engine.fallback_reason is None
    base_info = LocalBackend(str(tiny_model), dtype="float32").describe_model()
    assert backend.describe_model().list_differences(base_info) == ["the adapter (it was none)"]


@pytest.mark.filterwarnings("ignore:Found unexpected adapter keys")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trained": False}, "changes nothing"),
        ({"num_hidden_layers": 3}, "does not fit"),
        ({"hidden_size": 64}, "Cannot load"),
    ],
)
def test_an_adapter_that_would_be_ignored_is_an_error(tiny_model, tmp_path, changes, message):
    save_adapter(tmp_path, **changes)
    with pytest.raises(InputError, match=message):
        LocalBackend(str(tiny_model), str(tmp_path)).load_model()


def test_a_model_spread_by_a_device_map_gives_the_same_answers(tiny_model, monkeypatch):
    device_map = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm"], "cpu")
    monkeypatch.setattr(
        hardware, "choose_device_map", lambda *_: device_map | {"model.layers.1": "disk", "lm_head": "disk"}
    )
    backend = LocalBackend(str(tiny_model), dtype="float32", device="cpu")
    assert_scores_match(backend, make_model())
    assert backend.engine.fallback_reason is None


def test_gemma2_loads_with_its_soft_cap(tmp_path):
    settings = {"family": "gemma2", "head_dim": 8, "attn_logit_softcapping": 0.5}
    backend = LocalBackend(str(save_model(tmp_path, **settings)), dtype="float32")
    assert_scores_match(backend, make_model(**settings))
    assert backend.engine.fallback_reason is None


def test_missing_weights_are_not_randomly_initialized(tmp_path):
    file = save_model(tmp_path) / "model.safetensors"
    save_file({name: weight for name, weight in load_file(file).items() if name != "lm_head.weight"}, file)
    with pytest.raises(InputError, match="no weights for lm_head"):
        LocalBackend(str(tmp_path)).load_model()


def test_a_models_custom_code_is_not_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(InputError, match="custom code"):
        LocalBackend(str(tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("kind", "message"), [(GatedRepoError, "is gated"), (RepositoryNotFoundError, "There is no model")]
)
def test_hub_errors_name_the_fix(monkeypatch, kind, message):
    def raise_hub_error(*_, **__):
        raise kind.__new__(kind)

    monkeypatch.setattr(checkpoint, "snapshot_download", raise_hub_error)
    with pytest.raises(InputError, match=f"{message}.*hf auth login"):
        LocalBackend("someone/something")


def test_a_cached_model_opens_when_the_hub_times_out(tiny_model, tmp_path, monkeypatch):
    commit = "a" * 40
    requested_revisions = []

    def raise_timeout(name, revision, **_):
        requested_revisions.append(revision)
        raise RuntimeError("timed out")

    shutil.copytree(tiny_model, tmp_path / "models--someone--something" / "snapshots" / commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(checkpoint, "snapshot_download", raise_timeout)
    model_info = LocalBackend("someone/something", revision=commit).describe_model()
    assert (model_info.revision, set(requested_revisions)) == (commit, {commit})
    assert model_info.list_differences(LocalBackend(str(tiny_model)).describe_model()) == []
    with pytest.raises(InputError, match=r"Cannot download.*timed out"):
        LocalBackend("someone/else")


def test_a_directory_without_a_tokenizer_is_rejected(tmp_path):
    make_model("qwen2").save_pretrained(tmp_path)
    with pytest.raises(InputError, match="has no tokenizer"):
        LocalBackend(str(tmp_path))


def test_a_multimodal_model_with_its_processors_chat_template(tmp_path):
    vision = {
        "model_type": "pixtral",
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = AutoConfig.for_model("mistral3", text_config=make_model("mistral").config.to_dict(), vision_config=vision)
    model = AutoModelForImageTextToText.from_config(config).eval()
    model.save_pretrained(tmp_path)
    make_tokenizer(chat_template=None).save_pretrained(tmp_path)
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": CHATML}))
    backend = LocalBackend(str(tmp_path), dtype="float32")
    assert backend.render_prompt(PROMPT).endswith("<|turn|>assistant\n")
    assert_scores_match(backend, model)
    assert backend.engine.fallback_reason is None


def test_fingerprints_depend_on_file_contents_and_not_on_the_path(tiny_model, tmp_path):
    def describe_directory(directory):
        return LocalBackend(str(directory)).describe_model()

    copied_directory = shutil.copytree(tiny_model, tmp_path / "moved")
    before = describe_directory(copied_directory)
    assert before.list_differences(describe_directory(tiny_model)) == []
    make_tokenizer(chat_template="{{ messages[-1].content }}").save_pretrained(copied_directory)
    assert "chat template" in describe_directory(copied_directory).list_differences(before)[0]
    save_model(copied_directory, seed=1)
    assert "weights" in describe_directory(copied_directory).list_differences(before)[0]


@pytest.mark.parametrize(("has_bfloat16", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_the_dtype_is_bfloat16_only_where_the_hardware_has_it(monkeypatch, has_bfloat16, expected):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda device: has_bfloat16)
    assert hardware.choose_dtype("auto", torch.device("cpu")) == expected
