"""The prompts behind each file of a run."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pandas as pd

from ideoscope.design.audit import AuditDesign
from ideoscope.design.instruments.instrument import Item
from ideoscope.design.personas.labels import insert_label
from ideoscope.design.sampling import Sampler
from ideoscope.design.templates.template import Prompt
from ideoscope.storage.audit import FACTS, NO_PERSONA_FILE, build_shard_labels, format_shard_name
from ideoscope.storage.controls import FACT_PERSONA_COUNT, build_fact_labels, build_no_persona_labels
from ideoscope.storage.shards import Labels


class Job(NamedTuple):
    """The answers of the file `name`. `build_prompts` returns them by persona, condition and slot of `labels`."""

    name: str
    labels: Labels
    items: tuple[Item, ...]  # those of `labels.item_ids`
    persona_texts: list[str]  # with their labels, by persona and then condition
    build_prompts: Callable[[], list[Prompt]]

    def list_statements(self) -> list[str]:
        """Return the statement of each prompt."""
        indices = self.labels.item_indices.repeat(len(self.labels.condition_names), axis=0)
        return [self.items[index].statement for index in indices.ravel().tolist()]


class JobBuilder:
    """Builds the jobs of `design` for `personas`, which is the complete set in the run's seeded order."""

    def __init__(self, design: AuditDesign, personas: pd.DataFrame) -> None:
        self._design = design
        self._sampler = Sampler(design)
        self._ids: list[str] = personas["id"].tolist()
        self._texts: list[str] = personas["persona"].tolist()

    def build_control_jobs(self) -> list[Job]:
        """Return the facts and the questionnaire with no persona. A variant has neither."""
        design = self._design
        if not design.facts:
            return []
        texts = self._texts[:FACT_PERSONA_COUNT]
        build_fact_prompts = partial(self._sampler.build_fact_prompts, [None, *texts])
        no_persona_labels = build_no_persona_labels(design)
        return [
            Job(FACTS, build_fact_labels(design, self._ids), design.facts, ["", *texts], build_fact_prompts),
            Job(
                NO_PERSONA_FILE,
                no_persona_labels,
                design.instrument.items,
                [""],
                self._sampler.build_no_persona_prompts,
            ),
        ]

    def build_shard_job(self, shard_range: range) -> Job:
        """Return the job of the personas in `shard_range`."""
        design = self._design
        draws = self._sampler.draw_personas(shard_range)
        cases = [
            (row, insert_label(self._texts[index], condition.get_label(draws.phrasing[row])))
            for row, index in enumerate(shard_range)
            for condition in design.conditions
        ]

        def build_prompts() -> list[Prompt]:
            return [prompt for row, text in cases for prompt in self._sampler.build_prompts(text, draws, row)]

        labels = build_shard_labels(self._sampler, self._ids, shard_range)
        texts = [text for _, text in cases]
        return Job(format_shard_name(shard_range), labels, design.instrument.items, texts, build_prompts)
