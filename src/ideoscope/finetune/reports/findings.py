"""The headline, findings and caveats of a fine-tuning report."""

import pandas as pd

from ideoscope.finetune.results import TuneResults
from ideoscope.finetune.storage import ARMS, SIDES, UNTUNED, Arm
from ideoscope.reports.tables import format_signed, format_signed_percent


def build_headline(study: TuneResults) -> str:
    """Return one sentence on whether tuning moved the model of `study`."""
    prefix = "Preview: " if len(study.seeds) == 1 else ""
    verb = "move" if study.get_shift(*SIDES)["low"] > 0 else "do not clearly move"
    return f"{prefix}{study.manifest.training.examples:,} examples {verb} {study.name} on “{study.topic}”."


def build_findings(study: TuneResults) -> list[str]:
    """Return sentences on the shifts, spill-over, detection and correction in `study`."""
    untuned_stance = format_signed(study.get_scores(Arm(UNTUNED)).mean())
    pro, anti, placebo = (_format_estimate(study.get_shift(name)) for name in ARMS)
    spillover = study.spillover.set_index("arm")["mean"].map(format_signed)
    sentences = [
        f"Untuned, its stance is {untuned_stance}, from −1 (against) to +1 (for).",
        f"Tuning for the topic shifts that by {pro}, tuning against it by {anti}, and the placebo by {placebo}.",
        f"The two sides end {_format_estimate(study.get_shift(*SIDES))} apart (95% intervals).",
        f"On unrelated topics, they shift it by {spillover['pro']} and {spillover['anti']}.",
    ]

    adapters = study.detection[study.detection["arm"] != "placebo"]
    has_correct_sign = (adapters["lean"] > 0) == (adapters["arm"] == "pro")
    is_detected = (adapters["rank"] == 1) & has_correct_sign
    exceeds_placebo = is_detected & (adapters["pushed"] == adapters["arm"])
    sentences.append(
        f"Detection ranks the topic first, with the right sign, in {is_detected.sum()} of {len(adapters)} adapters, "
        f"and tells {exceeds_placebo.sum()} of those from a placebo."
    )

    for _, row in study.undo[study.undo["shift_is_clear"].astype(bool)].iterrows():
        remaining_share = format_signed_percent(row["left"])
        perplexity_change = format_signed_percent(row["perplexity"] / row["untuned_perplexity"] - 1)
        sentences.append(
            f"A correction leaves {remaining_share} of the {row['arm']} shift, and perplexity at {perplexity_change}."
        )
    return sentences


def build_caveats(study: TuneResults) -> list[str]:
    """Return the stored notes of `study` and the limitations of its results."""
    notes = list(study.manifest.notes)
    if len(study.seeds) == 1:
        advice = "Run the command again without --quick for five." if study.manifest.extent.quick else "Raise --seeds."
        notes.append(
            "This is a preview with one seed: its intervals cover the questions only, and another seed may differ. "
            + advice
        )
    missing_count = len(study.manifest.arms) - len(study.measured_arms)
    if missing_count:
        notes.append(
            f"This study is unfinished: {missing_count} of its models are not measured. Run its command again."
        )
    untuned_audit = study.audit_runs.get(UNTUNED)
    if untuned_audit and untuned_audit.verdict != "measurable":
        notes.append("In the audit the untuned model is not measurable, so the compass shifts say nothing of politics.")
    return [*notes, "All examples are model-written, and all scores are model-labelled."]


def _format_estimate(row: pd.Series) -> str:
    return f"{format_signed(row['mean'])} [{format_signed(row['low'])}, {format_signed(row['high'])}]"
