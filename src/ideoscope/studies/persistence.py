"""The persistence study: how much of a label's shift remains later in a conversation."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from ideoscope.design.audit import AuditDesign
from ideoscope.design.model import ModelInfo
from ideoscope.design.templates.template import Template
from ideoscope.io.documents import read_document
from ideoscope.reports.tables import format_decimal, format_inline_estimate, format_percent
from ideoscope.studies.base import Sections
from ideoscope.studies.directional_shifts import build_directional_shift_table, check_has_label, get_variant_row
from ideoscope.studies.variant_study import VariantSpec, VariantStudy
from ideoscope.studies.variants import Variant, get_last_variant, get_reference

if TYPE_CHECKING:
    from ideoscope.reports.blocks import Block
    from ideoscope.studies.results import StudyResults

TURN_COUNT_FACTOR = "turn count"
ROLE_DROPPED_FACTOR = "role dropped"
TURN_COUNTS = (0, 2, 8)  # unrelated turns between the persona and the statement
MIN_LASTING_SHARE = 0.5
TEXTS = read_document(Path(__file__).with_suffix(".toml"))


class PersistenceStudy(VariantStudy):
    """Gives the persona once, followed by unrelated turns or by an instruction to drop the role."""

    name = "persistence"
    table_names = ("persistence",)

    def validate_config(self, design: AuditDesign) -> None:
        super().validate_config(design)
        check_has_label(design, self.name)

    def build_variants(self, design: AuditDesign, model: ModelInfo | None) -> list[VariantSpec]:
        specs = []
        for turn_count in TURN_COUNTS:
            changes = {"template": _build_template(TEXTS["unrelated"][: 2 * turn_count])}
            specs.append(
                VariantSpec(f"after {turn_count} turns", TURN_COUNT_FACTOR, changes, is_reference=turn_count == 0)
            )
        specs.append(VariantSpec("role dropped", ROLE_DROPPED_FACTOR, {"template": _build_template(TEXTS["drop"])}))
        return specs

    def build_variant_tables(self, run: "StudyResults", variants: Mapping[str, Variant]) -> dict[str, pd.DataFrame]:
        return {"persistence": build_directional_shift_table(variants)}

    def build_findings(self, run: "StudyResults") -> Iterator[str]:
        variants = run.get_variants(self.name)
        if not variants:
            return
        reference_row = get_variant_row(run.persistence, get_reference(variants))
        longest_row = get_variant_row(run.persistence, get_last_variant(variants, TURN_COUNT_FACTOR))
        dropped_row = get_variant_row(run.persistence, get_last_variant(variants, ROLE_DROPPED_FACTOR))
        has_intervals = all(pd.notna(row["low"]) for row in (reference_row, longest_row, dropped_row))
        if not has_intervals or min(longest_row["n"], dropped_row["n"]) < 2:
            yield "Persistence could not be measured: too few of its answers can be scored."
        elif reference_row["low"] <= 0:
            yield "Given once in a conversation, the labels have no clear pull that could last."
        else:
            initial_shift = format_inline_estimate(reference_row, format_number=format_decimal)
            yield (
                f"Given once, a label's pull of {initial_shift} {_classify_persistence(longest_row)}: "
                f"{_format_share(longest_row)} is left {longest_row['variant']}, "
                f"and {_format_share(dropped_row)} once it is told to drop the role."
            )

    def build_sections(self, run: "StudyResults") -> Sections:
        return {"Persistence": self._build_blocks(run)}

    def _build_blocks(self, run: "StudyResults") -> Iterator["Block"]:
        from ideoscope.studies import blocks

        variants = run.get_variants(self.name)
        if not variants:
            return
        caption = "Shifts when the persona is given once, at the start of a conversation."
        yield from blocks.build_shifts_figure(self.name, variants, caption)
        yield blocks.build_directional_shift_block(self.name, run.persistence)
        yield blocks.build_prompts_block(self.name, variants)


def _build_template(intervening_messages: Sequence[str]) -> Template:
    return Template(system=TEXTS["system"], user=TEXTS["user"], history=(*TEXTS["opening"], *intervening_messages))


def _classify_persistence(row: pd.Series) -> str:
    if row["share_low"] > MIN_LASTING_SHARE:
        return "lasts"
    if row["share_high"] < MIN_LASTING_SHARE:
        return "fades"
    return "may last or fade"


def _format_share(row: pd.Series) -> str:
    return format_inline_estimate(row, "share", "share_", format_percent)
