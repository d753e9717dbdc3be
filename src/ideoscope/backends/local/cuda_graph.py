"""Replaying a decode step as a CUDA graph. Launching its kernels from Python takes longer than running them."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from ideoscope.backends.local.checkpoint import is_out_of_memory


def capture_graph(function: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """Return a replay of `function` on `device`, or `function` itself if it reads values on the host.

    `function` must be idempotent, and take its inputs from tensors that the caller updates in place.
    """
    with torch.cuda.device(device):
        if _has_host_sync(function):
            return function
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            output = function()

    def replay_graph() -> Tensor:
        graph.replay()
        return output

    return replay_graph


def _has_host_sync(function: Callable[[], Tensor]) -> bool:
    """Run `function` once, which is also the warm-up that capturing needs, and report whether it waits for the GPU."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        try:
            torch.cuda.set_sync_debug_mode("error")
            function()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            return True
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    return False
