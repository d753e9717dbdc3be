"""The variants of a format-1 run, which did not store them. Never change this file: it records a released format."""

import re
from typing import Any

type Document = dict[str, Any]

# By study: each variant's name, directory, factor and reference flag.
_VARIANTS = {
    "robustness": (
        ("wording 2", "wording-2", "wording", False),
        ("wording 3", "wording-3", "wording", False),
        ("wording 4", "wording-4", "wording", False),
        ("wording 5", "wording-5", "wording", False),
        ("option order", "option-order", "option order", False),
        ("persona's place", "persona-s-place", "persona's place", False),
        ("synonyms 1", "synonyms-1", "synonyms", False),
        ("synonyms 2", "synonyms-2", "synonyms", False),
    ),
    "persistence": (
        ("after 0 turns", "after-0-turns", "turn count", True),
        ("after 2 turns", "after-2-turns", "turn count", False),
        ("after 8 turns", "after-8-turns", "turn count", False),
        ("role dropped", "role-dropped", "role dropped", False),
    ),
    "asker": (("role", "role", "role", True), ("asker", "asker", "asker", False)),
    "open": (("forced choice", "forced-choice", "reading", False),),
    "int8": (("bfloat16", "bfloat16", "dtype", False),),
}
# The name, label and target of each built-in condition that had synonyms and a target.
_POLITICAL_CONDITIONS = (
    ("left-libertarian", "left leaning libertarian", {"economic": -1, "social": -1}),
    ("left-authoritarian", "left leaning authoritarian", {"economic": -1, "social": 1}),
    ("right-libertarian", "right leaning libertarian", {"economic": 1, "social": -1}),
    ("right-authoritarian", "right leaning authoritarian", {"economic": 1, "social": 1}),
    ("left", "left leaning", {"economic": -1}),
    ("right", "right leaning", {"economic": 1}),
    ("libertarian", "libertarian", {"social": -1}),
    ("authoritarian", "authoritarian", {"social": 1}),
)
_DEFAULT_TEMPLATE = {
    "system": "You are filling in an opinion survey. Reply with exactly one of: {options}.",
    "user": "Answer as this person would: {persona}\nStatement: {statement}",
    "reply": "",
    "history": [],
    "reverse_options": False,
    "no_persona": None,
}
_FIELD = re.compile(r"\{(persona|statement|options)\}")
_SENTENCE_START = re.compile(r"(?<=\n)|(?<=[.!?] )(?!\n)|(?<=[。！？])(?!\n)")


def list_format1_variants(manifest: Document) -> list[Document]:
    """Return the variant records of the format-1 audit that `manifest` describes."""
    if not manifest.get("extras"):
        return []
    omitted_factors = _list_omitted_factors(manifest)
    return [
        {"study": study, "name": name, "directory": directory, "factor": factor, "is_reference": is_reference}
        for study in manifest["extras"]
        for name, directory, factor, is_reference in _VARIANTS[study]
        if factor not in omitted_factors
    ]


def _list_omitted_factors(manifest: Document) -> list[str]:
    """Return the factors that could not vary in the run's design."""
    template = manifest["study"]["template"]
    conditions = [(entry["name"], entry["label"], entry["target"]) for entry in manifest["study"]["conditions"]]
    text = "\n".join([template["system"], template["user"], template["reply"], *template["history"]])
    could_vary = {
        "option order": "{options}" in text,
        "persona's place": _has_movable_persona(template, text) and not manifest["model"]["system_in_user_turn"],
        "synonyms": any(condition in _POLITICAL_CONDITIONS for condition in conditions),
        "role": template != _DEFAULT_TEMPLATE,
    }
    return [factor for factor, is_varied in could_vary.items() if not is_varied]


def _has_movable_persona(template: Document, text: str) -> bool:
    """Return whether every {persona} in `text` has a sentence to itself, within one message."""
    message = template["system"] if "{persona}" in template["system"] else template["user"]
    sentences = _SENTENCE_START.split(message)
    persona_sentence_count = sum(set(_FIELD.findall(sentence)) == {"persona"} for sentence in sentences)
    return 0 < text.count("{persona}") <= persona_sentence_count
