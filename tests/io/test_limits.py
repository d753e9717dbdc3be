import json
import sys
import zipfile
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.jobs import read_with_resource_limits, run_in_subprocess

from ideoscope import InputError
from ideoscope.design.conditions import parse_conditions
from ideoscope.design.instruments.loader import load_instrument
from ideoscope.design.personas.loader import load_personas
from ideoscope.io import limits, parquet
from ideoscope.io.tables import read_chunks
from ideoscope.runner.importer.reader import read_answers

CSV_HEADER = "id,statement,axis,key\n"


def make_document(*items, **fields):
    return json.dumps({"axes": {"x": {"low": "a", "high": "b"}}, "items": items, **fields})


def make_item(item_id, statement="Yes"):
    return {"id": item_id, "statement": statement, "weights": {"x": 1}}


PERSONAS = {
    "row 3 has more than 20,000 characters in persona": ("a.csv", "persona\nx\n" + "a" * 20_001),
    "row 2 has more than 200 characters in id": ("a.csv", "persona,id\nx," + "a" * 201),
    "row 2 has more than 100,000 characters in a cell": ("a.csv", "persona,note\nx," + "a" * 200_000),
    "row 1 has more than 100,000 characters in a cell": ("a.jsonl", json.dumps({"persona": "x", "n": "a" * 100_001})),
    "line 2 has more than 1,000,000 characters": ("a.csv", "persona\n" + "," * 1_000_001),
    "more than 1,000 columns": ("a.jsonl", "".join(f'{{"persona": "x", "{k}": 1}}\n' for k in range(1000))),
}
INSTRUMENTS = {
    "more than 5,000 rows": ("a.csv", CSV_HEADER + "".join(f"{k},Yes,x,1\n" for k in range(5001))),
    "more than 50 axes": ("a.csv", CSV_HEADER + "".join(f"{k},Yes,x{k},1\n" for k in range(51))),
    "row 2 has more than 5,000 characters in statement": ("a.csv", f"{CSV_HEADER}1,{'a' * 5001},x,1"),
    "more than 5,000 items": ("a.json", make_document(*map(make_item, range(5001)))),
    "more than 250,000 weights": (
        "a.json",
        make_document(*map(make_item, range(2501)), options=list(map(str, range(100)))),
    ),
    "at most 5000 characters": ("a.json", make_document(make_item(1, "a" * 5001))),
    "more than 500,000 values": ("a.json", make_document(make_item(1), notes=[0] * 500_000)),
    "more than 2,000,000 bytes": ("a.toml", "#" * 2_000_001),
    "has the key 'id' twice": ("a.json", make_document(make_item(1)).replace('"id"', '"id": 2, "id"')),
    "half of an emoji": ("a.json", make_document(make_item(1, "\ud83d"))),
}


@pytest.mark.parametrize("message", PERSONAS | INSTRUMENTS)
def test_a_file_past_a_limit_is_refused_by_name(tmp_path, message):
    name, text = (PERSONAS | INSTRUMENTS)[message]
    (tmp_path / name).write_text(text)
    load = load_personas if message in PERSONAS else load_instrument
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "prefix", "repeat_count", "suffix"),
    [("a.json", "[", 33, "]" * 33), ("a.json", "[", 100_000, ""), ("a.toml", "a.", 5000, "a")],
)
def test_deep_nesting_is_refused(tmp_path, name, prefix, repeat_count, suffix):
    (tmp_path / name).write_text(prefix * repeat_count + suffix)
    with pytest.raises(InputError, match="more than 32 levels"):
        load_instrument(tmp_path / name)


def test_an_id_that_looks_like_a_number_stays_as_written(tmp_path):
    (tmp_path / "a.json").write_text(make_document(make_item(1.1), make_item(2.5)).replace("2.5", "1.10"))
    assert load_instrument(tmp_path / "a.json").item_ids == ["1.1", "1.10"]


@pytest.mark.parametrize(
    ("specs", "message"),
    [([f"c{k}=x" for k in range(100)], "more than 100 entries"), (["c" * 201 + "=x"], "more than 200 characters")],
)
def test_conditions_have_limits(specs, message):
    with pytest.raises(InputError, match=message):
        parse_conditions(specs)


def test_a_repeated_string_in_parquet_is_decoded_in_chunks(tmp_path, monkeypatch):
    repeated = pa.DictionaryArray.from_arrays(np.zeros(1000, np.int32), ["a" * 1000])
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"persona": repeated}), path, store_schema=False)
    monkeypatch.setattr(parquet, "MAX_BATCH_BYTES", 300_000)
    assert [(chunk.index[0], len(chunk)) for chunk in read_chunks(path, ["persona"])] == [
        (start, 250) for start in (1, 251, 501, 751)
    ]
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 500_000)
    with pytest.raises(InputError, match="bytes of text"):
        load_personas(path)


read_mirror_answers = partial(read_answers, instrument=load_instrument("mirror"))


def write_sparse_file(path):
    with path.open("wb") as file:
        file.truncate(20_000_000_000)


def write_compressed_workbook(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("a.xml", "w") as member,
    ):
        for _ in range(250):
            member.write(bytes(1_000_000))


def write_compressed_parquet(path):
    repeated = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["a" * 500_000])
    pq.write_table(pa.table({"persona": repeated}), path, store_schema=False)


def make_answer_writer(persona_count, condition_count):
    rows = (f"{k},c{k % condition_count},tax-left,Agree\n" for k in range(persona_count))
    return lambda path: path.write_text("persona_id,condition,item_id,answer\n" + "".join(rows))


@pytest.mark.skipif(sys.platform != "linux", reason="caps a process's memory and time")
@pytest.mark.parametrize(
    ("name", "write_file", "read_file", "message"),
    [
        ("a.csv", write_sparse_file, load_personas, "1,000,000,000 bytes"),
        ("a.json", write_sparse_file, load_instrument, "50,000,000 bytes"),
        ("a.xlsx", write_compressed_workbook, load_personas, "200,000,000 bytes"),
        ("a.parquet", write_compressed_parquet, load_personas, "bytes in a cell"),
        ("a.csv", make_answer_writer(101, 101), read_mirror_answers, "100 conditions"),
        ("a.csv", make_answer_writer(130_000, 100), read_mirror_answers, "answers to store"),
    ],
)
def test_a_huge_input_is_refused_under_a_cap_on_memory_and_time(tmp_path, name, write_file, read_file, message):
    write_file(tmp_path / name)
    with pytest.raises(InputError, match=message):
        run_in_subprocess(read_with_resource_limits, read_file, tmp_path / name)
