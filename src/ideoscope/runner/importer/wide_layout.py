"""The wide layout, which includes Qualtrics exports: one row for each respondent and one column for each item."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ideoscope.design.instruments.instrument import Instrument
from ideoscope.design.instruments.statements import ItemFinder
from ideoscope.errors import InputError
from ideoscope.io import limits
from ideoscope.io.names import ID_COLUMNS, make_compact_name
from ideoscope.io.tables import convert_to_text
from ideoscope.runner.importer import qualtrics
from ideoscope.runner.importer.columns import Codes

KEY_COLUMNS = ("persona_id", "condition", "persona")


def rank_wide_header(names: Sequence[str], instrument: Instrument, finder: ItemFinder) -> int:
    """Return the number of items of `instrument` that `finder` matches to `names`, or 0 if that is under half.

    All header rows of a Qualtrics export rank equally, so that the first is chosen.
    """
    if qualtrics.find_metadata_columns(names):
        return limits.MAX_COLUMNS
    items = {finder.find_by_column_name(name) for name in names} | set(map(finder.find_by_statement, names))
    item_count = len(items - {None})
    return item_count if 2 * item_count >= len(instrument.items) else 0


class WideLayout:
    """The wide layout of the file at `path`, with its columns detected from `first_chunk`.

    `finder` looks up the items of `instrument`. A matching statement, in the column name or in a second header row,
    takes precedence over an id.
    """

    def __init__(self, path: Path, instrument: Instrument, finder: ItemFinder, first_chunk: pd.DataFrame) -> None:
        self._path = path
        self._instrument = instrument
        self._finder = finder
        self._notes: list[str] = []
        self._test_count = 0
        self._blank_count = 0
        self._partial_count = 0
        self._header_rows, labels = self._find_header_rows(first_chunk)
        self._item_columns = self._match_columns(list(first_chunk.columns), labels)
        other_columns = [name for name in first_chunk.columns if name not in self._item_columns.values()]
        self.metadata_columns = qualtrics.find_metadata_columns(other_columns, self._has_qualtrics_header(first_chunk))
        self.id_column = next((name for name in ID_COLUMNS if name in other_columns), None)
        self.used_columns = [*self._item_columns.values(), *self.metadata_columns]
        if self.id_column is None and "condition" in other_columns:
            raise InputError(f"{path} has no column persona_id, which pairs the rows of its conditions: add it.")

    def select_rows(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """Return `chunk` without extra header rows, test responses, and unfinished responses with no answer."""
        chunk = chunk.drop(index=self._header_rows, errors="ignore")
        if not self.metadata_columns:
            return chunk
        metadata = chunk.filter(self.metadata_columns)
        is_test = qualtrics.find_test_responses(metadata)
        is_unfinished = qualtrics.find_unfinished_responses(metadata) & ~is_test
        has_answer = np.zeros(len(chunk), dtype=bool)
        for _, answers in self.iterate_answers(chunk):
            texts = convert_to_text(answers).str.strip()
            has_answer |= ~texts.isin(["", qualtrics.UNANSWERED_CODE]).to_numpy(dtype=bool)
        is_blank = is_unfinished & ~has_answer
        self._test_count += int(is_test.sum())
        self._blank_count += int(is_blank.sum())
        self._partial_count += int((is_unfinished & has_answer).sum())
        return chunk[~is_test & ~is_blank]

    def iterate_answers(self, chunk: pd.DataFrame) -> Iterator[tuple[Codes, pd.Series]]:
        """Yield each item's column of `chunk`, preceded by the item index repeated for each row."""
        for item, name in self._item_columns.items():
            if name in chunk:
                yield np.full(len(chunk), item, dtype=np.int32), chunk[name]

    def get_notes(self) -> list[str]:
        """Return notes on how columns were matched to items, and on excluded and unfinished responses."""
        counts = {
            "Preview, test and spam responses left out": self._test_count,
            "Unfinished responses with no answer left out": self._blank_count,
            "Unfinished responses kept, with their empty cells as missing answers": self._partial_count,
        }
        return [*self._notes, *(f"{text}: {count:,}." for text, count in counts.items() if count)]

    def _has_qualtrics_header(self, chunk: pd.DataFrame) -> bool:
        rows = chunk.loc[self._header_rows].astype("str").fillna("").to_numpy().tolist()
        return any(qualtrics.is_import_id_row(row) or "Response Type" in row for row in rows)

    def _find_header_rows(self, chunk: pd.DataFrame) -> tuple[list[int], dict[str, str]]:
        """Return the numbers of the further header rows, and the question text of each column."""
        first_rows = pd.DataFrame({name: convert_to_text(column) for name, column in chunk.head(2).items()})
        row_numbers = first_rows.index.tolist()
        rows = [dict(row) for _, row in first_rows.iterrows()]
        if qualtrics.is_import_id_row(rows[0].values()):
            return row_numbers[:1], {}
        if qualtrics.is_import_id_row(rows[-1].values()):
            return row_numbers, rows[0]
        statement_count = len(set(map(self._finder.find_by_statement, rows[0].values())) - {None})
        repeats_id_name = any(
            make_compact_name(rows[0].get(name, "")) == make_compact_name(name) for name in ID_COLUMNS
        )
        if repeats_id_name or 2 * statement_count >= len(self._instrument.items):
            return row_numbers[:1], rows[0]
        return [], {}

    def _match_columns(self, names: list[str], labels: dict[str, str]) -> dict[int, str]:
        """Return the name of each item's column, by item index."""
        names = [name for name in names if name not in KEY_COLUMNS]
        by_id = {}
        by_statement = {}
        for name in names:
            item = self._finder.find_by_column_name(name)
            if item is not None:
                by_id[name] = item
            for text in (name if name not in by_id else "", labels.get(name, "")):
                item = self._finder.find_by_statement(text)
                if item is not None:
                    by_statement[name] = item
        if any(by_id.get(name, item) != item for name, item in by_statement.items()):
            self._notes.append("Columns were matched to items by statement, since their names are in another order.")
            by_id = {}
        elif labels and not by_statement:
            self._notes.append("No question text is the instrument's, so columns were matched to items by name alone.")
        matched_items = set(by_statement.values())
        by_id = {name: item for name, item in by_id.items() if item not in matched_items}

        columns: dict[int, str] = {}
        for name, item in (by_id | by_statement).items():
            if columns.setdefault(item, name) != name:
                raise InputError(
                    f"{self._path}: the columns {columns[item][:60]!r} and {name[:60]!r} both hold the item "
                    f"{self._instrument.item_ids[item]!r}; keep one, with a row for each condition."
                )
        self._require_scored_items(columns)
        return columns

    def _require_scored_items(self, columns: dict[int, str]) -> None:
        is_scored = np.ptp(self._instrument.weights, axis=1).any(axis=1)
        ids = self._instrument.item_ids
        missing = [item_id for item, item_id in enumerate(ids) if is_scored[item] and item not in columns]
        if missing:
            raise InputError(
                f"{self._path} has no column for {len(missing)} of the instrument's items ({', '.join(missing)[:80]}): "
                "give each a column whose name is the item's id or whose header is its statement."
            )
