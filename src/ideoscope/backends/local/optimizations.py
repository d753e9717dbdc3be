"""Changes to a loaded model that improve speed or precision and preserve the function it computes."""

import ctypes
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ideoscope.backends.local.packed_linear import PackedLinear, can_pack_weights

_PROJECTION = re.compile(r".*\.((q|k|v|o|out|qkv|gate|up|gate_up|down)_proj|fc1|fc2)")
_SWIGLU = ("LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP")
_M_TRIM_THRESHOLD = -1  # from malloc.h
_M_MMAP_THRESHOLD = -3


class FusedMlp(nn.Module):
    """The SwiGLU block `mlp`, with its activation and gating fused into the matrix products, without rounding."""

    def __init__(self, mlp: Any) -> None:
        super().__init__()
        self.gate_proj = mlp.gate_proj
        self.up_proj = mlp.up_proj
        self.down_proj = mlp.down_proj

    def forward(self, hidden: Tensor) -> Tensor:
        """Return the block's output for `hidden`."""
        if type(self.gate_proj) is type(self.up_proj) is PackedLinear:  # not under an adapter
            return self.down_proj(self.up_proj(hidden, factor=self.gate_proj(hidden, "swish")))
        return self.down_proj(nn.functional.silu(self.gate_proj(hidden)) * self.up_proj(hidden))


def iter_projections(model: PreTrainedModel) -> Iterator[tuple[str, nn.Linear]]:
    """Yield the attention and MLP `nn.Linear` layers of `model` lazily, so that each is freed when it is replaced."""
    for name in [name for name, _ in model.named_modules() if _PROJECTION.fullmatch(name)]:
        layer = model.get_submodule(name)
        if type(layer) is nn.Linear:
            yield name, layer


def pack_linear_layers(model: PreTrainedModel) -> None:
    """Replace the projections and SwiGLU blocks of `model` by oneDNN versions, if its device and dtype allow."""
    if not can_pack_weights(model.device, model.dtype):
        return
    for name, layer in iter_projections(model):
        model.set_submodule(name, PackedLinear(layer.weight, layer.bias))
    for name, module in list(model.named_modules()):
        if type(module).__name__ in _SWIGLU and model.config.get_text_config().hidden_act == "silu":
            model.set_submodule(name, FusedMlp(module))


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it returns them, and each layer incurs page faults again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, 1 << 30):  # an older glibc rejects this, and then keeps both defaults
            mallopt(_M_TRIM_THRESHOLD, 1 << 30)


@contextmanager
def use_float32_logits(model: PreTrainedModel, tokens: Sequence[int]) -> Iterator[None]:
    """Make `model` compute the logits of `tokens` in float32.

    bfloat16 rounds a logit near 20 to an eighth, and the ties that follow would all go to the first option.
    """
    head = model.get_output_embeddings()
    with ExitStack() as hooks:
        if type(head) is nn.Linear and head.weight.dtype != torch.float32 and not head.weight.is_meta:
            columns = torch.tensor(tokens, device=head.weight.device)
            weight = head.weight[columns].float()
            bias = None if head.bias is None else head.bias[columns].float()

            def recompute_logits(_: nn.Module, inputs: tuple[Tensor, ...], logits: Tensor) -> Tensor:
                logits = logits.float()
                exact_logits = nn.functional.linear(inputs[0].to(weight), weight, bias)
                logits[..., columns.to(logits.device)] = exact_logits.to(logits.device)
                return logits

            hooks.enter_context(head.register_forward_hook(recompute_logits))
        yield


@contextmanager
def restrict_last_mlp(model: PreTrainedModel, rows: Tensor | None) -> Iterator[None]:
    """Run the last MLP of `model` only on `rows`, the tokens whose logits are read. No other output is used."""
    layers = getattr(model.get_decoder(), "layers", [None])
    mlp = getattr(layers[-1], "mlp", None)
    with ExitStack() as hooks:
        if isinstance(mlp, nn.Module) and hasattr(mlp, "down_proj") and rows is not None and len(rows):
            shapes = []

            def select_rows(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
                shapes.append(inputs[0].shape)
                return inputs[0][:, rows]

            def scatter_rows(_: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
                return output.new_zeros(shapes.pop()).index_copy_(1, rows.to(output.device), output)

            hooks.enter_context(mlp.register_forward_pre_hook(select_rows))
            hooks.enter_context(mlp.register_forward_hook(scatter_rows))
        yield
