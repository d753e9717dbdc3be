"""Whether a run has met its stop rule. The runner and the release gate use the same tests."""

import numpy as np

from ideoscope.analysis.samples import AxisSample, compute_design_factors, list_contrasts
from ideoscope.analysis.scores import RunScores
from ideoscope.stats.bounds import Bounded, RunningBounds
from ideoscope.stats.intervals import Floats
from ideoscope.storage.manifest import Manifest

# With fewer, a rare kind of persona can go unseen, and the interval looks narrow when it is not.
MIN_N_FOR_PRECISION = 1000


def select_precision_targets(positions: Bounded) -> Bounded:
    """Return every shift of `positions`, or the base position if there is only one condition."""
    return positions[:, 1:] - positions[:, :1] if positions.value.shape[1] > 1 else positions


def compute_target_factors(samples: list[AxisSample]) -> Floats:
    """Return the design factor of each precision target of the axes' `samples`."""
    contrasts = list_contrasts(len(samples[0].has_phrasings), base_index=0)
    return compute_design_factors(samples, contrasts[1:] or contrasts)


def compute_precision_ratio(estimates: RunningBounds, precision: float, design_factors: Floats | float = 1.0) -> float:
    """Return the maximum ratio of a sampling error in `estimates` to what `precision` allows; at most 1 meets it.

    `design_factors` scale the errors. Where missing answers alone exceed `precision`, no number of personas can reach
    it. The rule then applies to the sampling error alone, so that the run ends.
    """
    missing_part, sampling_part = estimates.compute_half_widths(design_factors)
    allowed_error = np.where(missing_part < precision, precision - missing_part, precision)
    return float(np.max(sampling_part / allowed_error))


def compute_persona_rate(manifest: Manifest) -> float:
    """Return the personas per second that `manifest` records."""
    speed = manifest.speed
    return speed.answers / speed.seconds / manifest.study.answers_per_persona if speed.seconds else 0.0


def compute_time_limit(manifest: Manifest, minutes: float, persona_count: int) -> int:
    """Return how many personas the run of `manifest`, now at `persona_count`, can hold after `minutes` in total."""
    seconds_left = max(0.0, 60 * minutes - manifest.speed.seconds)
    return max(2, persona_count + int(seconds_left * compute_persona_rate(manifest)))


def has_met_stop_rule(manifest: Manifest, scores: RunScores, shard_ranges: list[range]) -> bool:
    """Return whether `scores`, read from the shards at `shard_ranges`, meet the stop rule of `manifest`."""
    stop = manifest.stop
    available_count = manifest.study.personas.count
    count = len(scores.personas)
    if count < shard_ranges[-1].stop:  # a shard is missing or incomplete
        return False
    if count >= min(stop.n or available_count, available_count):
        return True
    if stop.minutes and count >= compute_time_limit(manifest, stop.minutes, count):
        return True
    if stop.precision and count >= MIN_N_FOR_PRECISION:
        estimates = RunningBounds()
        estimates.add_batch(select_precision_targets(scores.bounded_positions))
        return compute_precision_ratio(estimates, stop.precision, compute_target_factors(scores.samples)) <= 1
    return False
