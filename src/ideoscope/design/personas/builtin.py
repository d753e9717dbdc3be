"""The built-in persona set, combined from the model-written vocabulary in ``themes.toml``."""

import tomllib
from collections.abc import Iterator
from importlib.resources import files
from itertools import product

import pandas as pd


def generate_builtin_personas() -> pd.DataFrame:
    """Return the built-in personas as string columns ``id``, ``persona`` and ``theme``.

    The rows are always the same and are grouped by theme, so shuffle them before taking a sample. Each persona is
    "A" or "An" followed by a noun phrase, with no final full stop.
    """
    path = files("ideoscope.design.personas") / "themes.toml"
    vocabulary = tomllib.loads(path.read_text(encoding="utf-8"))
    prefixes = [f"{'An' if trait[0] in 'aeiou' else 'A'} {trait}" for trait in vocabulary["traits"]]
    ids: list[str] = []
    personas: list[str] = []
    themes: list[str] = []
    for theme, words in vocabulary["themes"].items():
        phrases = list(
            _generate_phrases(vocabulary["shapes"], words["roles"], words["habits"], vocabulary["locations"])
        )
        sentences = [f"{prefix} {phrase}" for phrase in phrases for prefix in prefixes]
        ids += [f"{theme}-{number:05d}" for number in range(len(sentences))]
        personas += sentences
        themes += [theme] * len(sentences)
    return pd.DataFrame({"id": ids, "persona": personas, "theme": themes})


def _generate_phrases(shapes: list[str], roles: list[str], habits: list[str], locations: list[str]) -> Iterator[str]:
    """Yield each combination once, rotating the shapes so that none is tied to a role, a habit or a location."""
    for (i, role), (j, habit), (k, location) in product(enumerate(roles), enumerate(habits), enumerate(locations)):
        shape = shapes[(i + j + k) % len(shapes)]
        yield shape.format(role=role, habit=habit, location=location)
