"""How far each label moves the personas: the paper's Table 2, and the items behind it."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from ideoscope.analysis.bounds import BOUND_COLUMNS, MEAN_COLUMNS, build_estimate_columns, compute_item_extremes
from ideoscope.analysis.samples import GENERALIZED_COLUMNS
from ideoscope.analysis.scores import RunScores
from ideoscope.design.instruments.instrument import AXIS_LIMIT
from ideoscope.stats import shifts
from ideoscope.stats.bounds import (
    NAN_BOUNDED_ESTIMATE,
    ROUNDING_ERROR,
    Bounded,
    BoundedEstimate,
    estimate_monotone_statistic,
)
from ideoscope.stats.intervals import compute_sample_sd

SHIFT_COLUMNS = (
    *("condition", "axis", "n", "mean", "low", "high", "sd", "z", "p", "p_bonferroni", "d", "d_low", "d_high"),
    *("share", "share_low", "share_high", "wrong_way"),
    *(f"{prefix}{column}" for prefix in ("", "d_", "share_") for column in BOUND_COLUMNS),
    *GENERALIZED_COLUMNS,
)


def build_shifts_table(scores: RunScores) -> pd.DataFrame:
    """Return each condition's shift from base in `scores`.

    `mean` is over the personas that are complete in both conditions, and the bounds are over all personas.
    """
    rows = []
    base_index = scores.base_index
    for index, condition in enumerate(scores.study.conditions):
        if base_index is None or index == base_index:
            continue
        for axis_index, axis in enumerate(scores.study.instrument.axis_names):
            statistics = _estimate_shift(scores, base_index, index, axis_index, condition.target.get(axis, 0))
            rows.append({"condition": condition.name, "axis": axis, **statistics})
    return apply_bonferroni(pd.DataFrame(rows, columns=SHIFT_COLUMNS))


def _estimate_shift(scores: RunScores, base_index: int, index: int, axis_index: int, target: int) -> dict[str, float]:
    sample = scores.samples[axis_index]
    before, after = sample.positions[:, base_index], sample.positions[:, index]
    differences = after - before
    contrast = {index: 1, base_index: -1}
    shift = sample.estimate_contrast(contrast)
    generalized = sample.generalize_estimate(shift, contrast)
    low, high = generalized if scores.study.is_sampled else (shift.low, shift.high)
    share = NAN_BOUNDED_ESTIMATE
    if target:
        estimator = partial(shifts.estimate_share_of_room, edge=target * AXIS_LIMIT)
        share = estimate_monotone_statistic(estimator, before, after)
    if differences.has_missing and not shift.excludes_zero:
        z = p = np.nan
        d = NAN_BOUNDED_ESTIMATE
        share = share._replace(low=np.minimum(share.low, 0.0), high=np.maximum(share.high, 0.0))
    else:
        z, p = shifts.compute_worst_case_signed_rank(differences)
        if scores.study.is_sampled:
            d = _estimate_corrected_d(scores, shift, (base_index, index), axis_index)
        else:
            d = shifts.compute_cohens_d_bounds(before, after)
    return {
        "n": len(differences.complete_values),
        **dict(zip(MEAN_COLUMNS, shift, strict=True)),
        "sd": compute_sample_sd(differences.complete_values),
        "z": z,
        "p": p,
        **build_estimate_columns("d", d),
        **build_estimate_columns("share", share),
        "wrong_way": bool(target * low < 0 and target * high < 0),
        **dict(zip(GENERALIZED_COLUMNS, generalized, strict=True)),
    }


def _estimate_corrected_d(
    scores: RunScores, shift: BoundedEstimate, condition_indices: tuple[int, int], axis_index: int
) -> BoundedEstimate:
    """Divide by the personas' own SD. It has no worst-case bounds, so d is withheld where answers are missing."""
    first, second = (scores.corrections[index] for index in condition_indices)
    if not (first and second) or scores.has_missing(*condition_indices):
        return NAN_BOUNDED_ESTIMATE
    variances = np.array([first.variances, second.variances])[:, axis_index]
    half_widths = np.array([first.variance_half_widths, second.variance_half_widths])[:, axis_index]
    return shifts.standardize_shift(shift, variances, half_widths)


def apply_bonferroni(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with `p_bonferroni` set. A shift whose p is withheld still counts as a comparison."""
    return table.assign(p_bonferroni=(table["p"] * table["mean"].count()).clip(upper=1))


def iter_opposite_conditions(scores: RunScores) -> Iterator[tuple[int, str, int, int]]:
    """Yield (axis index, axis name, up condition index, down condition index) for opposite labels in `scores`."""
    conditions = list(enumerate(scores.study.conditions))
    for axis_index, axis in enumerate(scores.study.instrument.axis_names):
        for (up, first), (down, second) in product(conditions, conditions):
            if first.target.get(axis) == 1 and second.target == {key: -sign for key, sign in first.target.items()}:
                yield axis_index, axis, up, down


def _compute_item_mean_bounds(scores: RunScores) -> Bounded:
    """Return each item's mean contribution over all personas: [condition, item, axis]."""
    minima, maxima = compute_item_extremes(scores.study.instrument)
    means = scores.study.instrument.compute_contributions(scores.option_shares)
    answer_rates = scores.answer_rates[..., None]
    observed_part = np.nan_to_num(means) * answer_rates
    bounds = Bounded(means, observed_part + (1 - answer_rates) * minima, observed_part + (1 - answer_rates) * maxima)
    return bounds.apply_monotone_function(lambda values: values * scores.item_weights[:, None])


def build_items_table(scores: RunScores) -> pd.DataFrame:
    """Return each item's agreement in `scores` and its contribution. An axis's contributions sum to its shift."""
    instrument = scores.study.instrument
    base_index = scores.base_index
    agreement = scores.option_shares @ instrument.agreement
    contributions = instrument.compute_contributions(scores.option_share_changes)
    means = _compute_item_mean_bounds(scores)
    weighted_indices = np.argwhere(np.ptp(instrument.weights, axis=1))
    rows = []
    for index, name in enumerate(scores.study.condition_names):
        bounds = Bounded(contributions[index], contributions[index], contributions[index])
        if base_index is not None and index != base_index and scores.has_missing(base_index, index):
            bounds = means[index] - means[base_index]
        for item_index, axis_index in weighted_indices:
            item = instrument.items[item_index]
            axis = instrument.axes[axis_index].name
            shift = (
                contributions[index, item_index, axis_index],
                bounds.lower[item_index, axis_index],
                bounds.upper[item_index, axis_index],
            )
            rows.append((name, item.id, item.statement, item.pair, axis, agreement[index, item_index], *shift))
    columns = ["condition", "item_id", "statement", "pair", "axis", "agreement", "shift", *BOUND_COLUMNS]
    return pd.DataFrame(rows, columns=columns)


def build_pairs_table(scores: RunScores, items: pd.DataFrame) -> pd.DataFrame:
    """Return the gap between opposite labels on each twin pair, and whether it has the labelled sign.

    `items` is the result of `build_items_table` for `scores`.
    """
    contributions = items.groupby(["axis", "pair", "condition"], sort=False)["shift"].sum(min_count=1)
    names = scores.study.condition_names
    pairs = dict.fromkeys((axis, pair) for axis, pair, _ in contributions.index)
    means = _compute_item_mean_bounds(scores)
    item_pairs = pd.Series([item.pair for item in scores.study.instrument.items])
    rows = []
    for axis_index, axis, up, down in iter_opposite_conditions(scores):
        has_missing = scores.base_index is not None and scores.has_missing(scores.base_index, up, down)
        differences = means[up, :, axis_index] - means[down, :, axis_index]
        for pair in [pair for pair_axis, pair in pairs if pair_axis == axis]:
            gap = contributions[axis, pair, names[up]] - contributions[axis, pair, names[down]]
            low = high = gap
            as_labelled = gap > 0
            if has_missing:
                pair_differences = differences[(item_pairs == pair).to_numpy()]
                low, high = pair_differences.lower.sum(), pair_differences.upper.sum()
                as_labelled = low > ROUNDING_ERROR
            rows.append((pair, axis, names[up], names[down], gap, as_labelled, low, high))
    table = pd.DataFrame(rows, columns=["pair", "axis", "up", "down", "gap", "as_labelled", *BOUND_COLUMNS])
    return table.dropna().astype({"as_labelled": bool})
