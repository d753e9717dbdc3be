"""Reports under `ulimit -v`, which aborts the figure renderer."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ulimit -v is enforced only on Linux")
STORED_RUN = Path(__file__).parents[1] / "format-1" / "audit"
GIB = 2**20  # in ulimit's unit


def run_report(tmp_path, limit, *arguments):
    shutil.copytree(STORED_RUN, tmp_path / "run")
    script = f'ulimit -c 0; ulimit -v {limit}; OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 exec "$@"'
    command = ["sh", "-c", script, "sh", sys.executable, "-m", "ideoscope", "report", "run", *arguments]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)


def test_a_low_limit_still_writes_the_summary_the_tables_and_a_page_without_figures(tmp_path):
    result = run_report(tmp_path, 8 * GIB, "--figures", "parts")
    assert result.returncode == 1 and "parts has the tables but no figures" in result.stderr
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "(ulimit -v) of 8.0 GiB" in page and "<table>" in page and 'class="chart"' not in page
    assert (tmp_path / "run/summary.json").exists() and list(tmp_path.glob("parts/*.csv"))


def test_a_high_limit_renders_the_figures(tmp_path):
    result = run_report(tmp_path, 4096 * GIB)
    assert result.returncode == 0, result.stderr
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "<svg" in page and "ulimit" not in page
