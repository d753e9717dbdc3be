"""Rendering Vega-Lite specifications. This file also runs as a script, so it imports nothing from ideoscope.

The renderer's JavaScript engine reserves many gigabytes of address space, and aborts the process if it cannot.
Under a memory limit it therefore runs in a child process.
"""

import pickle
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import vl_convert

TIMEOUT_SECONDS = 600

RenderJob = tuple[dict[str, Any], str]  # a specification, and "png", "pdf" or "svg"


class RendererCrashError(Exception):
    """The child process ended without a result."""


def render_charts(jobs: Sequence[RenderJob]) -> list[bytes | ValueError]:
    """Return the file content for each of `jobs`, or the error if its specification is invalid."""
    limit = describe_memory_limit()
    if not (limit and jobs):
        return [_render_chart(*job) for job in jobs]
    try:
        child = subprocess.run(
            [sys.executable, "-P", __file__],
            input=pickle.dumps(list(jobs)),
            capture_output=True,
            check=True,
            timeout=TIMEOUT_SECONDS,
        )
    except (subprocess.SubprocessError, OSError) as error:
        raise RendererCrashError(f"the renderer cannot run under {limit}") from error
    return pickle.loads(child.stdout)


def describe_memory_limit() -> str | None:
    """Describe the memory limit of this process, or return None if it has none."""
    if sys.platform == "win32":
        return None
    import resource

    for resource_id, description in (
        (resource.RLIMIT_AS, "the address space limit (ulimit -v)"),
        (resource.RLIMIT_DATA, "the data memory limit (ulimit -d)"),
    ):
        limit, _ = resource.getrlimit(resource_id)
        if limit != resource.RLIM_INFINITY:
            return f"{description} of {limit / 2**30:.1f} GiB"
    return None


def _render_chart(spec: dict[str, Any], image_format: str) -> bytes | ValueError:
    try:
        if image_format == "png":
            return vl_convert.vegalite_to_png(spec, scale=2, allowed_base_urls=[])
        if image_format == "pdf":
            return vl_convert.vegalite_to_pdf(spec, allowed_base_urls=[])
        return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).encode()
    except ValueError as error:
        return error


def _run_child() -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort is expected, and needs no core dump
    pickle.dump([_render_chart(*job) for job in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)


if __name__ == "__main__":
    _run_child()
