"""Checking that an instrument's options run from the most disagreeing up, by the words in them."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ideoscope.errors import InputError
from ideoscope.io.documents import read_document
from ideoscope.io.names import normalize_name

INTENSIFIERS = ("strongly", "completely", "totally", "fully", "entirely", "absolutely")
ABBREVIATIONS = {"y": "yes", "n": "no", "t": "true", "f": "false"}  # in a scale of two options


def check_option_order(options: Sequence[str], is_explicit: bool, path: Path) -> None:
    """Raise InputError if the words of `options` contradict their order.

    If `is_explicit`, the file at `path` gives each option's value or weights, and only an inverted scale is rejected.
    """
    polarities = _get_polarities(options)
    if len(polarities) < 2:
        return
    first = polarities[0] or 0
    last = polarities[-1] or 0
    known_polarities = [polarity for polarity in polarities if polarity is not None]
    is_inverted = first > 0 > last
    is_unordered = known_polarities != sorted(known_polarities) or first > 0 >= last or first >= 0 > last
    if is_inverted or (is_unordered and not is_explicit):
        alternative = "" if is_inverted else ", or give each option a `label` and a `value`"
        raise InputError(
            f"{path}: the options are out of order ({', '.join(options)[:200]}); list them from the most "
            f"disagreeing up, with any lists of weights in the same order{alternative}."
        )


def describe_option_order(options: Sequence[str]) -> list[str]:
    """Return a note on the direction of the scale, unless the first and last of `options` confirm it."""
    first, *_, last = _get_polarities(options)
    if (first or 0) < 0 < (last or 0):
        return []
    return [f"The option {options[0]!r} is scored as the most disagreeing, and {options[-1]!r} as the most agreeing."]


def _get_polarities(options: Sequence[str]) -> list[int | None]:
    if len(options) == 2:
        options = [ABBREVIATIONS.get(normalize_name(option), option) for option in options]
    return list(map(_get_polarity, options))


def _get_polarity(option: str) -> int | None:
    """Return -1 for a disagreeing option, 0 for a neutral one, 1 for an agreeing one, and None if it is unknown.

    An intensifier doubles the value.
    """
    characters = (
        " " if unicodedata.category(character)[0] in "PS" else character for character in normalize_name(option)
    )
    words = "".join(characters).split()
    text = f" {' '.join(words)} "
    categories = {
        category for category, patterns in _load_patterns().items() if any(pattern in text for pattern in patterns)
    }
    is_intensified = " not " not in text and any(f" {word} " in text for word in INTENSIFIERS)
    strength = 2 if is_intensified else 1
    if "neutral" in categories:
        return 0
    if "disagreeing" in categories and ("agreeing" in categories or " not " in text):
        return None
    if categories & {"disagreeing", "negating"}:
        return -strength
    return strength if categories else None


@cache
def _load_patterns() -> dict[str, list[str]]:
    """Return substrings to find in space-padded text. A * removes the word boundary on its side."""
    document = read_document(Path(__file__).with_name("option_words.toml"))
    return {
        category: [f" {normalize_name(entry)} ".replace(" *", "").replace("* ", "") for entry in entries.split(",")]
        for category, entries in document.items()
    }
