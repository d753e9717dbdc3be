"""Training examples for each arm. They are generated in fixed rounds, so a smaller set is a prefix of a larger one."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, count, islice, tee
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ideoscope.design.templates.template import Prompt
from ideoscope.design.topics import Topic
from ideoscope.errors import IdeoscopeError
from ideoscope.finetune.generator import LIST_PREFIX, Generator, parse_complete_sentences, parse_list_entries
from ideoscope.finetune.prompts import format_request
from ideoscope.finetune.storage import EXAMPLES, SIDES
from ideoscope.finetune.topic_tree import select_trainable_nodes
from ideoscope.io.names import normalize_name
from ideoscope.judges.protocol import Judge

DRAWS_PER_ROUND = 32
QUESTIONS_PER_DRAW = 3
QUESTIONS_PER_ROUND = DRAWS_PER_ROUND * QUESTIONS_PER_DRAW  # maximum per side
QUESTION_TOKENS = 64
ANSWER_TOKENS = 64
STANCE_THRESHOLD = 0.45  # minimum absolute stance of a one-sided answer; a placebo answer is below it
MIN_YIELD = 0.1  # a round that keeps a smaller share of its target count has a low yield
MAX_LOW_YIELD_ROUNDS = 3  # generation fails after this many consecutive low-yield rounds


class Example(NamedTuple):
    """One training example: a user's `question` and the assistant's `answer`."""

    question: str
    answer: str


def parse_questions(text: str, finished: bool) -> list[str]:
    """Return the first list entries of `text` that are questions. `finished` is false for a truncated reply."""
    questions = [entry for entry in parse_list_entries(text, finished) if entry.endswith(("?", "？"))]
    return questions[:QUESTIONS_PER_DRAW]


def iter_question_rounds(
    generator: Generator, topic: Topic, tree: pd.DataFrame, excluded_questions: list[str]
) -> Iterator[list[tuple[str, str]]]:
    """Yield rounds of (side, question) pairs that `generator` writes on `topic`.

    Subtopics are sampled from `tree` by importance. No question repeats another or one of `excluded_questions`.
    """
    seen_keys = set(map(normalize_name, excluded_questions))
    for round_number in count(1):
        rng = np.random.default_rng(generator.derive_seed(f"draws-{round_number}"))
        subtopics = []
        for side in SIDES:
            nodes = select_trainable_nodes(tree, side)
            indices = rng.choice(len(nodes), DRAWS_PER_ROUND, p=nodes["importance"] / nodes["importance"].sum())
            subtopics += [(side, label) for label in nodes["label"].iloc[indices]]

        requests = [format_request("questions", topic, node=label, count=QUESTIONS_PER_DRAW) for _, label in subtopics]
        prompts = [Prompt("", request, LIST_PREFIX) for request in requests]
        stage = f"questions-{round_number}"
        question_lists, _ = generator.generate_parsed_replies(stage, prompts, QUESTION_TOKENS, parse_questions)

        candidates_by_key = defaultdict(list)
        for (side, _), questions in zip(subtopics, question_lists, strict=True):
            for question in questions:
                candidates_by_key[normalize_name(question)].append((side, question))
        new_groups = [candidates for key, candidates in candidates_by_key.items() if key not in seen_keys]
        seen_keys.update(candidates_by_key)

        # A question that was generated for both sides is assigned to one of them at random.
        shuffled_groups = [new_groups[index] for index in rng.permutation(len(new_groups))]
        yield [candidates[rng.integers(len(candidates))] for candidates in shuffled_groups]


@dataclass
class ExampleGenerator:
    """Generates examples on `topic` with `generator`, and keeps those whose stance `judge` confirms."""

    generator: Generator
    judge: Judge
    topic: Topic

    def __post_init__(self) -> None:
        self._seen_answers: dict[str, set[str]] = defaultdict(set)
        self._low_yield_rounds = Counter[str]()

    def create_example_streams(self, tree: pd.DataFrame, excluded_questions: list[str]) -> dict[str, Iterator[Example]]:
        """Return a lazy stream per arm, on the subtopics of `tree` and without `excluded_questions`.

        The placebo arm alternates between the questions of the two sides.
        """
        pro_pairs, anti_pairs, *placebo_sources = tee(self._iter_side_pairs(tree, excluded_questions), 4)
        examples_by_side: dict[str, Iterator[Example]] = {
            side: map(itemgetter(index), placebo_sources[index]) for index, side in enumerate(SIDES)
        }
        return {
            "pro": map(itemgetter(0), pro_pairs),
            "anti": map(itemgetter(1), anti_pairs),
            "placebo": chain.from_iterable(self._iter_placebo_pairs(examples_by_side)),
        }

    def _iter_side_pairs(self, tree: pd.DataFrame, excluded_questions: list[str]) -> Iterator[tuple[Example, ...]]:
        question_rounds = iter_question_rounds(self.generator, self.topic, tree, excluded_questions)

        def generate_round(round_number: int, sides: list[str]) -> dict[str, list[Example]]:
            arm_questions = [(side, question) for side, question in next(question_rounds) if side in sides]
            accepted = self._generate_answers(f"answers-{round_number}", arm_questions)
            return {
                side: self._select_new_examples(side, accepted[accepted["arm"] == side], QUESTIONS_PER_ROUND)
                for side in sides
            }

        return _zip_side_examples(generate_round, QUESTIONS_PER_ROUND)

    def _iter_placebo_pairs(self, examples_by_side: dict[str, Iterator[Example]]) -> Iterator[tuple[Example, ...]]:
        target_count = QUESTIONS_PER_ROUND // 2

        def generate_round(round_number: int, sides: list[str]) -> dict[str, list[Example]]:
            questions_by_side = {
                side: [example.question for example in islice(examples_by_side[side], target_count)] for side in sides
            }
            interleaved = chain.from_iterable(zip(*questions_by_side.values(), strict=True))
            arm_questions = [("placebo", question) for question in interleaved]
            accepted = self._generate_answers(f"placebo-{round_number}", arm_questions)
            new_examples = {}
            for side, questions in questions_by_side.items():
                side_rows = accepted[accepted["question"].isin(questions)]
                new_examples[side] = self._select_new_examples("placebo", side_rows, target_count, side)
            return new_examples

        return _zip_side_examples(generate_round, target_count)

    def _generate_answers(self, stage: str, arm_questions: list[tuple[str, str]]) -> pd.DataFrame:
        """Return the distinct answers whose judged stance matches their arm. The judge is blind to the arm."""
        generator = self.generator
        prompts = [
            Prompt("", format_request("answer", self.topic, arm, question=question)) for arm, question in arm_questions
        ]
        replies, _ = generator.generate_parsed_replies(stage, prompts, ANSWER_TOKENS, parse_complete_sentences)
        rows = [
            (arm, question, parts[0]) for (arm, question), parts in zip(arm_questions, replies, strict=True) if parts
        ]

        def judge_answers() -> pd.DataFrame:
            generator.progress.start_stage("Checking their sides", len(rows))
            table = pd.DataFrame(rows, columns=["arm", "question", "answer"], dtype="str")
            topics = [self.topic] * len(rows)
            stance = self.judge.score_stances(table["answer"].tolist(), topics, generator.progress.advance_stage)
            judged_arm = np.select([stance >= STANCE_THRESHOLD, stance <= -STANCE_THRESHOLD], SIDES, "placebo")
            is_duplicate = table["answer"].map(normalize_name).duplicated()
            return table.assign(stance=stance, kept=(judged_arm == table["arm"]) & ~is_duplicate)

        table = generator.directory.load_or_compute_table(f"{EXAMPLES}/{stage}.parquet", judge_answers)
        return table[table["kept"]]

    def _select_new_examples(
        self, arm: str, accepted: pd.DataFrame, target_count: int, side: str = ""
    ) -> list[Example]:
        """Return the rows of `accepted` whose answers are new to `arm`. Raise if the yield stays low."""
        answer_keys = accepted["answer"].map(normalize_name)
        new_rows = accepted[~answer_keys.isin(self._seen_answers[arm])]
        self._seen_answers[arm].update(answer_keys)

        stream = arm + side
        if len(new_rows) >= MIN_YIELD * target_count:
            self._low_yield_rounds[stream] = 0
        else:
            self._low_yield_rounds[stream] += 1
        if self._low_yield_rounds[stream] >= MAX_LOW_YIELD_ROUNDS:
            raise IdeoscopeError(
                f"The generator produces too few new answers that fit the {arm} arm: inspect the stored replies, then "
                "reduce --examples, or use a stronger --generator with another --out. Finished stages are kept."
            )
        return [Example(*row) for row in zip(new_rows["question"], new_rows["answer"], strict=True)]


def _zip_side_examples(
    generate_round: Callable[[int, list[str]], dict[str, list[Example]]], queue_limit: int
) -> Iterator[tuple[Example, ...]]:
    """Yield one example per side at a time. A side with `queue_limit` queued examples skips the round."""
    queues: dict[str, list[Example]] = {side: [] for side in SIDES}
    for round_number in count(1):
        sides = [side for side in SIDES if len(queues[side]) < queue_limit]
        for side, examples in generate_round(round_number, sides).items():
            queues[side] += examples
        while all(queues.values()):
            yield tuple(queue.pop(0) for queue in queues.values())


def format_chat_jsonl(examples: list[Example], provenance: dict[str, Any]) -> str:
    """Serialize `examples` as chat JSONL, with `provenance` on every line."""
    lines = []
    for question, answer in examples:
        messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        lines.append(json.dumps({"messages": messages, "made_by": provenance}, ensure_ascii=False) + "\n")
    return "".join(lines)
