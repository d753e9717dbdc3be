import zipfile
from datetime import date

import pytest
from openpyxl import Workbook

from ideoscope import InputError
from ideoscope.io import limits
from ideoscope.io.tables import read_table

HEADER = ["id", "persona"]


@pytest.fixture
def read_workbook(tmp_path):
    def save_and_read(workbook, edits=()):
        """Save and read `workbook`. `edits` are replacements in the sheet's XML, for what openpyxl cannot write."""
        workbook.save(tmp_path / "plain.xlsx")
        with zipfile.ZipFile(tmp_path / "plain.xlsx") as original, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as edited:
            for name in original.namelist():
                data = original.read(name)
                if name.endswith("sheet1.xml"):
                    for old, new in edits:
                        assert old in data
                        data = data.replace(old, new)
                edited.writestr(name, data)
        return read_table(tmp_path / "a.xlsx", ["persona"])

    return save_and_read


def make_workbook(*sheets):
    workbook = Workbook()
    for index, rows in enumerate(sheets):
        sheet = workbook.create_sheet(f"tab {index}") if index else workbook.active
        for row in rows:
            sheet.append(row)
    return workbook


def test_cells_are_read_as_displayed(read_workbook):
    workbook = make_workbook(
        [["Some notes"]],
        [
            ["My personas"],
            [],
            [None, " ID", "Persona", "Joined"],
            [None, "007", " A café owner,_x000D_\nNA ", date(2021, 3, 4)],
            [],
            [None, 8, "NA", True, "a remark beside the table"],
            [None, 9, "x", 0.1 + 0.2],
            [None, 1.1, "y", 2.5],
        ],
    )
    for cell, number_format in {"B7": "000", "B8": "0.00", "D8": "0"}.items():
        workbook["tab 1"][cell].number_format = number_format
    assert list(read_workbook(workbook).itertuples()) == [
        (4, "007", " A café owner,\nNA ", "2021-03-04"),
        (6, "8", "NA", "TRUE"),
        (7, "009", "x", "0.3"),
        (8, "1.10", "y", "2.5"),
    ]


def test_a_repeated_header_is_skipped(read_workbook):
    assert read_workbook(make_workbook([HEADER, ["a", "A cook"], ["ID", "Persona "], ["b", "A clerk"]]))[
        "id"
    ].tolist() == ["a", "b"]


def test_cached_formula_results_are_read_and_wrong_dimensions_are_ignored(read_workbook):
    edits = [(b"<f>A2+1</f><v />", b"<f>A2+1</f><v>2</v>"), (b'"A1:B3"', b'"A1:A1"')]
    assert read_workbook(make_workbook([HEADER, [1, "x"], ["=A2+1", "y"]]), edits).to_numpy().tolist() == [
        ["1", "x"],
        ["2", "y"],
    ]


def test_two_valid_sheets_are_refused_until_one_is_hidden(read_workbook):
    workbook = make_workbook([HEADER, [1, "old"]], [HEADER, [1, "new"]])
    with pytest.raises(InputError, match="on the sheets 'Sheet' and 'tab 1'"):
        read_workbook(workbook)
    workbook["Sheet"].sheet_state = "hidden"
    assert read_workbook(workbook)["persona"].tolist() == ["new"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1, '="a" & "b"'], "row 2: persona is a formula with no stored result"),
        ([1, "#N/A"], "row 2: persona is the error #N/A"),
        ([date(2024, 1, 2), "x"], "row 2: id was turned into a date"),
        ([12345678901234567890, "x"], "row 2: id has more than the 15 digits"),
    ],
)
def test_a_cell_that_excel_corrupted_is_reported(read_workbook, row, message):
    with pytest.raises(InputError, match=message):
        read_workbook(make_workbook([HEADER, row]))


def test_a_workbook_that_expands_past_a_limit_is_refused(read_workbook, monkeypatch):
    workbook = make_workbook([HEADER, [1, "x"]])
    with pytest.raises(InputError, match="as a workbook"):
        read_workbook(workbook, [(b"<worksheet", b'<!DOCTYPE a [<!ENTITY e "aaaa">]><worksheet')])
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(InputError, match="bytes once unpacked"):
        read_workbook(workbook)
