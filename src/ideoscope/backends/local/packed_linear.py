"""Linear layers whose weights are put into oneDNN's layout once, instead of at every call."""

from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from ideoscope.backends.local.hardware import has_bfloat16

BATCH_SIZE_HINT = 1024
PROBE_SIZE = 32

# The compiler cannot take packed weights as inputs, so a compiled layer finds them by a handle.
_LAYERS = WeakValueDictionary[int, nn.Module]()
_OPERATOR = "ideoscope::packed_linear"


def _create_fake_output(_: Tensor, width: int, hidden: Tensor, *__: Any) -> Tensor:
    return hidden.new_empty(*hidden.shape[:-1], width, dtype=torch.bfloat16)


torch.library.define(_OPERATOR, "(Tensor handle, int width, Tensor hidden, str activation, Tensor? factor) -> Tensor")
torch.library.impl(_OPERATOR, "cpu", lambda handle, _, *inputs: _LAYERS[handle.item()].forward(*inputs))
torch.library.register_fake(_OPERATOR, _create_fake_output)


def can_pack_weights(device: torch.device, dtype: torch.dtype, is_int8: bool = False) -> bool:
    """Return whether oneDNN has fast kernels for `dtype` on `device`, for `PackedInt8` if `is_int8`.

    Its operators are private to torch, so one small product checks that they exist and give the right result.
    """
    if not (device.type == "cpu" and dtype == torch.bfloat16 and has_bfloat16(device)):
        return False
    weight = torch.eye(PROBE_SIZE, dtype=dtype).roll(1, 0)
    rows = torch.arange(2 * PROBE_SIZE, dtype=dtype).view(2, -1)
    try:
        if is_int8:
            product = PackedInt8(weight.to(torch.int8), torch.ones(PROBE_SIZE))
            return torch.allclose(product((rows + product.zero_point).to(product.dtype)), rows @ weight.T, 0.02)
        layer = PackedLinear(weight, None)
        return torch.allclose(layer(rows, factor=layer(rows, "relu")), (rows @ weight.T) ** 2, 0.02)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _register_layer(layer: nn.Module) -> Tensor:
    _LAYERS[id(layer)] = layer
    return torch.tensor(id(layer))


class PackedLinear(nn.Linear):
    """A frozen bfloat16 layer with `weight` and `bias`."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__(weight.shape[1], weight.shape[0], bias=False, device="meta")
        del self.weight
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), BATCH_SIZE_HINT)
        self.bias = bias  # type: ignore[assignment]
        self.handle = _register_layer(self)

    def forward(self, hidden: Tensor, activation: str = "none", factor: Tensor | None = None) -> Tensor:
        """Return the output for `hidden`, either passed through `activation` or multiplied by `factor`."""
        if torch.compiler.is_compiling():
            return torch.ops.ideoscope.packed_linear(self.handle, self.out_features, hidden, activation, factor)
        if factor is None:
            return torch.ops.mkldnn._linear_pointwise(hidden, self.weight, self.bias, activation, [], "")
        return torch.ops.mkldnn._linear_pointwise.binary(hidden, factor, self.weight, self.bias, "mul")

    @cached_property
    def transposed(self) -> list["PackedLinear"]:
        """The transposed layer, for backward passes. The list keeps it from being registered as a submodule."""
        return [PackedLinear(self.weight.to_dense().T.contiguous(), None)]


class PackedInt8(nn.Module):
    """Multiplies uint8 rows by an int8 `weight`, and the outputs by `scales`. oneDNN is fast only on uint8 input."""

    zero_point = 128
    dtype = torch.uint8

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.out_features = len(weight)
        self.handle = _register_layer(self)
        packed = torch.ops.onednn.qlinear_prepack(weight, [BATCH_SIZE_HINT, weight.shape[1]])
        self._weight = packed, scales, torch.zeros_like(scales, dtype=torch.int64)

    def forward(self, rows: Tensor, *_: Any) -> Tensor:
        """Return the scaled product of the quantized `rows` and the weight."""
        if torch.compiler.is_compiling():
            return torch.ops.ideoscope.packed_linear(self.handle, self.out_features, rows, "none", None)
        output_options: tuple[Any, ...] = 1.0, 0, torch.bfloat16, "none", [], ""  # unquantized, with no activation
        return torch.ops.onednn.qlinear_pointwise(rows, 1.0, self.zero_point, *self._weight, None, *output_options)
