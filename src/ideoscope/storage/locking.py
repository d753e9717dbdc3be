"""The exclusive write lock of a run directory."""

import os
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ideoscope.errors import IdeoscopeError, InputError


class WriterLock:
    """Locks `lock_file`, and detects when it or `manifest_file` is moved or replaced.

    A file lock follows the inode when its directory moves, while writes follow the path. `verify_lock` compares them.
    """

    def __init__(self, lock_file: Path, manifest_file: Path) -> None:
        self._lock_file = lock_file
        self._manifest_file = manifest_file
        self._directory = lock_file.parent
        self._lock = FileLock(lock_file, blocking=False)
        self._expected_manifests: list[bytes | None] = []

    def acquire_lock(self) -> None:
        """Create the directory and lock it. Raise at once if another process holds the lock."""
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            self._lock_stat = self._lock_file.stat()  # the open lock keeps the inode from being reused
            self._expected_manifests = [self._read_manifest()]
        except Timeout as error:
            raise InputError(
                f"Another process is writing to {self._directory}: wait for it, or use another --out."
            ) from error
        except OSError as error:
            raise InputError(
                f"Cannot write to the directory {self._directory} ({error.strerror}): "
                "free some space, or give a writable directory as --out."
            ) from error

    def release_lock(self) -> None:
        """Release the lock, leaving its file."""
        self._lock.release()

    def expect_manifest(self, content: bytes) -> None:
        """Accept `content` as the next manifest. The current one stays valid, in case the write fails."""
        self.verify_lock()
        self._expected_manifests = [self._read_manifest(), content]

    def confirm_manifest(self) -> None:
        """Stop accepting the previous manifest, after it has been replaced."""
        del self._expected_manifests[:-1]

    def is_intact(self) -> bool:
        """Return whether the path still resolves to the locked file and to this writer's manifest."""
        with suppress(OSError):
            is_same_file = os.path.samestat(self._lock_file.stat(), self._lock_stat)
            return is_same_file and self._read_manifest() in self._expected_manifests
        return False

    def verify_lock(self) -> None:
        """Raise unless `is_intact` holds."""
        if not self.is_intact():
            raise IdeoscopeError(
                f"{self._directory} was moved, deleted or replaced while this command was writing to it, so nothing "
                "more was written: run the command again, with the run's current path as --out."
            )

    def _read_manifest(self) -> bytes | None:
        return self._manifest_file.read_bytes() if self._manifest_file.is_file() else None
