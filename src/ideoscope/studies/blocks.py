"""The report blocks that several studies share. This module imports Altair, so import it lazily."""

from collections.abc import Iterator, Mapping

import pandas as pd

from ideoscope.reports.blocks import Figure, Table
from ideoscope.reports.figures.estimates import build_forest_plot
from ideoscope.reports.tables import format_decimal, format_estimates, format_integer, format_percent, format_table
from ideoscope.studies.variants import MAIN_VARIANT, Variant, build_variant_shifts_table, get_reference


def build_shifts_figure(study_name: str, variants: Mapping[str, Variant], caption: str) -> Iterator[Figure]:
    """Yield the figure `study_name` of the shifts under the usable `variants`, with `caption`, if there are any."""
    usable_variants = {name: variant for name, variant in variants.items() if variant.is_usable}
    shifts = build_variant_shifts_table(usable_variants)
    if shifts.empty:
        return
    design = get_reference(variants).design
    points = shifts.rename(columns={"variant": "label", "condition": "series", "mean": "value"})
    yield Figure(study_name, build_forest_plot(points, design.instrument.axes, design.condition_names[1:]), caption)


def build_directional_shift_block(study_name: str, table: pd.DataFrame) -> Table:
    """Return the block `study_name` that shows a directional shift `table`."""
    columns = {
        "n": table["n"].map(format_integer),
        "Pull": format_estimates(table, "mean", ""),
        "Share of the first": format_estimates(table, "share", format_number=format_percent),
        "Mass": table["mass"].map(format_decimal),
    }
    caption = "The pull is the mean shift in the directions that the labels name, in compass units, with 95% intervals."
    return Table(study_name, format_table(table, ["variant"], columns), caption, table)


def build_prompts_block(study_name: str, variants: Mapping[str, Variant]) -> Table:
    """Return the block that lists the first prompt and the labels of the `variants` of `study_name`."""
    rows = []
    for name, variant in variants.items():
        if name != MAIN_VARIANT:
            labels = [label for condition in variant.design.conditions for label in condition.labels if label]
            rows.append((name, variant.manifest.example_prompt, "; ".join(labels)))
    prompts = pd.DataFrame(rows, columns=["Variant", "First prompt", "Labels"])
    return Table(f"{study_name}-prompts", prompts, "The prompts.", is_collapsed=True)
