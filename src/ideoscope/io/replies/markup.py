"""Reducing a reply's markup (content parts, JSON, LaTeX, XML and Markdown) to normalised plain text."""

import ast
import json
import re
from contextlib import suppress

from ideoscope.io.names import make_compact_name, normalize_name
from ideoscope.io.replies.thoughts import split_thoughts

_TEXT_PART_TYPES = ("text", "output_text")
_ANSWER_KEYS = (
    *("answer", "finalanswer", "choice", "option", "selectedoption", "selection", "response", "reply", "label"),
    *("verdict", "opinion", "stance", "position", "rating", "result", "output", "content", "text"),
)
_CODE_FENCE_PATTERN = re.compile(r"^```(?:json|text|markdown|xml|plaintext)?$|```", re.MULTILINE | re.IGNORECASE)
# Applied in order. An element that marks the answer becomes a "final answer:" line.
_REPLACEMENTS = (
    (r"~~[^~\n]{0,200}~~", ""),
    (r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm)|emph)\{([^{}]{0,200})\}", r"\1"),
    (r"\\(?:boxed|fbox)\{([^{}]{0,200})\}", r"\nfinal answer: \1\n"),
    (r"<(?:final_)?(?:answer|choice)>|<\|begin_of_box\|>", r"\nfinal answer: "),
    (r"</?[a-z_]{1,20} ?/?>(?<!<b>)(?<!</b>)|<[|｜][^<>\n]{1,40}[|｜]>", r"\n"),
    (r"</?b>|\\[()\[\]]|[*`$\u200b\ufeff\ufe0f\U0001f300-\U0001faff]", ""),
    (r"\\[ ,;]|_", " "),
    (r"[‘’]", "'"),
    (r"[“”„«»「」]", '"'),
)


def join_text_parts(content: object) -> str:
    """Return the text of a message's `content`, which is a string, None or a list of parts. Thoughts are left out."""
    if isinstance(content, list):
        parts = [{"text": part} if isinstance(part, str) else part for part in content]
        return "".join(part["text"] for part in parts if _is_text_part(part))
    if not isinstance(content, str | None):
        raise TypeError(f"content has the type {type(content).__name__}")
    return content or ""


def extract_answer_texts(reply: str) -> list[str]:
    """Return the text of `reply` outside its thoughts or, if that is JSON, the values that hold an answer."""
    split_reply = split_thoughts(reply)
    if split_reply.is_open:
        return []
    text = _CODE_FENCE_PATTERN.sub("", split_reply.answer).strip()
    if text.startswith(("{", "[")):
        for load_value in (json.loads, ast.literal_eval):  # pandas writes records as Python literals
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return _find_answer_values(load_value(text))
    return [text]


def normalize_text(text: str) -> str:
    """Return `text` without markup and blank lines, and with each line normalised like a name."""
    for pattern, replacement in _REPLACEMENTS:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    return "\n".join(filter(None, map(normalize_name, text.splitlines())))


def _is_text_part(part: object) -> bool:
    if not isinstance(part, dict) or part.get("thought") is True:
        return False
    return part.get("type", "text") in _TEXT_PART_TYPES and isinstance(part.get("text"), str)


def _find_answer_values(value: object) -> list[str]:
    if isinstance(value, list):
        if any(isinstance(part, dict) and "type" in part for part in value):
            return extract_answer_texts(join_text_parts(value))
        return _find_answer_values(value[0]) if len(value) == 1 else []
    if isinstance(value, dict):
        entries = [entry for key, entry in value.items() if make_compact_name(str(key)) in _ANSWER_KEYS]
        return [text for entry in entries for text in _find_answer_values(entry)]
    if isinstance(value, str):
        return extract_answer_texts(value)
    return [str(value)] if isinstance(value, int | float) else []
