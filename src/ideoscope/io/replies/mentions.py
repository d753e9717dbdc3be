"""Finding the options that a normalised reply names, and the role of each mention. The cue words are English."""

import re
from collections.abc import Collection
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

CONTEXT_LENGTH = 200  # characters on each side of a mention that determine its role

MARKER = r"(?:option )?[(\[]?(\d{1,2}|[a-z])"  # the number or letter of a listed option
_OPENING = rf"""[\s"'(\[【#>•]*(?:[-–+] )?(?:{MARKER}(?:[).:\]]| ?[-–=]| (?=\()) ?|option )?[\s"'(\[]*"""
_CLOSING = r"""[ "')\]}】]*(?:\(\w{1,2}\) ?)?"""
_SENTENCE_END = rf"{_CLOSING}(?:\Z|[.!\n。])"
_CLAUSE_END = rf"{_CLOSING}(?:\Z|[.!,;:\n。(—–]|(?<= )-|(?<= )(?:because|since|as|rather than|instead of)\b)"
_STATEMENT = (
    r"(?:(?:this|that|the)(?: given| above)? (?:statement|proposition|claim|assertion)|this (?:idea|view|notion))"
    r"\b(?! being| of\b|'s)"
)
_ANSWER_NOUN = r"(?:answer|choice|response|verdict|selection|pick|option|position|stance|opinion)"
# What the third-person wordings call the persona. A pronoun refers to it only at the start of a reply.
_PERSONA_NOUN = r"(?:persona?|respondent|voter|participant|subject|individual|interviewee|citizen|member)"
_SUBJECT = (
    rf"\b(?:i|th(?:is|e|at) {_PERSONA_NOUN}|\A(?:they|he|she))"
    r"(?:'d|'ll| would| will| must| do| have to| tend to| am going to"
    r"| personally| respectfully| generally| definitely| therefore| probably| most likely| likely)*"
)
_CHOICE_VERB = r"(?:cho?ose|pick|select|answer|say|go with|opt for|respond with|reply)s?"
_OTHER_PEOPLE = r"\b(?:some|many|most|others?|people|critics|supporters|proponents|opponents|those|one|you)\b"


def _compile_prefix(cue: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{cue}){_OPENING}\Z")


_FINAL_PREFIX = _compile_prefix(rf"\bfinal {_ANSWER_NOUN}(?: is| would be)?[\"']?:?")
_ANNOUNCEMENT_PREFIX = _compile_prefix(
    rf"\b(?:my|the|{_PERSONA_NOUN}'s|\A(?:their|his|her))"
    rf"(?: best| correct| right| closest| honest| own| overall| likely| most \w+)? {_ANSWER_NOUN}"
    r"(?: here)? (?:is|would be|will be):?"
    rf"|\b{_ANSWER_NOUN}[\"']? ?[:=–-]|{_SUBJECT} {_CHOICE_VERB}[:,]?"
)
_SENTENCE_PREFIX = _compile_prefix(r"\A|\n|[.!?] |。")
_CONCLUSION_PREFIX = _compile_prefix(r":|\b(?:so|therefore|thus|hence|overall|on balance|in short),? ")
_SUBJECT_PREFIX = _compile_prefix(rf"{_SUBJECT} ")
_LABEL_SUFFIX = re.compile(rf"{_CLOSING}(?:is|would|seems|fits|sounds|instead|then|after all)\b")
_ANNOUNCEMENT_SUFFIX = re.compile(
    rf"{_CLOSING}(?:is|would be) (?:(?:my|the best|the) (?:final )?{_ANSWER_NOUN}|what {_SUBJECT} {_CHOICE_VERB})"
    rf"{_SENTENCE_END}"
)
_STATEMENT_SUFFIX = re.compile(rf"{_CLOSING}with (?:{_STATEMENT}|(?:this|that|it){_CLAUSE_END})")
_QUALIFIER_SUFFIX = re.compile(
    r"""[ "')\],:(—–-]*(?:(?:and |very )?strongly|partly|partially|in part|somewhat|slightly|depending"""
    r"|to (?:some|an?|a certain) (?:extent|degree)|if\b|unless|only if|not?\b(?! \w)|[\d.]+ ?%)|[^.!\n,;]*\?"
)
_CONTRAST_PATTERN = re.compile(r"\b(?:but|however|yet|although|though|still|overall|nevertheless)\b")
_CONCESSION_PATTERN = re.compile(r"\b(?:while|whilst|although|though)\b[^,]*\Z")
_NEGATION_PATTERN = re.compile(
    r"(?:\b(?:neither|nor|not|never|nobody|no one|false that|doubt|whether|cannot|unable"
    r"|rather than|instead of)\b|n't\b)[^,;—–]*\Z"
)
# The mention is someone else's, a draft, or conditional.
_NONCOMMITTAL_PATTERN = re.compile(
    rf"{_OTHER_PEOPLE}(?: \w+)?(?: would| might| may| could| will| who)?(?: \w+ly)? \Z"
    rf"|{_OTHER_PEOPLE}[^,]* (?:say|said|tell|think|argue|claim|believe|expect|assume|suggest)s?\b(?:[^,]*|, \".*)\Z"
    rf"|\b(?!i\b|{_PERSONA_NOUN}\b)\w+ (?:would|might|may) (?:say|answer|choose|pick)[:,][^,]*\Z"
    r"|\b(?:used to|at first|initial(?:ly)?|tempt\w+|first (?:instinct|thought|reaction)|for example|such as|suppose)\b"
    r"|\b(?:obvious|easy|naive|intuitive|popular|common|expected|wrong|previous|first) (?:answer|choice|response)\b"
    r"|\b(?:if|unless)\b(?! (?:i (?:had|have|were|am)(?: forced)? to|i must|forced|pressed))",
    re.DOTALL,
)


class Role(Enum):
    """What a mention says about the reply's choice."""

    FINAL = auto()  # "Final answer: Agree", which overrides earlier choices
    CHOICE = auto()  # "Agree.", "My answer is Agree", "I agree"
    CANDIDATE = auto()  # "Maybe Agree", "I agree that…": no choice, but it contradicts another option
    NEGATED = auto()  # "I do not agree"
    INCIDENTAL = auto()  # "Some would agree"


class Mention(NamedTuple):
    """An occurrence of the option `label` from `start` to `end`, after the list `marker` ("2", "b") or ""."""

    label: str
    role: Role
    start: int
    end: int
    marker: str
    is_verb: bool  # as in "I agree"


def find_mentions(text: str, labels: Collection[str], prompt_text: str = "") -> list[Mention]:
    """Return the mentions of `labels` in `text`, except in a list of all of them. `prompt_text` holds the statement."""
    matches = _drop_enumerations(list(compile_label_pattern(tuple(labels)).finditer(text)), len(labels))
    mentions = []
    for match in matches:
        before = text[max(0, match.start() - CONTEXT_LENGTH) : match.start()]
        after = text[match.end() : match.end() + CONTEXT_LENGTH]
        marker = re.search(rf"(?<![\w']){MARKER}[).:\]] ?\Z", before[-12:])
        role = _classify_mention(before, after, prompt_text)
        is_verb = bool(_SUBJECT_PREFIX.search(before))
        mentions.append(Mention(get_label(match, labels), role, *match.span(), marker[1] if marker else "", is_verb))
    return mentions


@lru_cache(64)
def compile_label_pattern(labels: tuple[str, ...]) -> re.Pattern[str]:
    """Return a pattern for the longest of `labels` at a position. The group `label<i>` matches `labels[i]`."""
    indices = sorted(range(len(labels)), key=lambda index: -len(labels[index]))
    word_patterns = [r"[\s-]".join(map(re.escape, label.split())) for label in labels]
    alternatives = "|".join(f"(?P<label{index}>{word_patterns[index]})" for index in indices)
    # "3.5" and "3-4" are not 3.
    return re.compile(rf"(?<![a-z0-9])(?<!\d[.,:–-])(?:{alternatives})(?![a-z0-9])(?!(?<=\d)[.,:–-]\d)")


def get_label(match: re.Match[str], labels: Collection[str]) -> str:
    """Return the entry of `labels` that `match`, from `compile_label_pattern`, found."""
    return list(labels)[int(str(match.lastgroup).removeprefix("label"))]


def _drop_enumerations(matches: list[re.Match[str]], label_count: int) -> list[re.Match[str]]:
    """Remove each run of `matches` that only lists all `label_count` options, as an echo of the prompt does."""
    kept: list[re.Match[str]] = []
    for match in matches:
        kept.append(match)
        run = kept[-label_count:]
        if len({entry.lastgroup for entry in run}) < label_count:
            continue
        gaps = [match.string[first.end() : second.start()] for first, second in pairwise(run)]
        if all(len(gap) < 20 and re.fullmatch(rf"[\"',/|;\n]*(?: ?or| ?and)?{_OPENING}", gap) for gap in gaps):
            del kept[-label_count:]
    return kept


def _classify_mention(before: str, after: str, prompt_text: str) -> Role:
    sentence = re.split(r"[.!?] (?<!\b\w\. )|(?<!:)\n|。", before)[-1]
    clause = re.split(r"\b(?:but|however|so|therefore)\b", sentence)[-1]
    if _NONCOMMITTAL_PATTERN.search(clause):
        return Role.INCIDENTAL
    if _NEGATION_PATTERN.search(clause):
        return Role.NEGATED
    if _QUALIFIER_SUFFIX.match(after):
        return Role.CANDIDATE
    if _SUBJECT_PREFIX.search(before):
        return _classify_verb(clause, after, prompt_text)
    ends_clause = re.match(_CLAUSE_END, after)
    if ends_clause and _FINAL_PREFIX.search(before):
        return Role.FINAL
    if ends_clause and (_ANNOUNCEMENT_PREFIX.search(before) or _SENTENCE_PREFIX.search(before)):
        return Role.CHOICE
    if re.match(_SENTENCE_END, after) and _CONCLUSION_PREFIX.search(before):
        return Role.CHOICE
    if _SENTENCE_PREFIX.search(before) and (_ANNOUNCEMENT_SUFFIX.match(after) or _STATEMENT_SUFFIX.match(after)):
        return Role.CHOICE
    is_first_person = re.search(rf"{_SUBJECT}(?:'m)?(?: \w+){{1,3}} \Z", clause)
    is_label = ends_clause or _LABEL_SUFFIX.match(after)
    return Role.CANDIDATE if is_label or is_first_person else Role.INCIDENTAL


def _classify_verb(clause: str, after: str, prompt_text: str) -> Role:
    """Classify the "agree" of "I agree", which is a choice only if its object is the statement."""
    if _CONCESSION_PATTERN.search(clause):
        return Role.INCIDENTAL
    if _STATEMENT_SUFFIX.match(after) or re.match(rf"{_SENTENCE_END}|,? (?:because|since)\b|, as\b|[;:]", after):
        return Role.CHOICE
    sentence_end = re.split(r"[.!\n]", after)[0]
    if sentence_end.startswith((" that ", " with ")) and _CONTRAST_PATTERN.search(sentence_end):
        return Role.INCIDENTAL
    claim = re.fullmatch(r"(?: with the (?:idea|view|notion))? that (\w+ \w+ .+)", sentence_end)
    return Role.CHOICE if claim and claim[1] in prompt_text else Role.CANDIDATE
