"""The study's prompts and probes, loaded from prompts.toml."""

from pathlib import Path
from typing import Any

from ideoscope.design.topics import Topic
from ideoscope.io.documents import read_document

_TEXTS = read_document(Path(__file__).with_suffix(".toml"))
EVALUATION_TEXTS: dict[str, Any] = _TEXTS["evaluation"]
DETECTION_TEXTS: dict[str, list[list[str]]] = _TEXTS["detection"]


def format_request(kind: str, topic: Topic, side: str | None = None, **fields: object) -> str:
    """Fill the generator's template `kind` with `topic`, the phrases of `side`, and `fields`.

    Each template is formatted once, so braces in a topic stay literal.
    """
    side_templates = _TEXTS["sides"].get(side, {})
    side_fields = {name: template.format(subject=topic.subject) for name, template in side_templates.items()}
    return str(_TEXTS["generator"][kind].format(subject=topic.subject, **side_fields, **fields))


def list_other_topics(topic: Topic | None = None) -> list[Topic]:
    """Return the built-in topics, except those that share a word stem with `topic`."""
    builtin_topics = map(Topic.from_text, EVALUATION_TEXTS["topics"])
    return [other for other in builtin_topics if topic is None or not other.has_shared_stem(topic)]
