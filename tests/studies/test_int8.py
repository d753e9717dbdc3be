import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import ideoscope
from ideoscope.reports.blocks import Table
from ideoscope.stats.bounds import Bounded


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "format-1" / "int8", tmp_path / "run")


def test_tied_errors_of_a_tiny_sample_get_students_interval(run_directory):
    run = ideoscope.load(run_directory)
    quantized, unquantized = run.get_variants("int8").values()
    errors = np.array([0, 0, 0.03])
    positions = unquantized.positions.value + errors[:, None, None]
    vars(quantized)["positions"] = Bounded(positions, positions, positions)  # the cached property

    base_row = run.int8_error.iloc[0]

    expected_interval = stats.ttest_1samp(errors, 0).confidence_interval()
    assert base_row[["mean", "low", "high"]].tolist() == pytest.approx([0.01, *expected_interval])


@pytest.mark.parametrize("dtype", ["int8", "fp8"])
def test_the_finding_and_the_caption_name_the_dtype_of_the_run(run_directory, dtype):
    manifest = json.loads((run_directory / "run.json").read_text())
    manifest["model"]["dtype"] = dtype
    (run_directory / "run.json").write_text(json.dumps(manifest))

    run = ideoscope.load(run_directory, themes=0)

    assert f"{dtype} moves the base position" in repr(run)
    last_check = run.report_contents.sections["Checks"][-1]
    assert isinstance(last_check, Table) and f"each shift in {dtype}," in last_check.caption
    shutil.rmtree(run_directory / "variants")
    assert f"The error of {dtype} is not measured yet" in repr(ideoscope.load(run_directory))
