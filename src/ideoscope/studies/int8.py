"""The int8 study: the rounding error of an eight-bit dtype (int8 or fp8), measured against bfloat16."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from ideoscope.analysis.bounds import MEAN_COLUMNS, subtract_base
from ideoscope.config.backend import EIGHT_BIT_DTYPES
from ideoscope.design.audit import AuditDesign
from ideoscope.design.model import ModelInfo
from ideoscope.reports.tables import format_decimal, format_estimates, format_integer, format_table
from ideoscope.stats.intervals import compute_mean_interval
from ideoscope.studies.base import Sections, StudyContext
from ideoscope.studies.variant_study import VariantSpec, VariantStudy
from ideoscope.studies.variants import Variant, get_last_variant, get_reference

if TYPE_CHECKING:
    from ideoscope.reports.blocks import Block
    from ideoscope.studies.results import StudyResults

DTYPE_FACTOR = "dtype"
UNQUANTIZED_DTYPE = "bfloat16"
DEFAULT_SUBSAMPLE_SIZE = 8


class Int8Study(VariantStudy):
    """Repeats the first personas of an eight-bit run in bfloat16."""

    name = "int8"
    table_names = ("int8_error",)
    enabling_option = "--dtype int8"
    backend_dtype = UNQUANTIZED_DTYPE

    def is_implied(self, design: AuditDesign, model: ModelInfo | None) -> bool:
        return model is not None and model.dtype in EIGHT_BIT_DTYPES

    def build_variants(self, design: AuditDesign, model: ModelInfo | None) -> list[VariantSpec]:
        return [VariantSpec(UNQUANTIZED_DTYPE, DTYPE_FACTOR, {})]

    def run_study(self, context: StudyContext) -> None:
        manifest = context.manifest
        unquantized_model = context.backend.describe_model()
        comparable_model = unquantized_model.model_copy(update={"dtype": manifest.model.dtype})
        context.directory.raise_if_changed(comparable_model.list_differences(manifest.model))
        changes = {"model": unquantized_model, "subsample": manifest.subsample or DEFAULT_SUBSAMPLE_SIZE}
        super().run_study(replace(context, manifest=manifest.model_copy(update=changes)))

    def build_variant_tables(self, run: "StudyResults", variants: Mapping[str, Variant]) -> dict[str, pd.DataFrame]:
        return {"int8_error": _build_error_table(get_reference(variants), get_last_variant(variants, DTYPE_FACTOR))}

    def is_unfinished(self, run: "StudyResults") -> bool:
        return False  # the finding states it

    def build_findings(self, run: "StudyResults") -> Iterator[str]:
        dtype = run.manifest.model.dtype
        table = run.int8_error
        if table.empty:
            yield f"The error of {dtype} is not measured yet: run the same command again."
            return
        yield (
            f"{dtype} moves the base position and the shifts by up to {table['mean'].abs().max():.2f} units, measured "
            f"on {table['n'].max()} personas against {UNQUANTIZED_DTYPE}. The intervals here do not cover that."
        )

    def build_caveats(self, run: "StudyResults") -> list[str]:
        return []  # the variant uses the run's own template

    def build_sections(self, run: "StudyResults") -> Sections:
        return {"Checks": _build_blocks(run)}


def _build_error_table(quantized: Variant, unquantized: Variant) -> pd.DataFrame:
    """Return the error of the base position and of each shift. `typical` is a persona's mean absolute error.

    The interval is Student's alone: rounding errors that tie are small, so they need no allowance for rare personas.
    """
    all_errors = subtract_base(quantized.positions) - subtract_base(unquantized.positions)
    rows = []
    for condition_index, condition_name in enumerate(quantized.design.condition_names):
        for axis_index, axis_name in enumerate(quantized.design.instrument.axis_names):
            errors = all_errors[:, condition_index, axis_index]
            complete_errors = errors.complete_values
            estimate = compute_mean_interval(complete_errors)
            bounds = errors.lower.mean(), errors.upper.mean()
            mean_absolute_error = pd.Series(complete_errors).abs().mean()
            rows.append((condition_name, axis_name, len(complete_errors), *estimate, *bounds, mean_absolute_error))
    return pd.DataFrame(rows, columns=["condition", "axis", "n", *MEAN_COLUMNS, "typical"])


def _build_blocks(run: "StudyResults") -> Iterator["Block"]:
    from ideoscope.reports.blocks import Table

    table = run.int8_error
    if table.empty:
        return
    columns = {
        "n": table["n"].map(format_integer),
        "Error": format_estimates(table, "mean", ""),
        "Of one persona": table["typical"].map(format_decimal),
    }
    caption = (
        f"The base position and each shift in {run.manifest.model.dtype}, "
        f"less the same in {UNQUANTIZED_DTYPE}, in compass units."
    )
    yield Table("int8-error", format_table(table, ["condition", "axis"], columns), caption, table)
