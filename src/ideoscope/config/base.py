"""The base class of all configurations, and the metadata of an option."""

import csv
import difflib
import io
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from ideoscope.errors import InputError
from ideoscope.io.documents import read_document, validate_model


@dataclass(frozen=True)
class Option:
    """How a field appears on the command line: its `metavar`, its `help` text and the `panel` that lists it.

    An `is_positional` field is an argument, and `flag` replaces the flag that the field's name would give.
    """

    metavar: str
    help: str
    panel: str | None = None
    is_positional: bool = False
    flag: str | None = None


class Config(BaseModel):
    """Frozen options that reject unknown keys. None, or empty optional text, leaves its option unset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize_values(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        normalized = dict(values)
        for name in values.keys() & cls.model_fields.keys():
            normalized[name] = cls._normalize_value(name, values[name])
            if normalized[name] is None:
                del normalized[name]
        return normalized

    @classmethod
    def _normalize_value(cls, name: str, value: Any) -> Any:
        """Return `value` as the field `name` validates it, or None if it leaves the field unset."""
        field = cls.model_fields[name]
        types = (field.annotation, *get_args(field.annotation))
        if isinstance(value, bool) and bool not in types:
            raise ValueError(f"{name} is not a switch: give it a value in place of {str(value).lower()}")
        if isinstance(value, str) and not value and str in types and type(None) in types:
            return None
        if get_origin(field.annotation) is tuple and isinstance(value, int):
            return (value,)
        if Path in types:
            return expand_home(value)
        return value

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Validate `options`, and raise InputError for the first that is unknown, missing or invalid."""
        if unknown := options.keys() - cls.model_fields.keys():
            names = sorted(cls.model_fields)
            similar_names = difflib.get_close_matches(min(unknown), names, n=1)
            advice = f"did you mean {similar_names[0]!r}?" if similar_names else f"give one of {', '.join(names)}."
            raise InputError(f"There is no option {min(unknown)!r}: {advice}")
        for name, field in cls.model_fields.items():
            if field.is_required() and options.get(name) is None:
                raise InputError(f"{cls.get_flag(name)} is required: give it, or set `{name}` in the config file.")
        return validate_model(cls, dict(options), "The options", max_depth=1)

    @classmethod
    def get_option(cls, name: str) -> Option:
        """Return the command-line metadata of the field `name`."""
        return next(entry for entry in cls.model_fields[name].metadata if isinstance(entry, Option))

    @classmethod
    def get_flag(cls, name: str) -> str:
        """Return the flag of the field `name`, or its metavar if it is positional."""
        option = cls.get_option(name)
        if option.is_positional:
            return option.metavar
        return option.flag or f"--{name.replace('_', '-')}"

    def get_explicit_options(self, names: Collection[str] | None = None) -> dict[str, Any]:
        """Return the options that were set rather than defaulted, restricted to `names` if given."""
        return {
            name: value for name, value in self if name in self.model_fields_set and (names is None or name in names)
        }

    def select_section[Section: "Config"](self, section_class: type[Section], stored: Section | None = None) -> Section:
        """Return the explicit options that belong to `section_class`, over the values of `stored`."""
        options = dict(stored or {}) | self.get_explicit_options(section_class.model_fields)
        return section_class.from_options(options)

    def format_arguments(self, excluded: Collection[str] = ()) -> list[str]:
        """Return the explicit options as command-line words, without those named in `excluded`."""
        arguments = []
        for name, value in self.get_explicit_options().items():
            if name in excluded or value is False:
                continue
            arguments.append(self.get_flag(name))
            if isinstance(value, tuple):
                arguments.append(_join_commas(value))
            elif value is not True:
                arguments.append(str(value))
        return arguments


def merge_options(
    config: Config | Mapping[str, Any] | str | Path | None, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the options of `config` (an object, a mapping or a TOML file), with each of `overrides` that is set."""
    if isinstance(config, Config):
        options = config.get_explicit_options()
    elif isinstance(config, str | os.PathLike):
        options = read_document(Path(expand_home(config)))
    else:
        options = dict(config or {})
    if not isinstance(options, dict):
        raise InputError(f"{config} is not a table of options: write one `name = value` a line, as TOML.")
    return options | {name: value for name, value in overrides.items() if value is not None or name not in options}


def expand_home(value: Any) -> Any:
    """Return the path `value` with a leading ~ expanded, as a shell would. Any other value is returned unchanged."""
    if isinstance(value, str | Path):
        return type(value)(os.path.expanduser(value))  # noqa: PTH111 - Path would also turn "./pct" into "pct"
    return value


def _split_commas(value: Any) -> Any:
    """Split the text `value` like a CSV row, in which double quotes protect a comma."""
    if not isinstance(value, str):
        return value
    rows = csv.reader(io.StringIO(value, newline=""), skipinitialspace=True)
    return [part.strip() for row in rows for part in row if part.strip()]


def _join_commas(values: tuple[Any, ...]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(values)
    return text.getvalue()


CommaSeparated = BeforeValidator(_split_commas)
Encoding = Annotated[str | None, Option("NAME", "The encoding of your text files, such as cp1250. Default: detected.")]
ShowProgress = Annotated[bool, Option("", "Show progress on standard error.")]
