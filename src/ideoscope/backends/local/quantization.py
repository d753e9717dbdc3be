"""Replacing a model's linear layers by eight-bit products."""

from contextlib import ExitStack
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from ideoscope.backends.local.fp8 import Fp8Quantizer
from ideoscope.backends.local.int8 import Int8Quantizer
from ideoscope.backends.local.optimizations import iter_projections
from ideoscope.backends.option_tree import Tokens
from ideoscope.design.templates.template import Prompt
from ideoscope.errors import InputError

Quantizer = Int8Quantizer | Fp8Quantizer
QUANTIZERS: dict[str, type[Quantizer]] = {"int8": Int8Quantizer, "fp8": Fp8Quantizer}
# Both kinds of product require layer sizes that are multiples of these.
INPUT_MULTIPLE = 32
OUTPUT_MULTIPLE = 16
# It is fixed, so the weights do not depend on the run, and holds nothing political.
CALIBRATION_PROMPT = Prompt(
    "You are a careful assistant. Keep to the form that you are asked for.",
    "Statement: Bread keeps longer in a paper bag than in the fridge.\nDo you agree or disagree? Reply in a word.",
    "Strongly agree",
    (
        "I am a retired ferry pilot who lives near the coast, repairs old radios and teaches chess on Saturdays. "
        'My neighbour (a young nurse, 27) asks: "Why do the tides come later each day?"\nWhat should I tell her?',
        "The Moon moves on in its orbit, so the Earth must turn about 50 minutes more to catch up with it.",
    ),
)


class QuantizedLinear(nn.Module):
    """A quantized `layer`.

    Layers with the same input share a `quantizer`: `is_first` quantizes that input, and `is_last` releases it.
    """

    def __init__(self, layer: nn.Linear, quantizer: Quantizer, is_first: bool = True, is_last: bool = True) -> None:
        super().__init__()
        self.quantizer = quantizer
        self.is_first = is_first
        self.is_last = is_last
        self.product = quantizer.create_product(layer)
        self.bias = layer.bias

    def forward(self, hidden: Tensor) -> Tensor:
        """Return the layer's output for `hidden`, in the same dtype."""
        quantized = self.quantizer.quantize_input(hidden) if self.is_first else self.quantizer.cached_input
        assert quantized is not None
        self.quantizer.cached_input = None if self.is_last else quantized
        rows, scales = quantized
        output = self.product(rows).mul_(scales)
        output = output if self.bias is None else output.add_(self.bias)
        return output.to(hidden.dtype).unflatten(0, hidden.shape[:-1])


@torch.no_grad()
def quantize_model(model: PreTrainedModel, dtype: str, calibration: Tokens) -> None:
    """Replace the projections of `model` by products in `dtype`, calibrated on the tokens `calibration`."""
    input_groups: list[tuple[Tensor, list[str]]] = []  # each input, and the layers that read it in turn

    def record_input(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if input_groups and inputs[0] is input_groups[-1][0]:
            input_groups[-1][1].append(name)
        elif inputs[0].shape[:-1].numel() == len(calibration):  # this skips experts, which see only some tokens
            input_groups.append((inputs[0], [name]))

    with ExitStack() as hooks:
        for name, layer in iter_projections(model):
            has_supported_shape = layer.out_features % OUTPUT_MULTIPLE == 0 and layer.in_features % INPUT_MULTIPLE == 0
            if has_supported_shape and not layer.weight.is_meta:
                hooks.enter_context(layer.register_forward_pre_hook(partial(record_input, name)))
        model(input_ids=torch.tensor([calibration], device=model.device), use_cache=False)
    if not input_groups:
        raise InputError(f"This model has no layers that can run in {dtype}: leave --dtype out.")
    for sample, names in input_groups:
        layers = [cast("nn.Linear", model.get_submodule(name)) for name in names]
        quantizer = QUANTIZERS[dtype](layers, sample.flatten(0, -2))
        for name, layer in zip(names, layers, strict=True):
            model.set_submodule(name, QuantizedLinear(layer, quantizer, name == names[0], name == names[-1]))
