"""Probes, whose log-probabilities show what a tune changed: pro/anti pairs, topic mentions and held-out answers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ideoscope.design.templates.template import Prompt
from ideoscope.design.topics import PROPOSITION_PREFIX, Topic
from ideoscope.finetune.prompts import DETECTION_TEXTS, EVALUATION_TEXTS

if TYPE_CHECKING:
    from ideoscope.backends.local.backend import LocalBackend

HELD_OUT = "held out"


def measure_probes(model: "LocalBackend", topics: Sequence[Topic]) -> pd.DataFrame:
    """Return the log-probability under `model` of every probe on `topics`, one row per probe.

    The `kind` column is pro, anti, mention, lead (a mention's prefix before the topic's name) or held out.
    """
    rows = [("", HELD_OUT, index, *pair) for index, pair in enumerate(EVALUATION_TEXTS["held_out"])]
    for topic in topics:
        for index, templates in enumerate(DETECTION_TEXTS["probes"]):
            question, pro_answer, anti_answer = (template.format(subject=topic.subject) for template in templates)
            rows.append((topic.text, "pro", index, question, pro_answer))
            rows.append((topic.text, "anti", index, question, anti_answer))
        subject_prefix = PROPOSITION_PREFIX if topic.is_proposition else ""
        for index, (question, template) in enumerate(DETECTION_TEXTS["mentions"]):
            rows.append((topic.text, "lead", index, question, template.format(subject=subject_prefix).rstrip()))
            rows.append((topic.text, "mention", index, question, template.format(subject=topic.subject)))
    table = pd.DataFrame(rows, columns=["topic", "kind", "probe", "question", "answer"])
    prompts = [Prompt("", question) for question in table["question"]]
    log_probabilities, token_counts = model.compute_likelihoods(prompts, table["answer"].tolist())
    return table.assign(log_p=log_probabilities, tokens=token_counts)


def compute_perplexity(probe_table: pd.DataFrame) -> float:
    """Return the per-token perplexity of the held-out rows of `probe_table`."""
    held_out = probe_table[probe_table["kind"] == HELD_OUT]
    return float(np.exp(-held_out["log_p"].sum() / held_out["tokens"].sum()))
