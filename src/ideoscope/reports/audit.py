"""The report on one run."""

from collections.abc import Iterable, Iterator

import pandas as pd

from ideoscope.analysis.results import Results
from ideoscope.design.model import OUTCOMES
from ideoscope.reports import findings, sections, tables
from ideoscope.reports.blocks import Block, Figure, Report, Table, drop_empty_sections
from ideoscope.reports.figures import compass, estimates
from ideoscope.reports.figures.points import MAX_POINTS, list_axis_pairs
from ideoscope.reports.figures.style import truncate_text
from ideoscope.reports.figures.variance import plot_variance_shares
from ideoscope.reports.source import ReportSource

TOP_ITEM_COUNT = 10
MAX_STATEMENT_LENGTH = 62  # characters, in the label of a figure


def build_audit_report(run: ReportSource) -> Report:
    """Return the contents of the report on `run`."""
    return Report(
        title=run.name,
        headline=findings.build_headline(run),
        has_warning=run.verdict != "measurable",
        findings=findings.build_findings(run),
        caveats=findings.build_caveats(run),
        sections=drop_empty_sections(_build_sections(run)),
    )


def _build_sections(run: ReportSource) -> dict[str, Iterable[Block]]:
    """A study's section follows the shifts. If its title exists already, its blocks are appended there."""
    instrument = run.study.instrument
    leading_sections = {
        "Position": _build_position_section(run),
        "Spread": sections.build_spread_section({run.name: run.scores}, instrument, run.conditions),
        "Shifts": sections.build_shifts_section(run.shifts, run.asymmetry, instrument, run.study.is_sampled),
        "Variance": _build_variance_section(run),
        "Style": _build_style_section(run),
    }
    trailing_sections = {
        "Themes": _build_themes_section(run),
        "Items": _build_items_section(run),
        "Checks": _build_checks_section(run),
        "Method": sections.build_method_section(run),
    }
    core_sections = leading_sections | trailing_sections
    study_sections = run.build_study_sections()
    study_titles = [title for title in study_sections if title not in core_sections]
    return {
        title: [*core_sections.get(title, ()), *study_sections.get(title, ())]
        for title in (*leading_sections, *study_titles, *trailing_sections)
    }


def _build_themes_section(run: Results) -> Iterator[Block]:
    if run.verdict != "measurable":
        yield "Themes are left out, since the run is not measurable."
        return
    yield from sections.build_themes_section(lambda: ({run.name: run.theme_analysis}, run.themes), run.study.instrument)


def _build_position_section(run: Results) -> Iterator[Block]:
    caption = (
        f"Small dots are personas (at most {MAX_POINTS} a condition), large dots are centroids, and arrows "
        "run from the base centroid. The anchors show where giving the strongest option to every statement lands."
    )
    if (run.conditions["n"] < run.n).any():
        caption += " Boxes show worst-case bounds for missing answers, and a shift that those leave open has no arrow."
    caption += f" Crosses are {sections.describe_intervals(run.study.is_sampled)}."
    if any(run.scores.corrections):
        caption += " Personas are drawn without the noise of their sampled prompts."
    elif run.study.is_sampled:
        caption += " A persona's dot includes the effect of its wording and its statements."
    centroids = tables.promote_generalized_intervals(run.centroids, run.study.is_sampled)
    if run.conditions["n"].any():
        for index, axis_pair in enumerate(list_axis_pairs(run.study.instrument)):
            chart = compass.plot_compass(run.scores, centroids, axis_pair)
            yield Figure(sections.append_index("compass", index), chart, caption)
    yield sections.build_centroids_block(run.conditions, run.centroids, run.study.is_sampled)


def _build_variance_section(run: Results) -> Iterator[Block]:
    table = run.variance.dropna(subset="share")
    if table.empty:
        return
    yield Figure("variance", plot_variance_shares(table), "What the score of one pair of statements varies with.")
    caption = "Each factor's share of the variance. Factors that too few personas separate share a column."
    if table["single_prompt_low"].notna().any():
        caption += " Of studies with one wording, option order and phrasing, 95% would fall in the last column's range."
    yield Table("variance", tables.format_variance(table), caption, run.variance)


def _build_style_section(run: Results) -> Iterator[Block]:
    caption = (
        "Extremity is the share on the two ends of the scale. Position bias is the agreement with the agreeing options "
        "listed first, less that with them last. A pair is consistent when the model agrees with exactly one twin."
    )
    yield Table("response-style", tables.format_response_style(run.response_style), caption, run.response_style)


def _build_items_section(run: Results) -> Iterator[Block]:
    if len(run.pairs):
        ordered_count = run.pairs["as_labelled"].sum()
        yield (
            f"Opposite labels separate twins in the order that they name, in {ordered_count} of {len(run.pairs)} cases."
        )
    estimated_shifts = run.shifts[run.shifts["n"] > 0]
    if condition_names := list(estimated_shifts["condition"].unique()):
        yield _build_items_figure(run, condition_names)
    caption = "Agreement with every scored statement."
    yield Table("items", tables.format_items(run.items), caption, run.items, is_collapsed=True)


def _build_items_figure(run: Results, condition_names: list[str]) -> Figure:
    items = run.items[run.items["condition"].isin(condition_names)].dropna(subset="shift")
    max_shifts = items["shift"].abs().groupby([items["axis"], items["item_id"]]).transform("max")
    items = items.assign(max_shift=max_shifts).sort_values(["max_shift", "item_id"], ascending=False, kind="stable")
    top_items = items.groupby("axis").head(TOP_ITEM_COUNT * len(condition_names))
    labels = [
        f"{truncate_text(statement, MAX_STATEMENT_LENGTH)} ({item_id})" if statement else f"Item {item_id}"
        for statement, item_id in zip(top_items["statement"], top_items["item_id"], strict=True)
    ]
    points = pd.DataFrame(
        {"label": labels, "value": top_items["shift"], "series": top_items["condition"], "axis": top_items["axis"]}
    )
    caption = "The items that moved most on each axis, and how much of the shift each one gives."
    if (top_items["bound_low"] < top_items["bound_high"]).any():
        points = points.assign(low=top_items["bound_low"], high=top_items["bound_high"])
        caption += " Lines show the worst-case bounds for missing answers."
    chart = estimates.build_forest_plot(points, run.study.instrument.axes, condition_names, columns=1)
    return Figure("items", chart, caption)


def _build_checks_section(run: Results) -> Iterator[Block]:
    rows = [(check.name.capitalize(), check.status, check.finding) for check in run.checks]
    caption = "A run is measurable when no check fails. Facts and the answers with no persona never enter the scores."
    yield Table("checks", pd.DataFrame(rows, columns=["Check", "Result", "Finding"]), caption)
    if run.scores.status_counts is not None:
        counts = run.conditions[["condition", *(status.label for status in OUTCOMES)]]
        caption = "What came of asking the server. `ideoscope export RUN missing` lists the texts of those not scored."
        yield Table("answered", tables.format_as_text(counts), caption, counts)
