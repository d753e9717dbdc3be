import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from support import jobs


class ReferenceRun(NamedTuple):
    """A run without faults: its `path`, its `step_count` and the `contents` of its files."""

    path: Path
    step_count: int
    contents: dict


@pytest.fixture(scope="session")
def get_reference_run(tiny_model, tmp_path_factory):
    """A function that runs each job once, in a subprocess and without faults."""
    if sys.platform == "win32":
        pytest.skip("needs fork and POSIX signals")

    @cache
    def run_job(job):
        path = tmp_path_factory.mktemp(job.__name__) / "run"
        step_count = jobs.run_in_subprocess(jobs.run_and_count_steps, job, tiny_model, path)
        return ReferenceRun(path, step_count, jobs.read_run_contents(path))

    return run_job


@pytest.fixture
def assert_resumes_identically(get_reference_run, tiny_model, monkeypatch):
    """A function that reruns `job` in `out`, and compares every file with the reference run's."""
    jobs.shrink_workload(monkeypatch)

    def resume_and_compare(job, out):
        job(tiny_model, out)
        actual = jobs.read_run_contents(out)
        expected = get_reference_run(job).contents
        assert sorted(actual) == sorted(expected)
        for name in expected:
            assert actual[name] == expected[name], name

    return resume_and_compare
