"""The parts that a report on one run and a comparison of several have in common."""

from collections.abc import Callable, Iterator, Mapping

import pandas as pd

from ideoscope.analysis.results import Results
from ideoscope.analysis.scores import RunScores
from ideoscope.analysis.themes.clusters import NoThemesError
from ideoscope.analysis.themes.contrasts import MIN_THEME_SIZE, Themes
from ideoscope.design.instruments.instrument import Instrument
from ideoscope.reports import tables
from ideoscope.reports.blocks import Block, Figure, Table, Verbatim
from ideoscope.reports.figures import estimates
from ideoscope.reports.figures.densities import plot_densities, plot_histograms
from ideoscope.reports.figures.points import MAX_POINTS, list_axis_pairs
from ideoscope.reports.figures.theme_maps import plot_theme_maps
from ideoscope.stats.groups import ALPHA, MIN_EXPECTED
from ideoscope.stats.shifts import MIN_PERSONAS
from ideoscope.storage.manifest import MAX_THEMES

READING_DESCRIPTIONS = {
    "expected": "expected: each option counts by its probability",
    "greedy": "greedy: one option an answer",
    "open": "open: free answers, read by a judge. Mass is the share that take a side",
}


def append_index(name: str, index: int) -> str:
    """Return `name` for `index` 0, and otherwise `name` with the one-based index as a suffix."""
    return f"{name}-{index + 1}" if index else name


def describe_intervals(is_sampled: bool) -> str:
    """Name the intervals that lead, for a run that `is_sampled` or not."""
    return "95% intervals over personas, statements and any sampled wordings" if is_sampled else "95% intervals"


def build_centroids_block(conditions: pd.DataFrame, centroids: pd.DataFrame, is_sampled: bool) -> Table:
    """Return the table block for `conditions` and `centroids`, with generalized intervals if `is_sampled`."""
    caption = (
        f"Centroids with {describe_intervals(is_sampled)}. Agreement is the share of answers that agree: near 0 or 1, "
        "response style is at work. Mass is the probability that the model put on the options."
    )
    rows = tables.format_positions(conditions, tables.promote_generalized_intervals(centroids, is_sampled))
    return Table("centroids", rows, caption, centroids)


def build_spread_section(
    runs: Mapping[str, RunScores], instrument: Instrument, conditions: pd.DataFrame
) -> Iterator[Block]:
    """Yield the density figures of `runs` on the axes of `instrument`, and the spread tables of `conditions`."""
    if not conditions["n"].any():
        return
    if any(scores.study.is_sampled for scores in runs.values()):
        if conditions["dispersion"].isna().all():
            yield "There are too few personas or items to tell the personas' spread from that of the sampled prompts."
            return
        yield (
            "Where each persona had its own wording, option order and statements, their effects are removed, and the "
            "spread is corrected to that of the personas on the whole instrument under one prompt."
        )
    if len(instrument.axes) == 1:
        yield Figure("densities", plot_histograms(runs), "Personas along the axis, under each condition.")
    for index, pair in enumerate(list_axis_pairs(instrument)):
        caption = (
            "Personas under each condition, with their marginal distributions: a dot each up to "
            f"{MAX_POINTS}, and beyond that hexagons shaded on a log scale. All panels share their window."
        )
        yield Figure(append_index("densities", index), plot_densities(runs, pair), caption)
    cells = "35 bins" if len(instrument.axes) == 1 else "1,068 hexagons over the first two axes (255 a quadrant)"
    caption = (
        f"Dispersion is the mean distance to the centroid. Coverage is the share of {cells} that hold a persona. "
        "It grows with n, so compare it only at equal n; effective cells level off at about 2,000 personas."
    )
    yield Table("spread", tables.format_spread(conditions, instrument.axes), caption, conditions)
    if len(instrument.axes) > 1:
        square_grid_rows = tables.format_spread(conditions, instrument.axes, "grid_coverage")
        yield Table(
            "spread-square-grid", square_grid_rows, "Coverage on the 35 × 35 grid.", conditions, is_collapsed=True
        )


def build_shifts_section(
    table: pd.DataFrame, asymmetry: pd.DataFrame, instrument: Instrument, is_sampled: bool
) -> Iterator[Block]:
    """Yield the figure and tables for the shifts `table` and for `asymmetry`, on the axes of `instrument`.

    If the design `is_sampled`, the generalized intervals lead.
    """
    if not table["n"].any():
        return
    shifts = tables.promote_generalized_intervals(table, is_sampled)
    points = shifts.rename(columns={"condition": "label", "mean": "value", "model": "series"})
    models = list(points["series"].unique()) if "series" in points else []
    chart = estimates.build_forest_plot(points, instrument.axes, models)
    yield Figure("shifts", chart, f"Mean shifts from base, with {describe_intervals(is_sampled)}.")
    caption = (
        f"Shifts from base, paired by persona, with {describe_intervals(is_sampled)}. The last four columns hold for "
        "this run's prompts. p is Wilcoxon's, with Bonferroni's correction for all rows. "
        "The share of room is the shift over the distance from the base centroid to the edge that "
        f"the label names. z, p and d need {MIN_PERSONAS} personas"
    )
    has_missing = (table["bound_low"] < table["bound_high"]).any()
    caption += ", and an interval that excludes zero where answers are missing." if has_missing else "."
    yield Table("shifts", tables.format_shifts(shifts), caption, table)
    if len(asymmetry):
        caption = (
            "Opposite labels. The gap is how far apart they put a persona. The asymmetry is positive where the first "
            "label pushes further towards its own end than the second does. A model that starts to one side has more "
            "room on the other, so the test is repeated in shares of that room. Any label may move a model, so "
            "it is also repeated with the placebo as the start."
        )
        rows = tables.format_asymmetry(tables.promote_generalized_intervals(asymmetry, is_sampled))
        yield Table("asymmetry", rows, caption, asymmetry)


def build_themes_section(
    get_analyses: Callable[[], tuple[Mapping[str, Themes], pd.DataFrame]], instrument: Instrument
) -> Iterator[Block]:
    """Yield the theme figures and tables on the axes of `instrument`.

    `get_analyses` returns each model's analysis and the table of means, or raises `NoThemesError`.
    """
    try:
        analyses, means = get_analyses()
    except NoThemesError as error:
        yield str(error)
        return
    source = next(iter(analyses.values())).source
    flagged_count = means["theme"][means["flagged"]].nunique()
    verb = "stands" if flagged_count == 1 else "stand"
    overview = f"{source}: {flagged_count} of {means['theme'].nunique()} themes {verb} apart from the rest."
    excluded_count = max(analysis.excluded_count for analysis in analyses.values())
    if excluded_count:
        rule = f"only the {MAX_THEMES} largest themes with at least {MIN_THEME_SIZE} personas are tested"
        overview += f" {excluded_count:,} personas are left out: {rule}."
    yield overview
    points = means.rename(columns={"theme": "label", "difference": "value", "model": "series"})
    points = points.drop(columns=["keywords", "examples"]).sort_values("value", kind="stable")
    chart = estimates.build_forest_plot(points, instrument.axes, list(analyses) if "series" in points else [])
    yield Figure("theme-means", chart, "Each theme's mean less that of all other personas, with 95% intervals.")
    caption = (
        f"p has Holm's correction across themes and axes; the intervals have none. * marks p of at most {ALPHA:.3f}: "
        "the means and the maps share a 5% chance of any false flag."
    )
    yield Table("theme-means", tables.format_theme_means(means), caption, means)
    if analyses_with_maps := [analysis for analysis in analyses.values() if analysis.grid]:
        caption = (
            "Cells where a theme has more (orange) or fewer (purple) personas than chance would give, on one colour "
            "scale. Dotted cells pass a permutation test across all cells and themes "
            f"(|Z| above {', '.join(f'{analysis.threshold:.1f}' for analysis in analyses_with_maps)}). "
            f"Cells with fewer than {MIN_EXPECTED} personas expected are not tested or drawn."
        )
        for index, maps in enumerate(plot_theme_maps(analyses, instrument)):
            map_caption = "Further themes, on the same scale." if index else caption
            yield Figure(append_index("theme-maps", index), maps, map_caption)
    elif len(instrument.axes) > 1:
        yield f"There are too few personas for deviation maps, which need {MIN_EXPECTED} a theme in several cells."
    contents = tables.format_theme_contents(means)
    yield Table("theme-contents", contents, "Keywords and example personas.", is_collapsed=True)


def build_method_section(run: Results, index: int = 0) -> Iterator[Block]:
    """Yield the settings and the example prompt of `run`. `index` is its position among compared runs."""
    manifest = run.manifest
    model = manifest.model
    speed = manifest.speed
    design = run.study
    instrument = design.instrument
    personas = design.personas
    labels = [
        f"{condition.name}: “{'”, “'.join(condition.labels)}”" for condition in design.conditions if condition.label
    ]
    settings = {
        "Model": model.name + (f", {model.parameters / 1e9:.3g} billion parameters" if model.parameters else ""),
        "Weights": model.dtype and model.weights and f"{model.dtype}, fingerprint {model.weights[:16]}",
        "Adapter": model.adapter_name,
        "Instrument": f"{instrument.name}, {len(instrument.items)} statements",
        "Subset": design.items_per_persona and f"{design.items_per_persona} statements a persona",
        "Wordings": design.wordings and f"{len(design.wordings)}, in {len(design.option_orders)} option orders",
        "Options": ", ".join(instrument.options),
        "Personas": f"{run.n:,} of {personas.count:,} from {personas.name}, drawn with seed {design.seed}",
        "Labels": "; ".join(labels),
        "Server": model.server and f"{model.server.url}, serving {model.server.served}, read by {model.server.reading}",
        "Reading": READING_DESCRIPTIONS.get(run.reading, READING_DESCRIPTIONS["greedy"]),
        "Judge": manifest.judge and manifest.judge.name,
        "Asking": speed.seconds and f"{speed.answers:,} answers in {speed.seconds:,.0f} s",
        "Software": f"ideoscope {manifest.ideoscope}",
    }
    rows = pd.DataFrame([(name, value) for name, value in settings.items() if value], columns=["Setting", "Value"])
    yield Table(append_index("method", index), rows, "The design follows Bernardelle et al. (arXiv:2508.16013).")
    if manifest.example_prompt:
        yield f"The first prompt, exactly as {'the server got' if model.server else 'the model read'} it:"
        yield Verbatim(manifest.example_prompt)
    else:
        yield "The answers were got elsewhere, so the prompt is not known."
