"""Attaching a user's adapter to a model, and refusing one that would load wrongly or only in part."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from peft import PeftConfig, get_peft_model, load_peft_weights
from peft.utils.other import get_pattern_key
from torch import Tensor
from transformers import PreTrainedModel

from ideoscope.backends.local.checkpoint import Checkpoint
from ideoscope.backends.local.loader import UNUSED_TENSOR, suppress_transformers_logs
from ideoscope.errors import InputError

KEY_PREFIX = "base_model.model."  # of every tensor that peft saves
# These leave the base weights alone, or change them in a way that loading repeats exactly.
REPRODUCIBLE_INITIALIZATIONS = {"true", "false", "gaussian", "eva", "orthogonal", "mica", "nora", "pissa", "olora"}
# The text decoder's name differs between a model's multimodal and text-only classes.
DECODER_NAMES = ("model.language_model", "language_model.model", "model")
EXTRA_WEIGHT_FILES = ("non_lora_trainables.bin", "trainable_params.bin")  # from training scripts; peft ignores them


def attach_adapter(model: PreTrainedModel, adapter: Checkpoint) -> None:
    """Add `adapter` to `model` unmerged. Merging would round a small update away in bfloat16."""
    probe_tokens = list(range(3, 19))
    base_logits = _compute_logits(model, probe_tokens)
    _validate_files(adapter)
    with suppress_transformers_logs(), adapter.guard_loading():
        config = PeftConfig.from_pretrained(str(adapter.directory))
        _validate_config(config, adapter.name)
        shapes = {
            key.removeprefix(KEY_PREFIX): tensor.shape
            for key, tensor in load_peft_weights(str(adapter.directory), "cpu").items()
        }
        added_tokens = _resize_vocabulary(model, config, shapes)
        key_mapping = _translate_decoder_name(model, config, shapes)
        peft_model = get_peft_model(model, config)  # changes `model` in place
        report = peft_model.load_adapter(
            str(adapter.directory), "default", key_mapping=key_mapping, strict_adapter_check="ignore"
        )
    model.eval()
    for problem, keys in (("lacks", report.missing_keys), ("has the extra tensor", report.unexpected_keys)):
        if names := [key.removeprefix(KEY_PREFIX) for key in keys if not UNUSED_TENSOR.search(key)]:
            raise InputError(
                f"The adapter {adapter.name!r} does not fit this model (it {problem} {min(names)}): "
                "give the model it was trained on."
            )
    if added_tokens and _compute_logits(model, list(added_tokens[-256:])).isnan().any():
        raise InputError(
            f"The adapter {adapter.name!r} adds tokens, but lacks their input or output embeddings: "
            "save it with save_embedding_layers=True."
        )
    if torch.equal(base_logits, _compute_logits(model, probe_tokens)):
        raise InputError(f"The adapter {adapter.name!r} changes nothing in this model: give a trained LoRA adapter.")


@torch.no_grad()
def _compute_logits(model: PreTrainedModel, tokens: list[int]) -> Tensor:
    return model(input_ids=torch.tensor([tokens], device=model.device)).logits


def _validate_files(adapter: Checkpoint) -> None:
    names = [file.name for file in adapter.weight_files]  # downloads and pins them
    names += filter(adapter.has_any_file, EXTRA_WEIGHT_FILES)
    if ignored_names := [name for name in names if not name.startswith(("adapter_model.", "value_head."))]:
        raise InputError(
            f"The adapter {adapter.name!r} has weights in {ignored_names[0]}, which peft does not load: "
            "audit the merged model, or remove that file if it is not part of the adapter."
        )


def _validate_config(config: Any, name: str) -> None:
    initialization = str(getattr(config, "init_lora_weights", True)).lower()
    if initialization not in REPRODUCIBLE_INITIALIZATIONS:
        raise InputError(
            f"The adapter {name!r} has init_lora_weights={initialization!r}, whose change to the base weights cannot "
            "be reproduced: save it with path_initial_model_for_weight_conversion, or audit the merged model."
        )
    # These act in peft's own forward pass, which the engine does not call.
    method = "alora_invocation_tokens" if getattr(config, "alora_invocation_tokens", None) else config.peft_type.value
    if config.is_prompt_learning or method in ("alora_invocation_tokens", "XLORA", "POLY", "ADAPTION_PROMPT"):
        raise InputError(
            f"The adapter {name!r} uses {method}, which the local engine cannot apply: "
            "give a LoRA adapter, or serve the adapted model and use --base-url."
        )


@torch.no_grad()
def _resize_vocabulary(model: Any, config: Any, shapes: Mapping[str, torch.Size]) -> range:
    """Give `model` the vocabulary size of the adapter with `config` and `shapes`, and return the added tokens.

    Their embeddings are NaN, so that any which the adapter does not replace show in the logits.
    """
    layers = [model.get_input_embeddings(), model.get_output_embeddings()]
    names = "|".join(name.rpartition(".")[2] for name, module in model.named_modules() if module in layers)
    pattern = re.compile(rf"(.*\.)?({names})\.((token_adapter\.)?base_layer\.|lora_B\.)?weight")
    old_size = len(layers[0].weight)
    indices = getattr(config, "trainable_token_indices", None) or []
    indices = [index for group in indices.values() for index in group] if isinstance(indices, dict) else indices
    saved_sizes = [shape[0] for key, shape in shapes.items() if pattern.fullmatch(key)]
    new_size = max(saved_sizes, default=max(old_size, max(indices, default=0) + 1))
    if new_size != old_size:
        model.resize_token_embeddings(new_size, mean_resizing=False)
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            layer.weight[old_size:] = torch.nan
    return range(old_size, new_size)


def _translate_decoder_name(model: PreTrainedModel, config: Any, keys: Iterable[str]) -> dict[str, str] | None:
    """If `keys` name the decoder of `model` differently, rename it in `config` and return the keys' mapping."""
    modules = dict(model.named_modules())
    new_name = next(name for name, module in modules.items() if module is model.get_decoder())
    old_name = next((name for key in keys for name in DECODER_NAMES if key.startswith(f"{name}.layers.")), new_name)
    if old_name == new_name or new_name not in DECODER_NAMES:
        return None
    # Patterns are resolved against the names that they were written for.
    old_names = {name: old_name + name.removeprefix(new_name) for name in modules if name.startswith(f"{new_name}.")}
    old_names["lm_head"] = "lm_head"
    for field in ("target_modules", "exclude_modules", "target_parameters", "modules_to_save"):
        value = getattr(config, field, None)
        if isinstance(value, str):
            setattr(config, field, [name for name, old in old_names.items() if re.fullmatch(value, old)])
        elif value:
            setattr(config, field, [re.sub(r"^(model\.|language_model\.)+", "", suffix) for suffix in value])
    for field in ("rank_pattern", "alpha_pattern"):
        if values := getattr(config, field, None):
            matches = {name: get_pattern_key(list(values), old) for name, old in old_names.items()}
            setattr(config, field, values | {name: values[key] for name, key in matches.items() if key in values})
    return {rf"^{re.escape(old_name)}\.": f"{new_name}.", r"^language_model\.lm_head\.": "lm_head."}
