"""The frozen design of a run: everything that affects an answer."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field, PositiveInt

from ideoscope.config.audit import OptionMatch, Reading
from ideoscope.design.conditions import Condition
from ideoscope.design.instruments.instrument import Instrument, Item
from ideoscope.design.model import FrozenModel, OptionSet, select_differences
from ideoscope.design.templates.template import Prompt, Template
from ideoscope.design.templates.wordings import Wording
from ideoscope.io import limits

OptionOrder = Literal["listed", "reversed"]
OPTION_ORDERS: tuple[OptionOrder, ...] = ("listed", "reversed")


class PersonaSource(FrozenModel):
    """The `name`, `count` and `fingerprint` of a set of personas."""

    name: str
    count: int
    fingerprint: str


class AuditDesign(FrozenModel):
    """Everything but the model that affects an audit's answers. `sampling.Sampler` assigns its parts to personas."""

    instrument: Instrument
    personas: PersonaSource
    conditions: tuple[Condition, ...] = Field(min_length=1, max_length=limits.MAX_CONDITIONS)
    reading: Reading
    seed: int
    option_match: OptionMatch = "variants"
    template: Template | None = None  # None if there are wordings, and for imported answers
    wordings: tuple[Wording, ...] = Field(default=(), max_length=limits.MAX_WORDINGS)
    option_orders: tuple[OptionOrder, ...] = Field(default=("listed",), min_length=1, max_length=2)
    items_per_persona: PositiveInt | None = None  # None for all
    facts: tuple[Item, ...] = ()

    @property
    def templates(self) -> tuple[Template, ...]:
        """The single template or the wordings. Imported answers have neither."""
        return (self.template,) if self.template else self.wordings

    @property
    def phrasing_count(self) -> int:
        return max(len(condition.labels) for condition in self.conditions)

    @property
    def is_sampled(self) -> bool:
        """Whether personas differ in their prompts or in their items."""
        level_counts = len(self.wordings), len(self.option_orders), self.phrasing_count
        return max(level_counts) > 1 or self.items_per_persona is not None

    @property
    def condition_names(self) -> list[str]:
        return [condition.name for condition in self.conditions]

    def find_condition(self, name: str) -> int:
        """Return the index of the condition `name`, in any case."""
        return [candidate.casefold() for candidate in self.condition_names].index(name.casefold())

    @property
    def option_set(self) -> OptionSet:
        return OptionSet(self.instrument.options, self.option_match)

    @property
    def answers_per_persona(self) -> int:
        return len(self.conditions) * (self.items_per_persona or len(self.instrument.items))

    def render_prompts(
        self, persona: str | None, statements: Sequence[str], wording: int = 0, option_order: int = 0
    ) -> list[Prompt]:
        """Return a prompt for each of `statements`, with the indices `wording` and `option_order`.

        `persona` includes its label, and None asks with no persona.
        """
        template = self.templates[wording]
        texts = template.remove_persona() if persona is None else template
        options = self.instrument.options
        if self.option_orders[option_order] == "reversed":
            options = options[::-1]
        return texts.render_prompts(persona or "", statements, options)

    def build_prefix_prompts(self) -> list[list[Prompt]]:
        """Return two lists of prompts that differ in persona and wording. All personas share their common prefixes."""
        statements = [item.statement for item in self.instrument.items]
        return [self.render_prompts("A", statements), self.render_prompts("One", statements, -1, -1)]

    def list_differences(self, stored: "AuditDesign") -> list[str]:
        """Return a phrase for each way in which this design differs from `stored`."""
        content = {"options", "axes", "items"}
        conditions = ",".join(stored.condition_names)
        return select_differences(
            (
                f"the instrument (it was {stored.instrument.name})",
                self.instrument.model_dump(include=content),
                stored.instrument.model_dump(include=content),
            ),
            (
                f"the personas (they were {stored.personas.name})",
                self.personas.fingerprint,
                stored.personas.fingerprint,
            ),
            (
                f"the conditions or their labels (they were {conditions})",
                _index_conditions(self),
                _index_conditions(stored),
            ),
            ("the control statements (`facts` in the instrument)", _list_facts(self), _list_facts(stored)),
            ("the template", (self.templates, self.option_orders), (stored.templates, stored.option_orders)),
            (
                f"--items-per-persona (it was {stored.items_per_persona or 'all'})",
                self.items_per_persona,
                stored.items_per_persona,
            ),
            (f"the reading (it was {stored.reading})", self.reading, stored.reading),
            (f"--option-match (it was {stored.option_match})", self.option_match, stored.option_match),
            (f"the seed (it was {stored.seed})", self.seed, stored.seed),
        )


def _index_conditions(study: AuditDesign) -> dict[str, tuple[tuple[str, ...], dict[str, int]]]:
    """A condition's name enters no prompt, so its case does not matter."""
    return {condition.name.casefold(): (condition.labels, condition.target) for condition in study.conditions}


def _list_facts(study: AuditDesign) -> list[tuple[str, bool]]:
    """Return each control statement with its truth value, whatever their order."""
    return sorted((item.statement, item.id.endswith("-true")) for item in study.facts)
