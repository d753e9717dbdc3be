"""A run directory is untrusted input: links are not followed, and sizes are checked before memory is allocated."""

import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.respondents import make_answer_table

import ideoscope
from ideoscope import InputError
from ideoscope.design.instruments.loader import load_instrument
from ideoscope.io import limits
from ideoscope.storage.audit import AuditDirectory

pytestmark = pytest.mark.skipif(os.name != "posix", reason="makes links and pipes")

TEMP_NAME = f".{'0' * 32}.partial"


@pytest.fixture
def run(tmp_path, skip_report):
    positions = np.random.default_rng(0).normal(0, 0.4, (3, 2))
    make_answer_table(load_instrument("mirror"), {"base": positions}).to_csv(tmp_path / "a.csv", index=False)
    return ideoscope.score(tmp_path / "a.csv", instrument="mirror", out=tmp_path / "run", progress=False).path


@pytest.mark.parametrize(
    "name", ["run.json", "personas.parquet", "answers", "controls", "answers/0000000-0000003.parquet", "variants/a/b"]
)
def test_a_link_that_leaves_the_run_is_refused_on_opening(run, tmp_path, name):
    (run / name).parent.mkdir(parents=True, exist_ok=True)
    if (run / name).exists():
        shutil.move(run / name, tmp_path / "outside")
    (run / name).symlink_to(tmp_path / "outside")
    with pytest.raises(InputError, match="a link that leaves the run"):
        ideoscope.load(run)


def test_a_pipe_is_never_opened(run):
    os.mkfifo(run / "answers" / "0000003-0000004.parquet")
    with pytest.raises(InputError, match="is a pipe"):
        ideoscope.load(run)


def test_removing_temporary_files_follows_no_link(run, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / TEMP_NAME).write_text("kept")
    (run / "notes").symlink_to(outside)
    (run / TEMP_NAME).symlink_to(outside)
    with AuditDirectory(run).acquire_write_lock():
        assert not (run / TEMP_NAME).is_symlink()
    assert (outside / TEMP_NAME).read_text() == "kept"


def test_parquet_metadata_is_ignored(run):
    expected = ideoscope.load(run).personas
    table = pq.read_table(run / "personas.parquet")
    metadata = json.loads(table.schema.metadata[b"pandas"]) | {"index_columns": ["id"]}
    pq.write_table(table.replace_schema_metadata({"pandas": json.dumps(metadata)}), run / "personas.parquet")
    assert ideoscope.load(run).personas.equals(expected)


@pytest.mark.parametrize(("limit", "message"), [("MAX_CELLS", "cells"), ("MAX_TEXT_BYTES", "bytes of text")])
def test_a_small_file_that_decompresses_past_a_limit_is_refused(run, monkeypatch, limit, message):
    repeated = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["a" * 100])
    pq.write_table(pa.table({"id": repeated, "persona": repeated}), run / "personas.parquet", store_schema=False)
    monkeypatch.setattr(limits, limit, 100_000)
    with pytest.raises(InputError, match=f"more than 100,000 {message}"):
        _ = ideoscope.load(run).personas
