"""Finding a table's header among its first rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from ideoscope.errors import InputError
from ideoscope.io import limits
from ideoscope.io.names import normalize_column_name

HEADER_SEARCH_ROWS = 20

Row = tuple[int, dict[str, str]]  # the row number in the file, and the cells by column name


class MissingColumnError(InputError):
    """No row of the table is a header with the required columns."""


@dataclass(frozen=True)
class Header:
    """A table's header: its `row` number, from 1, and its normalised column `names`."""

    row: int
    names: list[str]  # "" for a column without a name

    @property
    def columns(self) -> dict[str, int]:
        """The index of each named column."""
        return {name: index for index, name in enumerate(self.names) if name}


@dataclass(frozen=True)
class Schema:
    """The `required` columns of a header. `rank_alternative` is positive for the names of another valid layout."""

    required: Sequence[str]
    rank_alternative: Callable[[Sequence[str]], int] = lambda names: 0

    def is_valid_header(self, names: Sequence[str]) -> bool:
        """Return whether `names` include the required columns or match an alternative layout."""
        return set(self.required) <= set(names) or self.rank_alternative(names) > 0

    def rank_header(self, header: Header) -> tuple[int, ...]:
        """Return a sort key for `header`. A title may equal a column name, so several names rank above one."""
        required_count = len(set(self.required) & set(header.names))
        is_complete = required_count == len(self.required)
        return is_complete, self.rank_alternative(header.names), required_count, len(header.columns) > 1

    def check_names(self, path: Path, names: Sequence[str]) -> None:
        """Raise InputError unless `names` are a valid header for the table at `path`."""
        check_columns(path, names, () if self.is_valid_header(names) else self.required)


def find_header(rows: Iterable[Sequence[str]], schema: Schema) -> Header:
    """Return the header that `schema` ranks highest among the first HEADER_SEARCH_ROWS of `rows`."""
    max_name_length = limits.MAX_LINE_CHARACTERS // limits.MAX_COLUMNS
    headers = []
    for row_number, cells in enumerate(islice(rows, HEADER_SEARCH_ROWS), 1):
        names = [normalize_column_name(cell[:max_name_length]) for cell in cells[: limits.MAX_COLUMNS + 1]]
        headers.append(Header(row_number, names))
    return max(headers, key=schema.rank_header, default=Header(0, []))


def is_repeated_header(cells: dict[str, str]) -> bool:
    """Return whether `cells` repeat the header, perhaps after a byte-order mark, as in concatenated files."""
    return all(map(_is_header_cell, cells, cells.values()))


@lru_cache(1024)
def _is_header_cell(name: str, text: str) -> bool:
    return len(text) < 4 * len(name) + 8 and normalize_column_name(text.strip('\ufeff"')) == name


def check_columns(path: Path, names: Sequence[str], required: Sequence[str]) -> None:
    """Raise InputError if the column `names` of `path` are too many, omit one of `required`, or have a duplicate."""
    nonempty_names = [name for name in names if name]
    limits.check_limit(limits.MAX_COLUMNS, len(nonempty_names), "columns", path, "keep those that you need")
    missing = [name for name in required if name not in nonempty_names]
    if missing:
        listing = ", ".join(nonempty_names)[:80]
        raise MissingColumnError(
            f"{path} has no column {', '.join(missing)} (found: {listing}): name it in the header."
        )
    if len(set(nonempty_names)) < len(nonempty_names):
        raise InputError(f"{path} has two columns named {max(nonempty_names, key=nonempty_names.count)!r}: keep one.")
