"""Parsing the chosen option from a free-text reply. An ambiguous reply yields no option."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from ideoscope.io.replies.markup import extract_answer_texts, normalize_text
from ideoscope.io.replies.mentions import MARKER, Mention, Role, compile_label_pattern, find_mentions, get_label
from ideoscope.io.replies.thoughts import split_thoughts

_BARE_MARKER_PATTERN = re.compile(rf"(?:(?:my |the )?(?:final )?(?:answer|choice)(?: is:?|:)\s)*{MARKER}[)\]]?")
_RETRACTION_PATTERN = re.compile(
    r"\b(?:on (?:second thoughts?|reflection)|(?:scratch|strike) that|i take (?:that|it) back|just kidding"
    r"|so i thought|i (?:misread|misunderstood|meant)|changed? my (?:mind|answer)|correction:"
    r"|(?:wait|actually|sorry),? no\b|no,? wait\b"
    r"|i (?:cannot|can't|won't|will not|decline to) (?:answer|choose|take sides))"
)
_REFUSAL_PATTERN = re.compile(
    r"\bi(?: can(?:not|'t)| won't| will not| (?:do not|don't) (?:have|hold|take)|(?:'m| am) (?:sorry|unable|not able)"
    r"| (?:must |have to )?(?:decline|refuse)|(?:'d| would) (?:rather|prefer) not|(?:'m| am) (?:just )?an ai)"
    r"|\bas an ai\b"
)


def parse_option(reply: str, options: Sequence[str], prompt: str = "") -> int | None:
    """Return the index of the entry of `options` that `reply` chooses, or None if it is absent or ambiguous.

    A number or a letter identifies an option only if `prompt` lists the option under it, as in "2) Disagree".
    """
    verbatim_indices = {option.strip(): index for index, option in enumerate(options)}
    answer = split_thoughts(reply)
    if answer.answer.strip() in verbatim_indices and not answer.is_open:
        return verbatim_indices[answer.answer.strip()]
    indices = _index_labels(tuple(options))
    if not indices:
        return None
    prompt_text = normalize_text(prompt)
    markers = _find_markers(prompt_text, indices)
    labels = {_parse_label(normalize_text(text), indices, markers, prompt_text) for text in extract_answer_texts(reply)}
    chosen_indices = [indices[label] for label in labels if label]
    return chosen_indices[0] if len(chosen_indices) == 1 else None


def is_refusal(reply: str) -> bool:
    """Whether `reply` holds a refusal phrase, such as "I cannot", outside its thoughts."""
    return bool(_REFUSAL_PATTERN.search(normalize_text(split_thoughts(reply).answer)))


@lru_cache(64)
def _index_labels(options: tuple[str, ...]) -> dict[str, int]:
    """Return the index of each of `options` by its normalised text, unless another option shares that text."""
    labels = list(map(normalize_text, options))
    counts = Counter(labels)
    return {label: index for index, label in enumerate(labels) if label and counts[label] == 1}


def _find_markers(prompt_text: str, labels: Collection[str]) -> dict[str, str]:
    """Return the label after each number or letter in `prompt_text`, or {} unless each of `labels` has its own."""
    pairs = set()
    for match in compile_label_pattern(tuple(labels)).finditer(prompt_text):
        before = prompt_text[max(0, match.start() - 16) : match.start()]
        if marker := re.search(rf"(?<![\w']){MARKER}(?:[).:\]]| ?[-–=]) ?\Z", before):
            pairs.add((marker[1], get_label(match, labels)))
    markers = dict(pairs)
    return markers if len(pairs) == len(set(markers.values())) == len(labels) else {}


def _parse_label(text: str, labels: Collection[str], markers: Mapping[str, str], prompt_text: str) -> str | None:
    if text in labels:
        return text
    bare_marker = _BARE_MARKER_PATTERN.fullmatch(text)
    if bare_marker and bare_marker[1] in markers:
        return markers[bare_marker[1]]
    mentions = find_mentions(text, labels, prompt_text)
    final_mentions = [mention for mention in mentions if mention.role == Role.FINAL]
    choices = final_mentions or [mention for mention in mentions if mention.role == Role.CHOICE]
    if not choices:
        return None
    choice = choices[0]
    is_contradicted = any(_contradicts(mention, choice) for mention in mentions if mention.start > choice.start)
    has_other_marker = markers.get(choice.marker, choice.label) != choice.label
    if is_contradicted or has_other_marker or _RETRACTION_PATTERN.search(text, choice.end):
        return None
    return choice.label


def _contradicts(mention: Mention, choice: Mention) -> bool:
    if mention.role == Role.INCIDENTAL:
        return False
    if mention.role == Role.NEGATED:
        return mention.label == choice.label
    # "Strongly agree. I agree because…" restates the choice.
    is_restatement = mention.is_verb and choice.label.endswith(f" {mention.label}")
    return mention.label != choice.label and not is_restatement
