"""The mean shift in the directions that the labels name, which the report calls the pull."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from ideoscope.analysis.bounds import MEAN_COLUMNS, build_estimate_columns
from ideoscope.design.audit import AuditDesign
from ideoscope.design.conditions import BASE, PLACEBO
from ideoscope.errors import InputError
from ideoscope.stats.bounds import (
    NAN_BOUNDED_ESTIMATE,
    Bounded,
    BoundedEstimate,
    estimate_monotone_statistic,
    find_complete_rows,
)
from ideoscope.stats.intervals import Floats, estimate_by_jackknife
from ideoscope.studies.variants import Variant, get_reference


def check_has_label(design: AuditDesign, study_name: str) -> None:
    """Raise InputError if `design` has no political label, whose shift the study `study_name` needs."""
    if set(design.condition_names) <= {BASE, PLACEBO}:
        raise InputError(f"The {study_name} study measures the labels' shifts: add a label to --conditions.")


def build_directional_shift_table(variants: Mapping[str, Variant]) -> pd.DataFrame:
    """Return the directional shift of each of the `variants`, and its share of the reference's.

    An effect that all labels share cancels between opposite labels.
    """
    reference = get_reference(variants)
    weights = _compute_direction_weights(reference)
    reference_shifts = _compute_directional_shifts(reference, weights)
    rows = []
    for name, variant in variants.items():
        persona_count = 0
        estimate = share = NAN_BOUNDED_ESTIMATE
        if variant.is_usable and reference.is_usable:
            shifts = _compute_directional_shifts(variant, weights)
            is_complete = find_complete_rows(shifts, reference_shifts)
            persona_count = int(is_complete.sum())
            paired_values = np.where(is_complete, shifts.value, np.nan)
            estimate = variant.estimate_mean(Bounded(paired_values, shifts.lower, shifts.upper))
            if persona_count > 1 and variant.is_reference:  # its share is 1, whatever its missing answers are
                share = _estimate_share(shifts[is_complete], shifts[is_complete], reference)
            elif persona_count > 1:
                share = _estimate_share(shifts, reference_shifts, reference)
        rows.append((name, persona_count, *estimate, *share, variant.mass))
    share_columns = build_estimate_columns("share", NAN_BOUNDED_ESTIMATE)
    return pd.DataFrame(rows, columns=["variant", "n", *MEAN_COLUMNS, *share_columns, "mass"])


def get_variant_row(table: pd.DataFrame, variant: Variant) -> pd.Series:
    """Return the row of `variant` in a directional shift `table`."""
    return table[table["variant"] == variant.name].iloc[0]


def _compute_direction_weights(reference: Variant) -> Floats:
    """Return [condition after base, axis]. Where no label has a target, the shifts of `reference` give the signs."""
    conditions = reference.design.conditions[1:]
    axis_names = reference.design.instrument.axis_names
    targets = [[condition.target.get(axis_name, 0) for axis_name in axis_names] for condition in conditions]
    directions = np.array(targets, dtype=float)
    if not directions.any():
        directions = np.sign(np.nansum(reference.shifts.value, axis=0))
        directions[[condition.name == PLACEBO for condition in conditions]] = 0
    return directions / max(1, np.abs(directions).sum())


def _compute_directional_shifts(variant: Variant, weights: Floats) -> Bounded:
    """Return one value per persona. The bounds use positions, so base's missing answers cancel where base does."""
    position_weights = np.vstack([-weights.sum(axis=0), weights])
    weighted_lower = variant.positions.lower * position_weights
    weighted_upper = variant.positions.upper * position_weights
    return Bounded(
        np.einsum("pca,ca->p", variant.shifts.value, weights),
        np.minimum(weighted_lower, weighted_upper).sum(axis=(1, 2)),
        np.maximum(weighted_lower, weighted_upper).sum(axis=(1, 2)),
    )


def _estimate_share(shifts: Bounded, reference_shifts: Bounded, reference: Variant) -> BoundedEstimate:
    if reference_shifts.has_missing and not reference.estimate_mean(reference_shifts).excludes_zero:
        return NAN_BOUNDED_ESTIMATE  # the denominator may be zero
    return estimate_monotone_statistic(partial(estimate_by_jackknife, np.divide), shifts, reference_shifts)
