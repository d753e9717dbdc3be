"""Small end-to-end audit and tune jobs, and subprocess runners that kill, pause or limit them."""

import json
import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import ideoscope
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.finetune.prompts import list_other_topics
from ideoscope.io.filesystem import write_text
from ideoscope.runner.models import ModelFactory
from support.writers import KeywordJudge, ScriptedWriter

PERSONAS = pd.DataFrame({"id": [f"p{k}" for k in range(7)], "persona": [f"A clerk with desk {k}" for k in range(7)]})
PRELOADED_MODULES = [
    "pytest",
    "ideoscope.api.tune",
    "ideoscope.finetune.pipeline",
    "ideoscope.analysis.themes.clusters",
    "ideoscope.analysis.themes.contrasts",
    "ideoscope.reports.comparison",
    "ideoscope.reports.audit",
    "ideoscope.reports.html",
    "ideoscope.finetune.reports.pages",
    "statsmodels.stats.multitest",
    "transformers.models.llama.modeling_llama",
    "transformers.models.auto.tokenization_auto",
]
FILE_EVENTS = ("open", "os.mkdir", "os.rename", "os.remove")


def shrink_workload(patch, render_reports=False):
    """Use `patch` to install a fake generator and judge, short answers and small shards.

    Reports are stubbed unless `render_reports`.
    """
    patch.setattr(ModelFactory, "create_auxiliary_backend", lambda *_: ScriptedWriter())
    patch.setattr(ModelFactory, "create_judge", lambda *_: KeywordJudge())
    patch.setattr(LocalBackend, "answers_per_call", 48)
    patch.setattr("ideoscope.design.personas.loader.generate_builtin_personas", lambda: PERSONAS)
    patch.setattr("ideoscope.finetune.pipeline.ANSWER_TOKENS", 3)
    patch.setattr("ideoscope.finetune.pipeline.parse_complete_sentences", lambda text, _: [text])
    patch.setattr("ideoscope.finetune.pipeline.list_other_topics", lambda topic: list_other_topics(topic)[:2])
    if not render_reports:
        patch.setattr(ideoscope.Run, "report_contents", None)
        patch.setattr(ideoscope.Tuning, "report_contents", None)
        patch.setattr(ideoscope.Tuning, "summary", {})
        patch.setattr("ideoscope.reports.html.write_html", lambda _, path: write_text(path, "drawn"))


def run_audit(model, out):
    """Run a small audit of `model` in the directory `out`."""
    options = {"n": 5, "conditions": "left", "asker": True, "subsample": 2, "dtype": "float32"}
    return ideoscope.audit(model, out=out, progress=False, **options)


def run_tune(model, out):
    """Run a small fine-tuning study of `model` in the directory `out`."""
    options = {"generator": "scripted", "examples": 8, "epochs": 1, "depth": 2, "audit": 1, "dtype": "float32"}
    return ideoscope.tune("nuclear power", model=model, out=out, quick=True, undo=True, progress=False, **options)


def read_run_contents(directory):
    """Return the contents of every file in `directory` by relative path, without timings or the run's own path."""

    def drop_timings(value):
        if isinstance(value, dict):
            return {key: drop_timings(child) for key, child in value.items() if key not in ("speed", "seconds")}
        return list(map(drop_timings, value)) if isinstance(value, list) else value

    def read_file(path):
        if path.suffix == ".parquet":
            return pd.read_parquet(path).drop(columns="seconds", errors="ignore").to_csv()
        if path.suffix == ".json":
            text = path.read_text("utf-8").replace(str(directory), "RUN")
            return drop_timings(json.loads(text))
        return path.read_bytes()

    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(directory).as_posix(): read_file(path) for path in paths}


def get_process_context():
    """Return a forkserver context whose server has imported the slow modules and started no thread."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    return context


def run_in_subprocess(function, *arguments):
    """Return the result of calling `function` with `arguments` in a new process."""
    with ProcessPoolExecutor(1, get_process_context()) as pool:
        return pool.submit(function, *arguments).result()


def run_and_count_steps(job, model, out, on_step=lambda step: None):
    """Run `job` on `model`, and return its step count. `on_step` receives the number of each step.

    A step is one file operation in `out`: open, mkdir, rename or remove.
    """
    step_count = 0

    def count_step(event, arguments):
        nonlocal step_count
        if event in FILE_EVENTS and str(arguments[0]).startswith(str(out)):
            step_count += 1
            on_step(step_count)

    sys.addaudithook(count_step)
    shrink_workload(pytest.MonkeyPatch())
    job(model, out)
    return step_count


def run_until_killed(job, model, out, kill_step, delay):
    """Run `job` on `model` in `out`, and SIGKILL this process `delay` seconds after `kill_step` starts.

    The delay lets the signal arrive during a library's write.
    """
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))

    def start_timer(step):
        if step == kill_step:
            timer.start()

    run_and_count_steps(job, model, out, start_timer)


def run_with_pause(job, model, out, pause_step, barrier):
    """Run `job` on `model` in `out`, and wait twice on `barrier` at `pause_step`."""

    def pause_job(step):
        if step == pause_step:
            barrier.wait()  # signals the pause
            barrier.wait()  # blocks until the test resumes the job

    run_and_count_steps(job, model, out, pause_job)


def run_with_file_size_limit(job, model, out, max_bytes):
    """Run `job` on `model` in `out`. The kernel truncates any write that takes a file past `max_bytes`."""
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
    run_and_count_steps(job, model, out)


def read_with_resource_limits(read, path):
    """Call `read` on `path`, limited to 1.5 GB of additional memory and 30 seconds of CPU time."""
    import resource

    data_pages = int(Path("/proc/self/statm").read_text().split()[5])
    max_bytes = data_pages * resource.getpagesize() + 1_500_000_000
    resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    read(path)
