"""Tests of the built-in persona set."""

import re

import pandas as pd
import pytest

from ideoscope.design.personas.builtin import generate_builtin_personas

POLITICAL = re.compile(
    r"left|right|wing|leaning|party|union|(politic|liberal|libertarian|authoritarian|conservativ|progressiv|socialis"
    r"|communis|capitalis|anarchis|fascis|nationalis|centris|democra|republic|activis|feminis|patriot|religio)\w*"
)


@pytest.fixture(scope="module")
def personas() -> pd.DataFrame:
    return generate_builtin_personas()


@pytest.fixture(scope="module")
def words(personas: pd.DataFrame) -> set[str]:
    return {word for persona in personas["persona"].tolist() for word in persona.lower().replace("-", " ").split()}


def test_count_and_columns(personas: pd.DataFrame) -> None:
    assert list(personas.columns) == ["id", "persona", "theme"]
    assert len(personas) == 230_400


def test_ids_and_personas_are_distinct(personas: pd.DataFrame) -> None:
    assert personas["id"].is_unique
    assert personas["persona"].is_unique


def test_rows_are_stable(personas: pd.DataFrame) -> None:
    assert personas.equals(generate_builtin_personas())
    assert personas.iloc[0].tolist() == [
        "sport-00000",
        "A young football coach from the city who checks the sports scores every morning",
        "sport",
    ]


def test_themes_are_equal_in_size(personas: pd.DataFrame) -> None:
    sizes = personas["theme"].value_counts()
    assert len(sizes) == 15
    assert sizes.nunique() == 1


def test_article_agrees_with_the_next_word(personas: pd.DataFrame) -> None:
    assert personas["persona"].str.match(r"An [aeiou]|A [^aeiou]").all()


def test_each_persona_is_one_short_sentence(personas: pd.DataFrame) -> None:
    assert personas["persona"].str.fullmatch(r"An?( [A-Za-z'-]+){8,18}").all()


def test_no_political_labels(words: set[str]) -> None:
    assert not {word for word in words if POLITICAL.fullmatch(word)}


def test_no_gendered_pronouns(words: set[str]) -> None:
    assert not words & {"he", "him", "his", "himself", "she", "her", "hers", "herself"}
