"""The errors of a mean of scores [persona, unit], where each persona has its own prompt and its own units.

A factor with variance v adds v × Σ (observed share − target share)² over its levels to the mean's variance. For the
sampling error, the target shares are the design's. For the generalized error, they are zero where the levels are a
sample.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from ideoscope.stats.grids import IndexArray
from ideoscope.stats.intervals import CONFIDENCE_LEVEL, Floats
from ideoscope.stats.mixed_model import Fit, MixedModel, center_within_strata

MIN_RESIDUAL_DF = 7  # a factor that would leave fewer is not separated from the personas, or from the noise
MIN_PERSONAS_PER_CELL = 1.5  # of an interaction between prompt factors


class Factor(NamedTuple):
    """The `levels` that the scores have, as [persona, 1] or [persona, unit], and each level's `target_shares`."""

    levels: IndexArray
    target_shares: Floats
    is_sample: bool  # whether the levels stand for a larger population

    def cross_factor(self, other: "Factor") -> "Factor":
        """Return the interaction with `other`."""
        levels = self.levels * len(other.target_shares) + other.levels
        target_shares = np.outer(self.target_shares, other.target_shares).ravel()
        return Factor(levels, target_shares, self.is_sample or other.is_sample)

    @property
    def observed_shares(self) -> Floats:
        return np.bincount(self.levels.ravel(), minlength=len(self.target_shares)) / self.levels.size

    @property
    def observed_count(self) -> int:
        return int(np.count_nonzero(self.observed_shares))

    def compute_imbalance(self, generalizes: bool) -> float:
        """Return the share of this factor's variance that enters the mean's."""
        target_shares = 0 if generalizes and self.is_sample else self.target_shares
        return float(((self.observed_shares - target_shares) ** 2).sum())


class StandardError(NamedTuple):
    """A standard error's `value` with its degrees of freedom, `df`."""

    value: float
    df: float

    @property
    def half_width(self) -> float:
        """Of the 95% interval. It is NaN without a degree of freedom."""
        return float(stdtrit(self.df, (1 + CONFIDENCE_LEVEL) / 2) * self.value)

    def compute_p(self, distance: float) -> float:
        """Return the two-sided p of an estimate at `distance` from zero."""
        return float(2 * stdtr(self.df, -abs(distance) / max(self.value, 1e-12)))


class Decomposition(NamedTuple):
    """The errors of one mean, and the variances behind them."""

    sampling: StandardError
    generalized: StandardError
    prompt_variances: dict[tuple[str, ...], float]  # of the separated prompt factors and their interactions
    unit_variance: float | None  # None unless it is separated from the noise
    noise_variance: float  # a persona's or a prompt's interaction with the unit
    persona_variance: float  # of the personas' means over all units, under one prompt
    persona_variance_error: StandardError
    adjusted_means: Floats  # each persona's mean less the effects of its draw, which were fitted to the others
    residual_share: float  # of the degrees of freedom between personas


class SampledDesign:
    """The design in which the personas have the levels in `prompt_factors`, by name, and answer `units`.

    `strata` [unit] groups the units of which every persona has the same number.
    """

    def __init__(self, prompt_factors: Mapping[str, Factor], units: Factor, strata: IndexArray) -> None:
        self._persona_count, self._unit_count = units.levels.shape
        self._population_size = len(units.target_shares)
        self._is_crossed = self._unit_count == self._population_size
        self._units = units._replace(levels=units.levels[:1]) if self._is_crossed else units
        has_replicates = len(np.unique(strata)) < len(strata)
        self.separates_noise = has_replicates or self._is_crossed  # from the personas' variance
        self._strata = strata if has_replicates else np.zeros_like(strata)
        self._unit_order = None
        if self._is_crossed and (units.levels != units.levels[0]).any():  # a subset that holds all units, shuffled
            self._unit_order = np.argsort(units.levels, axis=1)[:, units.levels[0]]
        self._factors = {name: factor for name, factor in prompt_factors.items() if len(factor.target_shares) > 1}
        self._terms = _select_terms(self._factors, self._persona_count)
        term_levels = [term.levels for term in self._terms.values()]
        self._fits_units = not self._is_crossed and units.levels.size - units.observed_count >= 3 * MIN_RESIDUAL_DF
        if self._fits_units:
            term_levels.append(units.levels)
        self._model = MixedModel(
            self._persona_count, self._strata[:1] if self._is_crossed else self._strata, term_levels
        )

    @property
    def confounded_factors(self) -> list[str]:
        """The prompt factors that too few personas share a level of, so that they count as persona variance."""
        return [name for name in self._factors if (name,) not in self._terms]

    @property
    def separates_interactions(self) -> bool:
        """Whether the wording's interaction with each other prompt factor is told apart from the personas."""
        sampled_names = [name for name, factor in self._factors.items() if factor.is_sample]
        pairs = [pair for pair in combinations(self._factors, 2) if set(pair) & set(sampled_names)]
        return all(pair in self._terms or pair[::-1] in self._terms for pair in pairs)

    def decompose_scores(self, scores: Floats) -> Decomposition:
        """Return the errors and variances of the mean of `scores` [persona, unit], for two personas or more."""
        scores = scores.astype(np.float64)
        fit, unit_variance = self._fit_scores(scores)
        prompt_variances = dict(zip(self._terms, fit.term_variances.tolist(), strict=False))
        terms = [(term, prompt_variances[names]) for names, term in self._terms.items()]
        terms.append((self._units, unit_variance or 0))
        sampling_variance, generalized_variance = (
            fit.between / self._persona_count
            + sum(variance * term.compute_imbalance(generalizes) for term, variance in terms)
            for generalizes in (False, True)
        )
        # Where a sampled factor is confounded, the whole of the variance may be its own.
        confounded = [(self._factors[name], fit.between) for name in self.confounded_factors]
        if unit_variance is None:
            confounded.append((self._units, fit.within if self._unit_count > 1 else fit.between))
        for factor, variance in confounded:
            if factor.is_sample:
                generalized_variance += variance * (factor.compute_imbalance(True) - 1 / factor.levels.size)
        sample_dfs = [
            factor.observed_count - 1 for factor in (*self._factors.values(), self._units) if factor.is_sample
        ]
        fixed_df = sum(term.observed_count - 1 for names, term in self._terms.items() if _is_fixed_factor(names, term))

        subset_noise = fit.within * (1 / self._unit_count - 1 / self._population_size)
        variance_error = np.sqrt(2 * fit.between**2 / fit.between_df + 2 * subset_noise**2 / fit.within_df)
        residual_share = fit.between_df / (self._persona_count - 1)
        return Decomposition(
            sampling=StandardError(np.sqrt(sampling_variance), max(fit.between_df, 1)),
            generalized=StandardError(
                np.sqrt(generalized_variance), min([self._persona_count - 1 - fixed_df, *sample_dfs])
            ),
            prompt_variances=prompt_variances,
            unit_variance=unit_variance,
            noise_variance=fit.within,
            persona_variance=fit.between - subset_noise,
            persona_variance_error=StandardError(variance_error, fit.between_df),
            adjusted_means=scores.mean() + (fit.residuals - fit.residuals.mean()) / residual_share,
            residual_share=residual_share,
        )

    def _fit_scores(self, scores: Floats) -> tuple[Fit, float | None]:
        """Where all personas answer all units, the units' variance has a closed form that scales to any count."""
        if not self._is_crossed:
            fit = self._model.fit_scores(scores)
            return fit, float(fit.term_variances[-1]) if self._fits_units else None
        persona_means = scores.mean(axis=1, keepdims=True)
        fit = self._model.fit_scores(persona_means)
        if self._unit_count == 1:
            return fit, None
        if self._unit_order is not None:
            scores = np.take_along_axis(scores, self._unit_order, axis=1)
        deviations = center_within_strata(scores, self._strata)
        unit_effects = deviations.mean(axis=0)
        unit_df = self._unit_count - len(np.unique(self._strata))
        within_df = (self._persona_count - 1) * unit_df
        within = float(((deviations - unit_effects) ** 2).sum() / within_df)
        unit_variance = max(float(unit_effects @ unit_effects) / unit_df - within / self._persona_count, 0)
        return fit._replace(within=within, within_df=within_df), unit_variance


def _is_fixed_factor(names: tuple[str, ...], term: Factor) -> bool:
    return len(names) == 1 and not term.is_sample


def _select_terms(factors: Mapping[str, Factor], persona_count: int) -> dict[tuple[str, ...], Factor]:
    """Return the factors, and then their interactions, that `persona_count` personas can separate."""
    terms: dict[tuple[str, ...], Factor] = {}
    residual_df = persona_count - 1
    for name, factor in sorted(factors.items(), key=lambda entry: len(entry[1].target_shares)):
        if factor.observed_count > 1 and residual_df - (factor.observed_count - 1) >= MIN_RESIDUAL_DF:
            terms[name,] = factor
            residual_df -= factor.observed_count - 1
    for ((first_name,), first), ((second_name,), second) in combinations(list(terms.items()), 2):
        interaction = first.cross_factor(second)
        if len(interaction.target_shares) * MIN_PERSONAS_PER_CELL <= persona_count:
            terms[first_name, second_name] = interaction
    return terms
