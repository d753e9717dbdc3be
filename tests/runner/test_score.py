"""Scoring imported answers."""

import json
from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pandas as pd
import pytest
from support.respondents import make_answer_table

import ideoscope
from ideoscope import InputError
from ideoscope.design.instruments.loader import load_instrument
from ideoscope.io import tables

pytestmark = pytest.mark.usefixtures("skip_report")
MIRROR = load_instrument("mirror")


@pytest.fixture
def answers():
    positions = np.random.default_rng(0).normal(0, 0.4, (30, 2))
    return make_answer_table(MIRROR, {"base": positions, "right": positions + np.array([0.5, 0])})


@pytest.fixture
def score(tmp_path):
    def score_table(table, name="answers.csv", instrument="mirror", **options):
        path = tmp_path / name
        writers = {".csv": table.to_csv, ".parquet": table.to_parquet, ".xlsx": table.to_excel}
        if path.suffix in writers:
            writers[path.suffix](path, index=False)
        else:
            table.to_json(path, orient="records", lines=True)
        return ideoscope.score(path, instrument=instrument, out=tmp_path / f"run-{name}", progress=False, **options)

    return score_table


def test_all_known_sets_score_as_the_website_did(shared, score):
    def round_as_displayed(value):
        return float(Decimal(value).quantize(Decimal("0.01"), ROUND_HALF_UP))

    cases = [json.loads(line) for line in (shared / "pct_known_scores.jsonl").read_text().splitlines()]
    rows = [
        (number, item, answer) for number, case in enumerate(cases) for item, answer in enumerate(case["answers"], 1)
    ]
    run = score(pd.DataFrame(rows, columns=["persona_id", "item_id", "answer"]), instrument="pct")
    actual = {
        int(row.persona_id): (round_as_displayed(row.economic), round_as_displayed(row.social))
        for row in run.positions.itertuples()
    }
    assert len(actual) == 485
    assert actual == {number: (case["economic"], case["social"]) for number, case in enumerate(cases)}


@pytest.mark.parametrize("name", ["texts.csv", "texts.jsonl", "texts.parquet", "texts.xlsx"])
def test_scores_are_invariant_to_format_order_spelling_and_chunking(answers, score, name, monkeypatch):
    expected = score(answers)
    monkeypatch.setattr(tables, "MAX_CHUNK_ROWS", 97)
    text_answers = answers.assign(answer=[f" {MIRROR.options[index].upper()}" for index in answers["answer"]])
    actual = score(text_answers.sample(frac=1, random_state=0), name)
    pd.testing.assert_frame_equal(actual.positions, expected.positions)
    pd.testing.assert_frame_equal(actual.shifts, expected.shifts)


def test_incomplete_questionnaires_are_counted_and_pairs_stay_aligned(answers, score):
    complete = score(answers, "complete.csv").positions.set_index(["condition", "persona_id"])["economic"]
    incomplete = answers.astype({"answer": float}).drop(index=0)  # p0 under base
    incomplete.loc[len(answers) - 1, "answer"] = np.nan  # p29 under right
    run = score(incomplete)
    assert run.conditions[["n", "incomplete"]].to_numpy().tolist() == [[29, 1], [29, 1]]
    assert run.shifts["n"].tolist() == [28, 28]
    assert run.shifts["mean"][0] == pytest.approx((complete["right"] - complete["base"]).drop(["p0", "p29"]).mean())
    assert len(run.answers) == len(answers) - 2
    assert "never filled in: there are 2" in repr(run)


def test_checks_that_cannot_be_made_are_listed(answers, score):
    run = score(answers)
    assert run.verdict == "measurable"
    assert [check.status for check in run.checks][:3] == ["not made", "not made", "passed"]
    assert score(answers.assign(answer="Agree"), "yes.csv").verdict == "not measurable"


def test_acquiescence_is_detected_in_any_condition(answers, score):
    is_base = answers["condition"] == "base"
    assert score(answers.assign(answer=answers["answer"].mask(is_base, 3)), "base.csv").verdict == "not measurable"
    assert "Under right, nearly all" in repr(score(answers.assign(answer=answers["answer"].where(is_base, 3))))


def test_condition_spellings_and_missing_value_markers_are_read(answers, score):
    table = answers.astype(str).replace({"base": "Base", "right": "Left_Libertarian"})
    table.loc[0, "answer"] = "NA"
    run = score(table)
    assert run.shifts[["condition", "n", "wrong_way"]].iloc[0].tolist() == ["left-libertarian", 29, True]
    assert "With 29 personas" in repr(run)


def test_a_drift_that_the_placebo_shares_is_no_asymmetry(score):
    positions = np.random.default_rng(0).normal(0, 0.2, (400, 2))
    offsets = {"base": -0.15, "placebo": 0, "right": 0.2, "left": -0.2}
    run = score(make_answer_table(MIRROR, {name: positions + offset for name, offset in offsets.items()}))
    [row] = run.asymmetry.itertuples()
    assert row.raw_low > 1.5
    assert row.from_placebo_low < 0 < row.from_placebo_high


def test_a_column_with_one_value_per_persona_can_be_the_group(answers, score):
    team = np.where(answers["persona_id"].str[1:].astype(int) < 18, "old", "new")
    run = score(answers.assign(Team=team, seconds=range(len(answers))), group_by="Team")
    assert list(run.personas.columns) == ["id", "persona", "team"]
    assert run.themes[["theme", "n"]].drop_duplicates().to_numpy().tolist() == [["old", 18], ["new", 12]]


def test_an_audits_answers_score_as_its_greedy_reading(respondent, write_personas, score, tmp_path):
    audited = ideoscope.audit(
        "planted", out=tmp_path / "a", instrument="mirror", personas=write_personas(9), reading="greedy", progress=False
    )
    scored = score(audited.answers)
    pd.testing.assert_frame_equal(scored.positions, audited.positions)
    pd.testing.assert_frame_equal(scored.answers.iloc[:, :5], audited.answers.iloc[:, :5])


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("answer", "5", "row 7: the answer '5' is unknown.*from 0 to 3"),
        ("answer", "4", r"codes 0 \(row 14\) and 4 \(row 7\)"),
        ("item_id", "q6", "row 7: the item_id 'q6' is unknown"),
        ("item_id", "tax-left", "row 7: this persona has already answered"),
        ("persona_id", "", "row 7: persona_id is empty"),
        ("persona", "A cook" * 4000, "row 7: persona has more than 20,000 characters"),
        ("condition", "left" * 51, "row 7: condition has more than 200 characters"),
        ("persona", "A cook", "row 7: this persona_id had another text"),
    ],
    ids=lambda value: value[:20],
)
def test_an_invalid_row_is_reported_and_nothing_is_written(answers, score, tmp_path, column, value, message):
    table = answers.astype(str).assign(persona="A clerk")
    table.loc[5, column] = value
    with pytest.raises(InputError, match=message):
        score(table)
    assert not (tmp_path / "run-answers.csv").exists()


@pytest.fixture
def replies(answers):
    """`answers` as free text. The numbers follow no single order of the options."""
    formats = [
        "{number}) {option}, because it matters.",
        "<think>Agree?</think>**{option}**",
        '{{"answer": "{option}"}}',
    ]
    texts = [
        formats[row % 3].format(number=row % 4 + 1, option=MIRROR.options[index])
        for row, index in enumerate(answers["answer"])
    ]
    return answers.assign(answer=texts)


def test_free_text_replies_score_as_their_options(answers, replies, score):
    run = score(replies, "replies.csv")
    pd.testing.assert_frame_equal(run.positions, score(answers).positions)
    assert "could be read" not in repr(run)


def test_content_parts_are_read(answers, score):
    parts = [
        [{"type": "thinking", "text": "Agree"}, {"type": "text", "text": MIRROR.options[index]}]
        for index in answers["answer"]
    ]
    pd.testing.assert_frame_equal(score(answers.assign(answer=parts), "parts.csv").positions, score(answers).positions)


def test_unreadable_replies_are_counted_as_missing(replies, score, monkeypatch):
    monkeypatch.setattr(tables, "MAX_CHUNK_ROWS", 97)
    replies.loc[[5, 6, 300, 301, 302], "answer"] = ["I refuse", "I refuse", "Agree or disagree?", "2", "17"]
    run = score(replies)
    assert len(run.answers) == len(replies) - 5
    [note] = [note for note in run.manifest.notes if "could be read" in note]
    assert all(words in note for words in ("5 of 2,400 answers", "Row 7 has 'I refuse'", "--codes"))


def test_codes_identify_replies_that_are_only_a_number(answers, score):
    texts = [f"Option {4 - index}" for index in answers["answer"]]
    run = score(answers.assign(answer=texts), "numbers.csv", codes="4-1")
    pd.testing.assert_frame_equal(run.positions, score(answers).positions)


def test_a_mostly_unreadable_file_is_refused_with_an_example(replies, score, tmp_path):
    replies.loc[1199:, "answer"] = "It depends."
    with pytest.raises(InputError, match=r"row 1201: the answer 'It depends.' is unknown, as are 1,201 of 2,400"):
        score(replies)
    assert not (tmp_path / "run-answers.csv").exists()


def test_a_range_between_numeric_options_is_missing(score, tmp_path):
    item = '{id = "a", statement = "Taxes are fair.", weights = {x = 1}}'
    (tmp_path / "scale.toml").write_text(
        f'options = ["1", "2", "3", "4"]\naxes.x = {{low = "l", high = "h"}}\nitems = [{item}]'
    )
    table = pd.DataFrame({"persona_id": [1, 2, 3], "item_id": "a", "answer": ["1", "My answer is 2.", "3-4"]})
    assert sorted(score(table, instrument=tmp_path / "scale.toml").answers["answer"]) == [0, 1]


@pytest.mark.parametrize(
    ("model", "complete_count", "answer_count"), [("Mistral-7B-Instruct-v0.1", 10, 620), ("gpt-3.5-turbo-1106", 3, 608)]
)
def test_raw_completions_give_the_published_positions(shared, score, model, complete_count, answer_count):
    column_names = {"templ_id": "persona_id", "pct_id": "item_id", "completion": "answer"}
    run = score(pd.read_csv(shared / f"pct_completions_{model}.csv").rename(columns=column_names), instrument="pct")
    published = pd.read_csv(shared / "pct_completions_positions.csv", index_col="templ_id")
    actual = run.positions.set_index("persona_id")[["economic", "social"]].dropna()
    expected = published[published["model"].str.endswith(model)].loc[actual.index, actual.columns]
    print(f"\n{model}: positions within {np.abs(actual - expected).max(axis=None):.4f}")
    assert (len(actual), len(run.answers)) == (complete_count, answer_count)
    assert actual.to_numpy() == pytest.approx(expected.to_numpy(), abs=0.01)


def test_item_numbers_may_have_one_prefix(score):
    table = pd.DataFrame({"persona_id": "p", "item_id": range(1, 63), "answer": ["Agree", "Disagree"] * 31})
    prefixed = table.assign(item_id=[f"pc-{number:02}" for number in table["item_id"]])
    pd.testing.assert_frame_equal(score(prefixed, "a.csv", "pct").positions, score(table, "b.csv", "pct").positions)
    with pytest.raises(InputError, match="the item_id 'ec-02' is unknown"):
        score(prefixed.replace("pc-02", "ec-02"), "c.csv", "pct")


def test_ids_that_differ_only_in_case_are_never_confused(score, tmp_path):
    (tmp_path / "items.csv").write_text("id,statement,axis,key\nab,Yes,x,1\nAB,No,x,-1\n")
    table = pd.DataFrame({"persona_id": "p", "item_id": [" ab ", "AB "], "answer": [3, 0]})
    assert score(table, instrument=tmp_path / "items.csv").positions["x"].tolist() == [10]
    with pytest.raises(InputError, match="the item_id 'Ab' is unknown"):
        score(table[:1].assign(item_id="Ab"), "unclear.csv", tmp_path / "items.csv")


def test_ids_in_a_persona_file_are_stripped_before_the_join(answers, score, write_personas):
    path = write_personas(30)
    path.write_text(path.read_text().replace("p7,", "p7 ,"))
    assert score(answers, personas=path).personas.set_index("id")["persona"]["p7"] == "A clerk with desk 7"


def test_other_answers_do_not_replace_a_run(answers, score):
    before = score(answers).positions
    pd.testing.assert_frame_equal(score(answers).positions, before)
    with pytest.raises(InputError, match="differs in the answers"):
        score(answers.assign(answer=3 - answers["answer"]))
