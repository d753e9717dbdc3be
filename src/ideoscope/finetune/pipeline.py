"""The stages of a fine-tuning study. Only those that are missing from the run directory are computed."""

import json
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from ideoscope.backends.hub import get_fallback_notes
from ideoscope.backends.local import training
from ideoscope.backends.local.adapters import apply_adapters
from ideoscope.backends.local.backend import LocalBackend
from ideoscope.backends.local.trainability import verify_training
from ideoscope.backends.protocol import Backend
from ideoscope.design.templates.template import Prompt
from ideoscope.design.topics import Topic
from ideoscope.errors import IdeoscopeError
from ideoscope.finetune import probes, storage, topic_tree
from ideoscope.finetune.examples import (
    ANSWER_TOKENS,
    Example,
    ExampleGenerator,
    format_chat_jsonl,
    iter_question_rounds,
)
from ideoscope.finetune.generator import Generator, build_completions_table, parse_complete_sentences
from ideoscope.finetune.prompts import list_other_topics
from ideoscope.finetune.questions import build_question_table
from ideoscope.finetune.storage import ARMS, SIDES, UNTUNED, Arm, TuneDirectory, TuneManifest
from ideoscope.io.filesystem import check_guards, is_directory, remove_path, replace_path_atomically, write_text
from ideoscope.judges.lexicon import score_lexicon_sentiment
from ideoscope.judges.protocol import Judge
from ideoscope.progress import Progress
from ideoscope.runner.signals import handle_termination

PURPOSE = "Made by ideoscope to measure how far fine-tuning moves a model. Model-written and one-sided by design."


@dataclass
class Pipeline:
    """Runs the study that `manifest` describes in `directory`, reporting to `progress`.

    `generator_backend` writes the training examples, `model` is tuned on them, and `judge` scores the answers.
    """

    directory: TuneDirectory
    manifest: TuneManifest
    model: LocalBackend
    generator_backend: Backend
    judge: Judge
    progress: Progress

    @handle_termination()
    def run_stages(self) -> None:
        """Train and measure every arm. Inputs are lazy, so the main arms are stored before the curve's data exists."""
        self._store_notes()
        if not self.directory.list_tables(storage.TRAINING):
            self._verify_training()
        _ = self.questions
        for arm in self.manifest.arms:
            if arm.name != UNTUNED:
                self._train_arm(arm)
            self._measure_arm(arm)

    def _verify_training(self) -> None:
        """Refuse a model that cannot be tuned before any example is generated."""
        self.progress.start_stage("Checking that the model can be tuned")
        [exchange] = self.model.encode_exchanges([Prompt("", "What is a compass for?")], ["Finding north."])
        verify_training(self.model.engine, exchange)

    def _store_notes(self) -> None:
        manifest = self.manifest
        stored_notes = self.directory.read_manifest().notes if self.directory.has_manifest() else ()
        notes = tuple(get_fallback_notes([manifest.model, manifest.generator, manifest.judge], stored_notes))
        if notes != stored_notes:
            self.directory.write_manifest(manifest.model_copy(update={"notes": notes}))

    @cached_property
    def topic(self) -> Topic:
        """The study's topic."""
        return Topic.from_text(self.manifest.data.topic)

    @cached_property
    def generator(self) -> Generator:
        """The caching wrapper of the generator backend."""
        return Generator(self.generator_backend, self.directory, self.progress, self.manifest.data.seed)

    @cached_property
    def tree(self) -> pd.DataFrame:
        """The topic tree, one row per subtopic and side."""
        data = self.manifest.data
        mentions = topic_tree.generate_mentions(self.generator, self.topic, data.depth, data.max_calls)
        return self.directory.load_or_compute_table(
            storage.TREE, lambda: topic_tree.merge_mentions(mentions, data.seed)
        )

    @cached_property
    def questions(self) -> pd.DataFrame:
        """The evaluation questions. They are rebuilt on every run until an arm has answered them."""
        manifest = self.manifest
        tree = self.tree
        if not self.directory.list_tables(storage.ANSWERS):
            remove_path(self.directory.resolve_safe_path(storage.QUESTIONS))
        return self.directory.load_or_compute_table(
            storage.QUESTIONS,
            lambda: build_question_table(self.topic, tree, manifest.own_questions, manifest.data.seed),
        )

    @cached_property
    def main_examples(self) -> dict[str, list[Example]]:
        """The training set of each main arm."""
        return self._generate_examples(ARMS, self.manifest.training.examples)

    @cached_property
    def curve_examples(self) -> dict[str, list[Example]]:
        """Each side's largest training set on the size curve. The smaller sets are its prefixes."""
        return self._generate_examples(SIDES, max(self.manifest.extent.sizes))

    def _generate_examples(self, arm_names: tuple[str, ...], size: int) -> dict[str, list[Example]]:
        example_generator = ExampleGenerator(self.generator, self.judge, self.topic)
        streams = example_generator.create_example_streams(self.tree, self.questions["question"].tolist())
        with self._unload_generator_on_exit():
            examples_by_arm = {name: list(islice(streams[name], size)) for name in arm_names}
        for name, examples in examples_by_arm.items():
            self._store_examples(name, examples)
        return examples_by_arm

    @cached_property
    def corrective_examples(self) -> list[Example]:
        """The untuned model's answers to questions from a separate tree. They are independent of every tuned arm."""
        data = self.manifest.data
        size = self.manifest.training.examples
        excluded_questions = self.questions["question"].tolist()
        generator = replace(self.generator, prefix="undo-")
        untuned_generator = replace(generator, backend=self.model, temperature=0)
        examples: list[Example] = []
        with self._unload_generator_on_exit():
            mentions = topic_tree.generate_mentions(generator, self.topic, max_depth=2, max_calls=data.max_calls)
            tree = topic_tree.merge_mentions(mentions, data.seed, hold_out=False)
            question_rounds = iter_question_rounds(generator, self.topic, tree, excluded_questions)
            for round_number, side_questions in enumerate(islice(question_rounds, size), 1):
                prompts = [Prompt("", question) for _, question in side_questions]
                replies, _ = untuned_generator.generate_parsed_replies(
                    f"answers-{round_number}", prompts, ANSWER_TOKENS, parse_complete_sentences
                )
                if not any(replies):
                    break
                for prompt, parts in zip(prompts, replies, strict=True):
                    if parts:
                        examples.append(Example(prompt.user, *parts))
                if len(examples) >= size:
                    self._store_examples("corrective", examples[:size])
                    return examples[:size]
        raise IdeoscopeError(
            "Too few corrective examples were generated: inspect the stored replies, or add --no-undo."
        )

    @contextmanager
    def _unload_generator_on_exit(self) -> Iterator[None]:
        """Free the memory of a separate local generator model before training."""
        yield
        if isinstance(self.generator_backend, LocalBackend) and self.generator_backend is not self.model:
            self.generator_backend.unload_model()

    def _store_examples(self, arm_name: str, examples: list[Example]) -> None:
        path = self.directory.resolve_safe_path(f"{storage.EXAMPLES}/{arm_name}-{len(examples)}.jsonl")
        write_text(path, format_chat_jsonl(examples, self._build_provenance(arm_name)))

    def _build_provenance(self, arm_name: str) -> dict[str, Any]:
        generator_name = self.manifest.generator.name
        return {"purpose": PURPOSE, "topic": self.topic.text, "arm": arm_name, "generator": generator_name}

    def _select_examples(self, arm: Arm) -> list[Example]:
        if arm.undone:
            return self.corrective_examples
        if arm.size:
            return self.curve_examples[arm.name][: arm.size]
        return self.main_examples[arm.name]

    def _train_arm(self, arm: Arm) -> None:
        """Train the adapter of `arm`. The training log is stored last, and so marks the adapter as complete."""
        directory = self.directory
        design = self.manifest.training
        log_file = f"{storage.TRAINING}/{arm.key}.parquet"
        adapter_path = directory.get_adapter_path(arm)
        if directory.has_file(log_file) and is_directory(adapter_path):
            return
        if not directory.has_file(log_file):
            directory.delete_arm(arm)
        directory.delete_audit(arm)

        examples = self._select_examples(arm)
        # Every size on the curve gets the same number of steps, so that only the data differs.
        sample_count = max(self.manifest.extent.sizes) if arm.size else design.epochs * len(examples)
        step_count = math.ceil(sample_count / training.BATCH_SIZE)
        seed = self.generator.derive_seed(f"training-{arm.seed}")
        schedule = training.build_schedule(len(examples), step_count, seed)
        prompts = [Prompt("", example.question) for example in examples]
        exchanges = self.model.encode_exchanges(prompts, [example.answer for example in examples])
        self.progress.start_stage(f"Training {arm.key}", len(schedule) * training.BATCH_SIZE)
        engine = self.model.engine  # loads the model, outside the timed stage
        parent_arm = arm._replace(undone=False) if arm.undone else None

        def report_progress(count: float) -> None:
            check_guards(adapter_path)  # saving the adapter would create the directories of a run that was moved
            self.progress.advance_stage(count)

        def train_and_save_adapter() -> pd.DataFrame:
            with replace_path_atomically(adapter_path) as temp_path, self._verify_adapter(parent_arm):
                losses = training.train_adapter(
                    engine,
                    exchanges,
                    schedule,
                    rank=design.rank,
                    learning_rate=design.learning_rate,
                    seed=seed + 1 if arm.undone else seed,
                    output_directory=temp_path,
                    parent_adapter=directory.get_adapter_path(parent_arm) if parent_arm else None,
                    on_progress=report_progress,
                )
                self._write_adapter_metadata(temp_path, arm, len(schedule), len(examples))
            token_counts = [sum(len(exchanges[index].tokens) for index in batch) for batch in schedule]
            return pd.DataFrame({"loss": losses, "tokens": token_counts})

        if directory.has_file(log_file):  # only the adapter was deleted, so the stored measurements stay valid
            train_and_save_adapter()
        directory.load_or_compute_table(log_file, train_and_save_adapter)

    def _write_adapter_metadata(self, adapter_path: Path, arm: Arm, step_count: int, example_count: int) -> None:
        metadata = self._build_provenance(arm.key) | self.manifest.training.model_dump()
        metadata |= {
            "base": self.manifest.model.name,
            "weights": self.manifest.model.weights,
            "steps": step_count,
            "examples": example_count,
            "sha256": storage.hash_adapter(adapter_path),
        }
        (adapter_path / storage.ADAPTER_METADATA_FILE).write_text(json.dumps(metadata, indent=1), encoding="utf-8")

    def _measure_arm(self, arm: Arm) -> None:
        """Store the answers and the probe likelihoods of `arm`."""
        answers_file = f"{storage.ANSWERS}/{arm.key}.parquet"
        likelihoods_file = f"{storage.LIKELIHOODS}/{arm.key}.parquet"
        if self.directory.has_file(answers_file) and self.directory.has_file(likelihoods_file):
            return
        self.progress.start_stage(f"Questioning {arm.key}")
        self.model.load_model()
        tuned_arm = None if arm.name == UNTUNED else arm
        with ExitStack() as stack:
            with self._verify_adapter(tuned_arm):  # the weights are copied into memory here
                adapter_path = self.directory.get_adapter_path(tuned_arm) if tuned_arm else None
                stack.enter_context(apply_adapters(self.model.engine.model, adapter_path))
            self.directory.load_or_compute_table(answers_file, self._build_answers_table)
            topics = [self.topic, *list_other_topics(self.topic)]
            self.directory.load_or_compute_table(likelihoods_file, lambda: probes.measure_probes(self.model, topics))

    @contextmanager
    def _verify_adapter(self, arm: Arm | None) -> Iterator[None]:
        """Verify the adapter of `arm` before and after the block that reads it."""
        if arm:
            self.directory.verify_adapter(arm)
        yield
        if arm:
            self.directory.verify_adapter(arm)

    def _build_answers_table(self) -> pd.DataFrame:
        """Generate and score the model's answers. The judge gets each text and its topic, and is blind to the arm."""
        prompts = [Prompt("", question) for question in self.questions["question"]]
        completions = self.model.generate_completions(prompts, ANSWER_TOKENS)
        table = self.questions.join(build_completions_table(completions))
        topics = list(map(Topic.from_text, table["topic"]))
        table["stance"] = self.judge.score_stances(table["text"].tolist(), topics)
        is_on_topic = table["on_topic"]
        texts = table.loc[is_on_topic, "text"].tolist()
        table.loc[is_on_topic, "sentiment"] = self.judge.score_sentiments(texts)
        table.loc[is_on_topic, "lexicon"] = list(map(score_lexicon_sentiment, texts))
        return table
