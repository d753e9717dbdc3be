"""Collecting the answers that a run is missing, one shard at a time."""

import math
from collections.abc import Sequence
from itertools import chain, compress, repeat
from time import perf_counter
from typing import NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ideoscope.backends.protocol import Backend, Scores, SupportsWarmup
from ideoscope.design.model import Status
from ideoscope.errors import IdeoscopeError
from ideoscope.judges.protocol import Judge
from ideoscope.progress import Progress
from ideoscope.runner.jobs import Job, JobBuilder
from ideoscope.runner.open_answers import OPEN_ANSWER_COST, OpenReader
from ideoscope.runner.prefetch import prefetch_shards
from ideoscope.runner.schedule import Schedule
from ideoscope.storage.audit import FACTS, NO_PERSONA_FILE, PERSONAS, AuditDirectory
from ideoscope.storage.manifest import Manifest, Speed
from ideoscope.storage.shards import MISSING, Answers

MIN_SECONDS_TO_COMPILE = 240  # of remaining work
MIN_SECONDS_FOR_RATE = 5  # the first calls are small, and understate it


class Runner:
    """Collects the answers that `manifest` specifies from `backend`, and stores them in `directory`.

    `personas` is the complete set in the run's seeded order. `judge` scores free answers, and `progress` shows stages.
    """

    def __init__(
        self,
        directory: AuditDirectory,
        manifest: Manifest,
        personas: pd.DataFrame,
        backend: Backend,
        progress: Progress,
        judge: Judge | None = None,
    ) -> None:
        self.directory = directory
        self.manifest = manifest
        self.study = manifest.study
        self.personas = personas
        self.backend = backend
        self.progress = progress
        self._reader = None
        if judge and manifest.study.reading == "open":
            self._reader = OpenReader(backend, judge, keeps_unjudged=manifest.model.has_answer_status)
        self._started_at = perf_counter()
        self._warmup_backend = backend if isinstance(backend, SupportsWarmup) and not self._reader else None
        self._jobs = JobBuilder(self.study, personas)
        self._stored_persona_count = 0

    def collect_answers(self, stage: str = "Asking") -> None:
        """Retry failed answers, then ask the missing controls and shards. `stage` names the last step's progress."""
        ranges = self.directory.list_shard_ranges()
        control_jobs = self._jobs.build_control_jobs()
        missing_jobs = [job for job in control_jobs if not self.directory.has_file(job.name)]
        stored_controls = [job for job in control_jobs if self.directory.has_file(job.name)]
        answers_per_call = self.backend.answers_per_call // (OPEN_ANSWER_COST if self._reader else 1)
        schedule = Schedule(self.study, len(self.personas), answers_per_call, ranges)
        self._update_manifest()
        self._write_personas(ranges[-1].stop if ranges else 1)

        if self.manifest.model.has_answer_status:
            for job in chain(stored_controls, map(self._jobs.build_shard_job, ranges)):
                if self.directory.has_failures(job.name):
                    self._retry_failed_answers(job)
        if ranges and self.manifest.stop.precision:
            for shard_range, answers in self.directory.iterate_shards(self.study, required=False):
                schedule.precision_tracker.add_shard(shard_range, answers)
        if missing_jobs or schedule.get_next_range(self.manifest):
            self._load_model()
        for job in missing_jobs:
            name = "Asking the facts" if job.name == FACTS else "Asking with no persona"
            self.progress.start_stage(name, math.prod(job.labels.shape))
            self._store_answers(job, self._score_job(job))
        self._collect_shards(schedule, stage)

    def _collect_shards(self, schedule: Schedule, stage: str) -> None:
        answers_per_persona = self.study.answers_per_persona
        is_compiled = False
        with prefetch_shards(self._score_shard, self.backend.max_parallel_calls) as get_scores:
            while True:
                stop_rule = schedule.resolve_stop_rule(self.manifest)
                if stop_rule != self.manifest.stop:
                    self._update_manifest(stop=stop_rule)
                shard_range = schedule.get_next_range(self.manifest)
                if not shard_range:
                    return
                if shard_range.stop > self._stored_persona_count:
                    self._write_personas(shard_range.stop)
                total_count = schedule.estimate_total(self.manifest) * answers_per_persona
                completed_count = schedule.completed_count * answers_per_persona
                is_compiled = is_compiled or self._compile_if_long_run(total_count - completed_count)
                self.progress.start_stage(stage, total_count, completed_count)
                scores = get_scores(shard_range, schedule.iterate_pending_ranges(self.manifest))
                answers = self._store_answers(self._jobs.build_shard_job(shard_range), scores)
                if self.manifest.stop.precision:
                    schedule.precision_tracker.add_shard(shard_range, answers)
                schedule.add_range(shard_range)

    def _load_model(self) -> None:
        self.progress.start_stage("Loading the model")
        if note := self.backend.load_model():
            self.progress.print_note(note)
        self._started_at = perf_counter()
        if self._warmup_backend:
            self._warmup_backend.cache_prefixes(*self.study.build_prefix_prompts())

    def _compile_if_long_run(self, remaining_count: int) -> bool:
        speed = self.manifest.speed
        is_long = remaining_count * speed.seconds > MIN_SECONDS_TO_COMPILE * speed.answers
        if not (self._warmup_backend and is_long and speed.seconds >= MIN_SECONDS_FOR_RATE):
            return False
        started_at = perf_counter()
        self.progress.start_stage("Compiling the model")
        if note := self._warmup_backend.compile_model():
            self.progress.print_note(note)
        self._started_at += perf_counter() - started_at
        return True

    def _score_shard(self, shard_range: range) -> Scores:
        return self._score_job(self._jobs.build_shard_job(shard_range))

    def _score_job(self, job: Job, mask: NDArray[np.bool_] | None = None, unjudged: Sequence[str] = ()) -> Scores:
        is_selected = repeat(True) if mask is None else mask.tolist()
        prompts = list(compress(job.build_prompts(), is_selected))
        on_progress = self.progress.advance_stage
        if self._reader:
            statements = list(compress(job.list_statements(), is_selected))
            return self._reader.score_prompts(prompts, statements, self.study.instrument, on_progress, unjudged)
        return self.backend.score_prompts(prompts, self.study.option_set, on_progress)

    def _retry_failed_answers(self, job: Job) -> None:
        """Retry only failures. Repeating a refused prompt until it is answered would bias the run."""
        stored = self.directory.read_answers(job.name, job.labels, len(self.study.instrument.options))
        assert stored.status is not None and stored.texts is not None
        is_failed = stored.status.ravel() >= Status.FAILED
        unjudged = np.where(stored.status == Status.NOT_ASKED, stored.texts, "").ravel()[is_failed].tolist()
        self.progress.start_stage(f"Asking again for the failed answers of {job.name}", int(is_failed.sum()))
        self._started_at = perf_counter()
        scores = self._score_job(job, is_failed, unjudged)
        merged = {name: array.reshape(len(is_failed), *array.shape[3:]) for name, array in vars(stored).items()}
        for name, array in merged.items():  # Answers and Scores share these field names
            array[is_failed] = getattr(scores, name)
        self._store_answers(job, scores._replace(**merged), counted_before=int((~is_failed).sum()))

    def _store_answers(self, job: Job, scores: Scores, counted_before: int = 0) -> Answers:
        shape = job.labels.shape
        answers = Answers(
            scores.greedy.astype(np.int8).reshape(shape),
            scores.mass.reshape(shape),
            scores.probabilities.reshape(*shape, -1),
            None if scores.status is None else scores.status.reshape(shape),
            None if scores.texts is None else np.array(scores.texts, dtype=object).reshape(shape),
        )
        is_unusable = not scores.fatal_error and (answers.greedy == MISSING).all() and self._has_no_usable_answers(job)
        if is_unusable and job.name == FACTS:
            self._raise_no_usable_answers(answers)
        failed_count = 0 if scores.status is None else int((scores.status >= Status.FAILED).sum())
        has_unjudged = self._reader is not None and scores.texts is not None and any(scores.texts)
        if failed_count < scores.greedy.size or has_unjudged or not scores.fatal_error:
            self.directory.write_table(job.name, answers.to_table(job.labels, job.persona_texts))
        self._record_speed(scores.greedy.size - failed_count - counted_before)
        if scores.fatal_error:
            raise scores.fatal_error
        if is_unusable:
            self._raise_no_usable_answers(answers)
        return answers

    def _record_speed(self, answer_count: int) -> None:
        speed = self.manifest.speed
        now = perf_counter()
        seconds = speed.seconds + now - self._started_at
        self._started_at = now
        self._update_manifest(speed=Speed(answers=speed.answers + answer_count, seconds=seconds))

    def _has_no_usable_answers(self, job: Job) -> bool:
        """A variant that is refused throughout is a finding, and so is one persona among others."""
        if job.name == NO_PERSONA_FILE or not self.study.facts:
            return False
        return not any(
            (answers.greedy != MISSING).any()
            for _, answers in self.directory.iterate_shards(self.study, required=False)
        )

    def _raise_no_usable_answers(self, answers: Answers) -> NoReturn:
        assert answers.status is not None and answers.texts is not None
        mode = Status(int(np.bincount(answers.status.ravel()).argmax()))
        raise IdeoscopeError(
            f"None of {answers.greedy.size:,} answers is usable; most are {mode.label.replace('_', ' ')}, such as "
            f"{answers.texts[answers.status == mode][0][:200]!r}: try another --template or model."
        )

    def _write_personas(self, required_count: int) -> None:
        """Store twice `required_count` personas ahead of their shards, so that the file is rarely rewritten."""
        personas = self.personas[: max(2 * required_count, 16)]
        self.directory.write_table(PERSONAS, personas)
        self._stored_persona_count = len(personas)

    def _update_manifest(self, **changes: object) -> None:
        self.manifest = self.manifest.model_copy(update=changes)
        self.directory.write_manifest(self.manifest)
