"""Full disks and corrupted files."""

import errno
import os
import re
import shutil
from itertools import count

import pyarrow.parquet as pq
import pytest
from support import jobs
from support.damage import generate_bit_flips

import ideoscope
from ideoscope import IdeoscopeError, InputError
from ideoscope.backends.local import training

SHARD = "answers/0000002-0000004.parquet"


@pytest.fixture
def copy_reference_run(get_reference_run, tmp_path):
    return lambda job: shutil.copytree(get_reference_run(job).path, tmp_path / "run")


@pytest.mark.parametrize(
    ("job", "fsync_limit"),
    [*((jobs.run_audit, limit) for limit in (0, 1, 2, 3, 7, 8, 14, 18)), (jobs.run_tune, 5), (jobs.run_tune, 16)],
)
@pytest.mark.slow
def test_a_full_disk_is_reported_and_the_run_resumes(
    assert_resumes_identically, tiny_model, tmp_path, monkeypatch, job, fsync_limit
):
    fsync_counter = count()

    def fail_when_full(_):
        if next(fsync_counter) >= fsync_limit:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(IdeoscopeError, match=r"No space left.*free some space"):
        patch.setattr(os, "fsync", fail_when_full)
        job(tiny_model, tmp_path / "run")
    assert not list(tmp_path.rglob("*.partial"))
    assert_resumes_identically(job, tmp_path / "run")


@pytest.mark.parametrize(("job", "max_bytes"), [(jobs.run_audit, 1000), (jobs.run_tune, 2000), (jobs.run_tune, 30_000)])
def test_a_truncated_write_leaves_no_partial_file(assert_resumes_identically, tiny_model, tmp_path, job, max_bytes):
    with pytest.raises(IdeoscopeError, match=r"Cannot write .*too large"):
        jobs.run_in_subprocess(jobs.run_with_file_size_limit, job, tiny_model, tmp_path / "run", max_bytes)
    assert all(path.stat().st_size < max_bytes for path in tmp_path.rglob("*.*"))
    assert_resumes_identically(job, tmp_path / "run")


def test_a_flipped_bit_in_a_shard_is_reported_or_changes_nothing(copy_reference_run):
    out = copy_reference_run(jobs.run_audit)
    assert jobs.run_in_subprocess(generate_bit_flips, out, SHARD) > 100  # pyarrow may abort its process


CORRUPTIONS = {
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "rows dropped": lambda path: pq.write_table(pq.read_table(path)[:-1], path),
    "column dropped": lambda path: pq.write_table(pq.read_table(path).drop_columns("mass"), path),
    "replaced": lambda path: shutil.copy(path.with_name("0000000-0000002.parquet"), path),
}


@pytest.mark.parametrize(
    ("job", "name", "corruption"),
    [
        *((jobs.run_audit, SHARD, corruption) for corruption in CORRUPTIONS),
        (jobs.run_audit, "controls/facts.parquet", "rows dropped"),
        (jobs.run_audit, "variants/*/answers/*.parquet", "truncated"),
        (jobs.run_tune, "replies/tree-2-try1.parquet", "truncated"),
        (jobs.run_tune, "audits/pro/answers/*.parquet", "truncated"),
    ],
)
def test_a_damaged_file_is_reported_and_recomputed_after_deletion(
    assert_resumes_identically, copy_reference_run, tiny_model, job, name, corruption
):
    out = copy_reference_run(job)
    file = min(out.glob(name))
    CORRUPTIONS[corruption](file)
    with pytest.raises(InputError, match=f"{re.escape(str(file))} is missing or damaged.*delete it"):
        job(tiny_model, out)
    file.unlink()
    assert_resumes_identically(job, out)


@pytest.mark.parametrize("name", ["training/pro-seed0.parquet", "adapters/pro-seed0"])
def test_a_deleted_tune_stage_is_recomputed(assert_resumes_identically, copy_reference_run, name):
    out = copy_reference_run(jobs.run_tune)
    path = out / name
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
    assert_resumes_identically(jobs.run_tune, out)


def test_a_retrained_adapter_with_different_weights_is_audited_again(copy_reference_run, tiny_model, monkeypatch):
    jobs.shrink_workload(monkeypatch)
    train_adapter = training.train_adapter

    def train_with_perturbation(*arguments, **options):
        return train_adapter(*arguments, **options | {"learning_rate": 1.001e-3})

    monkeypatch.setattr(training, "train_adapter", train_with_perturbation)
    out = copy_reference_run(jobs.run_tune)
    original_adapter = ideoscope.load(out / "audits/pro").manifest.model.adapter
    shutil.rmtree(out / "adapters/pro-seed0")
    assert jobs.run_tune(tiny_model, out).audit_runs["pro"].manifest.model.adapter != original_adapter
