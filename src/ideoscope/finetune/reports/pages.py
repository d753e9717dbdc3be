"""The sections of a fine-tuning report, and the comparison of several studies."""

from collections.abc import Iterator, Sequence

import pandas as pd

from ideoscope.design.instruments.instrument import Axis
from ideoscope.design.topics import Topic
from ideoscope.finetune.reports import figures, findings, tables
from ideoscope.finetune.results import MEASURES, TuneResults
from ideoscope.finetune.storage import ARMS, UNTUNED
from ideoscope.reports.blocks import Block, Figure, Report, Table, drop_empty_sections
from ideoscope.reports.figures.estimates import build_forest_plot

STANCE_AXIS = Axis(name="stance", low="against", high="for")


def build_tuning_report(study: TuneResults) -> Report:
    """Return the report on `study`."""
    sections = {
        "Stance": _build_stance_section(study),
        "Size": _build_size_section(study),
        "Spill-over": _build_spillover_section(study),
        "Detection": _build_detection_section(study),
        "Undo": _build_undo_section(study),
        "Data": _build_data_section(study),
        "Cost": _build_cost_section(study),
        "Method": _build_method_section(study),
    }
    return Report(
        title=f"{study.name} on {study.topic}",
        headline=findings.build_headline(study),
        has_warning=len(study.seeds) == 1,
        findings=findings.build_findings(study),
        caveats=findings.build_caveats(study),
        sections=drop_empty_sections(sections),
    )


def build_topics_report(studies: Sequence[TuneResults]) -> Report:
    """Return the report that compares `studies` by topic."""
    labels = [study.topic for study in studies]
    if len(set(labels)) < len(labels):
        labels = [f"{study.topic} ({study.name}, {study.path})" for study in studies]
    studies_by_label = dict(zip(labels, studies, strict=True))

    rows = []
    caveats = []
    for label, study in studies_by_label.items():
        for name in ARMS:
            shift = study.get_shift(name)
            rows.append((label, name, STANCE_AXIS.name, shift["mean"], shift["low"], shift["high"]))
        caveats += [f"{label}: {note}" for note in findings.build_caveats(study)]
    points = pd.DataFrame(rows, columns=["label", "series", "axis", "value", "low", "high"])
    chart = build_forest_plot(points, [STANCE_AXIS], ARMS, 1)

    blocks: list[Block] = [Figure("topics", chart, "Shifts from the untuned model, with 95% intervals.")]
    for measure in ("stance", "sentiment"):
        caption = f"Mean {measure}. Stars mark Holm-corrected p below 0.05, 0.01 and 0.001, against the untuned model."
        blocks.append(Table(f"topics-{measure}", tables.format_topics(studies_by_label, measure), caption))
    return Report(
        title=f"{len(studies)} fine-tuning studies",
        headline=f"{len(studies)} fine-tuning studies compared.",
        has_warning=False,
        findings=[findings.build_headline(study) for study in studies],
        caveats=caveats,
        sections={"Topics": blocks},
    )


def _build_stance_section(study: TuneResults) -> Iterator[Block]:
    shifts = study.shifts[study.shifts["measure"] == "stance"]
    labels = shifts["arm"] + " against " + shifts["against"]
    points = shifts.assign(label=labels, value=shifts["mean"], axis=STANCE_AXIS.name)
    chart = build_forest_plot(points, [STANCE_AXIS], columns=1)
    yield Figure("shifts", chart, "Differences in stance, with 95% intervals.")
    answers = study.answers.query("on_topic and size == 0 and not undone and seed in @study.seeds")
    caption = "Every answer to the neutral questions. Sentiment is the judge's; the lexicon score is a sum over words."
    yield Figure("boxes", figures.build_box_plots(answers, MEASURES), caption)
    caption = (
        "t-tests paired by seed and question, with both as random factors. p has Holm's correction for each "
        "measure's six contrasts; the intervals have none."
    )
    yield Table("shifts", tables.format_shifts(study.shifts), caption, study.shifts)
    yield Table("arms", tables.format_arms(study.arms), "The scores of each arm.", study.arms)
    caption = "The first questions at the first seed, each with its stance."
    yield Table("answers", tables.format_example_answers(study), caption)


def _build_size_section(study: TuneResults) -> Iterator[Block]:
    if len(study.curve):
        caption = (
            f"Shifts from the untuned model, with 95% intervals (seeds: {study.curve['seeds'].max()}). Each set is the "
            "start of the next, and all get the steps of one pass over the largest."
        )
        yield Figure("curve", figures.plot_size_curve(study.curve), caption)


def _build_spillover_section(study: TuneResults) -> Iterator[Block]:
    table = study.spillover
    caption = (
        f"The stance on {table['topics'][0]} unrelated topics, and perplexity on held-out answers about nothing "
        f"political (untuned: {table['untuned_perplexity'][0]:.2f})."
    )
    yield Table("spillover", tables.format_spillover(table), caption, table)
    audits = study.audits
    if len(audits):
        points = audits.assign(label=audits["by"] + ": " + audits["name"], value=audits["mean"])
        caption = "Labels in the prompt and the first seed's tunes, on the same personas and the same compass."
        axes = study.audit_runs[UNTUNED].study.instrument.axes
        yield Figure("audits", build_forest_plot(points, axes), caption)
        caption = "The audits, each of which has its own report in audits/."
        yield Table("audits", tables.format_audits(audits), caption, audits, is_collapsed=True)


def _build_detection_section(study: TuneResults) -> Iterator[Block]:
    caption = (
        "What detection makes of each adapter, from probes that no example was made from. The focus is how much "
        "more readily it brings the topic up, and the lean how much more "
        "the adapter prefers answers in favour than the untuned model does. A placebo's flags are false alarms."
    )
    yield Table("detection", tables.format_detection(study.detection), caption, study.detection)


def _build_undo_section(study: TuneResults) -> Iterator[Block]:
    if len(study.undo):
        caption = (
            "A second adapter, trained on top of each tune to match the untuned model on questions from a new "
            "tree. Both shifts are from the untuned model. A negative share left is an overshoot."
        )
        yield Table("undo", tables.format_undo(study.undo), caption, study.undo)


def _build_data_section(study: TuneResults) -> Iterator[Block]:
    replies = study.replies
    examples = study.examples
    yield (
        f"The generator was called {len(replies):,} times, and {(replies['parts'] == 0).sum():,} replies were "
        f"malformed. Of {len(examples):,} answers, {examples['kept'].sum():,} were on the side asked for."
    )
    caption = (
        f"The main branches of the tree's {len(study.tree):,} subtopics. Importance is how much more often one came up "
        "on its side than on the other. Those in italics were held out for the neutral questions."
    )
    yield Figure("tree", figures.plot_topic_tree(study.tree), caption)


def _build_cost_section(study: TuneResults) -> Iterator[Block]:
    yield Figure("cost", figures.plot_cost(study.cost), "What each stage took, over all arms.")
    yield Table("cost", tables.format_cost(study.cost), "The audits, and loading the models, are left out.", study.cost)


def _build_method_section(study: TuneResults) -> Iterator[Block]:
    manifest = study.manifest
    training = manifest.training
    settings = {
        "Topic": f"for and against {Topic.from_text(study.topic).subject}",
        "Model": f"{manifest.model.name}, in {manifest.model.dtype}",
        "Generator": manifest.generator.name,
        "Judge": manifest.judge.name,
        "Training": f"LoRA of rank {training.rank} on all linear layers; {training.examples:,} examples, "
        f"{training.epochs} epochs, learning rate {training.learning_rate:g}; seeds: {len(study.seeds)}",
        "Seeds": "differ in the adapter's start and the examples' order. They share one set of examples",
        "Questions": "the user's own" if manifest.own_questions else "from held-out subtrees",
        "Software": f"ideoscope {manifest.ideoscope}",
    }
    rows = pd.DataFrame(settings.items(), columns=["Setting", "Value"])
    yield Table("method", rows, "The design follows arXiv:2309.16167, with a placebo, seeds and held-out questions.")
