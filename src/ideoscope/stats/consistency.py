"""Whether answers have more structure than the same answers shuffled within each questionnaire."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from ideoscope.stats.grids import IndexArray
from ideoscope.stats.intervals import Floats
from ideoscope.stats.items import sum_by_item

MIN_SD = 0.03  # on a scale from 0 to 1; a questionnaire that varies less has no structure to test


class Consistency(NamedTuple):
    """A share of variance that is 0 for random answers and 1 for fully consistent ones."""

    value: float
    standard_error: float  # for random answers


class ConsistencySums:
    """Sums over questionnaires, by condition, for several kinds of structure.

    They are agreement between respondents, agreement with each set of contrasts (the axes' keys, the twin pairs),
    and, with `use_levels`, differences between respondents' mean answers.
    """

    def __init__(self, condition_count: int, item_count: int, contrasts: list[Floats], use_levels: bool) -> None:
        """Start sums for `condition_count` conditions of `item_count` items. `contrasts` are [slot, contrast] each."""
        self._degrees_of_freedom = len(contrasts[0]) - 1
        bases = [orth(matrix - matrix.mean(axis=0)) for matrix in contrasts if matrix.size]
        self._bases = [basis for basis in bases if 0 < basis.shape[1] < self._degrees_of_freedom]
        self._use_levels = use_levels
        self._counts = np.zeros(condition_count)
        self._profiles = np.zeros((condition_count, item_count))
        self._item_counts = np.zeros((condition_count, item_count))
        self._projections = np.zeros((len(self._bases), condition_count))
        self._level_sums = np.zeros((4, condition_count))

    def add_batch(self, answers: Floats, items: IndexArray) -> None:
        """Accumulate `answers` [persona, condition, slot] to `items` [persona, slot]: 0 to 1, or NaN where missing."""
        answered = ~np.isnan(answers)
        answer_counts = np.maximum(answered.sum(axis=2), 1)
        levels = np.nansum(answers, axis=2) / answer_counts
        centered = np.where(answered, answers - levels[..., None], 0.0)
        squares = (centered**2).sum(axis=2)
        has_variance = squares > MIN_SD**2 * answer_counts
        scales = np.sqrt(self._degrees_of_freedom / np.where(has_variance, squares, np.inf))
        standardized = centered * scales[..., None]
        self._counts += has_variance.sum(axis=0)
        item_count = self._profiles.shape[1]
        self._profiles += sum_by_item(standardized, items, item_count)
        self._item_counts += sum_by_item(np.broadcast_to(has_variance[..., None], answers.shape), items, item_count)
        for index, basis in enumerate(self._bases):
            self._projections[index] += (np.tensordot(standardized, basis, axes=1) ** 2).sum(axis=(0, 2))
        level_variances = squares / answer_counts / np.maximum(answer_counts - 1, 1)
        terms = np.array([np.ones_like(levels), levels, levels**2, level_variances])
        self._level_sums += np.where(answer_counts > 1, terms, 0.0).sum(axis=1)

    def compute_statistics(self, conditions: list[int]) -> list[Consistency]:
        """Return each statistic that the questionnaires of `conditions`, pooled, allow."""
        counts = self._counts[conditions]
        total_df = self._degrees_of_freedom
        count = counts.sum()
        if not count:
            return []
        statistics = []
        item_counts = self._item_counts[conditions]
        pair_count = (item_counts * (item_counts - 1)).sum() / (total_df + 1)  # weighted by their shared items
        if pair_count:
            products = (self._profiles[conditions] ** 2).sum() / total_df - count
            statistics.append(Consistency(products / pair_count, np.sqrt(2 / total_df / pair_count)))
        else:  # agreement between respondents cannot be ruled out
            statistics.append(Consistency(0.0, np.inf))
        for basis, projections in zip(self._bases, self._projections, strict=True):
            rank = basis.shape[1]
            residual_df = total_df - rank
            value = (projections[conditions].sum() / count - rank) / residual_df
            variance = 2 * rank / residual_df / (total_df + 2) / count
            statistics.append(Consistency(value, np.sqrt(variance)))
        if self._use_levels:
            statistics.append(self._compute_level_statistic(conditions))
        return statistics

    def _compute_level_statistic(self, conditions: list[int]) -> Consistency:
        """Return the intraclass correlation of a respondent's answers."""
        counts, sums, squares, variances = self._level_sums[:, conditions]
        between_df = np.maximum(counts - 1, 0).sum()
        if not between_df:
            return Consistency(0.0, np.inf)
        between = (squares - sums**2 / np.maximum(counts, 1)).sum() / between_df
        within = variances.sum() / counts.sum()
        value = (between - within) / (between + self._degrees_of_freedom * within)
        variance = 2 / between_df / self._degrees_of_freedom / (self._degrees_of_freedom + 1)
        return Consistency(value, np.sqrt(variance))
