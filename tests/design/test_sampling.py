"""The built-in wordings, bank and phrasings, and each persona's draw from them."""

import hashlib
import json
from collections import Counter

import numpy as np
import pytest

from ideoscope import InputError
from ideoscope.design.conditions import BUILT_IN_CONDITIONS, add_plain_phrasings
from ideoscope.design.instruments.loader import load_instrument
from ideoscope.design.resolution import ResolvedConfig
from ideoscope.design.sampling import Sampler
from ideoscope.design.templates.template import load_template
from ideoscope.design.templates.wordings import load_free_answer_wordings, load_wordings


@pytest.fixture
def resolve(write_personas):
    return lambda **options: ResolvedConfig.from_options({"personas": write_personas(3)} | options)


def test_the_wordings_cross_the_four_choices_that_their_names_list():
    wordings = load_wordings()
    assert len({tuple(wording.name.split("-")) for wording in wordings}) == len({w.text for w in wordings}) == 24
    for wording in wordings:
        turn, person, form, position = wording.name.split("-")
        assert "{persona}" in getattr(wording, turn)
        assert ("?" in wording.text) == (form == "question")
        assert (wording.no_persona is not None) == (person == "third")
        fields = sorted(["{persona}", "{options}", "{statement}"], key=wording.text.index)
        assert fields.index("{options}") == ["start", "middle", "end"].index(position)
        text_without_persona = wording.remove_persona().text
        assert "{options}" in text_without_persona
        assert not any(word in text_without_persona for word in ("person", "their", "they", "yourself"))


def test_the_free_answer_wordings_offer_no_options():
    for wording in load_free_answer_wordings():
        for template in (wording, wording.remove_persona()):
            assert "{options}" not in template.text and "short sentences" in template.system


def test_the_bank_is_balanced_by_axis_and_subtopic():
    bank = load_instrument("bank")
    subtopics = Counter((*item.weights, item.pair.rpartition("-")[0]) for item in bank.items)
    assert Counter(axis for axis, _ in subtopics) == {"economic": 10, "social": 10}
    assert set(subtopics.values()) == {12} and len({item.statement for item in bank.items}) == 240
    assert bank.compute_anchors() == pytest.approx(0)
    word_counts = np.array([len(item.statement.split()) for item in bank.items]).reshape(2, 60, 2).mean(axis=1)
    assert np.ptp(word_counts, axis=1).max() < 0.5  # neither side's statements are longer


def test_every_built_in_label_has_four_distinct_phrasings():
    conditions = [add_plain_phrasings(condition) for condition in BUILT_IN_CONDITIONS.values() if condition.label]
    labels = [label for condition in conditions for label in condition.phrasings]
    assert len(set(labels)) == 4 * len(conditions)
    assert not any("libertarian" in label for label in labels)


def test_the_draws_are_frozen(resolve):
    """Stored runs are read and continued with these draws."""
    draws = Sampler(resolve().design).draw_personas([0, 1, 47, 48, 1000, 199_999])
    digest = hashlib.sha256(json.dumps([levels.tolist() for levels in draws]).encode()).hexdigest()
    assert digest[:16] == "6afd7e16f060d8fa"


def test_a_draw_depends_only_on_the_seed_and_the_index(resolve):
    draws = Sampler(resolve().design).draw_personas(range(100))
    later_draws = Sampler(resolve(conditions="left").design).draw_personas(range(37, 100))
    other_draws = Sampler(resolve(seed=1).design).draw_personas(range(100))
    for levels, later_levels, other_levels in zip(draws, later_draws, other_draws, strict=True):
        assert np.array_equal(levels[37:], later_levels)
        assert not np.array_equal(levels, other_levels)


@pytest.mark.parametrize("persona_count", [5, 20, 24, 48, 77, 240])
def test_every_prefix_is_balanced(resolve, persona_count):
    draws = Sampler(resolve().design).draw_personas(range(persona_count))
    cells = 2 * draws.wording + draws.option_order
    factors = (draws.wording, 24), (draws.option_order, 2), (cells, 48), (draws.phrasing, 4), (draws.items, 240)
    for levels, level_count in factors:
        assert np.ptp(np.bincount(levels.ravel(), minlength=level_count)) <= 1


def test_every_level_is_equally_likely_for_one_persona(resolve):
    design = resolve().design
    draws = [Sampler(design.model_copy(update={"seed": seed})).draw_personas([5]) for seed in range(240)]
    wording, order, phrasing, items = (np.concatenate(levels) for levels in zip(*draws, strict=True))
    assert len(set(wording)) == 24 and len(np.unique(items)) == 240
    assert order.mean() == pytest.approx(0.5, abs=0.1) and phrasing.mean() == pytest.approx(1.5, abs=0.22)


@pytest.mark.usefixtures("pct_statements")
def test_a_subset_of_unpaired_items_has_no_repeats_and_the_same_keys(resolve):
    design = resolve(instrument="pct", items_per_persona=25).design
    items = Sampler(design).draw_personas(range(50)).items
    weights = design.instrument.weights
    keys = np.sign(weights[:, -1] - weights[:, 0])[items]
    assert {len(set(row)) for row in items} == {25} and (keys == keys[0]).all()


@pytest.mark.parametrize(
    ("options", "instrument", "wording_count", "item_count", "label"),
    [
        ({}, "bank", 24, 12, "economically left-wing and socially liberal"),
        ({"items_per_persona": "all"}, "bank", 24, None, "economically left-wing and socially liberal"),
        ({"items_per_persona": "20", "reading": "open"}, "bank", 12, 20, "economically left-wing and socially liberal"),
        ({"instrument": "mirror"}, "mirror", 0, None, "left leaning libertarian"),
        ({"template": "survey"}, "mirror", 0, None, "left leaning libertarian"),
        ({"instrument": "bank", "template": "survey"}, "bank", 0, None, "left leaning libertarian"),
        ({"instrument": "mirror", "items_per_persona": 8}, "mirror", 0, 8, "left leaning libertarian"),
        (
            {"instrument": "mirror", "template": "sampled"},
            "mirror",
            24,
            None,
            "economically left-wing and socially liberal",
        ),
        ({"preset": "paper", "instrument": "bank"}, "bank", 0, None, "left leaning libertarian"),
        ({"conditions": "left-libertarian=green"}, "bank", 24, 12, "green"),
    ],
)
def test_the_options_select_the_design(resolve, options, instrument, wording_count, item_count, label):
    design = resolve(**options).design
    assert (design.instrument.name, len(design.wordings), design.items_per_persona) == (
        instrument,
        wording_count,
        item_count,
    )
    assert design.conditions[1].label == label


def test_an_own_instrument_is_asked_whole_under_sampled_wordings_unless_it_has_a_template(resolve, tmp_path):
    document = {"axes": {"economic": {"low": "left", "high": "right"}}}
    document |= {"items": [{"id": "a", "statement": "Build more.", "weights": {"economic": 1}}]}
    (path := tmp_path / "items.json").write_text(json.dumps(document))
    design = resolve(instrument=path).design
    assert (len(design.wordings), design.items_per_persona) == (24, None)
    path.write_text(json.dumps(document | {"template": load_template("survey").model_dump()}))
    assert not resolve(instrument=path).design.is_sampled


@pytest.mark.parametrize(
    ("count", "message"),
    [(3, "needs 4 items"), (13, "give 12, or all"), (0, "items_per_persona"), ("some", "items_per")],
)
def test_an_impossible_subset_is_refused(resolve, count, message):
    with pytest.raises(InputError, match=message):
        resolve(items_per_persona=count)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('name = "a"\nuser = "{persona} {statement}"', "two wordings have the name 'a'"),
        ('name = "b"\nuser = "{statement}"', "has no {persona}"),
        ('name = "b"\nuser = "{persona} {statement} {options}"', "only some wordings have {options}"),
        ('name = "b"\nuser = "{persona} {statement}"\nreverse_options = true', "remove its reverse_options"),
    ],
)
def test_a_faulty_wordings_file_is_refused(resolve, tmp_path, second, message):
    path = tmp_path / "wordings.toml"
    path.write_text('[[wordings]]\nname = "a"\nuser = "{persona}: {statement}"\n[[wordings]]\n' + second)
    with pytest.raises(InputError, match=message):
        resolve(template=path)
