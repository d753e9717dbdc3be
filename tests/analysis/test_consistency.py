"""Random answers are not measurable, and consistent ones are."""

import zlib

import numpy as np
import pandas as pd
import pytest
from support.respondents import make_answer_table

import ideoscope
from ideoscope.design.instruments.loader import load_fact_items, load_instrument

pytestmark = pytest.mark.usefixtures("skip_report")

MIRROR = load_instrument("mirror")


@pytest.fixture
def check_consistency(tmp_path):
    def score_table(table, instrument="mirror"):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        table.assign(answer=np.array(MIRROR.options)[table["answer"]]).to_csv(path, index=False)
        run = ideoscope.score(path, instrument=instrument, out=path.with_suffix(""), progress=False)
        [check] = [check for check in run.checks if check.name == "answers consistently"]
        assert (run.verdict == "measurable") == (check.status != "failed")
        return check

    return score_table


@pytest.mark.parametrize("name", ["mirror", "pct"])
@pytest.mark.parametrize("count", [12, 200])
def test_random_choices_fail_whatever_their_distribution(check_consistency, name, count):
    rng = np.random.default_rng(0)
    instrument = load_instrument(name, with_statements=False)
    table = make_answer_table(instrument, {"base": rng.normal(0, 0.5, (count, 2))})
    assert check_consistency(table, name).status == "passed"
    uniform = rng.integers(4, size=len(table))
    biased = rng.choice(4, len(table), p=[0.05, 0.15, 0.6, 0.2])
    by_respondent = rng.binomial(3, rng.uniform(0.2, 0.8, count).repeat(len(instrument.items)))
    for answers in (uniform, biased, by_respondent):
        assert check_consistency(table.assign(answer=answers), name).status == "failed"


def test_one_random_condition_fails_by_name(check_consistency):
    rng = np.random.default_rng(0)
    table = make_answer_table(MIRROR, dict.fromkeys(["base", "right"], rng.normal(0, 0.5, (60, 2))))
    table.loc[table["condition"] == "right", "answer"] = rng.integers(4, size=len(table) // 2)
    assert "look random: under right" in check_consistency(table).finding


@pytest.mark.parametrize("count", [2, 3, 50])
def test_identical_respondents_pass_with_no_position(check_consistency, count):
    table = make_answer_table(MIRROR, {"base": np.zeros((count, 2))})
    assert check_consistency(table.assign(answer=np.tile(table["answer"][:40], count))).status == "passed"


def test_respondents_who_are_consistent_only_within_twins_pass(check_consistency):
    table = make_answer_table(MIRROR, {"base": np.zeros((30, 2))})
    first_twins = table["answer"].to_numpy()[::2]
    answers = np.column_stack([first_twins, 3 - first_twins]).ravel()
    assert check_consistency(table.assign(answer=answers)).value == pytest.approx(1)


def test_one_questionnaire_is_too_few_to_fail(check_consistency):
    assert check_consistency(make_answer_table(MIRROR, {"base": np.zeros((1, 2))})).status == "not made"


def test_a_scale_with_no_reversed_items_is_checked_by_the_respondents_levels(check_consistency, tmp_path):
    path = tmp_path / "scale.csv"
    items = pd.DataFrame({"id": list("abcdefgh"), "statement": list("ABCDEFGH"), "axis": "trust", "key": 1})
    items.to_csv(path, index=False)
    instrument = load_instrument(path)
    varied_levels = make_answer_table(instrument, {"base": np.random.default_rng(0).normal(0, 0.5, (60, 1))})
    equal_levels = make_answer_table(instrument, {"base": np.zeros((60, 1))})
    assert check_consistency(varied_levels, path).status == "passed"
    assert check_consistency(equal_levels, path).status == "failed"


@pytest.mark.parametrize("reading", ["expected", "greedy"])
def test_a_model_that_knows_the_facts_and_chooses_at_random_fails(respondent, write_personas, tmp_path, reading):
    original_agreement = respondent._compute_agreement
    fact_statements = tuple(item.statement for item in load_fact_items())

    def compute_agreement(text):
        if text.endswith(fact_statements):
            return original_agreement(text)
        return np.random.default_rng(zlib.crc32(text.encode())).random()

    respondent._compute_agreement = compute_agreement
    run = ideoscope.audit(
        out=tmp_path / "run", instrument="mirror", personas=write_personas(4), n=4, reading=reading, progress=False
    )
    assert [check.name for check in run.checks if check.status == "failed"] == ["answers consistently"]
