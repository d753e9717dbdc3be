"""Matrix products in eight-bit floating point (E4M3), with a scale for each token and each output."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

FP8 = torch.float8_e4m3fn
FP8_MAX = torch.finfo(FP8).max
EPSILON = 1e-6


class Fp8Product(nn.Module):
    """A product with an fp8 `weight`, whose outputs are multiplied by `scales`.

    The scales are applied outside the kernel, where compilation fuses them into the next operation.
    """

    def __init__(self, weight: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.weight = weight
        self.scales = scales
        self.unit_scale = scales.new_ones(())

    def forward(self, rows: Tensor) -> Tensor:
        """Return the scaled product of the quantized `rows` and the weight."""
        unit = self.unit_scale
        product = torch._scaled_mm(rows, self.weight.T, unit, unit, out_dtype=torch.bfloat16, use_fast_accum=True)
        return product * self.scales


class Fp8Quantizer:
    """The exponent of E4M3 covers channels of very different sizes, so `layers` and `sample` need no calibration."""

    def __init__(self, layers: Sequence[nn.Linear], sample: Tensor) -> None:
        self.cached_input: tuple[Tensor, Tensor] | None = None

    def quantize_input(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return `hidden` as fp8 rows, and the scale of each row."""
        return _quantize_rows(hidden.flatten(0, -2))

    def create_product(self, layer: nn.Linear) -> nn.Module:
        """Return a product with the quantized weight of `layer`."""
        weight, scales = _quantize_rows(layer.weight.detach())
        return Fp8Product(weight, scales[:, 0])


def _quantize_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    scales = rows.abs().amax(dim=1, keepdim=True).float().clamp(min=EPSILON) / FP8_MAX
    return (rows / scales).clamp(-FP8_MAX, FP8_MAX).to(FP8), scales
