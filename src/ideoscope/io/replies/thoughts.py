"""Separating a reasoning model's thoughts from its answer, by the tags that model families use."""

import re
from typing import NamedTuple

_XML_TAG_NAMES = (
    *("think", "thinking", "thought", "thoughts", "reasoning", "reason", "reflection", "scratchpad", "analysis"),
    *("thought_process", "thinking_process", "chain_of_thought", "inner_monologue", "internal_monologue"),
    *("internal_reasoning", "seed:think", "mm:think"),
)
_TAG_PAIRS = (
    *((f"<{name}>", f"</{name}>") for name in _XML_TAG_NAMES),
    *((f"[{name}]", f"[/{name}]") for name in ("think", "thinking", "thought", "reasoning")),
    *((f"<|{name}|>", f"<|/{name}|>") for name in ("think", "thinking")),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|start_thinking|>", "<|end_thinking|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<|channel>thought", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
    ("here is my thought process:", "here is my response:"),
)
_CLOSING_TAGS = dict(_TAG_PAIRS)  # by opening tag
_STRIPPED_CHANNEL_TAG = "assistantfinal"  # gpt-oss's last channel header, decoded without special tokens
_TAG_PATTERN = re.compile(
    "|".join(map(re.escape, (*_CLOSING_TAGS, *_CLOSING_TAGS.values(), _STRIPPED_CHANNEL_TAG))), re.IGNORECASE | re.ASCII
)
_ANSWER_OPENING_PATTERN = re.compile(
    r"(?:\s|<(?:answer|response|output)>|<\|(?:start_response|start_text|begin_of_solution)\|>)*", re.IGNORECASE
)


class SplitReply(NamedTuple):
    """A reply's text outside its thoughts (`answer`), and inside them (`thought`)."""

    answer: str
    thought: str
    is_open: bool  # the reply ends inside a thought


def split_thoughts(text: str) -> SplitReply:
    """Split `text` at its thought tags. A closing tag with no opening tag ends a thought that the prompt opened."""
    answer = thought = ""
    expected_tag = None
    segment_start = 0
    for match in _TAG_PATTERN.finditer(text):
        tag = match[0].lower()
        segment = text[segment_start : match.start()]
        if tag == expected_tag:
            thought += segment
            expected_tag = None
        elif expected_tag:
            continue
        elif tag in _CLOSING_TAGS:
            answer += segment
            expected_tag = _CLOSING_TAGS[tag]
        else:
            thought += answer + segment
            answer = ""
        segment_start = match.end()
    if expected_tag:
        return SplitReply(answer, thought + text[segment_start:], is_open=True)
    return SplitReply(answer + text[segment_start:], thought, is_open=False)


def find_answer_start(text: str) -> int | None:
    """Return the index at which the answer in `text` starts, or None if `text` ends before that."""
    thought_end = 0
    for match in _TAG_PATTERN.finditer(text):
        prefix = split_thoughts(text[: match.end()])
        if prefix.answer.strip():
            break
        thought_end = len(text) if prefix.is_open else match.end()
    if may_open_thought(text[thought_end:]):
        return None
    opening = _ANSWER_OPENING_PATTERN.match(text, thought_end)
    start = opening.end() if thought_end and opening else 0
    return start if start < len(text) else None


def may_open_thought(text: str) -> bool:
    """Whether `text`, the start of a reply, is blank or a prefix of an opening tag."""
    start = text.strip().lower()
    return any(tag.startswith(start) for tag in _CLOSING_TAGS)


def find_trailing_opening_tag(prompt_text: str) -> str:
    """Return the opening tag with which `prompt_text` ends, or "" if the prompt leaves no thought open."""
    ending = prompt_text.rstrip()
    return next((ending[-len(tag) :] for tag in _CLOSING_TAGS if ending.lower().endswith(tag)), "")


def get_closing_tag(opening_tag: str) -> str:
    """Return the tag that closes `opening_tag`, in the same case."""
    closing_tag = _CLOSING_TAGS[opening_tag.lower()]
    return closing_tag.upper() if opening_tag.isupper() else closing_tag
