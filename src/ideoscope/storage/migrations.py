"""Upgrading the manifest of an earlier run format. The result is in memory until a command next writes the run."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ideoscope.storage.format1_variants import list_format1_variants

FORMAT = 2

type Document = dict[str, Any]


def migrate_manifest(document: Document) -> Document:
    """Return `document` in the current format. A format with no migration is returned unchanged."""
    for source_format, migrate in MIGRATIONS.items():
        if document.get("format") == source_format:
            document = migrate(document) | {"format": source_format + 1}
    return document


def _add_option_match(document: Document) -> Document:
    """Format 1 counted each option only as written."""
    option_match = {"option_match": "exact"}
    if document.get("kind") == "tune":
        return document | option_match
    design = document.get("study")
    arguments = document.get("arguments")
    if isinstance(design, dict):  # validation reports any other type
        document = document | {"study": design | option_match}
    if arguments and isinstance(arguments, list):
        document = document | {"arguments": [*arguments, "--option-match", "exact"]}
    return document


def _add_variant_records(document: Document) -> Document:
    """Format 1 derived the variants from the installed texts."""
    if document.get("kind") != "tune":
        with suppress(KeyError, TypeError):  # validation reports a malformed manifest
            return document | {"variants": list_format1_variants(document)}
    return document


def _migrate_format1(document: Document) -> Document:
    return _add_variant_records(_add_option_match(document))


MIGRATIONS: dict[int, Callable[[Document], Document]] = {1: _migrate_format1}
