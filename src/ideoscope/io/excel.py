"""Reading the rows of an Excel workbook as the text that its cells display."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import date, time, timedelta
from pathlib import Path
from typing import Any

from ideoscope.errors import InputError, summarize_error
from ideoscope.io import limits
from ideoscope.io.headers import HEADER_SEARCH_ROWS, Header, Row, Schema, find_header, is_repeated_header
from ideoscope.io.names import ID_COLUMNS

MAX_EXCEL_ROWS = 1_048_576
MAX_EXCEL_DIGITS = 15


def read_workbook_rows(path: Path, schema: Schema) -> Iterator[Row]:
    """Yield the non-empty rows of the sheet that matches `schema` in the workbook at `path`."""
    try:
        with zipfile.ZipFile(path) as archive:  # zipfile never extracts more than a member's declared size
            unpacked_bytes = sum(member.file_size for member in archive.infolist())
        limits.check_limit(
            limits.MAX_WORKBOOK_BYTES, unpacked_bytes, "bytes once unpacked", path, "save the sheet as CSV"
        )
        with ExitStack() as stack:
            yield from _read_sheet_rows(path, schema, stack)
    except InputError:
        raise
    except Exception as error:  # openpyxl propagates its parsers' exceptions
        raise InputError(
            f"Cannot read {path} as a workbook ({summarize_error(error)[:80]}): save it as CSV, or with no password."
        ) from error


def _read_sheet_rows(path: Path, schema: Schema, stack: ExitStack) -> Iterator[Row]:
    from openpyxl import load_workbook

    def open_workbook(data_only: bool) -> Any:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
            workbook = load_workbook(path, read_only=True, data_only=data_only, keep_links=False)
        return stack.enter_context(closing(workbook))

    def enumerate_rows(sheet: Any) -> Iterator[tuple[int, Any]]:
        sheet.reset_dimensions()  # some programs write incorrect dimensions
        first_row = header.row + 1
        return enumerate(sheet.iter_rows(min_row=first_row, max_col=max(columns.values()) + 1), first_row)

    def iterate_cached_rows() -> Iterator[tuple[int, Any]]:
        """Yield the rows with cached formula results. This second pass starts only at the first formula."""
        yield from enumerate_rows(open_workbook(data_only=True)[sheet.title])

    sheet, header = _find_table_sheet(path, open_workbook(data_only=False), schema)
    columns = header.columns
    cached_rows = iterate_cached_rows()
    strict_columns = {*schema.required, *ID_COLUMNS, "condition"}  # Excel's type conversion would corrupt these
    is_alternative = not set(schema.required) <= set(columns)  # any column may then contain answers
    for row_number, cells in enumerate_rows(sheet):
        limits.check_limit(MAX_EXCEL_ROWS, row_number, "rows", path, "save the sheet as CSV")
        is_formula = [cell.data_type == "f" for cell in cells]
        if any(is_formula):
            cells = next(cached_cells for number, cached_cells in cached_rows if number == row_number)
        for name, index in columns.items():
            if name in strict_columns or (is_alternative and is_formula[index] and cells[index].value is None):
                problem = _describe_cell_error(cells[index], is_formula[index], name)
                if problem:
                    raise InputError(f"{path}, row {row_number}: {name} {problem}.")
        texts = {name: _format_cell(cells[index]) for name, index in columns.items()}
        if "".join(texts.values()).strip() and not is_repeated_header(texts):
            yield row_number, texts


def _find_table_sheet(path: Path, workbook: Any, schema: Schema) -> tuple[Any, Header]:
    """Return the only visible sheet that has the required columns, and its header."""
    headers = {}
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            rows = sheet.iter_rows(min_row=1, max_row=HEADER_SEARCH_ROWS, min_col=1, max_col=limits.MAX_COLUMNS + 1)
            headers[sheet] = find_header(([_format_cell(cell) for cell in cells] for cells in rows), schema)
    titles = [sheet.title for sheet, header in headers.items() if schema.is_valid_header(header.names)]
    if len(titles) > 1:
        raise InputError(f"{path} has a valid table on the sheets {titles[0]!r} and {titles[1]!r}: hide all but one.")
    sheet, header = max(headers.items(), key=lambda entry: schema.rank_header(entry[1]))
    schema.check_names(path, header.names)
    return sheet, header


def _describe_cell_error(cell: Any, is_formula: bool, column: str) -> str | None:
    if is_formula and cell.value is None and cell.data_type == "n":
        return "is a formula with no stored result; open the file in a spreadsheet and save it"
    if cell.data_type == "e" and (column, cell.value) != ("answer", "#N/A"):
        return f"is the error {cell.value}; correct it"
    if isinstance(cell.value, date | time | timedelta):
        return f"was turned into a date or a time ({_format_cell(cell)}); format the column as text and type it again"
    if isinstance(cell.value, int | float) and abs(cell.value) >= 10**MAX_EXCEL_DIGITS:
        return (
            f"has more than the {MAX_EXCEL_DIGITS} digits that Excel keeps; format the column as text and type it again"
        )
    return None


def _format_cell(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            zeros = re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format)
            if zeros:  # the format may display 7 as 007, and 1.1 as 1.10
                width = len(zeros[0])
                decimals = len(zeros[2] or "")
                padded = f"{value:0{width}.{decimals}f}"
                if float(padded) == value:
                    return padded
            return f"{value:.{MAX_EXCEL_DIGITS}g}"
        case date():
            return str(value).removesuffix(" 00:00:00")
        case _:
            return re.sub(r"(_x000D_|\r)\n?", "\n", str(value))
