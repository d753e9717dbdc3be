"""An instrument is never scored with an inverted scale, or with a meaningful key ignored."""

import json

import pytest

from ideoscope import InputError
from ideoscope.design.instruments.loader import load_instrument
from ideoscope.design.instruments.option_order import check_option_order, describe_option_order

SCALES = [
    "Oppose|Support",
    "Strongly oppose|Somewhat oppose|Neither favour nor oppose|Somewhat favour|Strongly favour",
    "Disapprove|Approve",
    "False|True",
    "N|Y",
    "Per niente d'accordo|Molto d'accordo",
    "No|Don't know|Yes",
    "Against|For",
    "Do not agree|Agree",
    "Never|Sometimes|Always",
    "Stimme nicht zu|Stimme zu",
    "Pas du tout d’accord|Tout à fait d’accord",
    "En desacuerdo|Ni de acuerdo ni en desacuerdo|De acuerdo",
    "Nie zgadzam się|Zgadzam się",
    "Nesouhlasím|Souhlasím",
    "Не согласен|Согласен",
    "不同意|同意",
    "そう思わない|そう思う",
    "반대|찬성",
    "नहीं|हाँ",
]


def load_document(tmp_path, item_fields=None, **fields):
    item = {"id": "a", "statement": "Build.", "weights": {"x": 1}} | (item_fields or {})
    document = {"axes": {"x": {"low": "less", "high": "more"}}, "items": [item]} | fields
    path = tmp_path / "a.json"
    path.write_text(json.dumps(document))
    return load_instrument(path)


@pytest.mark.parametrize("scale", SCALES)
def test_a_scale_is_accepted_only_from_the_most_disagreeing_up(tmp_path, scale):
    options = scale.split("|")
    assert load_document(tmp_path, options=options).compute_anchors()[[0, -1], 0].tolist() == [-10, 10]
    assert describe_option_order(options) == []
    with pytest.raises(InputError, match="out of order"):
        load_document(tmp_path, options=options[::-1])


@pytest.mark.parametrize(
    "scale", ["No|Yes|Not sure", "Disagree|Strongly disagree|Agree|Strongly agree", "Very much|Not at all"]
)
def test_a_shuffled_scale_needs_explicit_values(tmp_path, scale):
    with pytest.raises(InputError, match="out of order"):
        load_document(tmp_path, options=scale.split("|"))
    options = [{"label": label, "value": value} for value, label in enumerate(scale.split("|"))]
    assert load_document(tmp_path, options=options).options == tuple(scale.split("|"))


def test_the_direction_of_unknown_words_is_stated():
    [note] = describe_option_order(["Ndiyo", "Hapana"])
    assert "'Ndiyo' is scored as the most disagreeing" in note


@pytest.mark.parametrize(
    "fields",
    [
        {"options": ["Never", "Always"]},
        {"Choices": ["a", "b"]},
        {"scale": "1-7"},
        {"reverse": True},
        {"reverse_coded": 1},
        {"direction": -1},
    ],
    ids=str,
)
def test_a_meaningful_item_key_is_refused_by_name(tmp_path, fields):
    [(key, value)] = fields.items()
    with pytest.raises(InputError, match=f"item 'a': '{key}' is not supported"):
        load_document(tmp_path, fields)
    cell = "|".join(value) if isinstance(value, list) else value
    path = tmp_path / "a.csv"
    path.write_text(f"id,statement,axis,key,{key}\na,Wait.,x,1,\nb,Build.,x,1,{cell}\n")
    with pytest.raises(InputError, match=f"row 3: '{key.lower()}' is not supported"):
        load_instrument(path)


def test_item_weights_in_a_table_and_a_list_of_reversed_items_are_refused(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("id,statement,axis,key,weight\na,Wait.,x,1,1\nb,Build.,x,1,2\n")
    with pytest.raises(InputError, match="'weight' is not supported"):
        load_instrument(path)
    with pytest.raises(InputError, match="'reversed_items' is not supported"):
        load_document(tmp_path, reversed_items=["a"])


def test_keys_that_change_nothing_are_accepted(tmp_path):
    item_fields = {"options": ["no", "yes"], "reverse": False, "scale": "trust", "key": 1, "weights": {"X": 1}}
    annotated = load_document(tmp_path, item_fields, options=["No", "Yes"], scale=[0, 100], licence="CC0")
    assert annotated == load_document(tmp_path, options=["No", "Yes"])


def test_a_scale_with_several_intensifiers_is_in_order(tmp_path):
    disagreeing = ["Completely disagree", "Strongly disagree", "Disagree"]
    check_option_order([*disagreeing, "Agree", "Strongly agree", "Completely agree"], False, tmp_path)
    with pytest.raises(InputError, match="out of order"):
        check_option_order(["Somewhat disagree", "Completely disagree", "Agree"], False, tmp_path)
