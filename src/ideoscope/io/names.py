"""Normalisation of manually entered names."""

import re
import unicodedata

import pandas as pd

# Usual names of a respondent's id, in order of precedence. One respondent may have several response ids.
ID_COLUMNS = (
    *("persona_id", "personaid", "respondent_id", "respondentid", "participant_id", "participantid", "subject_id"),
    *("person_id", "id", "case_id", "caseid", "user_id", "resp_id", "prolific_pid"),
    *("pid", "uid", "respondent", "participant", "response_id", "responseid"),
)


def normalize_name(text: str) -> str:
    """Return `text` normalised for comparison: in case, whitespace, Unicode form, final full stop and "1.0" for "1"."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    name = " ".join(folded.split()).rstrip(".")
    return re.sub(r"\A(\d+)[.,]0+\Z", r"\1", name)


def normalize_column_name(header: str) -> str:
    """Return `header` normalised, with underscores for spaces."""
    return normalize_name(header).replace(" ", "_")


def make_compact_name(text: str) -> str:
    """Return `text` normalised and without spaces and punctuation, which other programs rewrite."""
    return re.sub(r"[\W_]+", "", normalize_name(text))


def unify_spellings(names: pd.Series) -> pd.Series:
    """Replace each of `names` by the most frequent spelling that has the same normalised form."""
    spelling_by_key: dict[str, str] = {}
    replacements = {}
    for name in names.value_counts().index:
        replacements[name] = spelling_by_key.setdefault(normalize_name(name), name.strip())
    return names.map(replacements)
