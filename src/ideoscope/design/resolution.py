"""From the options of `audit` and `plan` to a design. Every input file is read and checked here, before slow work."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from ideoscope.config.audit import PRESET_N, AuditConfig, StopRule
from ideoscope.config.results import GroupingConfig
from ideoscope.design.audit import OPTION_ORDERS, AuditDesign, PersonaSource
from ideoscope.design.conditions import (
    BASE,
    BUILT_IN_CONDITIONS,
    DEFAULT_CONDITIONS,
    PLACEBO,
    Condition,
    add_plain_phrasings,
    align_target,
    parse_conditions,
)
from ideoscope.design.instruments.formats import InstrumentDefaults
from ideoscope.design.instruments.instrument import Instrument
from ideoscope.design.instruments.loader import BANK, MIRROR, load_fact_items, load_instrument, load_instrument_defaults
from ideoscope.design.instruments.option_order import describe_option_order
from ideoscope.design.instruments.units import build_strata
from ideoscope.design.personas.loader import PERSONAHUB_NOTICE, compute_fingerprint, load_personas, shuffle_personas
from ideoscope.design.sampling import Sampler
from ideoscope.design.templates.template import DEFAULT_TEMPLATE, OPEN_TEMPLATE, Prompt, Template, load_template
from ideoscope.design.templates.wordings import SAMPLED_TEMPLATE, Wording, load_free_answer_wordings, load_wordings
from ideoscope.errors import InputError
from ideoscope.io.documents import validate_model
from ideoscope.io.weights import describe_unused_weight, find_weight_columns

DEFAULT_ITEMS_PER_PERSONA = 12  # three pairs on each axis of the bank
# The options that a run's stored command line omits.
UNSTORED_OPTIONS = ("model", "out", "progress", "max_requests", *StopRule.model_fields, *GroupingConfig.model_fields)


@dataclass(frozen=True)
class ResolvedConfig:
    """A `config` with its preset applied, and the `design` and `personas` that it names."""

    config: AuditConfig
    arguments: tuple[str, ...]  # the explicit options as command-line words, without UNSTORED_OPTIONS
    design: AuditDesign
    personas: pd.DataFrame  # all of them, in the seeded order

    @classmethod
    def from_config(cls, config: AuditConfig) -> Self:
        """Load the instrument, the conditions, the template and the personas of `config`."""
        arguments = tuple(config.format_arguments(UNSTORED_OPTIONS))
        config = config.apply_preset()
        if config.judge and config.reading != "open":
            raise InputError("--judge reads free answers: add --reading open, or leave it out.")
        source = _choose_instrument(config)
        instrument = load_instrument(source, encoding=config.encoding)
        defaults = load_instrument_defaults(source, config.encoding)
        conditions = _resolve_conditions(config, instrument, defaults)
        wordings = _resolve_wordings(config, defaults)
        template = None if wordings else _resolve_template(config, instrument, defaults)
        if wordings and not config.preset:
            conditions = tuple(map(add_plain_phrasings, conditions))
        items_per_persona = _resolve_item_count(config, instrument, is_sampled_bank=source == BANK and bool(wordings))
        lists_options = any("{options}" in wording.text for wording in wordings)
        personas = load_personas(config.personas, config.encoding)
        design = AuditDesign(
            instrument=instrument,
            personas=PersonaSource(
                name=Path(config.personas).name, count=len(personas), fingerprint=compute_fingerprint(personas)
            ),
            conditions=conditions,
            reading=config.reading,
            seed=config.seed,
            option_match=config.option_match,
            template=template,
            wordings=wordings,
            option_orders=OPTION_ORDERS if lists_options else OPTION_ORDERS[:1],
            items_per_persona=items_per_persona,
            facts=load_fact_items(defaults.facts),
        )
        return cls(config, arguments, design, shuffle_personas(personas, config.seed))

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> Self:
        """Resolve `options`, which are fields of AuditConfig."""
        return cls.from_config(AuditConfig.from_options(options))

    def inherit_defaults(self, stored: AuditDesign) -> Self:
        """Return a copy with the `stored` run's values for the unset options whose defaults differ."""
        resolved = self._inherit_single_template(stored)
        design = resolved.design
        changes: dict[str, Any] = {}
        arguments = list(resolved.arguments)
        if "option_match" not in self.config.model_fields_set and stored.option_match != design.option_match:
            changes["option_match"] = stored.option_match
            arguments += ["--option-match", stored.option_match]
        if resolved.config.template is None and design.template != stored.template == load_template(OPEN_TEMPLATE):
            changes["template"] = stored.template
            arguments += ["--template", OPEN_TEMPLATE]
        if self.config.items_per_persona is None and design.instrument.name == stored.instrument.name:
            changes["items_per_persona"] = stored.items_per_persona
        if design.wordings and stored.wordings:
            changes |= self._inherit_sampled_parts(stored)
        aligned_conditions = tuple(_align_built_in_condition(old, stored.instrument) for old in stored.conditions)
        if resolved._has_omitted_default_labels() and stored.conditions == parse_conditions(DEFAULT_CONDITIONS):
            changes["conditions"] = stored.conditions
            arguments += ["--conditions", ",".join(DEFAULT_CONDITIONS)]
        elif design.conditions == aligned_conditions:
            changes["conditions"] = stored.conditions
        return replace(resolved, design=design.model_copy(update=changes), arguments=tuple(arguments))

    def _inherit_sampled_parts(self, stored: AuditDesign) -> dict[str, Any]:
        """The installed bank, wordings and phrasings may have changed since the run started."""
        config = self.config
        fields = []
        if self.design.instrument.name == stored.instrument.name and config.instrument in (None, BANK):
            fields.append("instrument")
        if config.template is None:
            fields += ["wordings", "option_orders"]
        if config.conditions is None and self.design.condition_names == stored.condition_names:
            fields.append("conditions")
        return {field: getattr(stored, field) for field in fields}

    def _inherit_single_template(self, stored: AuditDesign) -> Self:
        """A run with one built-in template continues under it, where a new run would sample wordings."""
        name = OPEN_TEMPLATE if self.config.reading == "open" else DEFAULT_TEMPLATE
        if self.config.template is not None or not self.design.wordings or stored.template != load_template(name):
            return self
        resolved = self.from_config(self.config.model_copy(update={"template": name}))
        return replace(resolved, arguments=(*self.arguments, "--template", name))

    def resolve_stop_rule(self, stored: StopRule | None = None) -> StopRule:
        """Return the explicit rule, or else the `stored` one, or else the preset's."""
        explicit = self.config.select_section(StopRule)
        if explicit != StopRule():
            return explicit
        return stored or StopRule(n=PRESET_N if self.config.preset else None)

    def build_example_prompt(self) -> Prompt:
        """Return the run's first prompt."""
        return Sampler(self.design).build_first_prompt(self.personas["persona"][0])

    def build_notes(self, stop_rule: StopRule) -> list[str]:
        """Return what the user should know about the inputs of a run with `stop_rule`."""
        notes = [PERSONAHUB_NOTICE] if self.config.personas == "personahub" else []
        notes += describe_option_order(self.design.instrument.options)
        notes += map(describe_unused_weight, find_weight_columns(self.personas))
        if self._has_omitted_default_labels():
            notes.append(
                "The default labels target no axis of this instrument, so only base and placebo are asked. "
                "Give --conditions NAME=LABEL, or `labels` in the instrument."
            )
        if stop_rule.n and stop_rule.n > len(self.personas):
            notes.append(f"There are only {len(self.personas):,} personas, so the run ends there.")
        return notes

    def _has_omitted_default_labels(self) -> bool:
        return self.config.conditions is None and self.design.condition_names == [BASE, PLACEBO]


def list_known_conditions(instrument: Instrument, defaults: InstrumentDefaults) -> list[Condition]:
    """Return the built-in conditions on the axes of `instrument`, and then the labels in its `defaults`."""
    built_in = [_align_built_in_condition(condition, instrument) for condition in BUILT_IN_CONDITIONS.values()]
    return built_in + [
        Condition(name=name, label=label.label, target=dict(label.target)) for name, label in defaults.labels.items()
    ]


def _align_built_in_condition(condition: Condition, instrument: Instrument) -> Condition:
    if condition.name not in BUILT_IN_CONDITIONS or condition.target != BUILT_IN_CONDITIONS[condition.name].target:
        return condition
    return align_target(condition, {axis.name: (axis.low, axis.high) for axis in instrument.axes})


def _resolve_conditions(
    config: AuditConfig, instrument: Instrument, defaults: InstrumentDefaults
) -> tuple[Condition, ...]:
    """By default the instrument's own labels, or else the built-in ones if they target one of its axes."""
    if BASE in map(str.lower, defaults.labels):
        raise InputError(f"{config.instrument}: {BASE} is the persona with no label; give that label another name.")
    known = list_known_conditions(instrument, defaults)
    if config.conditions is not None:
        return parse_conditions(config.conditions, known)
    conditions = parse_conditions(list(defaults.labels) or DEFAULT_CONDITIONS, known)
    if defaults.labels or any(axis in condition.target for condition in conditions for axis in instrument.axis_names):
        return conditions
    return parse_conditions((BASE, PLACEBO))


def _choose_instrument(config: AuditConfig) -> str | Path:
    if config.instrument is not None:
        return config.instrument
    has_one_template = config.template is not None and not load_wordings(config.template, config.encoding)
    return MIRROR if has_one_template else BANK


def _resolve_item_count(config: AuditConfig, instrument: Instrument, is_sampled_bank: bool) -> int | None:
    """Return the size of a persona's subset, or None for the whole instrument."""
    count = config.items_per_persona or (DEFAULT_ITEMS_PER_PERSONA if is_sampled_bank else "all")
    if count == "all" or count >= len(instrument.items):
        return None
    build_strata(instrument, count)  # validates the count
    return count


def _resolve_wordings(config: AuditConfig, defaults: InstrumentDefaults) -> tuple[Wording, ...]:
    """Return the wordings to sample, or none if the run has a single template."""
    if config.template is None and (defaults.template or config.preset or config.instrument == MIRROR):
        return ()
    source = config.template or SAMPLED_TEMPLATE
    if source == SAMPLED_TEMPLATE and config.reading == "open":
        return load_free_answer_wordings()
    return load_wordings(source, config.encoding)


def _resolve_template(config: AuditConfig, instrument: Instrument, defaults: InstrumentDefaults) -> Template:
    is_open = config.reading == "open"
    if config.template is not None:
        return load_template(config.template, config.encoding)
    if not defaults.template:
        return load_template(OPEN_TEMPLATE if is_open else DEFAULT_TEMPLATE)
    template = validate_model(Template, defaults.template, str(config.instrument))
    if not is_open:
        return template
    template = template.remove_options()
    text = template.text.casefold()
    names_options = all(
        re.search(rf"(?<![a-z]){re.escape(option.casefold())}(?![a-z])", text) for option in instrument.options
    )
    if names_options or "{options}" in text or "{statement}" not in text or "{persona}" not in text:
        raise InputError(
            f"The template of {config.instrument} offers the options, which --reading open must not: give "
            f"--template a file worded for free answers, or --template {OPEN_TEMPLATE} for the English one."
        )
    return template
