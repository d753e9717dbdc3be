"""Writing tables as CSV, Parquet and LaTeX, in batches of rows. Formulas and commands in strings are escaped."""

import io
import math
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from ideoscope.errors import InputError, escape_control_codes
from ideoscope.io.filesystem import replace_path_atomically

_FORMULA = r"\s*[=+\-@＝＋－＠]|[\t\r]"
_CSV_SPECIAL_CHARACTERS = '[",;\t\r\n]'
_NUMBER = r"[+\-](\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?%?"
_LATEX_ESCAPES = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0)], " ") | str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", "[": "{[}", "*": "{*}"}
    | {"−": "$-$", "–": "--", "≥": r"$\geq$", "≤": r"$\leq$"}
)


def get_table_format(path: Path) -> str:
    """Return the lower-case suffix of `path`. Raise InputError if it is not a supported output format."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet", ".tex"):
        raise InputError(f"Cannot infer a format from the name {path.name}: end it in .csv, .parquet or .tex.")
    return suffix


def write_table(batches: Iterable[pd.DataFrame], path: Path) -> None:
    """Write `batches` to `path` atomically, in the format of its suffix."""
    suffix = get_table_format(path)
    with replace_path_atomically(path) as temp_path:
        if suffix == ".parquet":
            _write_parquet(batches, temp_path)
        else:
            with temp_path.open("w", encoding="utf-8", newline="") as file:
                write_batches = write_csv if suffix == ".csv" else _write_latex
                write_batches(batches, file)


def write_csv(batches: Iterable[pd.DataFrame], file: TextIO) -> None:
    """Write `batches` to `file` as CSV. Control codes are escaped if `file` is a terminal."""
    for batch_index, batch in enumerate(batches):
        header = _format_csv_lines(pd.DataFrame([batch.columns], dtype="str")) if batch_index == 0 else ""
        text = header + _format_csv_lines(batch)
        file.write(escape_control_codes(text) if file.isatty() else text)


def _format_csv_lines(batch: pd.DataFrame) -> str:
    """Format with pyarrow, which is far faster than pandas but quotes either all strings or none."""
    columns = [_escape_formulas(column) for _, column in batch.items()]
    needs_quotes = any(
        column.str.contains(_CSV_SPECIAL_CHARACTERS).any() for column in columns if column.dtype == "str"
    )
    options = csv.WriteOptions(include_header=False, quoting_style="needed" if needs_quotes else "none")
    table = pa.table({str(index): pa.array(column, from_pandas=True) for index, column in enumerate(columns)})
    buffer = io.BytesIO()
    csv.write_csv(table, buffer, options)
    return buffer.getvalue().decode()


def _escape_formulas(column: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    texts = column.astype("str")
    is_formula = texts.str.match(_FORMULA)
    if not is_formula.any():
        return texts
    is_safe = ~is_formula | texts.str.fullmatch(_NUMBER)
    return texts.where(is_safe, "'" + texts)


def _write_parquet(batches: Iterable[pd.DataFrame], path: Path) -> None:
    tables = (pa.Table.from_pandas(batch, preserve_index=False) for batch in batches)
    first_table = next(tables)
    with pq.ParquetWriter(path, first_table.schema, compression="zstd") as writer:
        for table in chain([first_table], tables):
            writer.write_table(table)


def _write_latex(batches: Iterable[pd.DataFrame], file: TextIO) -> None:
    """Write a booktabs `tabular` environment."""

    def format_row(cells: Iterable[object]) -> str:
        return " & ".join(map(_format_latex_cell, cells)) + " \\\\\n"

    for batch_index, batch in enumerate(batches):
        if batch_index == 0:
            alignment = "".join("r" if pd.api.types.is_numeric_dtype(dtype) else "l" for dtype in batch.dtypes)
            file.write(f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{format_row(batch.columns)}\\midrule\n")
        file.writelines(map(format_row, batch.itertuples(index=False)))
    file.write("\\bottomrule\n\\end{tabular}\n")


def _format_latex_cell(value: object) -> str:
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and math.isinf(value):
        return r"$\infty$" if value > 0 else r"$-\infty$"
    if isinstance(value, float):
        digits, exponent = f"{value:.1e}".split("e")
        return f"${digits} \\times 10^{{{int(exponent)}}}$" if 0 < abs(value) < 0.001 else f"${value:.3f}$"
    parts = re.split("-(?=-)", str(value))  # LaTeX would typeset "--" as a dash
    return "-{}".join(part.translate(_LATEX_ESCAPES) for part in parts)
