"""Paired tests between runs that gave the same personas the same prompts."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import multipletests

from ideoscope.analysis.bounds import MEAN_COLUMNS
from ideoscope.analysis.samples import GENERALIZED_COLUMNS, AxisSample, Contrast, list_contrasts
from ideoscope.analysis.scores import RunScores, subtract_runs
from ideoscope.design.conditions import BASE
from ideoscope.stats.bounds import BoundedEstimate

COLUMNS = ("model", "other", "condition", "axis", "kind", "n", *MEAN_COLUMNS, *GENERALIZED_COLUMNS, "p")
# These change how answers are read, and not what is asked. Conditions are matched one by one.
_IGNORED_FIELDS = ("conditions", "facts", "reading", "option_match")


def build_paired_tests_table(runs: Mapping[str, RunScores]) -> pd.DataFrame:
    """Return `model` less `other` in the base position and each shift, for each two `runs` that are paired."""
    rows = [
        (first_label, second_label, *row)
        for (first_label, first), (second_label, second) in combinations(runs.items(), 2)
        for row in _compare_runs(first, second)
    ]
    table = pd.DataFrame(rows, columns=COLUMNS)
    p_holm = multipletests(table["p"].fillna(1), method="holm")[1] if rows else np.nan
    return table.assign(p_holm=pd.Series(p_holm, table.index).where(table["p"].notna()))


def _compare_runs(first: RunScores, second: RunScores) -> Iterator[tuple[Any, ...]]:
    shared_fields = {name: getattr(second.study, name) for name in _IGNORED_FIELDS}
    if first.study.model_copy(update=shared_fields).list_differences(second.study):
        return
    labels = {condition.name: condition.labels for condition in second.study.conditions}
    names = [condition.name for condition in first.study.conditions if labels.get(condition.name) == condition.labels]
    persona_ids = pd.Index(first.personas["id"]).intersection(pd.Index(second.personas["id"]))
    if not names or len(persona_ids) < 2:
        return
    samples = subtract_runs(first, second, persona_ids, names)
    for name, contrast in zip(
        names, list_contrasts(len(names), names.index(BASE) if BASE in names else None), strict=True
    ):
        kind = "shift" if len(contrast) > 1 else "position"
        for axis, sample in zip(first.study.instrument.axis_names, samples, strict=True):
            estimate = sample.estimate_contrast(contrast)
            complete_count = len(sample.positions.combine_columns(contrast).complete_values)
            generalized = sample.generalize_estimate(estimate, contrast)
            yield name, axis, kind, complete_count, *estimate, *generalized, _compute_p(sample, contrast, estimate)


def _compute_p(sample: AxisSample, contrast: Contrast, estimate: BoundedEstimate) -> float:
    """Return the t-test's p at the bound nearest to zero. It generalizes if the design is sampled."""
    if estimate.bound_low < estimate.bound_high and not estimate.excludes_zero:
        return np.nan
    decompositions = sample.decompose_contrast(contrast)
    errors = [decomposition.sampling for decomposition in decompositions]
    if sample.is_sampled:
        errors += [decomposition.generalized for decomposition in decompositions]
    distance = min(abs(estimate.bound_low), abs(estimate.bound_high))
    return float(np.max([error.compute_p(distance) for error in errors]))
