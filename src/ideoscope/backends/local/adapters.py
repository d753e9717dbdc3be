"""Temporary LoRA adapters on a loaded model. The base weights are never modified."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model_state_dict, load_peft_weights
from peft.tuners import lora
from peft.utils import SAFETENSORS_WEIGHTS_NAME
from safetensors.torch import save
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from ideoscope.backends.local.adapter_loader import KEY_PREFIX
from ideoscope.backends.local.packed_linear import PackedLinear
from ideoscope.errors import InputError, summarize_error

ADAPTER_NAME = "default"
SCALE = 2  # lora_alpha over the rank


class _AdaptedProduct(torch.autograd.Function):
    """base(x) + x·downᵀ·upᵀ, with each sum done inside a matrix product and no gradient for the base."""

    @staticmethod
    def forward(context: Any, rows: Tensor, down: Tensor, up: Tensor, base: nn.Linear) -> Tensor:
        low_rank = rows @ down.T
        context.save_for_backward(rows, low_rank, down, up)
        context.base = base
        return base(rows).addmm_(low_rank, up.T)

    @staticmethod
    def backward(context: Any, *outputs: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        rows, low_rank, down, up = context.saved_tensors
        gradient = outputs[0].contiguous()
        low_rank_gradient = gradient @ up
        input_gradient = None
        if context.needs_input_grad[0]:
            base = context.base
            input_gradient = base.transposed[0](gradient) if isinstance(base, PackedLinear) else gradient @ base.weight
            input_gradient.addmm_(low_rank_gradient, down)
        return input_gradient, low_rank_gradient.T @ rows, gradient.T @ low_rank, None


_apply_adapted_product: Any = _AdaptedProduct.apply


class FusedLora(lora.Linear):
    """peft's layer, computing in the model's dtype from float32 adapter weights."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Return the base layer's output for `x` plus that of the adapter."""
        if self.disable_adapters or type(self.base_layer) not in (nn.Linear, PackedLinear):
            return super().forward(x, *args, **kwargs)
        layers: Any = self
        down = layers.lora_A[ADAPTER_NAME].weight
        up = layers.lora_B[ADAPTER_NAME].weight * self.scaling[ADAPTER_NAME]
        rows = _apply_adapted_product(x.reshape(-1, x.shape[-1]), down.to(x.dtype), up.to(x.dtype), self.base_layer)
        return rows.view(*x.shape[:-1], -1)


@contextmanager
def apply_adapters(model: Any, stored_path: Path | None = None, new_rank: int | None = None) -> Iterator[Any]:
    """Yield `model` with the adapter at `stored_path`, if given, and a trainable one of rank `new_rank`, if given.

    Both are one adapter to peft, whose first ranks are frozen. It cannot stack two on models with fused experts.
    """
    if not (stored_path or new_rank):
        yield model
        return
    stored_rank, stored_factors = _read_factors(stored_path) if stored_path else (0, {})
    rank = stored_rank + (new_rank or 0)
    targets = list(stored_factors) or _list_linear_layers(model)
    config = LoraConfig(r=rank, lora_alpha=SCALE * rank, target_modules=targets, task_type="CAUSAL_LM")
    if not getattr(model, "is_quantized", False):  # peft has layers of its own for quantized weights
        config._register_custom_module({nn.Linear: FusedLora})
    peft_model: Any = PeftModel(model, config, ADAPTER_NAME)  # modifies `model` in place
    try:
        if stored_path:
            with _translate_load_errors(stored_path):
                for name, factors in stored_factors.items():
                    _freeze_first_ranks(model.get_submodule(name), *factors)
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(bool(new_rank) and ".lora_" in name)
        yield peft_model.eval()
    finally:
        peft_model.unload()


def save_adapter(peft_model: Any, directory: Path) -> None:
    """Save the adapter of `peft_model` from `apply_adapters` in the new `directory`."""
    directory.mkdir(parents=True)
    weights = get_peft_model_state_dict(peft_model, adapter_name=ADAPTER_NAME, save_embedding_layers=False)
    config = peft_model.peft_config[ADAPTER_NAME]
    # peft shortens the names to suffixes, which it would match to fused experts too when loading.
    config.target_modules = _list_adapted_layers(weights)
    config.save_pretrained(str(directory))
    (directory / SAFETENSORS_WEIGHTS_NAME).write_bytes(save(weights, {"format": "pt"}))


def _list_linear_layers(model: Any) -> list[str]:
    """Return the names of the text decoder's linear layers. Fused expert weights are not layers, so are omitted."""
    layers = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    for module in model.modules():
        if "Router" in type(module).__name__:
            layers -= set(module.modules())
        elif hasattr(module, "A_log") and hasattr(module, "D"):  # Mamba's kernels read these weights directly
            layers -= {getattr(module, name, None) for name in ("out_proj", "dt_proj")}
    return [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear | Conv1D) and layer in layers]


def _list_adapted_layers(weights: dict[str, Tensor]) -> list[str]:
    return sorted({key.removeprefix(KEY_PREFIX).partition(".lora_")[0] for key in weights})


def _read_factors(directory: Path) -> tuple[int, dict[str, tuple[Tensor, Tensor]]]:
    """Return the rank of the adapter in `directory`, and each layer's down and up factors for `SCALE`."""
    with _translate_load_errors(directory):
        config: Any = LoraConfig.from_pretrained(str(directory), local_files_only=True)
        weights = load_peft_weights(str(directory), "cpu", local_files_only=True)
        correction = config.lora_alpha / config.r / SCALE
        return config.r, {
            name: (
                weights[f"{KEY_PREFIX}{name}.lora_A.weight"],
                weights[f"{KEY_PREFIX}{name}.lora_B.weight"] * correction,
            )
            for name in _list_adapted_layers(weights)
        }


def _freeze_first_ranks(layer: Any, down: Tensor, up: Tensor) -> None:
    """Set the first ranks of the adapter in `layer` to the factors `down` and `up`, and zero their gradients."""
    for dimension, (factor, modules) in enumerate([(down, layer.lora_A), (up, layer.lora_B)]):
        weight = modules[ADAPTER_NAME].weight
        indices = torch.arange(len(down), device=weight.device)
        weight.data.index_copy_(dimension, indices, factor.to(weight))
        weight.register_hook(partial(torch.index_fill, dim=dimension, index=indices, value=0))


@contextmanager
def _translate_load_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # safetensors, peft and the hub's client each raise different types
        raise InputError(f"{directory} is damaged ({summarize_error(error)[:80]}): delete it and run again.") from error
