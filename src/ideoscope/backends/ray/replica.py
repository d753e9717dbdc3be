"""The Ray actor that holds one copy of the model."""

import shutil
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ideoscope.backends.hub import export_fallback_notes
from ideoscope.backends.local.checkpoint import Checkpoint
from ideoscope.errors import InputError
from ideoscope.io.filesystem import get_cache_directory, is_directory


class Replica:
    """Wraps a LocalBackend, and receives the checkpoints that its node lacks."""

    def get_version(self) -> str:
        """Return the version of ideoscope on this node."""
        return version("ideoscope")

    def find_checkpoint(self, directory: str, kind: str, fingerprint: str) -> str | None:
        """Return this node's path of the `kind` checkpoint with `fingerprint`: `directory`, a cached copy, or None."""
        for path in (directory, str(_get_copies_directory() / fingerprint)):
            with suppress(InputError):
                if is_directory(path) and Checkpoint(path, kind).compute_fingerprint() == fingerprint:
                    return path
        return None

    def begin_copy(self) -> None:
        """Create the temporary directory for an incoming checkpoint."""
        _get_copies_directory().mkdir(parents=True, exist_ok=True)
        self._temp_directory = Path(tempfile.mkdtemp(".partial", dir=_get_copies_directory()))

    def append_chunk(self, name: str, chunk: bytes) -> None:
        """Append `chunk` to the file `name` of the incoming checkpoint."""
        with (self._temp_directory / name).open("ab") as file:
            file.write(chunk)

    def finish_copy(self, fingerprint: str) -> str:
        """Move the incoming checkpoint into the cache under `fingerprint`, and return its path."""
        destination = _get_copies_directory() / fingerprint
        try:
            self._temp_directory.rename(destination)
        except OSError:  # another replica on this node finished first
            shutil.rmtree(self._temp_directory)
        return str(destination)

    def create_backend(self, *arguments: Any) -> dict[str, str]:
        """Create the LocalBackend from `arguments`, and return this node's hub fallback notes."""
        from ideoscope.backends.local.backend import LocalBackend

        self._backend = LocalBackend(*arguments)
        return export_fallback_notes()

    def call_backend(self, name: str, *arguments: Any) -> Any:
        """Call the backend's method `name` with `arguments`, or return its attribute `name`."""
        attribute = getattr(self._backend, name)
        return attribute(*arguments) if callable(attribute) else attribute


def _get_copies_directory() -> Path:
    return get_cache_directory() / "checkpoints"
