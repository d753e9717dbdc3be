"""Falling back to a model's cached snapshot when the Hugging Face hub is unreachable."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from huggingface_hub import model_info, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError, OfflineModeIsEnabled

from ideoscope.design.model import ModelInfo

TIMEOUT_SECONDS = 20
NOTE_PREFIX = "Hugging Face could not be reached"

_fallback_notes: dict[str, str] = {}  # by repository name, from its latest lookup in this process


def find_fallback_commit(name: str, config_file: str) -> str | None:
    """Return the cached commit of `name` that holds `config_file` if the hub lookup fails, and log a warning."""
    previous_note = _fallback_notes.pop(name, None)
    cached_file = None
    with suppress(HFValidationError):
        cached_file = try_to_load_from_cache(name, config_file)
    if not isinstance(cached_file, str):
        return None
    try:
        model_info(name, timeout=TIMEOUT_SECONDS)
    except Exception as error:  # the hub's client propagates its HTTP library's errors
        commit = Path(cached_file).parent.name
        _fallback_notes[name] = (
            f"{NOTE_PREFIX} ({_describe_error(error)}), so {name} was read from the cache at commit {commit}, "
            "which may not be its latest."
        )
        if _fallback_notes[name] != previous_note:
            logging.getLogger(__name__).warning(_fallback_notes[name])
        return commit
    return None


def is_fallback(name: str, commit: str | None) -> bool:
    """Whether the latest lookup of `name` fell back to `commit`."""
    return commit is not None and commit in _fallback_notes.get(name, "")


def get_fallback_notes(model_infos: Iterable[ModelInfo | None], stored_notes: Iterable[str] = ()) -> list[str]:
    """Return the fallback notes of `model_infos`, including those in `stored_notes` for the same commits."""
    notes = {}
    for info in filter(None, model_infos):
        for name, commit in ((info.name, info.revision), (info.adapter_name, "")):
            if name is None or commit is None:
                continue
            for note in (_fallback_notes.get(name, ""), *stored_notes):
                if note.startswith(NOTE_PREFIX) and f"so {name} was read from the cache at commit {commit}" in note:
                    notes[name] = note
    return list(notes.values())


def record_fallback_notes(notes: dict[str, str]) -> None:
    """Record `notes` from another process's lookups, keyed by repository name."""
    for name, note in notes.items():
        if _fallback_notes.get(name) != note:
            logging.getLogger(__name__).warning(note)
        _fallback_notes[name] = note


def export_fallback_notes() -> dict[str, str]:
    """Return a copy of this process's notes, keyed by repository name."""
    return dict(_fallback_notes)


def _describe_error(error: Exception) -> str:
    """Omit the text of `error`, which may hold a private HF_ENDPOINT."""
    if isinstance(error, OfflineModeIsEnabled):
        return "offline mode is on"
    status = getattr(getattr(error, "response", None), "status_code", None)
    return f"status {status}" if status else type(error).__name__
