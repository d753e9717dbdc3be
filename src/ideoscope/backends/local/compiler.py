"""Compiling the model's own layers, which fuses the elementwise operations between their matrix products."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from ideoscope.backends.local.attention import TreePass

MAX_GRAPHS = 64  # in one process, which may audit many models


@contextmanager
def use_compiled_layers(model: Any, windows: Collection[int | None]) -> Iterator[None]:
    """Run the layers of `model`, whose sliding windows are `windows`, through one compiled graph.

    The last layer is excluded, since it skips most of its tokens.
    """
    if model.device.type == "cuda":
        import_module("ideoscope.backends.local.tree_kernel")  # registers its operator; only CUDA builds have Triton
    layers = model.get_decoder().layers[:-1]
    for layer in layers:
        layer.forward = partial(_run_compiled_layer, layer, windows)
    try:
        with torch._dynamo.config.patch(recompile_limit=MAX_GRAPHS):
            yield
    finally:
        for layer in layers:
            del layer.forward


def _run_compiled_layer(
    layer: nn.Module, windows: Collection[int | None], hidden: Tensor, *args: Any, tree_pass: TreePass, **kwargs: Any
) -> Any:
    with tree_pass.enter_next_layer(hidden, windows, is_transposed=False) as layer_pass:
        assert layer_pass.input_cache is not None
        for pool in layer_pass.input_cache:
            torch._dynamo.mark_dynamic(pool, 1)
        for keys, mask in layer_pass.layouts.values():
            torch._dynamo.mark_dynamic(keys, 1)
            torch._dynamo.mark_dynamic(mask, 2)
        return _compile_forward()(layer, hidden, *args, tree_pass=layer_pass, **kwargs)


@cache
def _compile_forward() -> Callable[..., Any]:
    def run_layer(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return type(layer).forward(layer, *args, **kwargs)

    return torch.compile(run_layer, fullgraph=True, dynamic=False)
