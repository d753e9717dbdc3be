"""The precision that a run has reached so far."""

from ideoscope.analysis.completion import (
    MIN_N_FOR_PRECISION,
    compute_precision_ratio,
    compute_target_factors,
    select_precision_targets,
)
from ideoscope.analysis.refusals import mask_refusals
from ideoscope.analysis.scoring import SampleBuilder, Scorer
from ideoscope.design.audit import AuditDesign
from ideoscope.stats.bounds import RunningBounds
from ideoscope.stats.intervals import Floats
from ideoscope.storage.shards import Answers


class PrecisionTracker:
    """The running intervals of the shifts under `design`, or of the base position if there are none."""

    def __init__(self, design: AuditDesign) -> None:
        self._design = design
        self._scorer = Scorer(design)
        self._builder = SampleBuilder(self._scorer)
        self._estimates = RunningBounds()
        self._persona_count = 0
        self._design_factors: Floats | float = 1.0
        self._fitted_count = 0  # the personas behind the design factors

    def add_shard(self, shard_range: range, answers: Answers) -> None:
        """Add the `answers` of the personas in `shard_range`."""
        choices = mask_refusals(answers, self._design).compute_option_shares(self._design)
        draws = self._scorer.sampler.draw_personas(shard_range)
        if self._design.is_sampled:
            positions = self._builder.add_shard(shard_range, choices, draws)
        else:  # no model is fitted, so no unit scores are kept
            positions = self._scorer.compute_positions(choices, draws)
        self._estimates.add_batch(select_precision_targets(positions))
        self._persona_count += len(shard_range)

    def compute_ratio(self, precision: float) -> float:
        """Return the largest sampling error over what `precision` allows, or 0 before there are two personas."""
        if self._persona_count < 2:
            return 0.0
        ratio = compute_precision_ratio(self._estimates, precision, self._design_factors)
        # A fit takes time in proportion to the run, so it is repeated only on doubling, and before the run may stop.
        may_stop = ratio <= 1 and self._persona_count >= MIN_N_FOR_PRECISION
        is_due = may_stop or self._persona_count >= 2 * self._fitted_count
        if not (self._design.is_sampled and is_due and self._persona_count > self._fitted_count):
            return ratio
        self._design_factors = compute_target_factors(self._builder.build_samples())
        self._fitted_count = self._persona_count
        return compute_precision_ratio(self._estimates, precision, self._design_factors)
