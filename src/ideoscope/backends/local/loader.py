"""Loading weights, and refusing those that would be silently wrong."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from huggingface_hub.utils.tqdm import disable_progress_bars
from safetensors import safe_open
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.quantizers.auto import AutoHfQuantizer
from transformers.utils import logging

from ideoscope.backends.local.checkpoint import CONFIG_FILES, Checkpoint
from ideoscope.backends.local.hardware import DTYPES
from ideoscope.errors import InputError

# Tensors that cannot affect the next token after a text: other modalities, training heads and old constant buffers.
UNUSED_TENSOR = re.compile(
    r"(^|\.)(visual|(vision|audio)_\w+|embed_(vision|audio)|multi_modal_projector|mtp\w*|v_head|pooler)\."
    r"|\.(masked_bias|(attn|attention)\.bias|causal_mask|inv_freq|position_ids|version)$"
)


@contextmanager
def suppress_transformers_logs() -> Iterator[None]:
    """Suppress transformers' progress bars and loading reports, which would interleave with ideoscope's."""
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with disable_progress_bars():
            yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


def load_config(checkpoint: Checkpoint) -> PreTrainedConfig:
    """Return the configuration of `checkpoint`, unless transformers would misread the weights that it describes."""
    if checkpoint.has_any_file(CONFIG_FILES["adapter"]):  # transformers would apply it with none of our checks
        raise InputError(
            f"The model {checkpoint.name!r} also holds {CONFIG_FILES['adapter']}: move the adapter's files to a "
            "directory for --adapter, or delete them if the adapter is already merged."
        )
    with suppress_transformers_logs(), checkpoint.guard_loading() as source:
        config = AutoConfig.from_pretrained(**source)
        for section in (config, config.get_text_config()):
            quantization = getattr(section, "quantization_config", None)
            if quantization and not _is_quantization_supported(quantization):
                method = quantization.get("quant_method") or quantization.get("quant_algo") or "an unnamed method"
                raise InputError(
                    f"The model {checkpoint.name!r} is quantized with {method}, which transformers cannot load: "
                    "serve it and use --base-url, or give the unquantized model."
                )
    return config


def _is_quantization_supported(quantization: dict[str, Any]) -> bool:
    try:
        return AutoHfQuantizer.supports_quant_method(quantization)
    except ValueError:  # it names no method
        return False


def select_model_class(config: PreTrainedConfig) -> Any:
    """Return the auto class for `config`. Some chat models exist only with an image encoder attached."""
    is_multimodal = type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING and config.get_text_config() is not config
    return AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM


def load_pretrained(auto_class: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    """Load `checkpoint` through `auto_class` with `options`. Every tensor must have its counterpart.

    The weights are copied: memory-mapped ones would follow an overwritten file and crash on a truncated one.
    """
    is_safetensors = checkpoint.weight_files[0].suffix == ".safetensors"
    # transformers has no option for pread, and its `disable_mmap` holds each file in memory twice.
    with (
        suppress_transformers_logs(),
        checkpoint.guard_loading() as source,
        patch("transformers.modeling_utils.safe_open", _open_unmapped),
    ):
        model, report = auto_class.from_pretrained(**source, **options, output_loading_info=True)
        if not is_safetensors:
            _copy_mapped_tensors(model)
    _validate_loaded_keys(checkpoint, model.config.get_text_config(), report)
    device_by_module = getattr(model, "hf_device_map", None) or {}
    if "disk" in device_by_module.values():  # those layers are read in every pass
        model.register_forward_hook(lambda *_: checkpoint.verify_unchanged())
    return model


def _validate_loaded_keys(checkpoint: Checkpoint, config: PreTrainedConfig, report: dict[str, Any]) -> None:
    """transformers fills missing weights with random numbers, and drops tensors that it has no parameter for."""
    if report["missing_keys"]:
        raise InputError(
            f"The model {checkpoint.name!r} has no weights for {min(report['missing_keys'])}: "
            "give a complete checkpoint, with its output layer."
        )
    # Layers that predict several tokens ahead are stored after the last one.
    draft_count = getattr(config, "num_nextn_predict_layers", None) or 0
    draft_layers = [f"layers.{config.num_hidden_layers + index}." for index in range(draft_count)]
    dropped_keys = [
        key
        for key in report["unexpected_keys"]
        if not (UNUSED_TENSOR.search(key) or any(layer in key for layer in draft_layers))
    ]
    if dropped_keys:
        raise InputError(
            f"The model {checkpoint.name!r} has {min(dropped_keys)}, which transformers would ignore: if it is "
            "quantized, serve it and use --base-url; otherwise give the config.json that matches its weights."
        )


def _open_unmapped(*arguments: Any, **options: Any) -> Any:
    return safe_open(*arguments, **options | {"backend": "pread"})


def _copy_mapped_tensors(model: PreTrainedModel) -> None:
    """Copy the tensors of `model` one at a time. The mapped pages are page cache, which the kernel can evict."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.device.type == "cpu":
            tensor.data = tensor.data.clone()


def load_model(checkpoint: Checkpoint, config: PreTrainedConfig, dtype: str, device_map: Any) -> PreTrainedModel:
    """Load the text generator in `checkpoint`, described by `config`, in `dtype` onto `device_map`."""
    softcap = getattr(config.get_text_config(), "attn_logit_softcapping", None)  # which the default attention lacks
    model = load_pretrained(
        select_model_class(config),
        checkpoint,
        dtype=DTYPES[dtype],
        device_map=device_map,
        attn_implementation="eager" if softcap else None,
    )
    if getattr(model, "is_quantized", False):
        _cast_unquantized_weights(model)
    return model.eval()


def _cast_unquantized_weights(model: Any) -> None:
    """Give the embeddings and norms of a quantized `model` its dtype. Some quantizers keep the checkpoint's."""
    float32_names = getattr(model, "_keep_in_fp32_modules_strict", None) or ()
    for name, parameter in model.named_parameters():
        is_unquantized = name.endswith(".weight") and parameter.dtype in DTYPES.values()
        if is_unquantized and type(parameter) is torch.nn.Parameter and not any(part in name for part in float32_names):
            parameter.data = parameter.data.to(model.config.dtype)
