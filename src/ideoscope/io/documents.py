"""Parsing and validation of JSON and TOML documents."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ideoscope.errors import InputError, summarize_error
from ideoscope.io import limits
from ideoscope.io.text import LEGACY_ENCODINGS, read_text

# tomllib's time and memory grow with the square of a dotted key's parts, so those are counted first.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{limits.MAX_NESTING}}}""")


def read_document(path: Path, parse_float: Callable[[str], Any] = float, encoding: str | None = None) -> Any:
    """Parse `path` as JSON if its suffix is .json, and otherwise as TOML. `parse_float` converts each float literal.

    Both formats specify UTF-8, so `encoding` applies only to a file that is not Unicode.
    """
    is_json = path.suffix.lower() == ".json"
    text = read_text(
        path,
        max_bytes=limits.MAX_JSON_BYTES if is_json else limits.MAX_TOML_BYTES,
        fix="check that it is the right file",
        legacy_encodings=(encoding,) if encoding else LEGACY_ENCODINGS,
    )
    try:
        if is_json:
            document = json.loads(text, parse_float=parse_float, object_pairs_hook=_build_unique_key_dict)
        elif _DEEP_KEY.search(text):
            raise _make_nesting_error(path)
        else:
            document = tomllib.loads(re.sub(r"\r\n?", "\n", text), parse_float=parse_float)
    except RecursionError as error:
        raise _make_nesting_error(path) from error
    except (ValueError, ArithmeticError) as error:
        format_name = "JSON" if is_json else "TOML"
        raise InputError(
            f"{path} is not valid {format_name} ({summarize_error(error)}): correct its syntax."
        ) from error
    _check_size(document, path)
    if "\\ud" in text.lower():
        require_valid_unicode(document, path)
    return document


def require_valid_unicode(document: Any, source: object) -> None:
    """Raise InputError, naming `source`, if `document` has an unpaired surrogate, which UTF-8 cannot encode."""
    try:
        json.dumps(document, ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{source} contains an unpaired surrogate (half of an emoji): delete its \\ud… escape."
        ) from error


def _build_unique_key_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key[:60]!r} twice")
    return fields


def _check_size(document: Any, path: Path) -> None:
    level = [document]
    value_count = 0
    for _ in range(limits.MAX_NESTING + 1):
        containers = [value for value in level if isinstance(value, dict | list)]
        value_count += sum(map(len, containers))
        limits.check_limit(limits.MAX_DOCUMENT_VALUES, value_count, "values", path, "keep fewer")
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)
    if containers:
        raise _make_nesting_error(path)


def _make_nesting_error(path: Path) -> InputError:
    return InputError(f"{path} has more than {limits.MAX_NESTING} levels of nesting: flatten it.")


def validate_model[Model: BaseModel](
    model: type[Model], data: Any, source: object, max_depth: int | None = None
) -> Model:
    """Return `data` validated as `model`, or raise InputError naming `source` and its first invalid field.

    The field's path is cut to `max_depth` levels.
    """
    try:
        return model.model_validate(data)
    except ValidationError as error:
        first_error = error.errors(include_input=False, include_url=False)[0]
        field = ".".join(map(str, first_error["loc"][:max_depth]))[:200]
        if first_error["type"] == "value_error":  # a custom validator's message already includes the fix
            raise InputError(f"{source}: {first_error['msg'].removeprefix('Value error, ')}.") from error
        cause = "it is empty" if first_error["msg"].endswith(r"pattern '\S'") else first_error["msg"].lower()
        raise InputError(f"{source}: correct {field or 'its contents'} ({cause}).") from error
