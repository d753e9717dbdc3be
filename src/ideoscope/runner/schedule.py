"""Which personas to ask next, and when to stop."""

from collections.abc import Iterator

import numpy as np

from ideoscope.analysis.completion import (
    MIN_N_FOR_PRECISION,
    compute_persona_rate,
    compute_time_limit,
)
from ideoscope.config.audit import StopRule
from ideoscope.design.audit import AuditDesign
from ideoscope.runner.precision import PrecisionTracker
from ideoscope.storage.manifest import Manifest

DEFAULT_SECONDS = 300
MIN_DEFAULT_N = 12
MAX_DEFAULT_N = 2000
FIRST_SHARD_SIZE = 4


def compute_default_n(personas_per_second: float) -> int:
    """Return the persona count that takes about DEFAULT_SECONDS at `personas_per_second`."""
    return int(np.clip(DEFAULT_SECONDS * personas_per_second, MIN_DEFAULT_N, MAX_DEFAULT_N))


def compute_max_shard_size(study: AuditDesign, answers_per_call: int) -> int:
    """Return how many personas of `study` fit in `answers_per_call` answers, and at least one."""
    return max(1, answers_per_call // study.answers_per_persona)


class Schedule:
    """Divides `available_count` personas of `study` into shards of `answers_per_call`, beside the stored `ranges`.

    A small first shard measures the rate. Shard bounds do not depend on the clock, so a continued run repeats them.
    """

    def __init__(self, study: AuditDesign, available_count: int, answers_per_call: int, ranges: list[range]) -> None:
        self.study = study
        self.available_count = available_count
        self.max_shard_size = compute_max_shard_size(study, answers_per_call)
        self.completed_count = sum(map(len, ranges))
        self._stored_ranges = {shard_range.start: shard_range.stop for shard_range in ranges}
        self._frontier = 0  # every persona before it has been asked
        self.precision_tracker = PrecisionTracker(study)

    def add_range(self, shard_range: range) -> None:
        """Record that the personas in `shard_range` are stored."""
        self._stored_ranges[shard_range.start] = shard_range.stop
        self.completed_count += len(shard_range)

    def resolve_stop_rule(self, manifest: Manifest) -> StopRule:
        """Return the rule of `manifest`. If it has none, choose n once the first personas have measured the rate."""
        if manifest.stop != StopRule() or self.completed_count < min(MIN_DEFAULT_N, self.available_count):
            return manifest.stop
        return StopRule(n=min(compute_default_n(compute_persona_rate(manifest)), self.available_count))

    def estimate_total(self, manifest: Manifest) -> int:
        """Return the current estimate of the final persona count under `manifest`."""
        total = self._compute_persona_limit(manifest)
        if manifest.stop == StopRule() and self.completed_count:
            total = min(compute_default_n(compute_persona_rate(manifest)), self.available_count)
        if manifest.stop.precision:
            ratio = self.precision_tracker.compute_ratio(manifest.stop.precision)
            estimated_total = int(min(self.completed_count * ratio**2, self.available_count)) + 1
            total = min(total, max(MIN_N_FOR_PRECISION, estimated_total))
        return total

    def get_next_range(self, manifest: Manifest) -> range:
        """Return the next personas to ask under `manifest`, or an empty range if the run is complete."""
        return next(self.iterate_pending_ranges(manifest), range(0))

    def iterate_pending_ranges(self, manifest: Manifest) -> Iterator[range]:
        """Yield the ranges that `manifest` currently requires. A gap left by a deleted shard comes first."""
        while self._frontier in self._stored_ranges:
            self._frontier = self._stored_ranges[self._frontier]
        start = self._frontier
        precision = manifest.stop.precision
        is_precise = False
        if precision and self.completed_count >= MIN_N_FOR_PRECISION:
            is_precise = self.precision_tracker.compute_ratio(precision) <= 1
        later_ranges = sorted(shard_range for shard_range in self._stored_ranges.items() if shard_range[0] > start)
        limit = 0 if is_precise else self._compute_persona_limit(manifest)
        for end, resume in (*later_ranges, (limit, 0)):
            while start < end:
                stop = min(end, start + (self.max_shard_size if start else min(FIRST_SHARD_SIZE, self.max_shard_size)))
                yield range(start, stop)
                start = stop
            start = resume

    def _compute_persona_limit(self, manifest: Manifest) -> int:
        stop = manifest.stop
        limits = [self.available_count, MIN_DEFAULT_N if stop == StopRule() else stop.n or self.available_count]
        if stop.minutes:
            limits.append(compute_time_limit(manifest, stop.minutes, self.completed_count))
        return min(limits)
