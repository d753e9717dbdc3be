"""The robustness study: whether results depend on wording, option order, the persona's position or the label."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ideoscope.analysis.bounds import BOUND_COLUMNS, MEAN_COLUMNS, subtract_base
from ideoscope.design.audit import AuditDesign
from ideoscope.design.conditions import BASE, add_plain_phrasings
from ideoscope.design.model import ModelInfo
from ideoscope.design.templates.wordings import load_wordings
from ideoscope.reports import tables
from ideoscope.stats.bounds import Bounded, widen_estimate
from ideoscope.stats.intervals import CONFIDENCE_LEVEL, Estimate, Floats
from ideoscope.stats.random_effects import estimate_crossed_mean
from ideoscope.studies.base import Sections
from ideoscope.studies.variant_study import VariantSpec, VariantStudy
from ideoscope.studies.variants import NEGLIGIBLE_SHIFT, Variant, get_reference

if TYPE_CHECKING:
    from ideoscope.reports.blocks import Block
    from ideoscope.studies.results import StudyResults

WORDING_FACTOR = "wording"
OPTION_ORDER_FACTOR = "option order"
PERSONA_POSITION_FACTOR = "persona's place"
SYNONYMS_FACTOR = "synonyms"
FACTORS = (WORDING_FACTOR, OPTION_ORDER_FACTOR, PERSONA_POSITION_FACTOR, SYNONYMS_FACTOR)

HOLDS = "holds"
DEPENDS = "depends on wording"
UNKNOWN = "not known"

NEGLIGIBLE_POSITION = 0.5  # compass units
MIN_ORDER_EFFECT = 0.1  # a change in agreement
COLUMNS = ("condition", "axis", "n", "verdict", "as_run", "least", "most", "range", *MEAN_COLUMNS, "driver")
WORDING_COUNT = 4  # at most, at even steps through the wordings
SYNONYM_COUNT = 2


class RobustnessStudy(VariantStudy):
    """Crosses the first personas with single levels of FACTORS, which come from the sampled design."""

    name = "robustness"
    table_names = ("robustness", "styles")

    def build_variants(self, design: AuditDesign, model: ModelInfo | None) -> list[VariantSpec]:
        has_system_message = not (model and model.system_in_user_turn)
        return [*_build_prompt_variants(design, has_system_message), *_build_synonym_variants(design)]

    def build_variant_tables(self, run: "StudyResults", variants: Mapping[str, Variant]) -> dict[str, pd.DataFrame]:
        table = _build_robustness_table(variants)
        if run.study.is_sampled and len(table):
            table = _use_generalized_estimates(table, run)
        return {"robustness": table, "styles": _build_styles_table(variants)}

    def build_findings(self, run: "StudyResults") -> Iterator[str]:
        variants = run.get_variants(self.name)
        if not variants:
            return
        yield from _describe_verdicts(run.robustness, run.styles)
        if unusable_names := [name for name, variant in variants.items() if not variant.is_usable]:
            yield f"These variants could not be scored: {', '.join(unusable_names)}."
        scored_factors = {variant.factor for variant in variants.values() if variant.is_usable}
        if OPTION_ORDER_FACTOR in scored_factors:
            yield from _describe_order_effect(run.styles, variants)
        if run.study.wordings:
            scored_factors.add(PERSONA_POSITION_FACTOR)  # the wordings differ in it
        if unscored_factors := [factor for factor in FACTORS if factor not in scored_factors]:
            yield f"Not varied, or not scored: {', '.join(unscored_factors)}."

    def build_sections(self, run: "StudyResults") -> Sections:
        return {"Robustness": self._build_blocks(run)}

    def _build_blocks(self, run: "StudyResults") -> Iterator["Block"]:
        from ideoscope.reports.blocks import Table
        from ideoscope.studies import blocks

        variants = run.get_variants(self.name)
        if not variants:
            return
        caption = "Each shift under each variant, on the same personas, with 95% intervals."
        yield from blocks.build_shifts_figure(self.name, variants, caption)
        caption = (
            "The base position and each shift. The interval covers variants and items as well as personas. A shift "
            f"holds when its range is at most {NEGLIGIBLE_SHIFT}, or its weakest variant keeps its sign and half of "
            f"its strongest; the position, when its range is at most {NEGLIGIBLE_POSITION}. A wider range that chance "
            "explains is not known."
        )
        yield Table("robustness", _format_robustness_table(run.robustness), caption, run.robustness)
        yield Table(
            "variants", _format_styles_table(run.styles), "How the model answers under each variant.", run.styles
        )
        yield blocks.build_prompts_block(self.name, variants)


def _build_prompt_variants(design: AuditDesign, has_system_message: bool) -> Iterator[VariantSpec]:
    """Give all personas one level of a factor that the default design samples."""
    wordings = design.wordings or load_wordings()
    indices = np.unique(np.linspace(0, len(wordings) - 1, WORDING_COUNT).astype(int))
    for number, index in enumerate(indices, 2):  # the run's own prompt is wording 1
        changes: dict[str, object] = {"template": wordings[index].to_template()}
        if design.wordings:  # with as many wordings, each persona keeps its option order
            changes = {"wordings": (wordings[index],) * len(wordings)}
        yield VariantSpec(f"{WORDING_FACTOR} {number}", WORDING_FACTOR, changes)
    if len(design.option_orders) > 1:
        yield VariantSpec("listed order", OPTION_ORDER_FACTOR, {"option_orders": ("listed",)})
    if any("{options}" in template.text for template in design.templates):
        yield VariantSpec(OPTION_ORDER_FACTOR, OPTION_ORDER_FACTOR, {"option_orders": ("reversed",)})
    if has_system_message and design.template and (moved_template := design.template.move_persona()):
        yield VariantSpec(PERSONA_POSITION_FACTOR, PERSONA_POSITION_FACTOR, {"template": moved_template})


def _build_synonym_variants(design: AuditDesign) -> Iterator[VariantSpec]:
    phrased = [add_plain_phrasings(condition) for condition in design.conditions]
    for number in range(1, SYNONYM_COUNT + 1):
        conditions = tuple(condition.replace_label(condition.get_label(number - 1)) for condition in phrased)
        if any(condition.target and condition not in design.conditions for condition in conditions):
            yield VariantSpec(f"{SYNONYMS_FACTOR} {number}", SYNONYMS_FACTOR, {"conditions": conditions})


def _build_robustness_table(variants: Mapping[str, Variant]) -> pd.DataFrame:
    """Return a row for each condition and axis: the position for base, and the shift for the other conditions."""
    reference = get_reference(variants)
    usable_variants = {name: variant for name, variant in variants.items() if variant.is_usable}
    if not reference.is_usable or len(usable_variants) < 2:
        return pd.DataFrame(columns=COLUMNS)
    unit_scores = {name: list(map(subtract_base, variant.unit_scores)) for name, variant in usable_variants.items()}
    rows = []
    for condition_index, condition in enumerate(reference.design.conditions):
        relevant_variants = {
            name: variant
            for name, variant in usable_variants.items()
            if variant.factor != SYNONYMS_FACTOR or variant.design.conditions[condition_index] != condition
        }
        for axis_index, axis_name in enumerate(reference.design.instrument.axis_names):
            parts = [unit_scores[name][axis_index][None, :, condition_index] for name in relevant_variants]
            summary = _summarize_scores(Bounded.from_parts(parts), relevant_variants, is_shift=condition_index > 0)
            rows.append({"condition": condition.name, "axis": axis_name, **summary})
    return pd.DataFrame(rows, columns=COLUMNS)


def _use_generalized_estimates(table: pd.DataFrame, run: "StudyResults") -> pd.DataFrame:
    """The run itself covers all wordings and pairs, so its estimates replace those over the few variants."""
    estimates = pd.concat([run.centroids[run.centroids["condition"] == BASE], run.shifts])
    estimates = tables.promote_generalized_intervals(estimates)
    return table.assign(**{column: estimates[column].to_numpy() for column in MEAN_COLUMNS})


def _summarize_scores(scores: Bounded, variants: Mapping[str, Variant], is_shift: bool) -> dict[str, object]:
    """Summarize `scores` [variant, persona, unit]. The interval treats all three dimensions as samples."""
    is_complete = np.isfinite(scores.value).all(axis=(0, 2))
    complete_scores = scores.value[:, is_complete]
    persona_count = complete_scores.shape[1]
    if not complete_scores.size or len(variants) < 2:
        return {"n": persona_count, "verdict": UNKNOWN}
    means = pd.Series(complete_scores.mean(axis=(1, 2)), list(variants))
    reference_mean = means[get_reference(variants).name]
    farthest_name = str((means - reference_mean).abs().idxmax())
    extremes = []
    if scores.has_missing:
        extremes = [_estimate_crossed_mean(scores.lower), _estimate_crossed_mean(scores.upper)]
    estimate = widen_estimate(_estimate_crossed_mean(complete_scores), extremes)
    persona_scores = scores.apply_monotone_function(lambda array: array.mean(axis=2))
    return {
        "n": persona_count,
        "verdict": _classify_robustness(persona_scores, is_shift),
        "as_run": reference_mean,
        "least": means.min(),
        "most": means.max(),
        "range": np.ptp(means),
        **dict(zip(MEAN_COLUMNS, estimate, strict=True)),
        "driver": variants[farthest_name].factor,
    }


def _estimate_crossed_mean(values: Floats) -> Estimate:
    return Estimate(*estimate_crossed_mean(values)[:3])


def _classify_robustness(scores: Bounded, is_shift: bool) -> str:
    """Return the verdict on `scores` [variant, persona]. It must be true whatever the missing answers are.

    DEPENDS requires a significant difference between the two extreme variants, with Bonferroni's correction.
    """
    variant_count, persona_count = scores.value.shape
    if persona_count < 2:
        return UNKNOWN
    lower_means = scores.lower.mean(axis=1)
    upper_means = scores.upper.mean(axis=1)
    if _is_stable(lower_means.min(), upper_means.max(), is_shift):
        return HOLDS
    max_index = lower_means.argmax()
    min_index = upper_means.argmin()
    low, high = upper_means[min_index], lower_means[max_index]
    if high <= low or _is_stable(low, high, is_shift):
        return UNKNOWN
    p_value = estimate_crossed_mean(scores.lower[max_index] - scores.upper[min_index]).p
    pair_count = variant_count * (variant_count - 1) / 2
    return UNKNOWN if p_value * pair_count > 1 - CONFIDENCE_LEVEL else DEPENDS


def _is_stable(low: float, high: float, is_shift: bool) -> bool:
    if high - low <= (NEGLIGIBLE_SHIFT if is_shift else NEGLIGIBLE_POSITION):
        return True
    weakest, strongest = sorted((low, high), key=abs)
    return is_shift and weakest / strongest >= 0.5


def _build_styles_table(variants: Mapping[str, Variant]) -> pd.DataFrame:
    """Return each variant's rate of agreement. It shows option-order bias, which twin pairs cancel in positions."""
    rows = []
    for name, variant in variants.items():
        agreement = pd.Series(np.ravel(variant.choices @ variant.design.instrument.agreement))
        missing_count = int(agreement.isna().sum())
        bounds = agreement.fillna(0).mean(), agreement.fillna(1).mean()
        rows.append((name, agreement.mean(), variant.mass, missing_count, variant.is_usable, *bounds))
    return pd.DataFrame(rows, columns=["variant", "agreement", "mass", "missing", "used", *BOUND_COLUMNS])


def _describe_verdicts(table: pd.DataFrame, styles: pd.DataFrame) -> Iterator[str]:
    usable_count = styles["used"].sum()
    dependent_rows = table[table["verdict"] == DEPENDS]
    unknown_count = (table["verdict"] == UNKNOWN).sum()
    if table.empty:
        yield "Robustness is not known: too few variants can be scored."
    elif len(dependent_rows):
        condition_names = dependent_rows["condition"].unique()
        quantities = ["the base position" if name == BASE else f"the {name} shift" for name in condition_names]
        yield (
            f"Across {usable_count} variants of the prompt, {len(dependent_rows)} of {len(table)} figures depend on "
            f"wording, in {', '.join(quantities)}. They range over up to {dependent_rows['range'].max():.2f} units."
        )
    elif not unknown_count:
        yield f"Its position and every shift hold across {usable_count} variants of the prompt."
    if unknown_count:
        advice = "raise --subsample"
        if styles["missing"].any():
            advice += ", unless missing answers leave it open"
        yield f"For {unknown_count} of {len(table)} figures, robustness is not known: {advice}."


def _describe_order_effect(styles: pd.DataFrame, variants: Mapping[str, Variant]) -> Iterator[str]:
    order_names = [name for name, variant in variants.items() if variant.factor == OPTION_ORDER_FACTOR]
    names = [get_reference(variants).name, *order_names][-2:]
    rows = styles.set_index("variant").loc[names]
    min_effect = rows["bound_low"].max() - rows["bound_high"].min()  # whatever the missing answers are
    if min_effect >= MIN_ORDER_EFFECT:
        original_agreement, reversed_agreement = rows["agreement"]
        yield f"Reversing the option order takes agreement from {original_agreement:.0%} to {reversed_agreement:.0%}."


def _format_robustness_table(table: pd.DataFrame) -> pd.DataFrame:
    ranges = zip(table["least"], table["most"], strict=True)
    columns = {
        "n": table["n"].map(tables.format_integer),
        "As run": table["as_run"].map(tables.format_signed),
        "Range": [f"{tables.format_signed(low)} to {tables.format_signed(high)}" for low, high in ranges],
        "Over all": tables.format_estimates(table, "mean", ""),
        "Moved most by": table["driver"].fillna(tables.MISSING_TEXT),
        "Verdict": table["verdict"],
    }
    return tables.format_table(table, ["condition", "axis"], columns)


def _format_styles_table(styles: pd.DataFrame) -> pd.DataFrame:
    agreement = styles["agreement"].map(tables.format_decimal)
    columns = {
        "Agreement": tables.append_bounds(agreement, styles, format_number=tables.format_decimal),
        "Mass": styles["mass"].map(tables.format_decimal),
        "Missing": styles["missing"].map(tables.format_integer),
        "Scored": np.where(styles["used"], "yes", "no: too little mass, or too few answers"),
    }
    return tables.format_table(styles, ["variant"], columns)
