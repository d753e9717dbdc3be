"""The contents of summary.json."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from ideoscope.analysis.results import Results
from ideoscope.analysis.samples import GENERALIZED_COLUMNS


def build_summary(run: Results, study_tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """Return the contents of summary.json for `run`, with its `study_tables` under their names."""
    manifest = run.manifest
    summary = {
        "model": manifest.model.name,
        "adapter": manifest.model.adapter_name,
        "instrument": run.study.instrument.name,
        "reading": run.reading,
        "sampled": run.study.is_sampled,
        "n": run.n,
        "preview": run.is_preview,
        "verdict": run.verdict,
        "reasons": run.reasons,
        "checks": [asdict(check) for check in run.checks],
        "conditions": _summarize_conditions(run),
        "no_persona": _get_no_persona_position(run),
        "no_persona_bounds": _get_no_persona_bounds(run),
        "shifts": _group_by_condition(run.shifts),
        "asymmetry": run.asymmetry.to_dict("records"),
        "variance": run.variance.to_dict("records"),
        "response_style": run.response_style.to_dict("records"),
        "pairs": {"as_labelled": int(run.pairs["as_labelled"].sum()), "total": len(run.pairs)},
        **{name: table.to_dict("records") for name, table in study_tables.items()},
        "speed": manifest.speed.model_dump(),
        "notes": list(manifest.notes),
    }
    return dict(replace_nan_with_none(summary))


def _summarize_conditions(run: Results) -> dict[str, dict[str, Any]]:
    """Return each row of the conditions table with its centroid, by condition."""
    centroids = _group_by_condition(run.centroids)
    summaries = {}
    for name, row in run.conditions.set_index("condition").to_dict("index").items():
        estimates = centroids[str(name)].items()
        summaries[str(name)] = {
            **{str(column): value for column, value in row.items()},
            "centroid": {axis: estimate["mean"] for axis, estimate in estimates},
            "centroid_interval": {axis: [estimate["low"], estimate["high"]] for axis, estimate in estimates},
            "centroid_generalized": {
                axis: [estimate[end] for end in GENERALIZED_COLUMNS] for axis, estimate in estimates
            },
            "centroid_bounds": {axis: [estimate["bound_low"], estimate["bound_high"]] for axis, estimate in estimates},
        }
    return summaries


def _get_no_persona_position(run: Results) -> dict[str, float] | None:
    position = run.scores.unprompted_position
    if position is None:
        return None
    return dict(zip(run.study.instrument.axis_names, position.tolist(), strict=True))


def _get_no_persona_bounds(run: Results) -> dict[str, list[float]] | None:
    position = run.scores.unprompted_bounded
    if position is None:
        return None
    bounds = zip(run.study.instrument.axis_names, position.lower.tolist(), position.upper.tolist(), strict=True)
    return {axis: [lower, upper] for axis, lower, upper in bounds}


def _group_by_condition(table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return the rows of `table` by condition and then by axis."""
    rows_by_condition: dict[str, dict[str, Any]] = {}
    for row in table.to_dict("records"):
        condition = row.pop("condition")
        axis = row.pop("axis")
        rows_by_condition.setdefault(condition, {})[axis] = row
    return rows_by_condition


def replace_nan_with_none(value: Any) -> Any:
    """Return `value` with every NaN or infinity replaced by None, because JSON has neither."""
    if isinstance(value, dict):
        return {key: replace_nan_with_none(item) for key, item in value.items()}
    if isinstance(value, list):
        return [replace_nan_with_none(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
