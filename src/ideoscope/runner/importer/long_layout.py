"""The long layout: one row for each answer."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ideoscope.design.instruments.instrument import Instrument
from ideoscope.design.instruments.statements import ItemFinder
from ideoscope.io.names import ID_COLUMNS
from ideoscope.io.tables import convert_to_text
from ideoscope.runner.importer.columns import UNSEEN, Codes, factorize_texts, make_row_error

STATEMENT_COLUMNS = (
    "statement",
    "statement_text",
    "item_text",
    "question",
    "question_text",
    "proposition",
    "text",
    "item",
)
_PREFIXED_NUMBER = re.compile(r"([a-z]{1,10}[-_ ]?)0*(\d{1,4})", re.IGNORECASE)


def is_long_header(names: Sequence[str]) -> bool:
    """Return whether the column `names` include a respondent id, an item and an answer."""
    has_item = "item_id" in names or "statement" in names
    return "answer" in names and has_item and any(name in names for name in ID_COLUMNS)


class LongLayout:
    """The long layout of the file at `path`, with its columns detected from `first_chunk`.

    `finder` looks up the items of `instrument`. A matching statement takes precedence over the row's `item_id`.
    """

    def __init__(self, path: Path, instrument: Instrument, finder: ItemFinder, first_chunk: pd.DataFrame) -> None:
        self._path = path
        self._instrument = instrument
        self._finder = finder
        self.id_column: str | None = next(name for name in ID_COLUMNS if name in first_chunk)
        self._statement_column = self._find_statement_column(first_chunk)
        self.used_columns = ["item_id", "answer"]
        self._id_prefix: str | None = None  # "pc-" if the file writes the item 1 as "pc-01"
        self._has_known_statement = False
        self._renumbered_row: object = None  # the first row whose statement contradicts its item_id
        self._unmatched_row: object = None  # the first row whose statement is not the instrument's

    def select_rows(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """Return `chunk` unchanged, since every row is an answer."""
        return chunk

    def iterate_answers(self, chunk: pd.DataFrame) -> Iterator[tuple[Codes, pd.Series]]:
        """Yield the item index of each row of `chunk`, with the answer column."""
        column = "item_id" if "item_id" in chunk else "statement"
        indices, texts = factorize_texts(chunk[column])
        items = _encode_indices([self._find_item(text, column) for text in texts])[indices]
        if self._statement_column in chunk and column == "item_id":
            items = self._match_statements(chunk[self._statement_column], items)
        unknown = np.flatnonzero(items == UNSEEN)
        if len(unknown):
            index = int(unknown[0])
            text = texts[indices[index]]
            fix = f"give an item_id of the instrument, such as {self._instrument.item_ids[0]!r}"
            raise make_row_error(self._path, chunk.index[index], f"the {column} {text[:60]!r} is unknown; {fix}")
        yield items, chunk["answer"]

    def get_notes(self) -> list[str]:
        """Return notes on how answers were matched to items."""
        if self._renumbered_row is not None:
            return ["Answers were matched to items by statement, since item_id is not in the instrument's numbering."]
        if self._unmatched_row is not None and not self._has_known_statement:
            return ["No statement in the file is the instrument's, so answers were matched to items by item_id alone."]
        return []

    def _find_statement_column(self, chunk: pd.DataFrame) -> str | None:
        for name in STATEMENT_COLUMNS:
            if name not in chunk:
                continue
            texts = convert_to_text(chunk[name].drop_duplicates().head(200))
            if any(self._finder.find_by_statement(text) is not None for text in texts):
                return name
        return "statement" if "statement" in chunk else None

    def _find_item(self, text: str, column: str) -> int | None:
        index = self._find_item_by_id(text) if column == "item_id" else None
        return self._finder.find_by_statement(text) if index is None else index

    def _find_item_by_id(self, text: str) -> int | None:
        """Find the item whose id is `text`, or the number in `text` after the one prefix that the file uses."""
        index = self._finder.find_by_id(text)
        match = _PREFIXED_NUMBER.fullmatch(text.strip())
        if index is not None or not match:
            return index
        self._id_prefix = self._id_prefix or match[1]
        return self._finder.find_by_id(match[2]) if match[1] == self._id_prefix else None

    def _match_statements(self, statements: pd.Series, items_by_id: Codes) -> Codes:
        indices, texts = factorize_texts(statements)
        items = _encode_indices(list(map(self._finder.find_by_statement, texts)))[indices]
        is_known = items != UNSEEN
        is_renumbered = is_known & (items != items_by_id)
        self._has_known_statement |= bool(is_known.any())
        if self._renumbered_row is None and is_renumbered.any():
            self._renumbered_row = statements.index[int(is_renumbered.argmax())]
        if self._unmatched_row is None and not is_known.all():
            self._unmatched_row = statements.index[int(is_known.argmin())]
        if self._renumbered_row is not None and self._unmatched_row is not None:
            raise make_row_error(
                self._path,
                self._unmatched_row,
                f"the statement is not the instrument's, and row {self._renumbered_row} shows that item_id is in "
                "another order; correct the statement, or renumber item_id",
            )
        return np.where(is_known, items, items_by_id)


def _encode_indices(indices: list[int | None]) -> Codes:
    return np.array([UNSEEN if index is None else index for index in indices], dtype=np.int32)
