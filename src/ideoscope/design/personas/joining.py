"""Joining a persona table to the respondents of imported answers."""

from pathlib import Path

import pandas as pd

from ideoscope.design.personas.loader import NAMED_SOURCES, assign_ids, load_personas, read_persona_table
from ideoscope.errors import InputError
from ideoscope.io.names import ID_COLUMNS


def join_personas(respondents: pd.DataFrame, source: str | Path, encoding: str | None) -> pd.DataFrame:
    """Return `respondents` (`id`, `persona` and groups), joined by id to the descriptions and groups in `source`.

    `encoding` overrides the detected encoding of a file.
    """
    if source in NAMED_SOURCES:
        personas = load_personas(source)
    else:
        path = Path(source)
        table = read_persona_table(path, encoding)
        id_column = _find_id_column(table, respondents["id"], path)
        personas = assign_ids(table, id_column, path)
        if id_column is None and not _has_row_number_ids(respondents, personas):
            raise InputError(
                f"{path} has no id column, and its row numbers need not be the answers' ids: "
                "add a column `id` that contains each persona's persona_id."
            )
    unknown_ids = respondents["id"][~respondents["id"].isin(personas["id"])]
    if len(unknown_ids):
        raise InputError(
            f"{source} has no persona with the id {unknown_ids.iloc[0]!r}: add it, or correct the answers' ids."
        )
    extra_columns = respondents.columns.difference(personas.columns)
    return personas.merge(respondents[["id", *extra_columns]], on="id")


def _find_id_column(table: pd.DataFrame, ids: pd.Series, path: Path) -> str | None:
    """Return the id column that has all of `ids`, or else the first id column, or None."""
    columns = {name: table[name].str.strip() for name in ID_COLUMNS if name in table}
    complete_columns = [name for name, values in columns.items() if ids.isin(values).all()]
    for name in complete_columns[1:]:
        if not columns[name].equals(columns[complete_columns[0]]):
            raise InputError(f"{path}: either {complete_columns[0]} or {name} could hold the answers' ids; rename one.")
    return next(iter(complete_columns or columns), None)


def _has_row_number_ids(respondents: pd.DataFrame, personas: pd.DataFrame) -> bool:
    """Return whether the answers show that their ids are the row numbers of `personas`, from 0.

    Either their descriptions agree, or they have none and cover exactly the rows of a plain list.
    """
    if (respondents["persona"] != "").any():
        texts = respondents["id"].map(personas.set_index("id")["persona"].str.strip())
        return bool((texts == respondents["persona"].str.strip()).all())
    return len(personas.columns) == 2 and set(respondents["id"]) == set(personas["id"])
