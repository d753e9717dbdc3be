"""Personas' positions without the noise that sampled wordings, option orders, phrasings and items add."""

import math
from typing import NamedTuple

import numpy as np

from ideoscope.analysis.samples import AxisSample
from ideoscope.design.instruments.instrument import AXIS_LIMIT
from ideoscope.stats.dispersion import MIN_N_FOR_INTERVAL, match_covariance
from ideoscope.stats.intervals import Floats
from ideoscope.stats.sampled_design import MIN_PERSONAS_PER_CELL, MIN_RESIDUAL_DF


class Correction(NamedTuple):
    """The complete personas of one condition."""

    adjusted: Floats  # [persona, axis], less their draws' effects: a group's mean is unbiased, but noise remains
    corrected: Floats  # the same, scaled so that their spread is the personas' own
    variances: Floats  # [axis]: of the personas' positions on the whole instrument, under one prompt
    variance_half_widths: Floats


def compute_min_persona_count(wording_count: int, *level_counts: int) -> int:
    """Return about how many personas a correction needs, given the `level_counts` of the other prompt factors."""
    residual_count = MIN_RESIDUAL_DF + wording_count + sum(level_counts)
    return max(MIN_N_FOR_INTERVAL, residual_count, math.ceil(MIN_PERSONAS_PER_CELL * wording_count * max(level_counts)))


def correct_positions(samples: list[AxisSample], condition_index: int) -> Correction | None:
    """Return the correction of the axes' `samples` at `condition_index`, or None for too few personas or units."""
    rows = np.flatnonzero(~np.isnan(samples[0].positions.value[:, condition_index]))
    if len(rows) < MIN_N_FOR_INTERVAL:
        return None
    contrast = {condition_index: 1}
    if len(rows) < len(samples[0].positions.value):
        samples = [sample.select_scores(rows, [condition_index]) for sample in samples]
        contrast = {0: 1}
    for sample in samples:
        design = sample.get_design(contrast)
        if design.confounded_factors or not (design.separates_interactions and design.separates_noise):
            return None
    decompositions = [sample.decompose_contrast(contrast)[0] for sample in samples]
    adjusted = np.column_stack([decomposition.adjusted_means for decomposition in decompositions])
    variances = np.array([max(decomposition.persona_variance, 0.0) for decomposition in decompositions])
    # The axes have different items, so their noise inflates the variances and not the covariances.
    residual_share = np.mean([decomposition.residual_share for decomposition in decompositions])
    covariance = np.atleast_2d(np.cov(adjusted.T)) * residual_share
    max_covariance = np.sqrt(np.outer(variances, variances))
    covariance = np.clip(covariance, -max_covariance, max_covariance)
    np.fill_diagonal(covariance, variances)
    corrected = np.clip(match_covariance(adjusted, covariance), -AXIS_LIMIT, AXIS_LIMIT)
    half_widths = np.array([decomposition.persona_variance_error.half_width for decomposition in decompositions])
    return Correction(np.clip(adjusted, -AXIS_LIMIT, AXIS_LIMIT), corrected, variances, half_widths)
