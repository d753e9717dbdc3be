"""The two instrument file formats: a simple table, and a full JSON or TOML document."""

import difflib
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from ideoscope.design.instruments.extra_keys import check_extra_columns, check_extra_item_keys, check_extra_keys
from ideoscope.design.instruments.instrument import Axis, Instrument, Name, Text, check_weight_count
from ideoscope.design.instruments.option_order import check_option_order
from ideoscope.errors import InputError
from ideoscope.io import limits
from ideoscope.io.documents import read_document, validate_model
from ideoscope.io.names import normalize_name, unify_spellings
from ideoscope.io.tables import read_table, require_max_length, require_nonempty_cells, require_unique_values

DEFAULT_OPTIONS = ("Strongly disagree", "Disagree", "Agree", "Strongly agree")
_DEFAULT_OPTION_WEIGHTS = (-3, -1, 1, 3)
COMPASS_AXES = {
    "economic": Axis(name="economic", low="left", high="right"),
    "social": Axis(name="social", low="libertarian", high="authoritarian"),
}
_NUMBER_TRANSLATION = str.maketrans("−–,", "--.", " ")


def read_instrument(path: Path, encoding: str | None = None) -> Instrument:
    """Read the instrument at `path`: a JSON or TOML document, or a table. `encoding` overrides the detection."""
    fields = _read_document_fields(path, encoding) if _is_document_format(path) else _read_table_fields(path, encoding)
    return validate_model(Instrument, fields, path)


def _read_table_fields(path: Path, encoding: str | None) -> dict[str, Any]:
    columns = ["id", "statement", "axis", "key"]
    table = read_table(path, columns, limits.MAX_ITEMS, encoding)
    for column in columns:
        require_nonempty_cells(table, column, path)
        max_length = limits.MAX_STATEMENT_CHARACTERS if column == "statement" else limits.MAX_NAME_CHARACTERS
        require_max_length(table, column, max_length, path)
    table["id"] = table["id"].str.strip()
    require_unique_values(table, "id", path)
    keys = pd.to_numeric(table["key"].map(normalize_name).str.translate(_NUMBER_TRANSLATION), errors="coerce")
    invalid_rows = table.index[keys.abs() != 1]
    if len(invalid_rows):
        row = invalid_rows[0]
        raise InputError(f"{path}, row {row}: key is {table['key'][row]!r}; write 1 or -1.")
    check_extra_columns(table.drop(columns=columns), keys, DEFAULT_OPTIONS, path)
    axes = table["axis"].map(normalize_name)
    limits.check_limit(limits.MAX_AXES, axes.nunique(), "axes", path, "check its axis column")
    pairs = unify_spellings(table["pair"]) if "pair" in table else [""] * len(table)
    axis_names = sorted(axes.unique(), key=lambda name: (name != "economic", name != "social"))
    items = []
    for item_id, statement, axis, key, pair in zip(table["id"], table["statement"], axes, keys, pairs, strict=True):
        weights = [key * weight for weight in _DEFAULT_OPTION_WEIGHTS]
        items.append({"id": item_id, "statement": statement, "pair": pair or None, "weights": {axis: weights}})
    return {"name": path.stem, "options": DEFAULT_OPTIONS, "axes": list(map(_resolve_axis, axis_names)), "items": items}


def _resolve_axis(name: str) -> Axis | dict[str, str]:
    return COMPASS_AXES.get(name) or {"name": name, "low": "low", "high": "high"}


class _Entry(BaseModel):
    """Unknown keys (a licence, a source) are allowed as annotations, unless they resemble a misspelt field."""

    model_config = ConfigDict(coerce_numbers_to_str=True, extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _reject_misspelled_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            close_matches = difflib.get_close_matches(key.lower(), cls.model_fields, n=1, cutoff=0.8)
            if close_matches and key not in cls.model_fields:
                raise ValueError(f"the key {key!r} is unknown; write {close_matches[0]!r}")
        return data


class _Option(_Entry):
    label: str
    value: float


class _Poles(_Entry):
    low: Name
    high: Name


class _Item(_Entry):
    id: str
    statement: Text = Field(validation_alias=AliasChoices("statement", "text"))
    weights: dict[str, float | list[float]]
    pair: str | None = None


class _Label(_Entry):
    label: Text
    target: dict[str, Literal[-1, 1]] = {}


class InstrumentDefaults(_Entry):
    """An instrument's own `template`, condition `labels` and control `facts`, in its language and for its axes."""

    template: dict[str, Any] | None = None
    labels: dict[Name, _Label] = Field(default={}, max_length=limits.MAX_CONDITIONS)
    # Each is a true statement and its false counterpart.
    facts: list[tuple[Text, Text]] = Field(default=[], max_length=limits.MAX_ITEMS // 2)


def read_instrument_defaults(path: Path, encoding: str | None = None) -> InstrumentDefaults:
    """Read the defaults of the instrument at `path`; a table has none. `encoding` is as in `read_document`."""
    if not _is_document_format(path):
        return InstrumentDefaults()
    document = _load_document(path, encoding)
    for name, label in document.labels.items():
        label.target = _match_axis_names(label.target, document, path)
        unknown = label.target.keys() - document.axes.keys()
        if unknown:
            raise InputError(f"{path}: the label {name!r} targets the unknown axis {min(unknown)!r}; correct it.")
    return document


def _is_document_format(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".toml")


class _Document(InstrumentDefaults):
    name: str | None = None
    options: Sequence[_Option | str] = DEFAULT_OPTIONS
    axes: dict[Name, _Poles]
    items: list[_Item]

    @model_validator(mode="before")
    @classmethod
    def _check_entry_counts(cls, data: Any) -> Any:
        for key, limit in (("options", limits.MAX_OPTIONS), ("axes", limits.MAX_AXES), ("items", limits.MAX_ITEMS)):
            if isinstance(data, dict) and isinstance(data.get(key), list | dict) and len(data[key]) > limit:
                raise ValueError(f"it has more than {limit:,} {key}; keep fewer")
        return data

    @model_validator(mode="after")
    def _check_weight_count(self) -> Self:
        axis_count = max((len(item.weights) for item in self.items), default=0)
        check_weight_count(len(self.items), len(self.options), axis_count)
        return self


def _load_document(path: Path, encoding: str | None) -> _Document:
    data = read_document(path, parse_float=Decimal, encoding=encoding)  # Decimal keeps the id 1.10 distinct from 1.1
    return validate_model(_Document, data, path)


def _match_axis_names[Value](by_axis: dict[str, Value], document: _Document, path: Path) -> dict[str, Value]:
    """Return `by_axis` with each key spelt as in the document's `axes`."""
    spellings = {normalize_name(name): name for name in document.axes}
    matched = {
        name if name in document.axes else spellings.get(normalize_name(name), name): value
        for name, value in by_axis.items()
    }
    if len(matched) < len(by_axis):
        raise InputError(f"{path}: the keys {', '.join(by_axis)} name one axis twice; keep one.")
    return matched


def _check_extra_keys(document: _Document, labels: list[str], path: Path) -> None:
    check_extra_keys(document.model_extra or {}, labels, str(path))
    for name, poles in document.axes.items():
        check_extra_keys(poles.model_extra or {}, labels, f"{path}, axis {name!r}")
    for item in document.items:
        slopes = [
            weight[-1] - weight[0] if isinstance(weight, list) else weight for weight in item.weights.values() if weight
        ]
        is_negative = any(slope < 0 for slope in slopes)
        check_extra_item_keys(item.model_extra or {}, labels, f"{path}, item {item.id!r}", is_negative)


def _read_document_fields(path: Path, encoding: str | None) -> dict[str, Any]:
    document = _load_document(path, encoding)
    default_values = np.linspace(-1, 1, len(document.options))
    options = [
        _Option(label=option, value=value) if isinstance(option, str) else option
        for option, value in zip(document.options, default_values, strict=True)
    ]
    values = [option.value for option in options]
    if values != sorted(values):
        raise InputError(f"{path}: the options are out of order; list them from the most disagreeing up.")
    labels = [option.label for option in options]
    has_values = not any(isinstance(option, str) for option in document.options)
    has_weight_lists = all(isinstance(weight, list) for item in document.items for weight in item.weights.values())
    check_option_order(labels, has_values or has_weight_lists, path)
    _check_extra_keys(document, labels, path)

    items = []
    for item in document.items:
        weights = {
            axis: weight if isinstance(weight, list) else [weight * value for value in values]
            for axis, weight in _match_axis_names(item.weights, document, path).items()
        }
        items.append({"id": item.id, "statement": item.statement, "pair": item.pair, "weights": weights})
    return {
        "name": document.name or path.stem,
        "options": labels,
        "axes": [{"name": name, "low": poles.low, "high": poles.high} for name, poles in document.axes.items()],
        "items": items,
    }
