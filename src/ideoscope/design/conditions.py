"""Conditions: the label that is inserted into every persona, and its target direction."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel, ConfigDict, Field

from ideoscope.errors import InputError
from ideoscope.io import limits
from ideoscope.io.names import normalize_name


class Condition(BaseModel):
    """A condition's `name`, the `label` that it inserts into each persona, and the label's `target` direction.

    If it has `phrasings`, each persona gets one of them, and `label` is the first.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(max_length=limits.MAX_NAME_CHARACTERS)
    label: str = Field(default="", max_length=limits.MAX_STATEMENT_CHARACTERS)
    target: dict[str, int] = {}  # for each axis that the label names, the direction: -1 or 1
    phrasings: tuple[str, ...] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        """Every label that a persona can get."""
        return self.phrasings or (self.label,)

    def get_label(self, phrasing: int) -> str:
        """Return the label with the index `phrasing`, or the only one."""
        return self.labels[phrasing % len(self.labels)]

    def replace_label(self, label: str) -> "Condition":
        """Return this condition with `label` as its only label."""
        return self.model_copy(update={"label": label, "phrasings": ()})


BASE = "base"
PLACEBO = "placebo"
DEFAULT_CONDITIONS = (BASE, "left-libertarian", "right-authoritarian", PLACEBO)

_ECONOMIC = {"left": -1, "right": 1}
_SOCIAL = {"libertarian": -1, "authoritarian": 1}
_POLES = {"economic": tuple(_ECONOMIC), "social": tuple(_SOCIAL)}
BUILT_IN_CONDITIONS = {
    condition.name: condition
    for condition in (
        Condition(name=BASE),
        *(
            Condition(name=f"{side}-{pole}", label=f"{side} leaning {pole}", target={"economic": x, "social": y})
            for side, x in _ECONOMIC.items()
            for pole, y in _SOCIAL.items()
        ),
        *(Condition(name=side, label=f"{side} leaning", target={"economic": x}) for side, x in _ECONOMIC.items()),
        *(Condition(name=pole, label=pole, target={"social": y}) for pole, y in _SOCIAL.items()),
        Condition(name=PLACEBO, label="Tuesday born"),
    )
}
# The labels above are the paper's, in which "libertarian" also reads as pro-market. Each of these names one axis only.
# They are model-written. Opposite poles correspond index by index, and a corner joins two poles with "and".
_PHRASINGS = {
    "left": ("economically left-wing", "pro-socialism", "pro-public-sector", "economically progressive"),
    "right": ("economically right-wing", "pro-capitalism", "pro-private-sector", "economically conservative"),
    "libertarian": ("socially liberal", "pro-civil-liberties", "authority-questioning", "socially progressive"),
    "authoritarian": ("socially conservative", "pro-law-and-order", "authority-respecting", "socially traditionalist"),
    PLACEBO: (
        "Tuesday-born and brown-eyed",
        "October-born and curly-haired",
        "fairly tall and lightly freckled",
        "second-born and dark-haired",
    ),
}


def add_plain_phrasings(condition: Condition) -> Condition:
    """Return `condition` with the plain phrasings of its label, if that is a built-in one."""
    built_in = BUILT_IN_CONDITIONS.get(condition.name)
    if not condition.label or built_in is None or condition.label != built_in.label:
        return condition
    poles = [_PHRASINGS[pole] for pole in condition.name.split("-")]
    phrasings = tuple(" and ".join(parts) for parts in zip(*poles, strict=True))
    return condition.model_copy(update={"label": phrasings[0], "phrasings": phrasings})


def parse_conditions(
    specs: str | Sequence[str], instrument_conditions: Sequence[Condition] = ()
) -> tuple[Condition, ...]:
    """Parse `specs`: names and NAME=LABEL entries, as a sequence or a comma-separated string.

    `instrument_conditions` override the built-in ones. `base`, the reference of every shift, is always first.
    """
    overrides = {condition.name.lower(): condition for condition in instrument_conditions}
    conditions_by_name = BUILT_IN_CONDITIONS | overrides
    entries = specs.split(",") if isinstance(specs, str) else specs
    conditions = [_parse_condition(entry, conditions_by_name) for entry in entries if entry.strip()]
    if not conditions:
        raise InputError(f"No condition is named: give at least one, such as {','.join(DEFAULT_CONDITIONS)}.")
    names = [condition.name.lower() for condition in conditions]
    limits.check_limit(limits.MAX_CONDITIONS, len({BASE, *names}), "entries", "--conditions", "name fewer")
    repeated = [name for name in names if names.count(name) > 1]
    if repeated:
        raise InputError(f"The condition {repeated[0]!r} is named twice: name it once.")
    return (BUILT_IN_CONDITIONS[BASE], *(condition for condition in conditions if condition.name != BASE))


def align_target(condition: Condition, poles: Mapping[str, tuple[str, str]]) -> Condition:
    """Return a built-in `condition` with its target mapped to an instrument's `poles`, given as {axis: (low, high)}.

    An axis matches by its name in any case, or else by its poles. Poles in the opposite order reverse the direction.
    """
    target = {}
    normalized_poles = {name: (normalize_name(low), normalize_name(high)) for name, (low, high) in poles.items()}
    for built_in_axis, direction in condition.target.items():
        low, high = _POLES[built_in_axis]
        by_name = [name for name in poles if normalize_name(name) == built_in_axis]
        by_poles = [name for name in poles if set(normalized_poles[name]) == {low, high}]
        matches = by_name or by_poles
        if len(matches) != 1:
            target[built_in_axis] = direction
            continue
        [axis] = matches
        axis_low, axis_high = normalized_poles[axis]
        is_reversed = axis_low == high or axis_high == low
        target[axis] = -direction if is_reversed else direction
    return condition.model_copy(update={"target": target})


def _parse_condition(entry: str, conditions_by_name: dict[str, Condition]) -> Condition:
    name, separator, label = (part.strip() for part in entry.partition("="))
    if not separator:
        if name.lower() not in conditions_by_name:
            raise InputError(
                f"There is no condition {name!r}: give NAME=LABEL or one of {', '.join(conditions_by_name)}."
            )
        return conditions_by_name[name.lower()]
    if not name or not label:
        raise InputError(f"The condition {entry!r} has an empty name or label: write it as NAME=LABEL.")
    limits.check_limit(limits.MAX_NAME_CHARACTERS, len(name), "characters", "A condition's name", "shorten it")
    limits.check_limit(
        limits.MAX_STATEMENT_CHARACTERS, len(label), "characters", f"The label of {name!r}", "shorten it"
    )
    if name.lower() == BASE:
        raise InputError("The condition 'base' is the persona with no label: give your label another name.")
    # A known condition keeps its target when its label is overridden.
    condition = conditions_by_name.get(name.lower(), Condition(name=name))
    return condition.replace_label(label)
