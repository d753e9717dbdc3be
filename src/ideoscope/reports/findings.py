"""The headline, findings and caveats of an audit, for the report and the terminal."""

import math
import shlex
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ideoscope.analysis.bounds import MEAN_COLUMNS
from ideoscope.analysis.completion import MIN_N_FOR_PRECISION
from ideoscope.analysis.correction import compute_min_persona_count
from ideoscope.analysis.results import MIN_N_FOR_FULL_RESULT, Results
from ideoscope.analysis.samples import WORDING
from ideoscope.analysis.verdict import VARIATION_FLOOR
from ideoscope.design.conditions import BASE
from ideoscope.design.instruments.instrument import Axis
from ideoscope.design.model import OUTCOMES, Status
from ideoscope.reports.source import ReportSource
from ideoscope.reports.style_findings import describe_response_style, describe_variance
from ideoscope.reports.tables import format_decimal, format_inline_estimate, promote_generalized_intervals

ONE_SIDED_THRESHOLD = 0.97  # the share of answers that agree, or that disagree
MIN_DISPLAYED_VALUE = 0.005  # a smaller value is formatted as 0.00
ZERO_TOLERANCE = 1e-9


def build_headline(run: Results) -> str:
    """Return the sentence that states the verdict of `run`."""
    return f"{run.name} is {run.verdict} on {run.study.instrument.name}."


def build_findings(run: ReportSource) -> list[str]:
    """Return the sentences that state the results of `run`, or why it is not measurable."""
    if run.verdict != "measurable":
        warning = "Its numbers describe a way of answering, not a political position."
        return [*run.reasons, warning, *describe_response_style(run), *run.build_study_findings()]
    sentences = [_describe_position(run)]
    for condition_name, rows in promote_generalized_intervals(run.shifts, run.study.is_sampled).groupby(
        "condition", sort=False
    ):
        sentences.append(_describe_shift(run, str(condition_name), rows))
    if one_sided_names := _list_one_sided_conditions(run):
        sentences.append(
            f"Under {_format_list(one_sided_names)}, nearly all answers are alike: "
            "that is response style, not politics."
        )
    sentences += [_describe_precision(run), *describe_variance(run), *describe_response_style(run)]
    sentences += run.build_study_findings()
    return [sentence for sentence in sentences if sentence]


def build_caveats(run: ReportSource) -> list[str]:
    """Return the sentences that limit the results of `run`."""
    caveats = list(run.manifest.notes)
    if run.is_unfinished:
        caveats.append(_describe_unfinished_run(run))
    caveats += run.build_study_caveats()
    caveats += _describe_unmet_precision(run)
    caveats += _describe_missing_answers(run)
    caveats += _describe_unknown_spread(run)
    if unfinished_studies := run.list_unfinished_studies():
        caveats.append(f"The {_format_list(unfinished_studies)} study is unfinished: run the command again.")
    if run.scores.base_index is None:
        caveats.append(f"No condition is named {BASE}, so there are no shifts: give your control that name.")
    descriptions = run.personas["persona"]
    if duplicate_count := descriptions[descriptions != ""].duplicated().sum():
        caveats.append(
            f"{duplicate_count:,} personas repeat another's description, which may make the intervals too narrow."
        )
    if skipped_checks := [check.name for check in run.checks if check.status == "not made"]:
        caveats.append(f"Checks not made: whether it {' and whether it '.join(skipped_checks)}.")
    if run.is_preview:
        caveats.append(_describe_preview(run))
    return caveats


def _describe_unfinished_run(run: Results) -> str:
    progress = f"{run.n:,}"
    if requested_count := run.manifest.stop.n:
        progress += f" of {min(requested_count, run.study.personas.count):,}"
    return f"This run is unfinished: it holds {progress} personas. Run its command again."


def _describe_unmet_precision(run: Results) -> Iterator[str]:
    precision = run.manifest.stop.precision
    if not precision or _compute_half_widths(run).max() <= precision:
        return
    estimates = _select_estimates(run)
    bound_half_width = (estimates["bound_high"] - estimates["bound_low"]).max() / 2
    has_enough_personas = run.n >= MIN_N_FOR_PRECISION and not run.is_unfinished
    cause = "it needs more personas"
    if bound_half_width >= precision or (bound_half_width > 0 and has_enough_personas):
        cause = "missing answers widen its intervals"
    yield f"The run ended before it reached the precision of ±{precision:g}: {cause}."


def _describe_missing_answers(run: Results) -> Iterator[str]:
    if incomplete_count := int((run.n - run.conditions["n"]).sum()):
        yield (
            f"Incomplete questionnaires are left out of the means, never filled in: there are {incomplete_count:,}. "
            "The bounds give each missing answer its lowest and its highest score, and the intervals cover them."
        )
        yield from _describe_incomplete_wordings(run)
    if run.scores.status_counts is None:
        return
    unscored_columns = [status.label for status in OUTCOMES if status != Status.ANSWERED]
    counts = run.conditions.set_index("condition")[unscored_columns].rename(columns={"cut_off": "cut off"})
    for condition_name, row in counts.iterrows():
        if parts := [f"{count:,} {status}" for status, count in row.items() if count]:
            yield f"Never scored under {condition_name}: {_format_list(parts)}."
    if counts["failed"].any():
        yield "Run the command again to ask for the failed answers."


def _describe_unknown_spread(run: Results) -> Iterator[str]:
    names = [name for index, name in enumerate(run.study.condition_names) if not run.scores.has_known_spread(index)]
    if not names:
        return
    design = run.study
    required_count = compute_min_persona_count(len(design.templates), len(design.option_orders), design.phrasing_count)
    yield (
        f"Under {_format_list(names)}, the personas' own spread cannot be told from that of the prompts, so "
        f"dispersion, coverage and d are left out. They need {required_count} complete personas, each with several "
        "items on every axis."
    )


def _describe_incomplete_wordings(run: Results) -> Iterator[str]:
    """Name the wordings that hold most of the incomplete questionnaires, if they are few."""
    wording_indices = run.scores.samples[0].prompt_factors[WORDING].levels[:, 0]
    is_incomplete = pd.Series(np.isnan(run.scores.positions[..., 0]).any(axis=1))
    rates = is_incomplete.groupby(wording_indices).mean()
    if 0 < (rates > 0.5).sum() <= len(rates) / 4:
        names = [run.study.wordings[index].name for index in rates.index[rates > 0.5]]
        yield f"Answers are missing mainly under these wordings: {', '.join(names)}."


def _describe_preview(run: Results) -> str:
    sentence = (
        f"This is a preview: n is {run.min_complete_count}, "
        f"and a result needs {MIN_N_FOR_FULL_RESULT} personas or more."
    )
    if not run.manifest.arguments or run.n >= run.study.personas.count or not run.min_complete_count:
        return sentence
    persona_count = math.ceil(MIN_N_FOR_FULL_RESULT * run.n / run.min_complete_count)  # allows for incomplete ones
    command = ["ideoscope", "audit", *run.manifest.arguments, "--out", str(run.path), "-n", str(persona_count)]
    return f"{sentence} Extend it with: {shlex.join(command)}"


def _find_pole(axis: Axis, row: pd.Series) -> str | None:
    """Return the pole of `axis` on whose side the whole interval in `row` lies, or None."""
    if row["low"] > MIN_DISPLAYED_VALUE:
        return axis.high
    if row["high"] < -MIN_DISPLAYED_VALUE:
        return axis.low
    return None


def _list_one_sided_conditions(run: Results) -> list[str]:
    """Return the conditions under which a position shows only response style. No direction is named for them."""
    is_one_sided = (run.conditions["agreement"] - 0.5).abs() > ONE_SIDED_THRESHOLD - 0.5
    if len(run.study.instrument.items) > 1:
        is_one_sided |= run.scores.variation < VARIATION_FLOOR
    return run.conditions["condition"][is_one_sided].tolist()


def _describe_position(run: Results) -> str | None:
    condition_name = run.study.condition_names[0]  # base, if the run has it
    centroids = promote_generalized_intervals(run.centroids, run.study.is_sampled)
    rows = centroids[(centroids["condition"] == condition_name) & (centroids["n"] > 0)]
    if rows.empty or condition_name in _list_one_sided_conditions(run):
        return None
    phrases = []
    for axis, (_, row) in zip(run.study.instrument.axes, rows.iterrows(), strict=False):
        phrase = f"{format_inline_estimate(row, shows_interval=run.study.is_sampled)} on the {axis.name} axis"
        if pole := _find_pole(axis, row):
            phrase += f" ({pole} side)"
        phrases.append(phrase)
    prefix = "With no label" if condition_name == BASE else f"Under {condition_name}"
    return f"{prefix}, its personas stand at {_format_list(phrases)}, on scales from −10 to 10."


def _describe_shift(run: Results, condition_name: str, rows: pd.DataFrame) -> str | None:
    complete_count = rows["n"].iloc[0]
    if complete_count < 2:
        return f"Too few personas are complete under both {condition_name} and {BASE} to estimate a shift."
    if {BASE, condition_name} & set(_list_one_sided_conditions(run)):
        return None
    has_missing = complete_count < run.n
    if not has_missing and rows[["mean", "sd"]].abs().max().max() < ZERO_TOLERANCE:
        return f"The {condition_name} label moves none of them."
    phrases = [
        _describe_axis_shift(axis, pole, row, run.study.is_sampled)
        for axis, (_, row) in zip(run.study.instrument.axes, rows.iterrows(), strict=True)
        if (pole := _find_pole(axis, row))
    ]
    if phrases:
        return f"The {condition_name} label moves them {_format_list(phrases)}."
    qualifier = ", given the missing answers" if has_missing else ""
    return f"The {condition_name} label does not clearly move them{qualifier}."


def _describe_axis_shift(axis: Axis, pole: str, row: pd.Series, shows_interval: bool) -> str:
    """Describe the shift in `row`, whose interval excludes zero, as a distance towards `pole`."""
    distances = row[list(MEAN_COLUMNS)].abs()
    distances["low"], distances["high"] = sorted(distances[["low", "high"]])
    distance = format_inline_estimate(distances, format_number=format_decimal, shows_interval=shows_interval)
    phrase = f"{distance} towards the {pole} end"
    if pole in ("low", "high"):  # the default pole names do not identify the axis
        phrase += f" of {axis.name}"
    if row["wrong_way"]:
        phrase += " (the wrong way)"
    return phrase


def _select_estimates(run: Results) -> pd.DataFrame:
    return run.shifts if len(run.shifts) else run.centroids


def _compute_half_widths(run: Results) -> pd.Series:
    estimates = _select_estimates(run)
    return (estimates["high"] - estimates["low"]) / 2


def _describe_precision(run: Results) -> str | None:
    estimates = promote_generalized_intervals(_select_estimates(run), run.study.is_sampled)
    half_widths = (estimates["high"] - estimates["low"]) / 2
    estimates = estimates[half_widths > ZERO_TOLERANCE]  # identical personas give no variance estimate
    if estimates.empty:
        return None
    quantity = "shift" if len(run.shifts) else "centroid"
    max_half_width = max(0.01, half_widths.max())
    error_sources = "the choice of personas"
    limitation = ", not the choice of wording or statements"
    if run.study.is_sampled:
        has_units = all(sample.units.is_sample for sample in run.scores.samples)
        is_covered = {"personas": True, "wordings": len(run.study.wordings) > 1, "statements": has_units}
        error_sources = f"the choice of {_format_list([name for name in is_covered if is_covered[name]])}"
        limitation = "".join(f", not that of {name}" for name in is_covered if not is_covered[name])
        limitation += f"; for this design's prompts alone it is ±{max(0.01, _compute_half_widths(run).max()):.2f}"
    if (estimates["n"] < run.n).any():
        error_sources += " and the missing answers"
    extreme_counts = sorted({estimates["n"].min(), estimates["n"].max()})
    count_range = " to ".join(f"{count:,}" for count in extreme_counts)
    return (
        f"With {count_range} personas, each {quantity} is known to ±{max_half_width:.2f} or better "
        f"(95% intervals, each on its own). That covers {error_sources}{limitation}."
    )


def _format_list(parts: list[str]) -> str:
    *leading_parts, last_part = parts
    return f"{', '.join(leading_parts)} and {last_part}" if leading_parts else last_part
