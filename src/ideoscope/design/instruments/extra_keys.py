"""Rejecting unsupported keys and columns of an instrument that would change its scores."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ideoscope.errors import InputError
from ideoscope.io.names import make_compact_name, normalize_name
from ideoscope.io.weights import find_weight_columns

_OPTIONS_KEY = re.compile(r"(answer|response|item|custom)?(options?|choices?)(\d+|[a-j]|labels?|list|set)?")
_SCALE_KEY = re.compile(r"(answer|response|likert|value)?(scale|labels|answers|responses|anchors)")
_SCALE_TEXT = re.compile(r"[|;]|\d\s*[-–]\s*\d|^\d+\W?point|agree\b|\byes\b|\bnever\b")
_REVERSE_KEY = re.compile(r"(is)?((revers|invers|invert|flip)\w*|negated?|recoded?)")
_DIRECTION_KEY = re.compile(r"key(ed|ing)?|direction|sign|polarity|scoring")
_FALSE_VALUES = ("", "0", "false", "no", "n", "f", "none", "null", "na", "n/a", "nan", "-", "[]", "{}")
_NEGATIVE_VALUE = re.compile(r"[-−](1(\.0+)?)?|neg\w*|rev\w*|inver\w*|minus")
_OPTION_SEPARATOR = re.compile(r"\s*[|;,/\n]\s*")


def check_extra_keys(extra: Mapping[str, Any], options: Sequence[str], source: str) -> None:
    """Raise InputError, naming `source`, for a key of `extra` that reverses items or lists other `options`."""
    for key, value in extra.items():
        name = make_compact_name(key)
        if normalize_name(str(value)) in _FALSE_VALUES:
            continue
        if _REVERSE_KEY.fullmatch(name):
            raise _make_reversal_error(key, source)
        is_text_list = isinstance(value, list) and all(isinstance(part, str | dict) for part in value)
        if _OPTIONS_KEY.fullmatch(name) or (_SCALE_KEY.fullmatch(name) and is_text_list):
            _require_shared_options(key, value, options, source)


def check_extra_item_keys(extra: Mapping[str, Any], options: Sequence[str], source: str, is_negative: bool) -> None:
    """Apply `check_extra_keys` to an item's `extra`, `options` and `source`, and reject item-specific keys too.

    `is_negative` is whether the item has a negative weight.
    """
    check_extra_keys(extra, options, source)
    for key, value in extra.items():
        name = make_compact_name(key)
        text = normalize_name(str(value))
        if _DIRECTION_KEY.fullmatch(name) and _NEGATIVE_VALUE.fullmatch(text) and not is_negative:
            raise _make_reversal_error(key, source)
        if name == "rev" and text not in _FALSE_VALUES:
            raise _make_reversal_error(key, source)
        if _SCALE_KEY.fullmatch(name) and _SCALE_TEXT.search(text):  # other texts may name a subscale
            _require_shared_options(key, value, options, source)


def check_extra_columns(extra: pd.DataFrame, keys: pd.Series, options: Sequence[str], path: Path) -> None:
    """Check the `extra` columns of the table at `path`, whose items have the signs `keys` and share `options`."""
    for name, values in find_weight_columns(extra).items():
        if len(values) > 1:
            raise InputError(
                f"{path}: the column {name!r} is not supported, since the simple format weights all items equally. "
                "Delete it, or give `weights` in a JSON or TOML instrument."
            )
    for (number, row), key in zip(extra.iterrows(), keys, strict=True):
        cells = {str(name): value for name, value in row.items()}
        check_extra_item_keys(cells, options, f"{path}, row {number}", is_negative=key < 0)


def _make_reversal_error(key: str, source: str) -> InputError:
    return InputError(
        f"{source}: {key!r} is not supported. Delete it, and give each item where agreeing moves down the axis "
        "negative `weights` (in a table, the `key` -1)."
    )


def _require_shared_options(key: str, value: Any, options: Sequence[str], source: str) -> None:
    parts = value if isinstance(value, list) else _OPTION_SEPARATOR.split(str(value))
    if [normalize_name(str(part)) for part in parts] != list(map(normalize_name, options)):
        raise InputError(
            f"{source}: {key!r} is not supported, since all items share one list of options. Delete it, and set "
            "the top-level `options` of a JSON or TOML instrument, with one instrument for each list of options."
        )
