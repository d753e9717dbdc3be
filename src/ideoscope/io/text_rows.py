"""Reading the rows of text files: delimited, JSON Lines, and one value per line."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

from ideoscope.errors import InputError
from ideoscope.io import limits
from ideoscope.io.documents import require_valid_unicode
from ideoscope.io.headers import HEADER_SEARCH_ROWS, Header, Row, Schema, check_columns, find_header, is_repeated_header
from ideoscope.io.headings import remove_headings
from ideoscope.io.names import normalize_column_name
from ideoscope.io.text import read_text

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"


def read_delimited_rows(
    path: Path, schema: Schema, encoding: str | None, header_optional: bool = False
) -> Iterator[Row]:
    """Yield the non-empty rows of `path` below the header that matches `schema`, decoded as `encoding` if given.

    If `header_optional` and the file has no header, each line is a value of the one required column.
    """
    required = schema.required
    data = read_text(path, encoding).encode()  # a StringIO would take four bytes a character
    first_lines = list(islice(_iterate_lines(path, data), 5 * HEADER_SEARCH_ROWS))
    headers = {delimiter: _find_delimited_header(first_lines, delimiter, schema) for delimiter in DELIMITERS}
    delimiter, header = max(headers.items(), key=lambda entry: schema.rank_header(entry[1]))
    is_tab_delimited = all("\t" in line.strip() for line in first_lines if line.strip())
    if header_optional and required[0] not in header.names and not is_tab_delimited:
        yield from _read_list_rows(path, data, required[0])
        return
    schema.check_names(path, header.names)
    if len(header.names) == 1:
        delimiter = NO_DELIMITER
    reader = csv.reader(_iterate_lines(path, data), delimiter=delimiter)
    *_, header_cells = islice(reader, header.row)
    has_initial_spaces = any(cell.startswith(" ") for cell in header_cells[1:])  # as in "id, persona"
    reader = csv.reader(
        islice(_iterate_lines(path, data), reader.line_num, None),
        delimiter=delimiter,
        skipinitialspace=has_initial_spaces,
        strict=True,
    )
    columns = header.columns
    width = max(columns.values()) + 1
    number = header.row
    try:
        for number, cells in enumerate(reader, header.row + 1):
            if "".join(cells[width:]).strip():
                raise InputError(
                    f"{path}, row {number} has more cells than the header: quote text that contains {delimiter!r}."
                )
            if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise InputError(f"{path}, row {number} continues into the next row: check its quotation marks.")
            cells += [""] * (width - len(cells))
            row = {name: cells[index] for name, index in columns.items()}
            if "".join(cells).strip() and not is_repeated_header(row):
                yield number, row
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"{path}, row {number + 1} has more than {limits.MAX_CELL_CHARACTERS:,} characters in a cell: "
                "shorten it, or close its quotation marks."
            ) from error
        raise InputError(f"{path}, row {number + 1} is malformed ({error}): check its quotation marks.") from error


def _read_list_rows(path: Path, data: bytes, column: str) -> Iterator[Row]:
    lines = enumerate(map(str.strip, _iterate_lines(path, data)), 1)
    nonempty_lines = ((number, line) for number, line in lines if line)
    entries = list(islice(nonempty_lines, limits.MAX_ROWS + 1))
    limits.check_limit(limits.MAX_ROWS, len(entries), "rows", path, "keep fewer")
    for number, line in remove_headings(path, entries, column):
        yield number, {column: line}


def _find_delimited_header(lines: list[str], delimiter: str, schema: Schema) -> Header:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # an error below the header recurs, and is reported, when the rows are read
        rows.extend(islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), HEADER_SEARCH_ROWS))
    return find_header(rows, schema)


def read_json_rows(path: Path, required: Sequence[str], encoding: str | None) -> Iterator[Row]:
    """Yield the rows of the JSON Lines file `path`, decoded as `encoding` if given. Numbers keep their literal text.

    The `required` fields must be scalars.
    """
    normalize_key = lru_cache(limits.MAX_COLUMNS)(normalize_column_name)
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    data = read_text(path, encoding).encode()
    for number, line in enumerate(_iterate_lines(path, data), 1):
        if not line.strip():
            continue
        try:
            fields = decoder.decode(line)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise InputError(f"{path}, row {number} is not a JSON object: write one complete object per line.")
        if "\\ud" in line.lower():
            require_valid_unicode(fields, f"{path}, row {number}")
        cells = {normalize_key(name): value for name, value in fields.items()}
        if len(cells) < len(fields):
            check_columns(path, list(map(normalize_key, fields)), ())
        for name in required:
            if isinstance(cells.get(name), list | dict):
                raise InputError(f"{path}, row {number}: {name} is a list or an object; write it as a string.")
        yield number, {name: "" if value is None else str(value) for name, value in cells.items() if name}


def _iterate_lines(path: Path, data: bytes) -> Iterator[str]:
    file = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")
    read_line = partial(file.readline, limits.MAX_LINE_CHARACTERS + 1)
    for number, line in enumerate(iter(read_line, ""), 1):
        if len(line) > limits.MAX_LINE_CHARACTERS:
            limits.check_limit(
                limits.MAX_LINE_CHARACTERS, len(line), "characters", f"{path}, line {number}", "shorten it"
            )
        yield line
