"""Finding, checking and fingerprinting a model's files. Code that comes with a model is never run."""

import hashlib
import json
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars

from ideoscope.backends.hub import find_fallback_commit, is_fallback
from ideoscope.errors import IdeoscopeError, InputError, summarize_error
from ideoscope.io.filesystem import get_cache_directory, is_directory, is_file, write_text

CONFIG_FILES = {"model": "config.json", "adapter": "adapter_config.json"}
VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json")
# The files other than weights that affect an answer.
SETTINGS_FILES = sorted(
    [
        *CONFIG_FILES.values(),
        *VOCABULARY_FILES,
        *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"),
        *("chat_template.jinja", "chat_template.json"),
    ]
)
IGNORE_PATTERNS = ["*/*", "consolidated*"]  # other formats of the same weights
MIN_BYTES_TO_CACHE_DIGEST = 100_000_000


class FileState(NamedTuple):
    """A write changes `ctime_ns`, even if it keeps the size and restores the modification time."""

    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int


class Checkpoint:
    """A model or an adapter, named by its directory or its hub name. Weights are fetched only when first needed.

    Each file is pinned when it is first listed, and `guard_loading` raises if it has changed since.
    """

    def __init__(self, name: str, kind: str | None = "model", revision: str | None = None) -> None:
        """Open `name` at `revision`. `kind` is "model", "adapter", or None to infer it from the files."""
        self.name = name
        self.kind = kind or "model"
        self._is_local = is_directory(name)
        self.revision = None if self._is_local else revision
        if not (self._is_local or revision):
            self.revision = find_fallback_commit(name, CONFIG_FILES[self.kind])
        self._states: dict[Path, FileState | None] = {}
        self._digests: dict[Path, str] = {}
        self._weights_pattern: str | None = None
        self.directory = self._fetch_files(SETTINGS_FILES)
        if not self._is_local:
            self.revision = self.directory.name  # the commit, so that all files come from one
        is_adapter = self.has_any_file(CONFIG_FILES["adapter"])
        kind = kind or ("adapter" if is_adapter else "model")
        self.kind = kind
        if not self.has_any_file(CONFIG_FILES[kind]):
            remedy = "pass it as --adapter, with its base model" if is_adapter else "name one saved by save_pretrained"
            raise InputError(f"The {kind} {name!r} has no {CONFIG_FILES[kind]}: {remedy}.")
        self._states = self._read_states()
        self.hash_settings()  # with digests, an identical copy of a file is not a change

    def has_any_file(self, *names: str) -> bool:
        """Return whether the checkpoint has a file with one of `names`."""
        return any(is_file(self.directory / name) for name in names)

    @cached_property
    def weight_files(self) -> list[Path]:
        """The weight files. The first access downloads and pins them."""
        for pattern in ("*.safetensors", "*model*.bin"):
            self._fetch_files([pattern, f"{pattern}.index.json"])
            if files := self._list_weight_files(pattern):
                self._weights_pattern = pattern
                for file in (*files, *self._list_index_files()):
                    self._states[file] = _read_state(file)
                self._hash_files(self._list_index_files())
                return files
        raise InputError(
            f"The {self.kind} {self.name!r} has no weights here: add its .safetensors files, or go online."
        )

    def hash_weights(self) -> str:
        """Return one digest of the weight files."""
        return self._hash_files(self.weight_files)

    def hash_settings(self) -> str:
        """Return one digest of the configuration and tokenizer files."""
        return self._hash_files(self._list_settings_files())

    def compute_fingerprint(self) -> str:
        """Return one digest of all files in `list_files`."""
        return self._hash_files(self.list_files())

    def list_files(self) -> list[Path]:
        """Return every file that loading reads."""
        return [*self._list_settings_files(), *self.weight_files, *self._list_index_files()]

    def _list_settings_files(self) -> list[Path]:
        return [self.directory / name for name in SETTINGS_FILES if self.has_any_file(name)]

    def _list_weight_files(self, pattern: str) -> list[Path]:
        matches = self.directory.glob(pattern)
        return sorted(file for file in matches if is_file(file) and not file.name.startswith("consolidated"))

    def _list_index_files(self) -> list[Path]:
        return sorted(self.directory.glob("*.index.json"))

    def _read_states(self) -> dict[Path, FileState | None]:
        files = self._list_settings_files()
        if self._weights_pattern:
            files += [*self._list_weight_files(self._weights_pattern), *self._list_index_files()]
        return {file: _read_state(file) for file in files}

    def verify_unchanged(self) -> None:
        """Raise if a pinned file was changed, added or removed. A file with a new state but the same digest passes."""
        states = self._read_states()
        for file in sorted(states.keys() | self._states.keys()):
            if states.get(file) == self._states.get(file):
                continue
            is_comparable = states.get(file) and file in self._digests
            if not (is_comparable and _compute_sha256(file) == self._digests[file]):
                raise self._make_change_error(file)
        self._states = states

    def _verify_file_states(self) -> None:
        """After a read, a digest proves nothing: the file may have been changed and restored during it."""
        states = self._read_states()
        for file in sorted(states.keys() | self._states.keys()):
            if states.get(file) != self._states.get(file):
                raise self._make_change_error(file)

    def _make_change_error(self, file: Path) -> InputError:
        return InputError(
            f"{file.name} of the {self.kind} {self.name!r} changed while this command was running: "
            "restore it and run again, or use another --out for the new weights."
        )

    @contextmanager
    def guard_loading(self) -> Iterator[dict[str, Any]]:
        """Yield the arguments for `from_pretrained`, and translate its exceptions into one-line errors."""
        try:
            self.verify_unchanged()
            try:
                yield {"pretrained_model_name_or_path": self.directory, "trust_remote_code": False}
            except Exception:
                self._verify_file_states()  # a changed file is the more probable cause
                raise
            self._verify_file_states()
        except IdeoscopeError:
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise IdeoscopeError(
                    f"{self.name} does not fit in memory: free some, or use a smaller dtype."
                ) from error
            remedy = "check that its files are complete and that transformers supports it as a text generator"
            if isinstance(error, ImportError):  # most quantized formats need a package of their own
                remedy = "install that package, or serve the model and use --base-url"
            raise InputError(
                f"Cannot load the {self.kind} {self.name!r} ({summarize_error(error)[:200]}): {remedy}."
            ) from error

    def _hash_files(self, files: list[Path]) -> str:
        unhashed = [file for file in files if file not in self._digests]
        with self.guard_loading(), ThreadPoolExecutor() as pool:
            digests = list(pool.map(_compute_sha256, unhashed))
        self._digests.update(zip(unhashed, digests, strict=True))
        return hashlib.sha256(" ".join(self._digests[file] for file in files).encode()).hexdigest()

    def _fetch_files(self, patterns: Sequence[str]) -> Path:
        if self._is_local:
            return Path(self.name)
        download_options: dict[str, Any] = {"allow_patterns": list(patterns), "ignore_patterns": IGNORE_PATTERNS}
        download_options["local_files_only"] = is_fallback(
            self.name, self.revision
        )  # or each call retries for half a minute
        try:
            with nullcontext() if sys.stderr.isatty() else disable_progress_bars():
                return Path(snapshot_download(self.name, revision=self.revision, **download_options))
        except Exception as error:  # the hub's client passes its HTTP library's errors on as they are
            with suppress(HFValidationError):  # the cached files may suffice; loading verifies that
                cached_path = try_to_load_from_cache(self.name, CONFIG_FILES[self.kind], revision=self.revision)
                if isinstance(cached_path, str):
                    return Path(cached_path).parent
            raise InputError(self._describe_download_error(error)) from error

    def _describe_download_error(self, error: Exception) -> str:
        description = f"{self.kind} {self.name!r}"
        if isinstance(error, GatedRepoError):
            return f"The {description} is gated: accept its terms on huggingface.co and run `hf auth login`."
        if isinstance(error, RepositoryNotFoundError | HFValidationError):
            return (
                f"There is no {description} here or on Hugging Face: "
                "check the name, or run `hf auth login` if it is private."
            )
        return f"Cannot download the {description} ({summarize_error(error)[:120]}): check the name and the connection."


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports exhausted memory. Only CUDA has an exception type for that."""
    return any(phrase in str(error) for phrase in ("out of memory", "allocate memory", "not enough memory"))


def _read_state(path: Path) -> FileState | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return FileState(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)


def _compute_sha256(path: Path) -> str:
    """Return the digest of `path`. A large file's digest is cached until the file's state changes."""
    stat = path.stat()
    identity = json.dumps([str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino])
    cache_file = get_cache_directory() / "digests" / hashlib.sha256(identity.encode()).hexdigest()
    if is_file(cache_file):
        return cache_file.read_text(encoding="utf-8")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if stat.st_size > MIN_BYTES_TO_CACHE_DIGEST:
        with suppress(InputError):  # a read-only cache only costs time
            write_text(cache_file, digest)
    return digest
