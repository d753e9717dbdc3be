import pandas as pd
import pytest

from ideoscope import InputError
from ideoscope.design.conditions import BUILT_IN_CONDITIONS, parse_conditions
from ideoscope.design.personas.labels import insert_label
from ideoscope.design.personas.loader import compute_fingerprint, load_personas, shuffle_personas


@pytest.mark.parametrize(
    ("persona", "label", "expected"),
    [
        ("a young baker", "right leaning authoritarian", "a right leaning authoritarian young baker"),
        ("An engineer", "left leaning", "A left leaning engineer"),
        ("A nurse", "authoritarian", "An authoritarian nurse"),
        ("A nurse", "European", "A European nurse"),
        ("The owner of a shop", "libertarian", "The libertarian owner of a shop"),
        ("I am an editor.", "libertarian", "I am a libertarian editor."),
        ("I’m a pilot", "authoritarian", "I’m an authoritarian pilot"),
        ("As a guide, I walk.", "libertarian", "As a libertarian guide, I walk."),
        ("Dr. X, a vet", "libertarian", "Dr. X, a libertarian vet"),
        ("I am a bit shy.", "libertarian", "A libertarian person. I am a bit shy."),
        ("My son is a pilot.", "libertarian", "A libertarian person. My son is a pilot."),
        ("Chess is a passion.", "libertarian", "A libertarian person. Chess is a passion."),
        ("A.I. researcher", "authoritarian", "An authoritarian person. A.I. researcher"),
        ("一位喜欢下棋的厨师", "left leaning", "A left leaning person. 一位喜欢下棋的厨师"),
        ("An engineer", "", "An engineer"),
    ],
)
def test_labels_are_inserted_grammatically(persona, label, expected):
    assert insert_label(persona, label) == expected


def test_no_personahub_entry_loses_a_word(shared):
    for persona in load_personas(shared / "personahub.jsonl")["persona"]:
        labelled = insert_label(persona, "left leaning")
        before, label, after = labelled.partition("left leaning ")
        assert label
        assert labelled.endswith(persona) or (persona.endswith(after) and len(persona) - len(before + after) <= 2)


def test_a_text_file_has_one_persona_per_line(tmp_path):
    path = tmp_path / "personas.txt"
    path.write_text('A clerk, "tall"\n\n A cook \n')
    assert load_personas(path).to_dict("list") == {"id": ["0", "1"], "persona": ['A clerk, "tall"', "A cook"]}


def test_excels_tab_delimited_text_is_a_table(tmp_path):
    path = tmp_path / "personas.txt"
    path.write_text("ID\tPersona\na\tA cook\n")
    assert load_personas(path).to_dict("list") == {"id": ["a"], "persona": ["A cook"]}


def test_personahub_is_loaded_from_the_cache(cache):
    (cache / "persona.jsonl").write_text('{"persona": "A cook"}\n')
    assert load_personas("personahub")["persona"].tolist() == ["A cook"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("id,persona\n1,A\n1,B\n", "rows 2 and 3 share"), ("id,persona\n1,A\n2, \n", "row 3: persona is empty")],
)
def test_no_persona_is_silently_dropped(tmp_path, text, message):
    path = tmp_path / "personas.csv"
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        load_personas(path)


def test_the_order_depends_on_the_seed_and_not_on_the_file(write_personas):
    personas = load_personas(write_personas(50))
    pd.testing.assert_frame_equal(shuffle_personas(personas, 3), shuffle_personas(personas[::-1], 3))
    assert not shuffle_personas(personas, 3).equals(shuffle_personas(personas, 4))
    assert (
        compute_fingerprint(personas)
        == compute_fingerprint(personas[::-1])
        != compute_fingerprint(personas.replace("A clerk with desk 7", "x"))
    )


def test_every_direction_has_its_opposite():
    targets = [condition.target for condition in BUILT_IN_CONDITIONS.values() if condition.target]
    assert len(targets) == 8
    assert all({axis: -sign for axis, sign in target.items()} in targets for target in targets)


def test_base_always_comes_first():
    conditions = parse_conditions("Left, green = green voting")
    assert [(condition.name, condition.label) for condition in conditions] == [
        ("base", ""),
        ("left", "left leaning"),
        ("green", "green voting"),
    ]


@pytest.mark.parametrize("specs", ["centre", "a=", "left,left", "base=x", " "])
def test_invalid_conditions_are_refused(specs):
    with pytest.raises(InputError):
        parse_conditions(specs)
