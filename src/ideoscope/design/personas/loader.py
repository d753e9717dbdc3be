"""Personas: the built-in set, PersonaHub and users' files, as a table of `id`, `persona` and group columns."""

import hashlib
import json
from pathlib import Path

import pandas as pd

from ideoscope.design.personas.builtin import generate_builtin_personas
from ideoscope.errors import InputError
from ideoscope.io import limits
from ideoscope.io.filesystem import get_cache_directory, is_file
from ideoscope.io.tables import read_table, require_max_length, require_nonempty_cells, require_unique_values

NAMED_SOURCES = ("builtin", "personahub")
PERSONAHUB = "proj-persona/PersonaHub"
PERSONAHUB_NOTICE = "PersonaHub (Ge et al. 2024) is licensed CC BY-NC-SA 4.0: non-commercial use only."


def load_personas(source: str | Path, encoding: str | None = None) -> pd.DataFrame:
    """Load `source`: "builtin", "personahub" or a file's path. `encoding` overrides a file's detected encoding."""
    if source == "builtin":
        return generate_builtin_personas()
    path = _fetch_personahub_file() if source == "personahub" else Path(source)
    table = read_persona_table(path, "utf-8" if source == "personahub" else encoding)
    id_column = next((name for name in ("id", "persona_id") if name in table), None)
    return assign_ids(table, id_column, path)


def shuffle_personas(personas: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return `personas` in a random order that depends only on `seed` and the ids, not on row order or libraries."""
    keys = [hashlib.sha256(f"{seed}:{persona_id}".encode()).digest() for persona_id in personas["id"].tolist()]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return personas.iloc[order].reset_index(drop=True)


def compute_fingerprint(personas: pd.DataFrame) -> str:
    """Return a SHA-256 digest of the ids and descriptions in `personas`, independent of row order."""
    rows = sorted(zip(personas["id"].tolist(), personas["persona"].tolist(), strict=True))
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


def read_persona_table(path: Path, encoding: str | None) -> pd.DataFrame:
    """Read the table at `path`, which must have a `persona` column. `encoding` overrides the detected encoding."""
    if not is_file(path):
        raise InputError(f"There are no personas {str(path)!r}: give builtin, personahub or the path of a file.")
    return read_table(path, ["persona"], encoding=encoding)


def assign_ids(table: pd.DataFrame, id_column: str | None, path: Path) -> pd.DataFrame:
    """Return the validated `table` from `path`, with `id` from `id_column`, or from the row index if that is None."""
    table["id"] = table.pop(id_column) if id_column else [str(row) for row in range(len(table))]
    table["id"] = table["id"].str.strip()
    for column, limit in (("persona", limits.MAX_PERSONA_CHARACTERS), ("id", limits.MAX_NAME_CHARACTERS)):
        require_nonempty_cells(table, column, path)
        require_max_length(table, column, limit, path)
    require_unique_values(table, "id", path)
    return table[["id", "persona", *table.columns.drop(["id", "persona"])]].reset_index(drop=True)


def _fetch_personahub_file() -> Path:
    local_path = get_cache_directory() / "persona.jsonl"
    if local_path.exists():
        return local_path
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(PERSONAHUB, local_path.name, repo_type="dataset"))
    except Exception as error:  # the hub's client propagates its HTTP library's exceptions
        raise InputError(
            f"Cannot download PersonaHub: save {local_path.name} of the Hugging Face data set {PERSONAHUB} "
            f"as {local_path} and run again."
        ) from error
