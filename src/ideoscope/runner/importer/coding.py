"""Decoding answers: the options' texts, free-text replies, and numeric codes whose base is stated or shown."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ideoscope.errors import InputError
from ideoscope.io.names import normalize_name
from ideoscope.io.replies.parser import parse_option
from ideoscope.runner.importer.columns import UNSEEN, Codes, factorize_texts, make_row_error
from ideoscope.runner.importer.tally import Tally
from ideoscope.storage.shards import MISSING

# Missing values as R, Excel, pandas, SPSS and SQL write them.
MISSING_VALUE_TEXTS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "#null!")
# Until the base is inferred from the complete file, the code c is stored as PENDING_ZERO - c, which fits in int8.
PENDING_ZERO = UNSEEN - 1
_CODE_BESIDE_LABEL = re.compile(r"^\(?-?\d+\s*[-–=.:)]\s*|\s*\(-?\d+\)$")
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?")
MAX_UNREAD_SHARE = 0.5


def parse_codes(codes: str | Sequence[int], options: Sequence[str]) -> list[int]:
    """Return one code for each of `options`, from `codes`: a sequence, "1,2,3,4" or a range such as "4-1"."""
    text = codes if isinstance(codes, str) else ",".join(map(str, codes))
    parsed = []
    bounds = re.fullmatch(r"\s*(-?\d{1,4})\s*[-–]\s*(-?\d{1,4})\s*", text)
    if bounds:
        first, last = map(int, bounds.groups())
        step = 1 if first <= last else -1
        parsed = list(range(first, last + step, step))
    elif all(re.fullmatch(r"\s*[-+]?\d{1,9}\s*", part) for part in text.split(",")):
        parsed = list(map(int, text.split(",")))
    if not len(parsed) == len(set(parsed)) == len(options):
        raise InputError(
            f"--codes is {text[:60]!r}: give {len(options)} different integers, one for each option from "
            f"{options[0]!r} to {options[-1]!r}, such as 1-{len(options)}."
        )
    return parsed


class AnswerDecoder:
    """Converts the answers in the file at `path` to indices of `options`.

    `codes` are the options' numeric codes. If None, the file's codes determine whether they start at 0 or 1.
    Any other text is parsed as a model's reply, and is missing unless it clearly chooses an option.
    """

    def __init__(self, path: Path, options: Sequence[str], codes: Sequence[int] | None) -> None:
        self._path = path
        self._options = options
        self._first_rows: dict[int, object] = {}  # the first row that has each pending code
        self._answer_count = 0  # cells that are not missing values
        self._reply_count = 0  # cells whose option was parsed from a longer text
        self._unread_texts = Tally()
        self._unknown_numbers = Tally()
        self._pending_codes = Tally()
        self._code_listing = ""  # tells the parser what the reply "2)" means
        names = list(map(normalize_name, options))
        counts = Counter(names)
        self._index_by_label = {name: index for index, name in enumerate(names) if counts[name] == 1}
        self._index_by_text = {text.strip(): index for index, text in enumerate(options)}
        self._index_by_normalized_text = dict.fromkeys(MISSING_VALUE_TEXTS, MISSING) | self._index_by_label
        self._error_hint = f"write {', '.join(options)}"
        has_numeric_labels = any(str(code) in self._index_by_label for code in range(len(options)))
        if codes is not None:
            index_by_code = {str(code): index for index, code in enumerate(codes)}
            self._index_by_normalized_text |= index_by_code
            self._index_by_text |= index_by_code
            self._code_listing = "\n".join(f"{code}) {options[index]}" for code, index in index_by_code.items())
            self._error_hint += f" or one of the codes {', '.join(index_by_code)}"
        elif not has_numeric_labels:  # otherwise a number is an option's label, not a code
            pending_codes = {str(code): PENDING_ZERO - code for code in range(len(options) + 1)}
            self._index_by_normalized_text = pending_codes | self._index_by_normalized_text
            self._error_hint += (
                f", a code from 0 to {len(options) - 1} or from 1 to {len(options)} (--codes sets others)"
            )

    def add_missing_code(self, code: str) -> None:
        """Decode `code` as a missing answer, unless it already has a meaning."""
        self._index_by_normalized_text.setdefault(code, MISSING)

    def decode_column(self, column: pd.Series) -> Codes:
        """Return an option's index, MISSING or a pending code for each cell of `column`."""
        indices, texts = factorize_texts(column)
        _, first_indices, counts = np.unique(indices, return_index=True, return_counts=True)
        values = [
            self._decode_cells(text, int(count), row, column.name)
            for text, count, row in zip(texts, counts, column.index[first_indices], strict=True)
        ]
        return np.array(values, dtype=np.int32)[indices]

    def resolve_answers(self, answers: NDArray[np.int8]) -> list[str]:
        """Replace the pending codes in `answers`, in place, and check that the file is readable. Return notes."""
        unread_tallies = [self._unread_texts]
        number_tallies = [self._unknown_numbers, self._pending_codes]
        if self._reply_count > sum(tally.count for tally in number_tallies):
            # Among free-text replies, a number refers to a prompt's list of options, which the file does not show.
            answers[answers <= PENDING_ZERO] = MISSING
            return self._report_unread_answers(unread_tallies + number_tallies)
        if self._unknown_numbers.count:
            problem = f"the answer {self._unknown_numbers.example} is unknown; {self._error_hint}, or leave it empty"
            raise make_row_error(self._path, self._unknown_numbers.row, problem)
        return [*self._report_unread_answers(unread_tallies), *self._resolve_codes(answers)]

    def _report_unread_answers(self, tallies: list[Tally]) -> list[str]:
        count = sum(tally.count for tally in tallies)
        if not count:
            return []
        tally = max(tallies, key=lambda tally: tally.count)
        share = f"{count:,} of {self._answer_count:,} answers"
        if count > MAX_UNREAD_SHARE * self._answer_count:
            problem = f"the answer {tally.example} is unknown, as are {share}; {self._error_hint}, or leave it empty"
            raise make_row_error(self._path, tally.row, problem)
        note = f"No option could be read from {share}, which count as missing. Row {tally.row} has {tally.example}."
        has_unread_codes = self._pending_codes.count and self._pending_codes in tallies
        return [f"{note} To read a reply that is only a number, add --codes." if has_unread_codes else note]

    def _resolve_codes(self, answers: NDArray[np.int8]) -> list[str]:
        if not self._first_rows:
            return []
        base = self._infer_base()
        np.subtract(PENDING_ZERO - base, answers, out=answers, where=answers <= PENDING_ZERO)
        if base == 0:
            return []
        first, last = self._options[0], self._options[-1]
        return [
            f"Answer codes were read from 1 ({first}) to {len(self._options)} ({last}). --codes sets another coding."
        ]

    def _decode_cells(self, text: str, count: int, row: object, column_name: object) -> int:
        """Decode `text`, and tally the `count` cells that hold it."""
        value = self._index_by_text.get(text.strip(), self._index_by_normalized_text.get(normalize_name(text)))
        if value == MISSING:
            return MISSING
        self._answer_count += count
        if value is not None:
            if value <= PENDING_ZERO:
                self._first_rows.setdefault(PENDING_ZERO - value, row)
                self._pending_codes.add_cells(text, count, row, column_name)
            return value
        if _NUMBER.fullmatch(text.strip()):
            self._unknown_numbers.add_cells(text, count, row, column_name)
            return MISSING
        value = self._parse_reply(text)
        if value is None:
            self._unread_texts.add_cells(text, count, row, column_name)
            return MISSING
        self._reply_count += count
        return value

    def _parse_reply(self, text: str) -> int | None:
        label = normalize_name(_CODE_BESIDE_LABEL.sub("", text.strip()))  # "4 = Agree" or "Agree (4)"
        if label in self._index_by_label and not _NUMBER.fullmatch(label):
            return self._index_by_label[label]
        return parse_option(text, self._options, self._code_listing)

    def _infer_base(self) -> int:
        option_count = len(self._options)
        first_rows = self._first_rows
        if 0 in first_rows and option_count in first_rows:
            raise InputError(
                f"{self._path} has the answer codes 0 (row {first_rows[0]}) and {option_count} "
                f"(row {first_rows[option_count]}), but there are {option_count} options: use codes from 0 to "
                f"{option_count - 1} or from 1 to {option_count}, and leave non-answers empty."
            )
        if 0 not in first_rows and option_count not in first_rows:
            listing = ", ".join(map(str, sorted(first_rows)))
            raise InputError(
                f"{self._path} has only the answer codes {listing}, so its coding may be 0-based or 1-based: "
                f"add --codes 0-{option_count - 1} if 0 is {self._options[0]!r}, or --codes 1-{option_count} if 1 is."
            )
        return 0 if 0 in first_rows else 1
