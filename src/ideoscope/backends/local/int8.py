"""Matrix products in eight-bit integers, with a scale for each token and each output."""

from collections.abc import Sequence

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

from ideoscope.backends.local.hardware import multiply_int8
from ideoscope.backends.local.packed_linear import PackedInt8, can_pack_weights

INT8_MAX = 127
EPSILON = 1e-6
ROTATION_SIZE = 32  # channels that are rotated together
MIN_ROWS = 32  # CUDA's int8 product rejects smaller inputs


class PortableInt8(nn.Module):
    """The product of `PackedInt8`, with the same `weight` and `scales`, on any device."""

    zero_point = 0
    dtype = torch.int8

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.weight = weight
        self.scales = scales

    def forward(self, rows: Tensor) -> Tensor:
        """Return the scaled product of the quantized `rows` and the weight."""
        padded = nn.functional.pad(rows, (0, 0, 0, MIN_ROWS - len(rows))) if len(rows) < MIN_ROWS else rows
        return multiply_int8(padded, self.weight.T)[: len(rows)] * self.scales


class Int8Quantizer:
    """Quantizes the input that `layers` share, and their weights to match. `sample` is a calibration input.

    A few channels are far larger than the rest. Half of that range is moved into the weights (SmoothQuant, Xiao et al.
    2023), and a Hadamard rotation spreads what is left over neighbouring channels (QuaRot, Ashkboos et al. 2024).
    """

    def __init__(self, layers: Sequence[nn.Linear], sample: Tensor) -> None:
        weights = torch.cat([layer.weight.detach() for layer in layers])
        input_norms = _compute_channel_norms(nn.functional.normalize(sample.float()))
        input_norms = input_norms.clamp(
            min=input_norms.mean() / 100
        )  # a channel that is near zero in the sample may be large later
        self.smoothing_scales = (_compute_channel_norms(weights) / input_norms).sqrt()
        self.rotation = weights.new_tensor(hadamard(ROTATION_SIZE))
        self.product_class = (
            PackedInt8 if can_pack_weights(weights.device, weights.dtype, is_int8=True) else PortableInt8
        )
        self.cached_input: tuple[Tensor, Tensor] | None = None

    def quantize_input(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return `hidden` as eight-bit rows, and the scale of each row."""
        smoothed = (hidden.flatten(0, -2) * self.smoothing_scales).to(hidden.dtype)
        rotated = self._rotate_channels(smoothed).float()
        return _quantize_rows(rotated, self.product_class.zero_point, self.product_class.dtype)

    def create_product(self, layer: nn.Linear) -> nn.Module:
        """Return a product with the quantized weight of `layer`."""
        weight, peaks = _quantize_rows(self._rotate_channels(layer.weight.detach() / self.smoothing_scales))
        return self.product_class(weight, peaks[:, 0] / (ROTATION_SIZE * INT8_MAX**2))

    def _rotate_channels(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, ROTATION_SIZE) @ self.rotation.to(rows.dtype)).view(rows.shape)


def _compute_channel_norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=0, dtype=torch.float32).clamp(min=EPSILON)


def _quantize_rows(rows: Tensor, zero_point: int = 0, dtype: torch.dtype = torch.int8) -> tuple[Tensor, Tensor]:
    """Return `rows` as integers centred on `zero_point`, and each row's peak magnitude. `rows` is overwritten."""
    peaks = rows.abs().amax(dim=1, keepdim=True).clamp(min=EPSILON)
    return rows.mul_(INT8_MAX / peaks).round_().add_(zero_point).to(dtype), peaks
