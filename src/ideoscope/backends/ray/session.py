"""Starting or joining Ray, and allocating its resources to the replicas."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ideoscope.errors import IdeoscopeError, InputError, summarize_error

LOCAL_ADDRESS = "local"
UNSUPPORTED_PYTHON = (3, 15)  # as in the environment marker of the `ray` extra


@contextmanager
def connect_to_ray(address: str) -> Iterator[Any]:
    """Yield the `ray` module, connected to `address`. An existing connection is reused, and left open."""
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    if address == LOCAL_ADDRESS:  # Ray's switch for listening only on loopback, on any system
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError as error:
        if sys.version_info >= UNSUPPORTED_PYTHON:
            raise InputError(
                "--ray is unavailable because Ray has no build for Python 3.15 or later: "
                'use Python 3.14 with pip install ".[ray]", or leave --ray out.'
            ) from error
        raise InputError('--ray needs Ray: install the extra, with pip install ".[ray]".') from error
    if ray.is_initialized():
        yield ray
        return
    try:
        init_options: dict[str, Any] = {"include_dashboard": False} if address == LOCAL_ADDRESS else {}
        with _keep_sigterm_handler():
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **init_options)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise IdeoscopeError(
            f"Cannot reach Ray at {address} ({summarize_error(error)[:120]}): check that it is running."
        ) from error
    try:
        yield ray
    finally:
        ray.shutdown()


@contextmanager
def _keep_sigterm_handler() -> Iterator[None]:
    """`ray.init` replaces the handler with one that exits with status 15."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def allocate_resources(nodes: list[dict[str, float]], workers: int | None, device: str) -> tuple[int, dict[str, int]]:
    """Return the replica count and each replica's share of `nodes`: one GPU, or an equal number of cores.

    `device` selects GPUs or cores. `workers` defaults to one per GPU, or else to one per node.
    """
    gpu_count = int(sum(node.get("GPU", 0) for node in nodes))
    if device.startswith("cuda") or (device == "auto" and gpu_count):
        workers = workers or gpu_count
        if device not in ("auto", "cuda") or not 0 < workers <= gpu_count:
            raise InputError(f"Ray has {gpu_count} GPUs, and gives each worker one: correct --workers or --device.")
        return workers, {"num_gpus": 1}
    core_counts = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    workers = workers or len(core_counts)
    for cores_per_worker in range(max(core_counts, default=0), 0, -1):
        capacity = sum(core_count // cores_per_worker for core_count in core_counts)
        if capacity >= workers:
            return workers, {"num_cpus": cores_per_worker}
    raise InputError(f"Ray has {sum(core_counts)} cores, too few for {workers} workers: lower --workers.")
