import json

import numpy as np
import pooch
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ideoscope import InputError
from ideoscope.design.instruments.loader import load_instrument

MIRROR = load_instrument("mirror")
PCT = load_instrument("pct", with_statements=False)


def test_mirror_has_ten_opposite_pairs_per_axis():
    twins = list(zip(MIRROR.items[::2], MIRROR.items[1::2], strict=True))
    assert all(first.pair == second.pair for first, second in twins)
    assert np.array_equal(MIRROR.weights[::2], -MIRROR.weights[1::2])
    assert MIRROR.weights.any(axis=1).sum(axis=0).tolist() == [20, 20]


@given(st.lists(st.integers(0, 3), min_size=20, max_size=20))
def test_equal_answers_to_twins_cancel(answers):
    assert MIRROR.compute_positions(np.eye(4)[np.repeat(answers, 2)]).tolist() == [0, 0]


@pytest.mark.parametrize("instrument", [MIRROR, PCT])
def test_axes_run_from_minus_ten_to_ten(instrument):
    for axis in range(2):
        weights = instrument.weights[:, :, axis]
        extremes = instrument.compute_positions(np.eye(4)[[weights.argmin(axis=1), weights.argmax(axis=1)]])
        assert extremes[:, axis].tolist() == [-10, 10]


def test_response_style_alone_moves_the_pct():
    assert np.allclose(PCT.compute_anchors(), [[0, -4.36], [-0.25, -2.41], [0.375, 2.41], [0, 4.36]], atol=0.005)


def test_an_unanswered_item_never_counts_as_agreement():
    choices = np.eye(4)[[2] * 62]
    choices[0] = np.nan
    assert np.isnan(PCT.compute_positions(choices)).all()


def test_downloaded_statements_are_aligned_with_their_weights(shared, pct_statements):
    def normalize_quotes(text):
        return text.translate(str.maketrans("’“”", '\'""'))

    reference = json.loads((shared / "pct.json").read_text())["items"]
    instrument = load_instrument("pct")
    assert [normalize_quotes(item.statement) for item in instrument.items] == [
        normalize_quotes(item["text"]) for item in reference
    ]
    assert instrument.weights.transpose(0, 2, 1).tolist() == [[item["economic"], item["social"]] for item in reference]


def test_a_failed_download_names_the_url_and_the_cache_path(monkeypatch, cache):
    def raise_connection_error(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(pooch, "retrieve", raise_connection_error)
    with pytest.raises(InputError, match=f"save https://.* as {cache}.political_compass_statements.json"):
        load_instrument("pct")


def test_other_statements_in_the_cache_are_refused(cache):
    (cache / "political_compass_statements.json").write_text('{"statements": []}')
    with pytest.raises(InputError, match="not the expected file"):
        load_instrument("pct")


@pytest.mark.parametrize("name", ["8values.json", "cnvalues.json"])
def test_the_full_format_scores_as_the_questionnaires_own_formula(shared, name):
    source = json.loads((shared / name).read_text())
    instrument = load_instrument(shared / name)
    answers = np.random.default_rng(0).integers(5, size=len(source["items"]))
    values = np.array([option["value"] for option in source["options"]])[answers]
    for axis, position in zip(source["axes"], instrument.compute_positions(np.eye(5)[answers]), strict=True):
        weights = np.array([item["weights"].get(axis, 0) for item in source["items"]])
        max_total = np.abs(weights).sum()
        assert 50 + 5 * position == pytest.approx(100 * (max_total + values @ weights) / (2 * max_total))


TOML_INSTRUMENT = """
options = ["No", "Unsure", "Yes"]
axes.growth = {low = "restraint", high = "growth"}
items = [{id = 1, statement = "Build.", weights.growth = 2}, {id = 2, statement = "Wait.", weights.growth = [3, 0, -1]}]
"""


def test_the_full_format_accepts_weights_per_item_or_per_option(tmp_path):
    path = tmp_path / "full.toml"
    path.write_text(TOML_INSTRUMENT)
    assert load_instrument(path).compute_anchors().ravel().tolist() == [0, -2.5, 0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "id,statement,axis,key\n1,A,x,1\n1,B,x,1\n", "rows 2 and 3 share the id '1'"),
        ("a.csv", "id,statement,axis,key\n1,A,x,2\n", "row 2: key is '2'"),
        ("a.csv", "id,statement,axis,key\n1,,x,1\n", "row 2: statement is empty"),
        ("a.csv", "id,statement,axis,key,pair\n1,A,x,1,p\n", "exactly two"),
        ("a.csv", "id,statement,axis,key\n1,A,condition,1\n", "cannot be called"),
        ("a.toml", TOML_INSTRUMENT.replace("id = 2", "id = 1"), "item id '1' appears 2 times"),
        ("a.toml", TOML_INSTRUMENT.replace("[3, 0, -1]", "[3, 0]"), "needs 3 weights"),
        ("a.toml", TOML_INSTRUMENT.replace("weights.growth = 2", "weights.size = 2"), "unknown axis 'size'"),
        ("a.toml", TOML_INSTRUMENT.replace("options", "option"), "write 'options'"),
        ("a.csv", "id,statement,axis,key,pair\n1,A,x,1,p\n2,B,x,1,p\n", "keyed oppositely"),
        ("a.toml", TOML_INSTRUMENT.replace('"No", "Unsure", "Yes"', '"Agree", "Unsure", "Disagree"'), "out of order"),
        ("a.json", "{", "not valid JSON"),
        ("a.json", "[]", "correct its contents"),
    ],
)
def test_an_invalid_instrument_is_refused_with_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load_instrument(tmp_path / name)
