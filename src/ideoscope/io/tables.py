"""The reader for all input tables: CSV, TSV, Excel, JSON Lines and Parquet.

Data frames have normalised column names, and are indexed by the row number in the file, for error messages.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ideoscope.errors import InputError, summarize_error
from ideoscope.io import limits, parquet
from ideoscope.io.excel import read_workbook_rows
from ideoscope.io.headers import Row, Schema, check_columns
from ideoscope.io.names import normalize_column_name
from ideoscope.io.text_rows import read_delimited_rows, read_json_rows

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".jsonl", ".ndjson", ".parquet")
# A chunk ends when it reaches any of these limits.
MAX_CHUNK_ROWS = 500_000
MAX_CHUNK_CELLS = 2_000_000
MAX_CHUNK_CHARACTERS = 50_000_000


def read_table(
    path: Path, required: Sequence[str], max_rows: int = limits.MAX_ROWS, encoding: str | None = None
) -> pd.DataFrame:
    """Read the table at `path` as strings, with "" for an empty cell.

    It must have the `required` columns and at most `max_rows` rows. `encoding` overrides the detected encoding.
    """
    chunks = []
    row_count = 0
    byte_count = 0
    names: set[str] = set()
    for typed_chunk in read_chunks(path, required, encoding):
        chunk = pd.DataFrame({name: convert_to_text(column) for name, column in typed_chunk.items()})
        chunks.append(chunk)
        row_count += len(chunk)
        byte_count += int(chunk.memory_usage(index=False, deep=True).sum())
        names.update(chunk.columns)
        limits.check_limit(max_rows, row_count, "rows", path, "keep fewer")
        limits.check_limit(limits.MAX_CELLS, row_count * len(names), "cells", path, "keep the columns that you need")
        limits.check_limit(limits.MAX_TEXT_BYTES, byte_count, "bytes of text", path, "keep the columns that you need")
    return pd.concat(chunks).fillna("")


def read_list(path: Path, column: str, encoding: str | None = None) -> list[str]:
    """Return the distinct non-empty strings in `column` of the table at `path`, decoded as `encoding` if given."""
    table = read_table(path, [column], encoding=encoding)
    require_max_length(table, column, limits.MAX_STATEMENT_CHARACTERS, path)
    texts = table[column].str.strip().tolist()
    return list(dict.fromkeys(text for text in texts if text))


def read_chunks(
    path: Path,
    required: Sequence[str],
    encoding: str | None = None,
    rank_alternative: Callable[[Sequence[str]], int] = lambda names: 0,
) -> Iterator[pd.DataFrame]:
    """Yield the table at `path` in chunks, so that it need not fit in memory. Parquet columns keep their types.

    If only one column is `required`, a .txt file may list its values, one per line, without a header. A header for
    which `rank_alternative` is positive is accepted without the `required` columns. `encoding` overrides the detected
    encoding.
    """
    schema = Schema(required, rank_alternative)
    match path.suffix.lower():
        case ".csv" | ".tsv":
            chunks = _chunk_rows(path, read_delimited_rows(path, schema, encoding))
        case ".txt" | "":
            chunks = _chunk_rows(path, read_delimited_rows(path, schema, encoding, header_optional=len(required) == 1))
        case ".xlsx" | ".xlsm":
            chunks = _chunk_rows(path, read_workbook_rows(path, schema))
        case ".jsonl" | ".ndjson":
            chunks = _chunk_rows(path, read_json_rows(path, required, encoding))
        case ".parquet":
            chunks = _read_parquet_chunks(path)
        case _:
            raise InputError(f"Cannot read {path} as a table: save it as .csv, .tsv, .xlsx, .jsonl or .parquet.")
    is_empty = True
    for chunk in chunks:
        schema.check_names(path, list(chunk.columns))
        is_empty = False
        yield chunk
    if is_empty:
        raise InputError(f"{path} has no rows: add at least one.")


def convert_to_text(column: pd.Series) -> pd.Series:
    """Return `column` as strings, whatever its type. The number 7.0 becomes "7"."""
    if isinstance(column.dtype, pd.StringDtype):
        return column.fillna("")
    try:
        return column.astype(pd.ArrowDtype(pa.large_string())).astype("str").fillna("")
    except pa.ArrowException:  # lists and records have no cast to text
        return column.map(str).astype("str")


def require_nonempty_cells(table: pd.DataFrame, column: str, path: Path) -> None:
    """Raise InputError, naming `path`, if `column` of `table` has a blank cell."""
    blank_rows = table.index[table[column].str.strip() == ""]
    if len(blank_rows):
        raise InputError(f"{path}, row {blank_rows[0]}: {column} is empty; fill it in or delete the row.")


def require_max_length(table: pd.DataFrame, column: str, limit: int, path: Path) -> None:
    """Raise InputError, naming `path`, if `column` of `table` has a cell of more than `limit` characters."""
    lengths = table[column].str.len()
    limits.check_limit(limit, lengths.max(), f"characters in {column}", f"{path}, row {lengths.idxmax()}", "shorten it")


def require_unique_values(table: pd.DataFrame, column: str, path: Path) -> None:
    """Raise InputError, naming `path`, if `column` of `table` has a duplicate value."""
    values = table[column]
    duplicates = values[values.duplicated()]
    if len(duplicates):
        first, second = table.index[values == duplicates.iloc[0]][:2]
        raise InputError(
            f"{path}: rows {first} and {second} share the {column} {duplicates.iloc[0]!r}; make it unique."
        )


def _chunk_rows(path: Path, rows: Iterable[Row]) -> Iterator[pd.DataFrame]:
    def build_chunk() -> pd.DataFrame:
        return pd.DataFrame(list(buffer.values()), index=list(buffer), dtype="str")

    buffer: dict[int, dict[str, str]] = {}
    names: set[str] = set()
    character_count = 0
    for row_number, cells in rows:
        buffer[row_number] = cells
        names.update(cells)
        row_length = sum(map(len, cells.values()))
        character_count += row_length
        if row_length > limits.MAX_CELL_CHARACTERS:
            max_length = max(map(len, cells.values()))
            source = f"{path}, row {row_number}"
            limits.check_limit(limits.MAX_CELL_CHARACTERS, max_length, "characters in a cell", source, "shorten it")
        if len(names) > limits.MAX_COLUMNS:
            check_columns(path, list(names), ())
        if (
            len(buffer) >= MAX_CHUNK_ROWS
            or len(buffer) * len(names) >= MAX_CHUNK_CELLS
            or character_count >= MAX_CHUNK_CHARACTERS
        ):
            yield build_chunk()
            buffer = {}
            character_count = 0
    if buffer:
        yield build_chunk()


def _read_parquet_chunks(path: Path) -> Iterator[pd.DataFrame]:
    try:
        with parquet.open_file(path) as file:
            columns = [name for name in file.column_names if not name.startswith("__index_level_")]
            names = list(map(normalize_column_name, columns))
            check_columns(path, names, ())
            batch_rows = min(MAX_CHUNK_ROWS, MAX_CHUNK_CELLS // max(len(columns), 1))
            first_row = 1
            for batch in file.iterate_batches(columns, batch_rows):
                chunk = batch.rename_columns(names).to_pandas(types_mapper=pd.ArrowDtype)
                chunk.index = pd.RangeIndex(first_row, first_row + len(chunk))
                first_row += len(chunk)
                yield chunk.filter(regex=".")  # drops unnamed columns
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet ({summarize_error(error)}): check the file.") from error
