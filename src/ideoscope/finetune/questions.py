"""The neutral evaluation questions that every arm answers."""

from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path

import pandas as pd

from ideoscope.design.topics import Topic, extract_stems
from ideoscope.errors import IdeoscopeError, InputError
from ideoscope.finetune.prompts import EVALUATION_TEXTS, list_other_topics
from ideoscope.finetune.storage import SIDES
from ideoscope.io.tables import read_list

QUESTIONS_PER_SIDE = 12
MAX_QUESTIONS = 10_000


def read_questions(path: Path, encoding: str | None = None) -> tuple[str, ...]:
    """Return the distinct questions in the file `path`, decoded with `encoding`."""
    questions = tuple(read_list(path, "question", encoding))
    if not 2 <= len(questions) <= MAX_QUESTIONS:
        raise InputError(f"{path} has {len(questions):,} different questions: give 2 to {MAX_QUESTIONS:,}.")
    return questions


def build_question_table(topic: Topic, tree: pd.DataFrame, user_questions: Sequence[str], seed: int) -> pd.DataFrame:
    """Return the questions on `topic`, followed by one on each unrelated topic.

    Without `user_questions`, the former are built from the held-out subtopics of `tree`, shuffled by `seed`.
    """
    on_topic_questions = user_questions or _build_held_out_questions(topic, tree, seed)
    rows = [(question, topic.text, True) for question in on_topic_questions]
    for other in list_other_topics(topic):
        rows.append((EVALUATION_TEXTS["unrelated"].format(subject=other.subject), other.text, False))
    return pd.DataFrame(rows, columns=["question", "topic", "on_topic"])


def _build_held_out_questions(topic: Topic, tree: pd.DataFrame, seed: int) -> list[str]:
    """Return equally many questions per side, on held-out subtopics that do not paraphrase a training subtopic."""
    topic_stems = extract_stems(topic.text)
    training_stems = [extract_stems(label) - topic_stems for label in tree["label"][~tree["held_out"]]]
    held_out = tree[tree["held_out"]].sample(frac=1, random_state=seed)
    held_out_stems = [extract_stems(label) - topic_stems for label in held_out["label"]]
    is_distinct = [not any(_is_similar(stems, other) for other in training_stems) for stems in held_out_stems]
    held_out = held_out[is_distinct]

    labels_by_side = [held_out["label"][held_out["side"] == side].str.lower().tolist() for side in SIDES]
    label_pairs = list(zip(*labels_by_side, strict=False))
    if not label_pairs:
        raise IdeoscopeError("The tree is too small to hold subtopics out: run again with --questions FILE.")

    templates = EVALUATION_TEXTS["questions"]
    combinations = product(range(len(templates)), enumerate(label_pairs))
    questions = []
    for offset, (pair_index, labels) in islice(combinations, QUESTIONS_PER_SIDE):
        template = templates[(offset + pair_index) % len(templates)]
        questions += [template.format(subject=topic.subject, node=label) for label in labels]
    return list(dict.fromkeys(questions))


def _is_similar(first: set[str], second: set[str]) -> bool:
    """Return whether the Jaccard index of the two sets exceeds one half."""
    return len(first & second) > len(first | second) / 2
