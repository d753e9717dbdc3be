"""A run directory that is moved, deleted or replaced while a command is writing to it."""

import shutil
import sys

import pytest
from support import jobs

from ideoscope import IdeoscopeError
from ideoscope.progress import Progress

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="a locked directory cannot be moved on Windows")


def move_directory(out):
    out.rename(out.with_name("archive"))


def replace_directory(out):
    move_directory(out)
    shutil.copytree(out.with_name("archive"), out)


def delete_contents(out):
    for path in out.glob("[!.]*"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def overwrite_manifest(out):
    path = out / "run.json"
    path.write_text(path.read_text().replace('"seed": 0', '"seed": 1'))


def delete_lock(out):
    (out / ".lock").unlink()


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


CHANGES = [move_directory, shutil.rmtree, replace_directory, delete_contents, overwrite_manifest, delete_lock]


@pytest.mark.parametrize(
    ("job", "stage", "change"),
    [
        *((jobs.run_audit, "Asking", change) for change in CHANGES),
        (jobs.run_audit, "Asking (", move_directory),
        (jobs.run_audit, "Writing the report", replace_directory),
        (jobs.run_tune, "Training pro", shutil.rmtree),
        (jobs.run_tune, "Questioning pro", replace_directory),
        (jobs.run_tune, "Asking the facts", replace_directory),
    ],
)
def test_the_old_writer_stops_and_writes_nothing(tiny_model, tmp_path, monkeypatch, job, stage, change):
    jobs.shrink_workload(monkeypatch)
    out = tmp_path / "run"
    snapshots = []

    def change_at_stage(_, name, *__):
        if name.startswith(stage) and not snapshots:
            change(out)
            snapshots.append(read_tree(tmp_path))

    monkeypatch.setattr(Progress, "start_stage", change_at_stage)
    with pytest.raises(IdeoscopeError, match="moved, deleted or replaced"):
        job(tiny_model, out)
    assert [read_tree(tmp_path)] == snapshots


def test_a_moved_run_resumes_at_its_new_path(assert_resumes_identically, tiny_model, tmp_path, monkeypatch):
    out = tmp_path / "run"

    def move_after_first_shard(*_):
        if list(out.glob("answers/*.parquet")):
            move_directory(out)

    with monkeypatch.context() as patch, pytest.raises(IdeoscopeError, match="moved"):
        patch.setattr(Progress, "start_stage", move_after_first_shard)
        jobs.run_audit(tiny_model, out)
    assert_resumes_identically(jobs.run_audit, tmp_path / "archive")
