"""Killed processes, and concurrent writers to one run directory."""

import random
import signal
import sys
import time
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from support import jobs

import ideoscope
from ideoscope import InputError

KILL_COUNTS = {jobs.run_audit: 35, jobs.run_tune: 15}
KILL_CASES = [(job, index) for job, kill_count in KILL_COUNTS.items() for index in range(kill_count)]


def stat_result_files(directory):
    """Return the inode and modification time of each expensive file in `directory`. A rewrite changes them."""
    names = ("answers", "controls", "replies", "training")
    paths = (path for name in names for path in directory.glob(f"**/{name}/*.parquet"))
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def start_ray_audit(model, personas, n, out):
    arguments = ["audit", model, "--personas", personas, "-n", n, "--out", out, "--dtype", "float32"]
    arguments += ["--ray", "local", "--workers", 1]
    return psutil.Popen([sys.executable, "-m", "ideoscope", *map(str, arguments)])


def wait_for_first_shard(process, out):
    while process.poll() is None and not list(out.glob("answers/*.parquet")):
        time.sleep(0.01)


@pytest.mark.parametrize(("job", "index"), KILL_CASES)
@pytest.mark.slow
def test_a_kill_at_any_step_loses_no_stored_file(
    get_reference_run, assert_resumes_identically, tiny_model, tmp_path, job, index
):
    rng = random.Random(index)
    out = tmp_path / "run"
    job_fraction = (index + rng.random()) / KILL_COUNTS[job]  # stratified over the job's steps
    kill_step = 1 + int(job_fraction * get_reference_run(job).step_count)
    delay = rng.random() / 500
    context = jobs.get_process_context()
    process = context.Process(target=jobs.run_until_killed, args=(job, tiny_model, out, kill_step, delay))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    stats_after_kill = stat_result_files(out)
    assert_resumes_identically(job, out)
    assert stats_after_kill.items() <= stat_result_files(out).items()


@pytest.mark.parametrize("job", KILL_COUNTS)
def test_a_second_writer_is_rejected_and_changes_nothing(get_reference_run, tiny_model, tmp_path, job):
    out = tmp_path / "run"
    context = jobs.get_process_context()
    barrier = context.Barrier(2, timeout=300)
    pause_step = get_reference_run(job).step_count // 2
    writer = context.Process(target=jobs.run_with_pause, args=(job, tiny_model, out, pause_step, barrier), daemon=True)
    writer.start()
    barrier.wait()
    with pytest.raises(InputError, match="Another process is writing"):
        jobs.run_in_subprocess(jobs.run_and_count_steps, job, tiny_model, out)
    if job is jobs.run_audit:
        assert "unfinished" in repr(ideoscope.load(out))  # readers need no lock
    barrier.wait()
    writer.join()
    assert writer.exitcode == 0
    assert jobs.read_run_contents(out) == get_reference_run(job).contents


@pytest.mark.cluster
def test_sigterm_under_ray_exits_with_status_143(tiny_model, write_personas, tmp_path):
    pytest.importorskip("ray")
    out = tmp_path / "run"
    with start_ray_audit(tiny_model, write_personas(400), 400, out) as driver:
        wait_for_first_shard(driver, out)
        driver.terminate()
        assert driver.wait(300) == 143
    assert ideoscope.load(out).n > 0


@pytest.mark.cluster
def test_a_kill_under_ray_leaves_no_worker_and_the_run_resumes_without_ray(
    tiny_model, write_personas, tmp_path, skip_report
):
    pytest.importorskip("ray")
    out = tmp_path / "run"
    personas = write_personas(60)
    with start_ray_audit(tiny_model, personas, 60, out) as driver:
        wait_for_first_shard(driver, out)
        child_names = {process: process.name() for process in driver.children(recursive=True)}
        driver.kill()
    # Ray's agent processes hold no model, and may take over a minute to exit.
    workers = [process for process, name in child_names.items() if "Agent" not in name]
    _, alive = psutil.wait_procs(workers, timeout=60)
    orphan_names = [child_names[process] for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    for process in child_names:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert any("Replica" in name for name in child_names.values())
    assert not orphan_names
    assert 0 < ideoscope.load(out).n < 60

    options = {"personas": personas, "n": 8, "dtype": "float32", "progress": False}
    resumed = ideoscope.audit(tiny_model, out=out, **options)
    reference = ideoscope.audit(tiny_model, out=tmp_path / "reference", **options)
    row_count = 8 * 160
    pd.testing.assert_frame_equal(resumed.answers[:row_count], reference.answers[:row_count], atol=0.01)
