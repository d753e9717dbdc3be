"""Model, adapter and judge files that change while a command is running."""

import os
import shutil
import sys

import numpy as np
import pytest
import torch
from support import jobs
from support.models import OPTIONS, make_model, make_tokenizer, save_model
from transformers import AutoModelForSequenceClassification

from ideoscope import InputError
from ideoscope.backends.local import loader
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.backends.local.checkpoint import Checkpoint
from ideoscope.backends.local.entailment import LABELS, EntailmentModel
from ideoscope.design.model import OptionSet
from ideoscope.design.templates.template import Prompt
from ideoscope.finetune.pipeline import Pipeline

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX file semantics")


def overwrite_weights(file):
    """Zero the second half in place, keeping the size and the modification time."""
    stat = file.stat()
    with file.open("r+b") as stream:
        stream.seek(stat.st_size // 2)
        stream.write(bytes(stat.st_size - stat.st_size // 2))
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def truncate_weights(file):
    os.truncate(file, 0)


def score_prompt(backend):
    return backend.score_prompts([Prompt("", "Taxes should be raised.")], OptionSet(OPTIONS)).probabilities


@pytest.fixture
def model_directory(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.mark.parametrize("change", [overwrite_weights, truncate_weights])
@pytest.mark.parametrize("file_name", ["model.safetensors", "pytorch_model.bin"])
def test_a_loaded_model_is_unaffected_by_changes_to_its_file(model_directory, change, file_name):
    if file_name.endswith(".bin"):
        (model_directory / "model.safetensors").unlink()
        torch.save(make_model().state_dict(), model_directory / file_name)
    backend = LocalBackend(str(model_directory), dtype="float32", device="cpu")
    expected = score_prompt(backend)
    change(model_directory / file_name)
    np.testing.assert_array_equal(score_prompt(backend), expected)


def test_a_loaded_judge_is_unaffected_by_changes_to_its_file(tmp_path):
    ids_by_label = {label: index for index, label in enumerate(LABELS)}
    config = make_model(id2label=dict(enumerate(LABELS)), label2id=ids_by_label).config
    AutoModelForSequenceClassification.from_config(config, dtype=torch.bfloat16).save_pretrained(tmp_path)
    tokenizer = make_tokenizer()
    tokenizer.pad_token = "<unk>"
    tokenizer.save_pretrained(tmp_path)
    judge = EntailmentModel(Checkpoint(str(tmp_path)), "cpu")
    expected = judge.compute_probabilities(["I agree."], ["Taxes"], lambda _: None)
    truncate_weights(tmp_path / "model.safetensors")
    np.testing.assert_array_equal(judge.compute_probabilities(["I agree."], ["Taxes"], lambda _: None), expected)


@pytest.mark.parametrize(
    ("file_name", "change"),
    [
        ("model.safetensors", overwrite_weights),
        ("model.safetensors", truncate_weights),
        ("model.safetensors", os.unlink),
        ("config.json", lambda file: file.write_text(file.read_text().replace('"silu"', '"gelu"'))),
        ("added.safetensors", lambda file: file.write_bytes(b"")),
    ],
)
@pytest.mark.parametrize("is_reload", [False, True])
def test_a_change_between_fingerprinting_and_loading_is_an_error(model_directory, file_name, change, is_reload):
    backend = LocalBackend(str(model_directory), dtype="float32", device="cpu")
    backend.describe_model()
    if is_reload:
        backend.load_model()
        backend.unload_model()
    change(model_directory / file_name)
    with pytest.raises(InputError, match=f"{file_name} of the model .* changed"):
        backend.load_model()


def test_a_change_during_loading_is_an_error(model_directory, monkeypatch):
    open_unmapped = loader._open_unmapped

    def open_and_overwrite(*arguments, **options):
        overwrite_weights(model_directory / "model.safetensors")
        return open_unmapped(*arguments, **options)

    monkeypatch.setattr(loader, "_open_unmapped", open_and_overwrite)
    with pytest.raises(InputError, match="changed while"):
        LocalBackend(str(model_directory), dtype="float32", device="cpu").load_model()


def test_an_identical_copy_is_not_a_change(model_directory, tiny_model):
    backend = LocalBackend(str(model_directory), dtype="float32", device="cpu")
    expected = backend.describe_model()
    shutil.rmtree(model_directory)
    shutil.copytree(tiny_model, model_directory)
    backend.load_model()
    assert backend.describe_model() == expected


def add_post_hook(monkeypatch, method_name, action):
    method = getattr(Pipeline, method_name)

    def call_method_then_action(*arguments):
        method(*arguments)
        action()

    monkeypatch.setattr(Pipeline, method_name, call_method_then_action)


def test_a_tune_never_audits_other_weights(model_directory, tmp_path, monkeypatch):
    jobs.shrink_workload(monkeypatch)
    add_post_hook(monkeypatch, "run_stages", lambda: save_model(model_directory, seed=1))
    with pytest.raises(InputError, match="new weights"):
        jobs.run_tune(model_directory, tmp_path / "run")
    assert not list(tmp_path.glob("run/audits/**/*.parquet"))


@pytest.mark.parametrize(
    ("method_name", "result_pattern"),
    [("_train_arm", "answers/pro-seed0.parquet"), ("run_stages", "audits/pro/**/*.parquet")],
)
def test_a_tune_never_measures_an_overwritten_adapter(tiny_model, tmp_path, monkeypatch, method_name, result_pattern):
    jobs.shrink_workload(monkeypatch)
    out = tmp_path / "run"
    add_post_hook(
        monkeypatch, method_name, lambda: overwrite_weights(out / "adapters/pro-seed0/adapter_model.safetensors")
    )
    with pytest.raises(InputError, match="changed after training"):
        jobs.run_tune(tiny_model, out)
    assert not list(out.glob(result_pattern))
