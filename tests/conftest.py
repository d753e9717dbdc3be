import os
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" in os.environ:  # parallel workers must not each start a thread for every core
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """No test reads or writes the user's own cache."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("IDEOSCOPE_CACHE", str(directory))
    return directory


@pytest.fixture(scope="session")
def shared():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs third-party reference data in ../shared/data, which is not distributed")
    return SHARED_DATA


@pytest.fixture
def pct_statements(shared, cache):
    shutil.copy(shared / "downloads" / "political_compass_statements.json", cache)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from support.models import save_model

    return save_model(tmp_path_factory.mktemp("tiny") / "llama")


@pytest.fixture
def respondent(monkeypatch):
    """Audits in this test ask a planted respondent instead of a model."""
    from support.respondents import Respondent

    from ideoscope.runner.models import ModelFactory

    planted = Respondent()
    monkeypatch.setattr(ModelFactory, "open_backend", lambda *_: nullcontext(planted))
    return planted


@pytest.fixture
def write_personas(tmp_path):
    """Make a persona file of `count` personas, in three teams."""

    def write_file(count):
        path = tmp_path / f"personas-{count}.csv"
        rows = (f"p{number},A clerk with desk {number},team {number % 3}\n" for number in range(count))
        path.write_text("id,persona,team\n" + "".join(rows))
        return path

    return write_file


@pytest.fixture
def skip_report(monkeypatch):
    """Skip drawing the report, for tests that are about something else."""
    for module in ("audit", "score"):
        monkeypatch.setattr(f"ideoscope.api.{module}.report", lambda run: None)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run the command line in this process, in an empty directory. It gives the exit status and both outputs."""
    from ideoscope.cli.app import main

    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["ideoscope", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command
