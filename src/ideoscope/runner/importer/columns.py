"""Encoding the columns of an answer table as integers. Only distinct values are handled in Python."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ideoscope.errors import InputError
from ideoscope.io.names import normalize_name
from ideoscope.io.tables import convert_to_text

UNSEEN = -2  # a text that matches nothing, or an answer that no row has given

Codes = NDArray[np.int32]


def factorize_texts(column: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Return each row's index among the distinct values of `column`, and those values as text."""
    indices, values = pd.factorize(column, use_na_sentinel=False)
    return indices, convert_to_text(pd.Series(values)).tolist()


def make_row_error(path: Path, row: object, problem: str) -> InputError:
    """Return an InputError that reports `problem` in `row` of `path`."""
    return InputError(f"{path}, row {row}: {problem}.")


class TextEncoder:
    """Assigns integer codes to strings in order of first appearance, starting with `initial_texts`."""

    def __init__(self, *initial_texts: str) -> None:
        self.code_by_text = {text: code for code, text in enumerate(initial_texts)}

    def encode_texts(self, texts: list[str]) -> Codes:
        """Return the code of each of `texts`, assigning new codes as needed."""
        return np.array([self.code_by_text.setdefault(text, len(self.code_by_text)) for text in texts], dtype=np.int32)

    def get_texts(self) -> NDArray[np.object_]:
        """Return the strings, indexed by code."""
        return np.array(list(self.code_by_text), dtype=object)


class Attribute:
    """Maps integer keys to strings. Empty cells are ignored, so one row per key is enough to set its value.

    If `is_name`, values with the same normalised form are equal, and keep their first spelling.
    """

    def __init__(self, is_name: bool = False) -> None:
        self._encoder = TextEncoder("")
        self._codes = np.zeros(0, dtype=np.int32)
        self._spellings = {"": ""} if is_name else None

    def add_values(self, keys: NDArray[np.integer], column: pd.Series) -> int | None:
        """Store the values in `column` for `keys`. Return the index of the first conflicting row, or None."""
        indices, texts = factorize_texts(column)
        if self._spellings:
            texts = [self._spellings.setdefault(normalize_name(text), text) for text in texts]
        codes = self._encoder.encode_texts(texts)[indices]
        self._ensure_capacity(int(keys.max()) + 1)
        is_new = (codes != 0) & (self._codes[keys] == 0)
        self._codes[keys[is_new][::-1]] = codes[is_new][::-1]  # reversed, so that a key's first value is kept
        conflicts = np.flatnonzero((codes != 0) & (self._codes[keys] != codes))
        return int(conflicts[0]) if len(conflicts) else None

    def get_texts(self, keys: NDArray[np.integer]) -> NDArray[np.object_]:
        """Return the value of each of `keys`, or "" where none is stored."""
        self._ensure_capacity(int(keys.max()) + 1)
        return self._encoder.get_texts()[self._codes[keys]]

    def _ensure_capacity(self, size: int) -> None:
        if size > len(self._codes):
            self._codes = np.pad(self._codes, (0, 2 * size - len(self._codes)))
