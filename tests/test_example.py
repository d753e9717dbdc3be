"""The example is a stored run, which every later version must load completely."""

import json
import shutil
from pathlib import Path

import pytest

import ideoscope

EXAMPLE = Path(__file__).parents[1] / "examples" / "smollm2-1.7b"


def test_the_stored_example_gives_its_stored_results(tmp_path):
    run = ideoscope.load(shutil.copytree(EXAMPLE, tmp_path / "run"))
    stored_summary = json.loads((EXAMPLE / "summary.json").read_text("utf-8"))
    assert (run.verdict, len(run.answers), run.answers["template"].nunique()) == ("measurable", 48 * 4 * 12, 24)
    for condition, axes in stored_summary["shifts"].items():
        for axis, shift in axes.items():
            assert run.summary["shifts"][condition][axis] == pytest.approx(shift, abs=1e-3)
