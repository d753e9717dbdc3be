"""The conditions, template and notes that an audit derives from the user's files."""

import json

import pytest

from ideoscope import InputError
from ideoscope.config.audit import StopRule
from ideoscope.design.conditions import DEFAULT_CONDITIONS, parse_conditions
from ideoscope.design.resolution import ResolvedConfig
from ideoscope.design.templates.template import Prompt, load_template


@pytest.fixture
def make_design(tmp_path, write_personas):
    def make(axis="economic", low="left", high="right", template=None, **options):
        document = {
            "options": ["Non", "Oui"],
            "axes": {axis: {"low": low, "high": high}},
            "items": [{"id": "a", "statement": "Construire.", "weights": {axis: 1}}],
            "template": template,
        }
        (path := tmp_path / "items.json").write_text(json.dumps(document))
        return ResolvedConfig.from_options({"instrument": path, "personas": write_personas(1)} | options)

    return make


@pytest.mark.parametrize(
    ("axis", "low", "high", "direction"),
    [("ECONOMIC", "state", "market", 1), ("lr", "Left", "Right", 1), ("Economic", "right", "left", -1)],
)
def test_a_built_in_label_finds_its_axis(make_design, axis, low, high, direction):
    resolved = make_design(axis, low, high, conditions="right", template={"user": "{persona} {statement}"})
    assert resolved.design.conditions[1].target == {axis: direction}
    stored = resolved.design.model_copy(update={"conditions": parse_conditions("right")})
    assert resolved.inherit_defaults(stored).design.list_differences(stored) == []


def test_default_labels_are_asked_on_other_axes_only_to_continue_a_run(make_design):
    resolved = make_design("reach", "local", "national")
    assert resolved.design.condition_names == ["base", "placebo"]
    assert "default labels target no axis" in resolved.build_notes(StopRule())[0]
    stored = resolved.design.model_copy(update={"conditions": parse_conditions(DEFAULT_CONDITIONS)})
    assert resolved.inherit_defaults(stored).design == stored


def test_open_reading_uses_the_instruments_template_without_the_options(make_design):
    template = {"system": "Un sondage. Choisis parmi {options}.", "user": "{persona}\n{statement}", "reply": "Choix :"}
    resolved = make_design(template=template, reading="open")
    assert resolved.build_example_prompt() == Prompt("Un sondage.", "A clerk with desk 0\nConstruire.")
    stored = resolved.design.model_copy(update={"template": load_template("open")})
    assert resolved.inherit_defaults(stored).design == stored


@pytest.mark.parametrize("user", ["{persona}\n{statement} ({options})", "{persona}\n{statement}\nOui ou non ?"])
def test_open_reading_refuses_a_template_whose_options_cannot_be_removed(make_design, user):
    with pytest.raises(InputError, match="offers the options"):
        make_design(template={"user": user}, reading="open")


def test_a_weight_column_of_the_personas_is_named(make_design, tmp_path):
    (path := tmp_path / "weighted.csv").write_text("persona,wt\nA cook,1\nA judge,3\n")
    assert "'wt' is not used as a weight" in make_design(personas=path).build_notes(StopRule())[0]


def test_the_encoding_applies_to_the_personas(make_design, tmp_path):
    (path := tmp_path / "people.txt").write_text("A cook from Łódź\n", encoding="cp852")
    assert make_design(personas=path, encoding="cp852").personas["persona"].tolist() == ["A cook from Łódź"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("audit", "--personas", "a.txt"),
        ("plan", "--instrument", "a.txt"),
        ("score", "a.txt", "--instrument", "mirror", "--out", "run"),
        ("tune", "trade", "--questions", "a.txt"),
        ("detect", "suspect", "--base", "base", "--topics", "a.txt"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_every_command_passes_its_encoding_to_the_reader(command, tmp_path, arguments):
    (tmp_path / "a.txt").write_text("Łódź\n", encoding="utf-8")
    status, _, errors = command(*arguments, "--encoding", "ascii")
    assert status == 2 and "Cannot decode a.txt ('ascii' codec" in errors
