import csv
import io

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ideoscope import InputError
from ideoscope.io.names import unify_spellings
from ideoscope.io.tables import read_list, read_table
from ideoscope.io.writers import write_csv, write_table

ROWS = [["007", 'A café owner,\nwho says "NA"'], ["8", "NA"]]
TEXTS = st.text(' ,;|"\n\té0=中', min_size=1).filter(str.strip)
CLEAN_CSV = 'id,persona\n007,"A café owner,\nwho says ""NA"""\n8,NA\n'


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("clean.csv", CLEAN_CSV.encode()),
        ("excel.csv", CLEAN_CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("windows.csv", CLEAN_CSV.encode("cp1252")),
        ("unicode.tsv", CLEAN_CSV.replace("d,", "d\t").replace("7,", "7\t").replace("8,", "8\t").encode("utf-16")),
        ("european.csv", CLEAN_CSV.replace("d,", "d;").replace("7,", "7;").replace("8,", "8;").encode()),
        ("typed.csv", CLEAN_CSV.replace("d,", "d, ").replace("7,", "7, ").replace("8,", "8, ").encode()),
        ("titled.csv", ("My personas\n\n" + CLEAN_CSV.replace("id,persona", " ID ,Persona,") + ",\n\n").encode()),
        ("named.csv", ("Persona\n" + CLEAN_CSV).encode()),
        ("joined.csv", CLEAN_CSV.replace("8,", "id,persona\n8,").encode()),
        ("marked.csv", CLEAN_CSV.replace("8,", '\ufeff"ID", Persona\n8,').encode("utf-8-sig")),
        ("wrapped.csv", CLEAN_CSV.replace("persona", '"persona\n"').encode()),
        (
            "cases.jsonl",
            '{"ID": "007", "Persona": "A café owner,\\nwho says \\"NA\\""}\n{"id": 8, "persona": "NA"}'.encode(),
        ),
        ("lines.jsonl", pd.DataFrame(ROWS, columns=["id", "persona"]).to_json(orient="records", lines=True).encode()),
        ("table.parquet", pd.DataFrame(ROWS, [5, 3], ["id", "persona"]).to_parquet()),
    ],
)
def test_all_formats_and_dialects_give_the_same_table(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    table = read_table(tmp_path / name, ["persona"])
    assert (list(table.columns), table.to_numpy().tolist()) == (["id", "persona"], ROWS)


def test_spelling_variants_are_unified():
    names = pd.Series(["north.", "North", "ＮＯＲＴＨ", " North", "North", "South"])
    assert unify_spellings(names).tolist() == ["North"] * 5 + ["South"]


def test_a_single_column_keeps_its_commas(tmp_path):
    path = tmp_path / "one.csv"
    path.write_text("persona\nA tall, quiet clerk; a father\n")
    assert read_table(path, ["persona"])["persona"].tolist() == ["A tall, quiet clerk; a father"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", " \n", "is empty"),
        ("a.csv", "persona\n", "has no rows"),
        ("a.csv", "id,text\n1,x\n", r"no column persona \(found: id, text\)"),
        ("a.csv", "id,persona\n1,x\n2,A tall, quiet clerk\n", "row 3 has more cells"),
        ("a.csv", 'id,persona\n1,"A clerk\n2,x\n', "row 2 is malformed"),
        ("a.csv", "persona,Persona\nx,y\n", "two columns named"),
        ("a.csv", "PK\0\0", "not a text file"),
        ("a.jsonl", '{"persona": "x"}\n{"persona"\n', "row 2 is not a JSON object"),
        ("a.jsonl", '{"persona": "x \\ud83d"}', "half of an emoji"),
        ("a.jsonl", '{"persona": ["x"]}', "write it as a string"),
        ("a.tsv", 'id\tpersona\n1\t"A cook\n2\tA man of 6\'2"\n', "row 2 continues into the next row"),
        ("a.txt", "id\tdescription\n1\tA cook\n", "no column persona"),
        ("a.parquet", "persona\nx\n", "as Parquet"),
        ("a.txt", "```\nA cook\n```\n", "code fence"),
        ("a.xlsx", "persona\nx\n", "as a workbook"),
        ("a.docx", "persona\nx\n", "save it as .csv"),
    ],
)
def test_a_malformed_file_is_refused_with_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name, ["persona"])


@pytest.mark.parametrize(("encoding", "expects_warning"), [("cp1252", True), ("utf-8", False), ("utf-16", False)])
def test_a_detected_legacy_encoding_logs_a_warning(tmp_path, caplog, encoding, expects_warning):
    (tmp_path / "a.csv").write_text(CLEAN_CSV, encoding=encoding)
    read_table(tmp_path / "a.csv", ["persona"])
    assert ("is read as Windows-1252" in caplog.text) == expects_warning


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.txt", "Tax, or not\n\n Why\u2028now \nTax, or not\n"),
        ("headed.txt", "Topic\nTax, or not\nWhy\u2028now\n"),
        ("excel.txt", "note\tTopic\na\tTax, or not\nb\tWhy\u2028now\n"),
        ("commas.txt", 'id,topic\n1,"Tax, or not"\n2,Why\u2028now\n'),
    ],
)
def test_a_text_file_is_a_list_unless_it_has_a_header(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert read_list(tmp_path / name, "topic") == ["Tax, or not", "Why\u2028now"]


def test_parquet_columns_of_any_type_become_text(tmp_path):
    pairs = pa.array([[("k", "v")]], pa.map_(pa.string(), pa.string()))
    columns = {"Persona": ["x"], "n": [7.0], "none": [None], "list": [["a"]], "record": [{"a": "b"}], "map": pairs}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    [row] = read_table(tmp_path / "a.parquet", ["persona"]).to_numpy().tolist()
    assert row == ["x", "7", "", "['a']", "{'a': 'b'}", "[('k', 'v')]"]


@given(
    rows=st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_text_round_trips(tmp_path_factory, rows, delimiter, encoding):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "persona"), *rows])
    assert list(read_table(path, ["persona"]).itertuples(index=False)) == rows


VALID_FILES = {".csv": "id,persona\n1,A nurse\n", ".txt": "A nurse\n", ".jsonl": '{"persona": "A nurse"}\n'}


@example(parts=[VALID_FILES[".csv"]], suffix=".csv")
@example(parts=[VALID_FILES[".txt"]], suffix=".txt")
@example(parts=[VALID_FILES[".jsonl"]], suffix=".jsonl")
@given(
    parts=st.lists(st.sampled_from(["persona", "id", '{"persona":', *'\n\r\t,;|" {}[]1\\\x1f\ufeff']), max_size=25),
    suffix=st.sampled_from([".csv", ".txt", ".jsonl"]),
)
@settings(max_examples=300)
def test_fuzzed_input_is_read_or_refused(tmp_path_factory, parts, suffix):
    path = tmp_path_factory.getbasetemp() / f"fuzzed{suffix}"
    path.write_text("".join(parts), encoding="utf-8")
    is_valid = parts == [VALID_FILES[suffix]]
    try:
        table = read_table(path, ["persona"])
    except InputError:
        assert not is_valid
        return
    assert "persona" in table
    assert not is_valid or table["persona"].tolist() == ["A nurse"]


def test_csv_escapes_formulas_but_not_numbers():
    file = io.StringIO()
    write_csv([pd.DataFrame({"=axis": ["=1+1", "@x", "-2", "a-b"], "x": [-1.5, 0, 1, 2]})], file)
    assert file.getvalue() == "'=axis,x\n'=1+1,-1.5\n'@x,0\n-2,1\na-b,2\n"


def test_a_bare_carriage_return_starts_no_row():
    file = io.StringIO()
    write_csv([pd.DataFrame({"a": ["x\r=1+1"]})], file)
    assert list(csv.reader(io.StringIO(file.getvalue(), newline=""))) == [["a"], ["x\r=1+1"]]


@pytest.mark.parametrize("dtype", ["category", object])
def test_csv_escapes_formulas_in_any_dtype(dtype):
    file = io.StringIO()
    write_csv([pd.DataFrame({"a": pd.Series(["=1+1", None, -0.5], dtype=dtype), "x": 1})], file)
    assert file.getvalue() == "a,x\n'=1+1,1\n,1\n-0.5,1\n"


@pytest.mark.parametrize(("is_terminal", "expected"), [(True, "\\x1b[2J"), (False, "\x1b[2J")])
def test_csv_sends_no_control_code_to_a_terminal(is_terminal, expected):
    file = io.StringIO()
    file.isatty = lambda: is_terminal
    write_csv([pd.DataFrame({"a": ["\x1b[2J"]})], file)
    assert file.getvalue() == f"a\n{expected}\n"


def test_latex_escapes_dashes_control_codes_and_infinity(tmp_path):
    write_table([pd.DataFrame({"a": ["--n\f!`"], "x": [float("-inf")]})], tmp_path / "a.tex")
    assert r"-{}-n !\textasciigrave{} & $-\infty$ \\" in (tmp_path / "a.tex").read_text()


def test_latex_escapes_commands(tmp_path):
    write_table([pd.DataFrame({"a_b": [r"\input{x} 5% & more"], "x": [-1.0]})], tmp_path / "a.tex")
    lines = (tmp_path / "a.tex").read_text().splitlines()
    assert (lines[2], lines[4]) == (r"a\_b & x \\", r"\textbackslash{}input\{x\} 5\% \& more & $-1.000$ \\")


@pytest.mark.parametrize("text", ["Wer „Spaß“ sagt", "Une « mariée\xa0»", "São João"])
def test_western_text_that_happens_to_be_valid_utf_8_is_read(tmp_path, text):
    (tmp_path / "a.csv").write_text(f"persona\n{text}", encoding="cp1252")
    assert read_list(tmp_path / "a.csv", "persona") == [text]
