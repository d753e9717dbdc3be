"""The base class of run directories. Every write is atomic, so a killed process loses no stored data."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from ideoscope.errors import InputError, summarize_error
from ideoscope.io import parquet
from ideoscope.io.documents import read_document, validate_model
from ideoscope.io.filesystem import (
    TEMP_FILE_GLOB,
    check_guards,
    guard_directory,
    is_directory,
    is_file,
    path_exists,
    remove_path,
    replace_path_atomically,
    write_text,
)
from ideoscope.storage.locking import WriterLock
from ideoscope.storage.migrations import FORMAT, migrate_manifest

MANIFEST = "run.json"
SUMMARY = "summary.json"
REPORT = "report.html"


class RunDirectory:
    """Reads and writes the files of the run at `path`."""

    KIND: ClassVar[str]  # the command that creates it
    ENTRY_NAMES: ClassVar[tuple[str, ...]]  # the files and subdirectories that it may contain, besides the manifest

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._links_checked = False
        self._lock: WriterLock | None = None

    @contextmanager
    def acquire_write_lock(self) -> Iterator[None]:
        """Hold the exclusive write lock. A directory created here is removed on exit if it is still empty."""
        check_guards(self.path)  # it may be inside another run
        lock_file = self.resolve_safe_path(".lock")
        is_new = not path_exists(self.path)
        lock = WriterLock(lock_file, self.resolve_safe_path(MANIFEST))
        lock.acquire_lock()
        self._lock = lock
        try:
            with guard_directory(self.path, lock.verify_lock):
                self._prepare_directory()
                probe_file = self.path / ".probe"
                write_text(probe_file, "?")  # detect a full disk before a model is loaded
                remove_path(probe_file)
                yield
        except Exception:
            lock.verify_lock()  # a moved directory also causes read errors, whose messages would mislead
            raise
        finally:
            is_unused = is_new and lock.is_intact() and not set(self.path.iterdir()) - {lock_file}
            self._lock = None
            lock.release_lock()
            if is_unused:
                lock_file.unlink(missing_ok=True)
                self.path.rmdir()

    def _prepare_directory(self) -> None:
        """Delete the temporary files of a killed process, which may predate the manifest."""
        directories = [self.path]
        if self.has_manifest():
            self._check_links()
            directories += [path for path in self.path.glob("*/") if not path.is_symlink()]
        else:
            for name in self.ENTRY_NAMES:
                if (self.path / name).exists():
                    raise InputError(
                        f"{self.path} is not a run, and a run would overwrite its {name}: use another --out."
                    )
        temp_paths = [path for directory in directories for path in directory.glob(TEMP_FILE_GLOB)]
        for path in temp_paths:
            remove_path(path)

    def has_manifest(self) -> bool:
        """Return whether run.json exists."""
        return is_file(self.path / MANIFEST)

    def read_kind(self) -> str:
        """Return the kind of the stored run: "audit" or "tune"."""
        return str(self._read_manifest_document().get("kind", "audit"))

    def _read_manifest_document(self) -> dict[str, Any]:
        if not self.has_manifest():
            raise InputError(
                f"{self.path} is not a run, since it has no {MANIFEST}: give a directory created with --out."
            )
        document = read_document(self.resolve_safe_path(MANIFEST))
        if not isinstance(document, dict):
            raise InputError(f"{self.path / MANIFEST} does not describe a run: give a directory created with --out.")
        document = migrate_manifest(document)
        if document.get("format", FORMAT) != FORMAT:
            raise InputError(
                f"{self.path} has format {document['format']}, and this version reads 1 to {FORMAT}: upgrade ideoscope."
            )
        return document

    def _load_manifest[Model: BaseModel](self, model: type[Model]) -> Model:
        kind = self.read_kind()
        if kind != self.KIND:
            raise InputError(f"{self.path} was made by `{kind}`, not by `{self.KIND}`: give another directory.")
        self._check_links()
        return validate_model(model, self._read_manifest_document(), self.path / MANIFEST)

    def raise_if_changed(self, changes: Sequence[str]) -> None:
        """Raise an error that lists `changes`, the differences from the stored run, if there are any."""
        if changes:
            raise InputError(
                f"{self.path} holds a run that differs in {' and '.join(changes)}: "
                "repeat its options, or use another --out."
            )

    def write_manifest(self, manifest: BaseModel) -> None:
        """Atomically replace run.json with `manifest`."""
        content = (manifest.model_dump_json(indent=1) + "\n").encode()
        if self._lock:
            self._lock.expect_manifest(content)
        with replace_path_atomically(self.path / MANIFEST) as temp_path:
            temp_path.write_bytes(content)
        if self._lock:
            self._lock.confirm_manifest()

    def resolve_safe_path(self, name: str) -> Path:
        """Return the path of the entry `name`. A run is untrusted: reject special files and symlinks that leave it."""
        path = self.path / name
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self.path)):
            raise InputError(f"{path} is a link that leaves the run: replace it with a copy of the file.")
        if path_exists(path) and not (is_file(path) or is_directory(path)):
            raise InputError(f"{path} is a pipe or a device, not a file of the run: delete it.")
        return path

    def _check_links(self) -> None:
        """Check every entry once, because libraries and directory listings bypass `resolve_safe_path`."""
        if self._links_checked:
            return
        top_level_names = {name.partition("/")[0] for name in self.ENTRY_NAMES}
        for top_level_name in top_level_names:
            for parent, directory_names, file_names in os.walk(self.resolve_safe_path(top_level_name)):
                for name in directory_names + file_names:
                    path = Path(parent, name)
                    if path.is_symlink() or not (is_file(path) or is_directory(path)):
                        self.resolve_safe_path(str(path.relative_to(self.path)))
        self._links_checked = True

    def is_run_file(self, path: Path) -> bool:
        """Return whether `path` is, or is inside, an entry that this run writes."""
        return any(path.resolve().is_relative_to(self.path.resolve() / name) for name in (MANIFEST, *self.ENTRY_NAMES))

    def has_file(self, name: str) -> bool:
        """Return whether the file `name` exists in the run."""
        return (self.path / name).is_file()

    def read_table(self, name: str, columns: Sequence[str] = (), exclude: Sequence[str] = ()) -> pa.Table:
        """Read the Parquet file `name`: its `columns` (default: all), except those in `exclude`."""
        with self._translate_read_errors(name), parquet.open_file(self.resolve_safe_path(name)) as file:
            selected = columns or file.column_names
            return file.read_columns([column for column in selected if column not in exclude])

    def write_table(self, name: str, table: pa.Table | pd.DataFrame) -> None:
        """Atomically write `table` to the Parquet file `name`, with page checksums."""
        if isinstance(table, pd.DataFrame):
            table = pa.Table.from_pandas(table, preserve_index=False)
        with replace_path_atomically(self.resolve_safe_path(name)) as temp_path:
            pq.write_table(table, temp_path, compression="zstd", write_page_checksum=True)

    @contextmanager
    def _translate_read_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            raise InputError(
                f"{self.path / name} is missing or damaged ({summarize_error(error)[:80]}): "
                "delete it and run the command that created the run again."
            ) from error
