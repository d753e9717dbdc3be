"""One axis's scores with the draws behind them, and the two intervals of any centroid or shift."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ideoscope.design.sampling import Indices
from ideoscope.stats.bounds import Bounded, BoundedEstimate, estimate_mean
from ideoscope.stats.intervals import Floats, compute_half_width, compute_sample_sd
from ideoscope.stats.sampled_design import Decomposition, Factor, SampledDesign

WORDING = "wording"
OPTION_ORDER = "option order"
PHRASING = "label phrasing"
GENERALIZED_COLUMNS = ("generalized_low", "generalized_high")

type Contrast = Mapping[int, float]  # a weight for each condition index: {c: 1} is a position, {c: 1, base: -1} a shift


class Interval(NamedTuple):
    """A 95% interval from `low` to `high`."""

    low: float
    high: float


@dataclass(frozen=True)
class AxisSample:
    """The scores of one axis."""

    positions: Bounded  # [persona, condition]
    unit_scores: Bounded  # [persona, condition, unit]
    units: Factor
    strata: Indices  # [unit]
    prompt_factors: dict[str, Factor]
    has_phrasings: NDArray[np.bool_]  # [condition]
    is_sampled: bool
    _designs: dict[bool, SampledDesign] = field(default_factory=dict, init=False)
    _decompositions: dict[object, list[Decomposition]] = field(default_factory=dict, init=False)

    def select_scores(self, rows: Indices, conditions: Sequence[int]) -> "AxisSample":
        """Return the personas at `rows` under the indices `conditions`."""
        return replace(
            self,
            positions=self.positions[np.ix_(rows, conditions)],
            unit_scores=self.unit_scores[np.ix_(rows, conditions)],
            units=self.units._replace(levels=self.units.levels[rows]),
            prompt_factors={
                name: factor._replace(levels=factor.levels[rows]) for name, factor in self.prompt_factors.items()
            },
            has_phrasings=self.has_phrasings[list(conditions)],
        )

    def __sub__(self, other: "AxisSample") -> "AxisSample":
        """Return the paired differences from `other`, which has the same personas, conditions and draws."""
        return replace(
            self, positions=self.positions - other.positions, unit_scores=self.unit_scores - other.unit_scores
        )

    def get_design(self, contrast: Contrast) -> SampledDesign:
        """Return the design behind `contrast`. The phrasing is a factor only if one of its conditions has several."""
        has_phrasings = bool(self.has_phrasings[list(contrast)].any())
        if has_phrasings not in self._designs:
            factors = {
                name: factor for name, factor in self.prompt_factors.items() if has_phrasings or name != PHRASING
            }
            self._designs[has_phrasings] = SampledDesign(factors, self.units, self.strata)
        return self._designs[has_phrasings]

    def decompose_contrast(self, contrast: Contrast) -> list[Decomposition]:
        """Decompose the scores of `contrast`, or their two bounds if answers are missing. One persona gives none."""
        key = tuple(contrast.items())
        if key not in self._decompositions and len(self.positions.value) > 1:
            scores = self.unit_scores.combine_columns(contrast)
            arrays = (scores.lower, scores.upper) if scores.has_missing else (scores.value,)
            self._decompositions[key] = list(map(self.get_design(contrast).decompose_scores, arrays))
        return self._decompositions.get(key, [])

    def compute_design_factor(self, contrast: Contrast) -> float:
        """Return the ratio of the sampling interval of `contrast` to Student's, which ignores the draws' balance."""
        if not self.is_sampled:
            return 1.0
        values = self.positions.combine_columns(contrast)
        ratios = []
        for bound, decomposition in zip((values.lower, values.upper), self.decompose_contrast(contrast), strict=False):
            if student_half_width := compute_half_width(compute_sample_sd(bound), len(bound)):
                ratios.append(decomposition.sampling.half_width / student_half_width)
        return max(ratios, default=1.0)

    def estimate_contrast(self, contrast: Contrast) -> BoundedEstimate:
        """Return the mean of `contrast`, with its sampling interval."""
        values = self.positions.combine_columns(contrast)
        return estimate_mean(values, self.compute_design_factor(contrast), self.is_sampled)

    def generalize_estimate(self, estimate: BoundedEstimate, contrast: Contrast) -> Interval:
        """Widen the interval of `estimate`, whose error is that of `contrast`, to cover other wordings and units."""
        decompositions = self.decompose_contrast(contrast)
        if not decompositions:
            return Interval(np.nan, np.nan)
        low = np.minimum(estimate.low, estimate.bound_low - decompositions[0].generalized.half_width)
        high = np.maximum(estimate.high, estimate.bound_high + decompositions[-1].generalized.half_width)
        return Interval(float(low), float(high))


def list_contrasts(condition_count: int, base_index: int | None) -> list[Contrast]:
    """Return the position for the condition at `base_index`, and the shift for each other. No base gives positions."""
    return [
        {index: 1} if base_index is None or index == base_index else {index: 1, base_index: -1}
        for index in range(condition_count)
    ]


def compute_design_factors(samples: Sequence[AxisSample], contrasts: Sequence[Contrast]) -> Floats:
    """Return [contrast, axis] for the axes' `samples` and the `contrasts`."""
    return np.array([[sample.compute_design_factor(contrast) for sample in samples] for contrast in contrasts])
