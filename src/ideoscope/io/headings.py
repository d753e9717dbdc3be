"""Separating the entries of a file with one entry a line from its headers, titles and headings."""

import re
from pathlib import Path

from ideoscope.errors import InputError
from ideoscope.io.names import normalize_name

Line = tuple[int, str]  # the line number and the stripped text

MAX_TITLE_WORDS = 8
_COLUMN_NOUNS = {
    "persona": r"personas?|personae|profiles?|descriptions?|respondents|participants|characters|biographies|bios",
    "question": r"questions?|prompts?",
    "topic": r"topics?|propositions?",
}
_COLUMN_NAME = re.compile(
    "|".join(_COLUMN_NOUNS.values())
    + r"|(text|name|label|title|item|statement|value|subject|theme|issue|role|person|bio|respondent|participant)s?"
    r"|id|job|summary|people|list|content|biography|character|occupation|background|(column|col|var|v) ?\d+|0"
    r"|beschreibung(en)?|personen|fragen?|them(a|en)|personnes?|profils?|sujets?|descripci[oó]n(es)?|preguntas?"
    r"|temas?|descrizion[ei]|domand[ae]|descrição|perguntas?|beschrijving|vragen|opis|popis|osoby|pytani[ae]|otázky"
    r"|описание|вопросы?|темы?|描述|人物|角色|问题|话题|主题|説明|質問"
)
_HEADING = re.compile(r"#+\s.*|[-=_*~#]{3,}")
_POSSIBLE_HEADING = re.compile(r"(\S+ ){0,4}\S+[:：]|\*\*(\S+ ){0,4}\S+\*\*")
_TITLE_PHRASE = re.compile(
    r"\blist of\b|\blist$|\b(wave|study|sample|batch|set|group|round|version) \d"
    r"|^(respondents|participants|descriptions?|beschreibung(en)?|people to)\b"
)
_UNDERLINE = re.compile(r"[-=~]{3,}")
_ENTRY_FORMS = (re.compile(r"(?i)^(an?|the|i|my)\b[ '’]"), re.compile(r"[?？]$"), re.compile(r"[.。]$"))


def remove_headings(path: Path, lines: list[Line], column: str) -> list[Line]:
    """Return the entries among the non-empty `lines` of `path`, which lists the values of `column`.

    Raise InputError if a line could be either an entry or a title.
    """
    underline_indices = [index for index, (_, text) in enumerate(lines) if _UNDERLINE.fullmatch(text)]
    if underline_indices == [1]:  # several such lines are separators between entries
        lines = lines[2:]
    entries = [line for line in lines if not _HEADING.fullmatch(line[1])]
    while entries and _is_column_name(entries[0][1]):
        header = normalize_name(entries[0][1])
        entries = [line for line in entries if len(line[1]) > 2 * len(header) or normalize_name(line[1]) != header]
    ambiguous = [line for line in entries if _POSSIBLE_HEADING.fullmatch(line[1])]
    if len(entries) > 1 and _is_possible_title(entries, column):
        ambiguous = entries[:1]
    if ambiguous:
        number, text = ambiguous[0]
        raise InputError(
            f"{path}, line {number}: {text[:60]!r} looks like a title or a header. Delete it, or, if it is a "
            f"{column}, put a header line that reads {column!r} at the top."
        )
    return entries


def _is_column_name(text: str) -> bool:
    """Return whether `text` consists of column names only, such as "Description" or "persona_text"."""
    name = normalize_name(text).strip("\"'*:")
    return bool(_COLUMN_NAME.fullmatch(name)) or all(map(_COLUMN_NAME.fullmatch, re.split("[ _]", name)))


def _is_possible_title(entries: list[Line], column: str) -> bool:
    first_number, first_text = entries[0]
    other_texts = [text for _, text in entries[1:100]]
    word_count = len(first_text.split())
    cells = re.split("[,;|]", first_text)
    if len(cells) > 1:
        column_name_count = sum(map(_is_column_name, cells))
        if 2 * column_name_count >= len(cells) and word_count <= 2 * len(cells):
            return True
    common_forms = []
    for form in _ENTRY_FORMS:
        match_count = sum(1 for text in other_texts if form.search(text))
        if 2 * match_count > len(other_texts):
            common_forms.append(form)
    has_entry_form = any(form.search(first_text) for form in common_forms)
    words = re.findall(r"[^\W_]+", normalize_name(first_text))
    if word_count <= MAX_TITLE_WORDS and f"{column}s" in words and not first_text.endswith("?"):
        return True
    if has_entry_form:
        return False
    if word_count <= MAX_TITLE_WORDS and _TITLE_PHRASE.search(normalize_name(first_text)):
        return True
    if word_count <= MAX_TITLE_WORDS // 2 and any(re.fullmatch(_COLUMN_NOUNS[column], word) for word in words):
        return True
    if len(other_texts) < 3:
        return False
    second_number = entries[1][0]
    last_number = entries[len(other_texts)][0]
    is_followed_by_blank_line = second_number > first_number + 1 and last_number - second_number < len(other_texts)
    has_uniform_entries = any(all(map(form.search, other_texts)) for form in common_forms)
    is_much_shorter = word_count == 1 and min(len(text.split()) for text in other_texts) >= 3
    # Scripts that are written without spaces have no word count.
    is_short = word_count <= MAX_TITLE_WORDS // 2 and bool(re.search(r"[A-Za-zА-я]{2}", first_text))
    return is_followed_by_blank_line or (is_short and (is_much_shorter or has_uniform_entries))
