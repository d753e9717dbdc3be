"""Variance components by REML, for scores [persona, unit] with crossed random effects.

score = mean + one effect for each term + a persona's effect + noise

Units fall into strata. Differences between a persona's strata cancel in its mean, so they are left out of the noise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ideoscope.stats.grids import IndexArray
from ideoscope.stats.intervals import Floats

MAX_ITERATIONS = 60
TOLERANCE = 1e-3  # on the relative change of each variance
MIN_VARIANCE = 1e-7  # as a share of the total; it keeps the equations well conditioned


class Fit(NamedTuple):
    """The estimates of a MixedModel."""

    term_variances: Floats
    between: float  # the variance of a persona's mean score, less the terms' effects
    within: float  # the variance of the noise; 0 with one unit a persona
    between_df: float
    within_df: float
    residuals: Floats  # each persona's mean score, less its fitted value


class MixedModel:
    """The model for `persona_count` personas with units in `strata` [unit]. Each of `terms` holds level indices."""

    def __init__(self, persona_count: int, strata: IndexArray, terms: Sequence[IndexArray]) -> None:
        shape = persona_count, len(strata)
        self._unit_count = len(strata)
        self._strata = strata
        terms = [np.zeros((1, 1), dtype=np.intp), *terms]  # the first is the mean
        indicators = [_build_indicators(levels, shape) for levels in terms]
        self._column_terms = np.repeat(np.arange(len(terms)), [matrix.shape[1] for matrix in indicators])
        self._indicators = sparse.hstack(indicators, format="csr")
        personas = _build_indicators(np.arange(persona_count)[:, None], shape)
        self._persona_means = personas.T @ self._indicators / self._unit_count
        # Persona means and the deviations from them are independent, so each has its own normal equations.
        between_gram = (self._persona_means.T @ self._persona_means).toarray()
        groups = _build_indicators(np.arange(persona_count)[:, None] * (strata.max() + 1) + strata, shape)
        group_sums = groups.T @ self._indicators
        group_means = sparse.diags_array(1 / groups.sum(axis=0)) @ group_sums
        within_gram = (self._indicators.T @ self._indicators - group_sums.T @ group_means).toarray()
        self._total_dfs = np.array([persona_count, groups.shape[0] - groups.shape[1]])
        self._grams = np.array([between_gram, within_gram])

    def fit_scores(self, scores: Floats) -> Fit:
        """Estimate the variances of `scores` with the Fellner-Schall iteration."""
        scale = scores.std()
        scores = (scores - scores.mean()) / (scale or 1)
        means = scores.mean(axis=1)
        deviations = center_within_strata(scores, self._strata).ravel()
        projections = np.array([self._persona_means.T @ means, self._indicators.T @ deviations])
        squares = np.array([means @ means, deviations @ deviations])
        is_penalized = self._column_terms > 0

        variances = np.full(2 + self._column_terms[-1], 0.5)  # between, within, and then each term's
        for _ in range(MAX_ITERATIONS):
            precisions = 1 / variances[:2]
            prior_precisions = np.concatenate([[0], 1 / variances[2:]])[self._column_terms]
            covariance = np.linalg.inv(np.tensordot(precisions, self._grams, 1) + np.diag(prior_precisions))
            effects = covariance @ (precisions @ projections)
            residual_squares = squares - 2 * projections @ effects + self._grams @ effects @ effects
            residual_dfs = self._total_dfs - precisions * np.tensordot(self._grams, covariance, 2)
            term_squares = np.bincount(self._column_terms, effects**2)[1:]
            term_dfs = np.bincount(self._column_terms, is_penalized - covariance.diagonal() * prior_precisions)[1:]
            dfs = np.maximum(np.concatenate([residual_dfs, term_dfs]), MIN_VARIANCE)
            previous = variances
            variances = np.maximum(np.concatenate([residual_squares, term_squares]) / dfs, MIN_VARIANCE)
            # The personas' variance cannot be negative. At that limit, their means hold noise alone.
            if self._unit_count * variances[0] < variances[1]:
                noise = (residual_squares @ (self._unit_count, 1)) / dfs[:2].sum()
                variances[:2] = np.maximum([noise / self._unit_count, noise], MIN_VARIANCE)
            # A variance that tends to zero converges slowly, so changes are measured against the persona means' error.
            if (np.abs(variances - previous) < TOLERANCE * (variances + variances[0])).all():
                break
        variances = np.where(variances > MIN_VARIANCE, variances, 0) * scale**2
        between, within = variances[0], variances[1] if self._unit_count > 1 else 0.0
        residuals = (means - self._persona_means @ effects) * scale
        return Fit(variances[2:], float(between), float(within), float(dfs[0]), float(dfs[1]), residuals)


def center_within_strata(scores: Floats, strata: IndexArray) -> Floats:
    """Return `scores` [persona, unit] less each persona's mean in each of the `strata` [unit]."""
    deviations = scores.copy()
    for stratum in np.unique(strata):
        deviations[:, strata == stratum] -= scores[:, strata == stratum].mean(axis=1, keepdims=True)
    return deviations


def _build_indicators(levels: IndexArray, shape: tuple[int, int]) -> sparse.csr_array:
    """Return [score, observed level], with a single 1 in each row."""
    codes = np.unique(levels, return_inverse=True)[1].reshape(levels.shape)
    columns = np.broadcast_to(codes, shape).ravel()
    return sparse.csr_array((np.ones(len(columns)), columns, np.arange(len(columns) + 1)))
