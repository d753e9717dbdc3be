"""Atomic writes and the cache directory."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from platformdirs import user_cache_path

from ideoscope.errors import InputError

# Unlike pathlib's methods, these return False for a path that is too long or not accessible.
path_exists = os.path.exists
is_file = os.path.isfile
is_directory = os.path.isdir

TEMP_FILE_GLOB = f".{'?' * 32}.partial"  # matches the temporary paths of `replace_path_atomically`

_guards: ContextVar[tuple[tuple[Path, Callable[[], None]], ...]] = ContextVar("guards", default=())


def get_cache_directory() -> Path:
    """Return $IDEOSCOPE_CACHE, or else the platform's user cache directory."""
    return Path(os.environ.get("IDEOSCOPE_CACHE") or user_cache_path("ideoscope"))


@contextmanager
def guard_directory(directory: Path, check: Callable[[], None]) -> Iterator[None]:
    """Call `check` before this thread writes or removes a path in `directory`. `check` raises to prevent the change."""
    token = _guards.set((*_guards.get(), (directory, check)))
    try:
        yield
    finally:
        _guards.reset(token)


def check_guards(path: Path) -> None:
    """Call the check of each guarded directory that contains `path`."""
    for directory, check in _guards.get():
        if path.is_relative_to(directory):
            check()


@contextmanager
def replace_path_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a flat directory. On success, fsync it and rename it to `path`."""
    temp_path = path.parent / f".{uuid.uuid4().hex}.partial"
    check_guards(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temp_path
        file_paths = temp_path.iterdir() if temp_path.is_dir() else [temp_path]
        for file_path in file_paths:
            with file_path.open("rb+") as file:
                os.fsync(file.fileno())
        check_guards(path)  # if the directory is replaced after this, `temp_path` is not found in the new one
        temp_path.replace(path)
    except OSError as error:
        check_guards(path)
        raise InputError(
            f"Cannot write {path} ({error.strerror or error}): free some space or choose a writable directory."
        ) from error
    finally:
        if path_exists(temp_path):
            _delete_path(temp_path)


def remove_path(path: Path) -> None:
    """Remove the file or directory at `path`. A symbolic link is removed, not followed."""
    check_guards(path)
    _delete_path(path)


def _delete_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with replace_path_atomically(path) as temp_path:
        temp_path.write_text(text, encoding="utf-8")
