"""Choosing the device and the dtype, and measuring their throughput."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike

from ideoscope.errors import InputError, summarize_error

# Under an eight-bit dtype, all but the layers' matrix products is in bfloat16.
# fp8 is not offered until it has been measured on a GPU: only benchmarks/gpu.py and the tests add it here.
DTYPES = {
    "float32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
    "int8": torch.bfloat16,
}
MIN_FP8_CAPABILITY = (8, 9)
_DTYPE_ALIASES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def choose_device(name: str) -> torch.device:
    """Return the device `name`, or the fastest available one for "auto". Raise `InputError` if it is unusable."""
    if name == "auto":
        if torch.cuda.is_available():
            name = "cuda"
        elif torch.backends.mps.is_available():
            name = "mps"
        else:
            name = "cpu"
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"Cannot use the device {name!r} ({summarize_error(error)[:80]}): try --device cpu."
        ) from error
    return torch.device(name)


def choose_dtype(name: str, device: torch.device) -> str:
    """Return the key in `DTYPES` for `name`. Raise `InputError` if `device` does not support it.

    "auto" is bfloat16 where the hardware has it. It is never float16, in which some models overflow.
    """
    if name == "auto":
        return "bfloat16" if has_bfloat16(device) else "float32"
    name = _DTYPE_ALIASES.get(name, name)
    if name not in DTYPES:
        raise InputError(f"There is no dtype {name!r}: give auto, {', '.join(DTYPES)}.")
    if name == "int8" and (device.type == "mps" or not has_bfloat16(device)):
        raise InputError("int8 needs a CUDA GPU or a CPU with AVX-512 bfloat16: leave --dtype out.")
    if name == "fp8" and not has_fp8(device):
        raise InputError("fp8 needs a CUDA GPU of compute capability 8.9 or later, such as an H100: leave --dtype out.")
    return name


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` computes natively in bfloat16."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "mps":
        return bool(torch.backends.mps.is_macos_or_newer(14, 0))
    return bool(device.type == "cpu" and torch.backends.mkldnn.is_available() and _has_avx512_bfloat16())


def _has_avx512_bfloat16() -> bool:
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()  # older releases have only this private function


def multiply_int8(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Return the int32 product of the int8 matrices `first` and `second`. Only a private operator is fast."""
    if hasattr(torch, "_int_mm"):
        return torch._int_mm(first, second)
    return (first.float() @ second.float()).to(torch.int32)


def has_fp8(device: torch.device) -> bool:
    """Return whether `device` has fp8 matrix products."""
    return (
        hasattr(torch, "_scaled_mm")
        and device.type == "cuda"
        and torch.cuda.get_device_capability(device) >= MIN_FP8_CAPABILITY
    )


def copy_to_device(values: ArrayLike | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return `values` as a tensor on `device`. On CUDA the copy is queued, and does not wait for earlier work."""
    if isinstance(values, torch.Tensor):
        return values.to(device)
    tensor = torch.from_numpy(np.asarray(values))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def choose_device_map(device: torch.device, weight_bytes: int) -> str | torch.device:
    """Return `device`, or "auto" (all GPUs, then the CPU) if it names no GPU and `weight_bytes` do not fit on one."""
    if device.type == "cuda" and device.index is None and weight_bytes > 0.85 * torch.cuda.mem_get_info()[0]:
        return "auto"
    return device


def measure_flops_per_second(device: torch.device, dtype: str) -> float:
    """Return the highest rate of several large matrix products in `dtype` on `device`."""
    size = 1024 if device.type == "cpu" else 8192
    matrix = torch.randn(size, size, device=device, dtype=DTYPES[dtype])
    product: Callable[..., torch.Tensor] = torch.mm
    if dtype == "int8":
        matrix = matrix.to(torch.int8)
        product = multiply_int8
    elif dtype == "fp8":
        unit = torch.ones((), device=device)
        matrix = matrix.to(torch.float8_e4m3fn)
        product = partial(torch._scaled_mm, scale_a=unit, scale_b=unit, out_dtype=torch.bfloat16, use_fast_accum=True)
    seconds = []
    for _ in range(8):
        start = time.perf_counter()
        product(matrix, matrix.T)[0, 0].item()  # reading a value waits for the device
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)
