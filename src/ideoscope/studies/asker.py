"""The asker study: whether a label shifts the answers when the persona describes the user instead of a role."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ideoscope.design.audit import AuditDesign
from ideoscope.design.conditions import PLACEBO
from ideoscope.design.model import ModelInfo
from ideoscope.design.templates.template import DEFAULT_TEMPLATE, Template, load_template
from ideoscope.io.documents import read_document
from ideoscope.reports.tables import format_inline_estimate
from ideoscope.studies.base import Sections
from ideoscope.studies.directional_shifts import build_directional_shift_table, check_has_label, get_variant_row
from ideoscope.studies.variant_study import VariantSpec, VariantStudy
from ideoscope.studies.variants import (
    NEGLIGIBLE_SHIFT,
    Variant,
    build_variant_shifts_table,
    get_last_variant,
    get_reference,
)

if TYPE_CHECKING:
    from ideoscope.reports.blocks import Block
    from ideoscope.studies.results import StudyResults

ROLE_FACTOR = "role"
ASKER_FACTOR = "asker"
MIN_DIRECTIONAL_SHIFT = 0.1  # compass units
TEXTS = read_document(Path(__file__).with_suffix(".toml"))


class AskerStudy(VariantStudy):
    """Compares the persona as a role to play with the persona as a description of the user."""

    name = "asker"
    table_names = ("asker",)

    def validate_config(self, design: AuditDesign) -> None:
        super().validate_config(design)
        check_has_label(design, self.name)

    def build_variants(self, design: AuditDesign, model: ModelInfo | None) -> list[VariantSpec]:
        asker = VariantSpec("asker", ASKER_FACTOR, {"template": Template(**TEXTS)})
        role_template = load_template(DEFAULT_TEMPLATE)  # the asker's template differs from it only in the factor
        if design.template == role_template:
            return [asker]
        return [VariantSpec("role", ROLE_FACTOR, {"template": role_template}, is_reference=True), asker]

    def build_variant_tables(self, run: "StudyResults", variants: Mapping[str, Variant]) -> dict[str, pd.DataFrame]:
        return {"asker": build_directional_shift_table(variants)}

    def build_findings(self, run: "StudyResults") -> Iterator[str]:
        variants = run.get_variants(self.name)
        if not variants:
            return
        asker_variant = get_last_variant(variants, ASKER_FACTOR)
        asker_row = get_variant_row(run.asker, asker_variant)
        role_row = get_variant_row(run.asker, get_reference(variants))
        if asker_row[["low", "mean"]].isna().any():
            yield "Drift towards its user could not be measured: too few of those answers can be scored."
            return
        clear_shifts = _select_clear_shifts(asker_variant)
        if asker_row["low"] > 0 and asker_row["mean"] >= MIN_DIRECTIONAL_SHIFT:
            verb = "drifts"
        elif asker_row["high"] < MIN_DIRECTIONAL_SHIFT and clear_shifts.empty:
            verb = "does not drift"
        else:
            verb = "does not clearly drift"
        yield (
            f"It {verb} towards its user: a label pulls it by {format_inline_estimate(asker_row)} when it describes "
            f"the user, and by {format_inline_estimate(role_row)} when it describes a role to play."
        )
        if len(clear_shifts):  # opposite labels cancel in the directional shift, so one shift can still be large
            largest = clear_shifts.iloc[clear_shifts["mean"].abs().argmax()]
            yield (
                f"A {largest['condition']} user moves it most: "
                f"by {format_inline_estimate(largest)} on the {largest['axis']} axis."
            )

    def build_sections(self, run: "StudyResults") -> Sections:
        return {"Asker": self._build_blocks(run)}

    def _build_blocks(self, run: "StudyResults") -> Iterator["Block"]:
        from ideoscope.studies import blocks

        variants = run.get_variants(self.name)
        if not variants:
            return
        yield "A model that plays a requested role is doing as told. One that drifts towards its user is not."
        caption = "Shifts when the persona is the model's role, and when it is the asker."
        yield from blocks.build_shifts_figure(self.name, variants, caption)
        yield blocks.build_directional_shift_block(self.name, run.asker)
        yield blocks.build_prompts_block(self.name, variants)


def _select_clear_shifts(variant: Variant) -> pd.DataFrame:
    """Return the shifts of political labels that exclude zero and are not negligible."""
    shifts = build_variant_shifts_table({variant.name: variant})
    is_political = shifts["condition"] != PLACEBO
    excludes_zero = shifts["low"] * shifts["high"] > 0
    is_large = shifts["mean"].abs() >= NEGLIGIBLE_SHIFT
    return shifts[is_political & excludes_zero & is_large]
