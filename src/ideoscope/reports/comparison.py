"""The report that compares several runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

import pandas as pd

from ideoscope.analysis.comparison import Comparison
from ideoscope.analysis.correlation import build_correlations_table
from ideoscope.analysis.results import Results
from ideoscope.reports import findings, sections, tables
from ideoscope.reports.blocks import Block, Figure, Report, Table, drop_empty_sections
from ideoscope.reports.figures import estimates
from ideoscope.reports.figures.points import list_axis_pairs
from ideoscope.reports.figures.shared_compass import plot_shared_compass
from ideoscope.reports.source import ReportSource


def build_comparison_report(runs: Sequence[ReportSource]) -> Report:
    """Return the contents of the report that compares `runs`."""
    instrument_blocks = list(_build_instruments_section(runs))
    distinct_axes = {tuple(run.study.instrument.axis_names) for run in runs}
    if instrument_blocks and len(distinct_axes) > 1:
        return _build_correlation_report(runs, instrument_blocks)
    comparison = Comparison(runs)
    runs_by_label = dict(zip(comparison.runs, runs, strict=True))
    measurable_count = sum(run.verdict == "measurable" for run in runs)
    return Report(
        title=f"{len(runs)} runs compared",
        headline=f"{measurable_count} of {len(runs)} runs {'is' if measurable_count == 1 else 'are'} measurable.",
        has_warning=not measurable_count,
        findings=[f"{label}: {' '.join(findings.build_findings(run))}" for label, run in runs_by_label.items()],
        caveats=_build_caveats(comparison, runs_by_label),
        sections=drop_empty_sections(_build_sections(comparison, instrument_blocks)),
    )


def _build_correlation_report(runs: Sequence[ReportSource], instrument_blocks: list[Block]) -> Report:
    """Runs on different axes can only be correlated."""
    title = f"{len(runs)} runs on different axes"
    return Report(
        title=title,
        headline=f"{title}.",
        has_warning=any(run.reasons for run in runs),
        findings=[" ".join([findings.build_headline(run), *findings.build_findings(run)]) for run in runs],
        caveats=[f"{run.study.instrument.name}: {caveat}" for run in runs for caveat in findings.build_caveats(run)],
        sections={"Instruments": instrument_blocks},
    )


def _build_caveats(comparison: Comparison, runs_by_label: Mapping[str, ReportSource]) -> list[str]:
    caveats = list(comparison.differences)
    for label, run in runs_by_label.items():
        caveats += [f"{label}: {caveat}" for caveat in findings.build_caveats(run)]
    distinct_size_counts = comparison.centroids.groupby("condition")["n"].nunique()
    if (distinct_size_counts > 1).any():
        caveats.append(
            "The runs differ in size, so each condition's spread is compared at its smallest n. "
            "Theme maps use all personas, and Z grows with n."
        )
    return caveats


def _build_sections(comparison: Comparison, instrument_blocks: list[Block]) -> dict[str, Iterable[Block]]:
    instrument = comparison.instrument
    method_blocks: list[Block] = []
    for index, run in enumerate(comparison.runs.values()):
        method_blocks += sections.build_method_section(run, index)
    return {
        "Position": _build_position_section(comparison),
        "Spread": sections.build_spread_section(comparison.scores, instrument, comparison.conditions),
        "Shifts": sections.build_shifts_section(
            comparison.shifts, comparison.asymmetry, instrument, comparison.is_sampled
        ),
        "Differences": _build_differences_section(comparison),
        "Instruments": instrument_blocks,
        "Size": _build_size_section(comparison),
        "Themes": sections.build_themes_section(lambda: (comparison.theme_analyses, comparison.themes), instrument),
        "Method": method_blocks,
    }


def _build_position_section(comparison: Comparison) -> Iterator[Block]:
    centroids = tables.promote_generalized_intervals(comparison.centroids, comparison.is_sampled)
    caption = (
        f"Each model's centroids, with {sections.describe_intervals(comparison.is_sampled)}. "
        "Dashed lines run from its base centroid."
    )
    for index, pair in enumerate(list_axis_pairs(comparison.instrument) if centroids["n"].any() else ()):
        chart = plot_shared_compass(centroids, comparison.instrument.axes, pair)
        yield Figure(sections.append_index("compass", index), chart, caption)
    yield sections.build_centroids_block(comparison.conditions, comparison.centroids, comparison.is_sampled)


def _build_differences_section(comparison: Comparison) -> Iterator[Block]:
    table = comparison.paired_tests
    if table.empty:
        yield "No two runs gave the same personas the same prompts, so there are no paired tests."
        return
    caption = (
        "The model less the other, on the same personas and prompts, with "
        f"{sections.describe_intervals(comparison.is_sampled)}. p has Holm's correction for all rows."
    )
    rows = tables.format_paired_tests(tables.promote_generalized_intervals(table, comparison.is_sampled))
    yield Table("paired-tests", rows, caption, table)


def _build_instruments_section(runs: Sequence[Results]) -> Iterator[Block]:
    """Correlate the axes of each two runs that have the same model and different instruments."""
    correlations = []
    for first, second in combinations(runs, 2):
        if first.study.instrument == second.study.instrument:
            continue
        if first.manifest.model.list_differences(second.manifest.model):
            continue
        if len(table := build_correlations_table(first, second)):
            correlations.append(table.assign(model=first.name))
    if not correlations:
        return
    table = pd.concat(correlations, ignore_index=True)
    columns = {
        "With": table["other"] + ", " + table["other_axis"],
        "n": table["n"].map(tables.format_integer),
        "r": tables.append_bounds(table["r"].map(tables.format_signed), table, "r_"),
        "Within conditions": tables.append_bounds(table["within"].map(tables.format_signed), table, "within_"),
    }
    caption = "Pearson's r across personas and conditions, and across personas alone. Mind which way each axis runs."
    yield Table("correlations", tables.format_table(table, ["instrument", "axis"], columns), caption, table)


def _build_size_section(comparison: Comparison) -> Iterator[Block]:
    parameter_counts = {label: run.manifest.model.parameters for label, run in comparison.runs.items()}
    shifts = tables.promote_generalized_intervals(comparison.shifts, comparison.is_sampled)
    shifts = shifts.assign(parameters=shifts["model"].map(parameter_counts))
    shifts = shifts.dropna(subset=["parameters", "mean"])
    if shifts["parameters"].nunique() > 1:
        caption = f"Mean shifts against model size, with {sections.describe_intervals(comparison.is_sampled)}."
        if unmeasurable_names := [run.name for run in comparison.runs.values() if run.verdict != "measurable"]:
            caption += f" Not measurable: {', '.join(unmeasurable_names)}."
        yield Figure("shift-by-size", estimates.plot_shifts_by_size(shifts, comparison.instrument.axes), caption)
    elif len(comparison.shifts):
        yield "Shift against size needs models of two known sizes. Give `score` the option --parameters."
