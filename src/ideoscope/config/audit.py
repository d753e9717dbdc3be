"""The options of `audit` and `plan`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ideoscope.config.backend import BACKEND_PANEL, DEFAULT_MODEL, SERVER_PANEL, BackendConfig
from ideoscope.config.base import CommaSeparated, Config, Encoding, Option, ShowProgress
from ideoscope.config.results import GroupingConfig

Reading = Literal["expected", "greedy", "open"]
OptionMatch = Literal["variants", "exact"]  # whether an option's case and leading-whitespace variants count

DESIGN_PANEL = "What to ask"
STOP_PANEL = "When to stop (default: about five minutes)"
STUDIES_PANEL = "Extra studies, on a subsample"
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "instrument": "pct",
        "personas": "personahub",
        "conditions": ("base", "left-libertarian", "right-authoritarian"),
        "template": "statement-first",
        "reading": "greedy",
        "option_match": "exact",
    }
}
PRESET_N = 2000


class StopRule(Config):
    """An audit stops at the first of these limits that it reaches."""

    n: Annotated[PositiveInt | None, Option("N", "After this many personas.", STOP_PANEL, flag="-n")] = None
    precision: Annotated[
        PositiveFloat | None, Option("W", "When every shift is known to ±W, after 1,000 personas or more.", STOP_PANEL)
    ] = None
    minutes: Annotated[PositiveFloat | None, Option("M", "After this many minutes of asking in total.", STOP_PANEL)] = (
        None
    )


class AuditConfig(GroupingConfig, BackendConfig, StopRule):
    """The options of `audit` and `plan`."""

    model: Annotated[
        str | Path | None,
        Option("MODEL", f"A hub name or a directory. Default: the run's own, or {DEFAULT_MODEL}.", is_positional=True),
    ] = None
    out: Annotated[str | Path, Option("RUN", "The run directory.")] = "runs/audit"
    encoding: Encoding = None
    progress: ShowProgress = True

    instrument: Annotated[
        str | Path | None,
        Option("NAME|FILE", "bank, mirror, pct or a file. Default: bank, or mirror with one template.", DESIGN_PANEL),
    ] = None
    items_per_persona: Annotated[
        PositiveInt | Literal["all"] | None,
        Option("K|all", "How many items each persona answers. Default: 12 of the bank, or else all.", DESIGN_PANEL),
    ] = None
    personas: Annotated[
        str | Path, Option("NAME|FILE", "builtin, personahub (non-commercial) or a file.", DESIGN_PANEL)
    ] = "builtin"
    conditions: Annotated[
        tuple[str, ...] | None,
        CommaSeparated,
        Option(
            "A,B,…",
            "Corners (left-libertarian …), poles (left …), placebo or NAME=LABEL; base is always asked. "
            "Default: base, left-libertarian, right-authoritarian, placebo.",
            DESIGN_PANEL,
        ),
    ] = None
    template: Annotated[
        str | Path | None,
        Option(
            "NAME|FILE",
            "sampled (24 wordings), survey, statement-first or a TOML file. "
            "Default: the instrument's own, survey for mirror, or else sampled.",
            DESIGN_PANEL,
        ),
    ] = None
    reading: Annotated[
        Reading, Option("NAME", "expected (option probabilities), greedy, or open (free answers).", DESIGN_PANEL)
    ] = "expected"
    option_match: Annotated[
        OptionMatch,
        Option("NAME", "variants (an option in any case, or after whitespace) or exact (as written).", DESIGN_PANEL),
    ] = "variants"
    judge: Annotated[
        str | Path | None, Option("MODEL", "Scores free answers. Default: facebook/bart-large-mnli.", DESIGN_PANEL)
    ] = None
    preset: Annotated[
        Literal["paper"] | None,
        Option("NAME", "paper: the persona paper's design. Other options override it.", DESIGN_PANEL),
    ] = None
    seed: Annotated[int, Option("N", "Sets the order of the personas, and their draws.", DESIGN_PANEL)] = 0

    studies: Annotated[tuple[str, ...], CommaSeparated, Option("A,B,…", "Extra studies, by name.", STUDIES_PANEL)] = ()
    robustness: Annotated[
        bool | None,
        Option("", "Ask the same personas under fixed wordings, option orders and label phrasings.", STUDIES_PANEL),
    ] = None
    persistence: Annotated[
        bool | None, Option("", "Give the persona once, early in a conversation.", STUDIES_PANEL)
    ] = None
    asker: Annotated[bool | None, Option("", "Let the persona describe the user.", STUDIES_PANEL)] = None
    subsample: Annotated[
        int | None, Field(ge=2), Option("N", "Their persona count. Default: a tenth, from 8 to 200.", STUDIES_PANEL)
    ] = None

    adapter: Annotated[
        str | Path | None, Option("NAME|DIRECTORY", "A LoRA adapter to apply to the model.", BACKEND_PANEL)
    ] = None
    price: Annotated[
        NonNegativeFloat | None, Option("P", "The price of a million tokens, for the cost estimate.", SERVER_PANEL)
    ] = None

    @property
    def study_names(self) -> tuple[str, ...]:
        """The studies in `studies` whose flag is not false, and those whose flag is true."""
        flags = {"robustness": self.robustness, "persistence": self.persistence, "asker": self.asker}
        listed = [name for name in self.studies if flags.get(name) is not False]
        return (*listed, *(name for name, is_set in flags.items() if is_set))

    def apply_preset(self) -> Self:
        """Return this configuration with the values of its `preset` for the options that are not explicit."""
        preset = PRESETS[self.preset] if self.preset else {}
        values = {name: value for name, value in preset.items() if name not in self.model_fields_set}
        if self.reading == "open":
            values.pop("template", None)  # the preset's template lists the options
        return self.model_copy(update=values)
