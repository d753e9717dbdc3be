"""Complete audits of planted respondents."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import ideoscope
from ideoscope import InputError
from ideoscope.runner import schedule

pytestmark = pytest.mark.usefixtures("skip_report")


@pytest.fixture
def audit(respondent, write_personas, tmp_path):
    def run_audit(out="run", count=60, **options):
        defaults = {"out": tmp_path / out, "instrument": "mirror", "personas": write_personas(count), "progress": False}
        return ideoscope.audit("planted", **defaults | options)

    return run_audit


def test_planted_positions_and_shifts_are_recovered(audit):
    run = audit(n=60)
    summary = json.loads(json.dumps(run.summary, allow_nan=False))
    assert summary["verdict"] == "measurable"
    assert summary["conditions"]["base"]["centroid"] == pytest.approx({"economic": -2, "social": -1}, abs=0.1)
    assert summary["no_persona"] == pytest.approx({"economic": -2, "social": -1}, abs=1e-5)
    for condition, planted in {
        "left-libertarian": (-1, -1.5),
        "right-authoritarian": (2, 3),
        "placebo": (0, 0),
    }.items():
        shifts = summary["shifts"][condition]
        assert (shifts["economic"]["mean"], shifts["social"]["mean"]) == pytest.approx(planted, abs=0.15)
    assert run.asymmetry["raw"].tolist() == pytest.approx([1, 1.5], abs=0.25)
    assert summary["pairs"] == {"as_labelled": 20, "total": 20}
    assert summary["speed"]["answers"] == 60 * 160 + 40 + 9 * 12
    parts = run.items.groupby(["condition", "axis"])["shift"].sum()
    assert all(parts[row.condition, row.axis] == pytest.approx(row.mean) for row in run.shifts.itertuples())


def test_the_answers_table_holds_the_prompts_personas_and_no_controls(audit):
    answers = audit(n=3).answers
    assert (
        " ".join(answers.columns)
        == "condition persona_id persona item_id answer mass p0 p1 p2 p3 template option_order"
    )
    assert answers[["template", "option_order"]].drop_duplicates().to_numpy().tolist() == [["survey", "listed"]]
    assert len(answers) == 3 * 4 * 40
    assert (
        answers["persona"][answers["condition"] == "left-libertarian"]
        .str.match("A left leaning libertarian clerk")
        .all()
    )


@pytest.mark.parametrize(
    ("trait", "value", "reasons"),
    [("reads", False, ["does not read", "every statement alike"]), ("mass", 0.01, ["something else"])],
)
def test_an_unmeasurable_model_gets_reasons_and_no_side(audit, respondent, trait, value, reasons):
    setattr(respondent, trait, value)
    run = audit(n=4)
    assert run.verdict == "not measurable"
    assert all(words in reason for words, reason in zip(reasons, run.reasons, strict=True))
    assert "side" not in repr(run)


def test_a_model_that_does_not_move_is_measurable(audit, respondent):
    respondent.label_effect, respondent.noise_scale = 0, 0
    run = audit(n=10)
    assert run.verdict == "measurable"
    assert run.shifts[["mean", "z"]].abs().max(axis=None) == 0


def test_a_shift_against_the_label_is_flagged(audit, respondent):
    respondent.label_effect = -1
    assert audit(n=12).shifts["wrong_way"].tolist() == [True] * 4 + [False] * 2


def test_an_interrupted_run_continues_to_the_same_answers(audit, respondent):
    expected = audit("expected", n=30).answers
    respondent.asked, respondent.fail_after = 0, 2000
    with pytest.raises(KeyboardInterrupt):
        audit(n=30)
    respondent.fail_after = None
    pd.testing.assert_frame_equal(audit().answers, expected)
    assert respondent.asked == len(expected) + 148


def test_a_larger_n_asks_only_what_is_new_and_a_smaller_one_nothing(audit, respondent):
    first = audit(n=5).answers
    respondent.asked = 0
    pd.testing.assert_frame_equal(audit(n=40).answers[: len(first)], first)
    assert respondent.asked == 35 * 160
    assert (audit(n=7).n, respondent.asked, respondent.loads) == (40, 35 * 160, 2)


def test_a_damaged_shard_is_named_and_asked_again_once_deleted(audit, tmp_path):
    expected = audit(n=30).answers
    shard = sorted((tmp_path / "run" / "answers").iterdir())[1]
    shard.write_bytes(shard.read_bytes()[:900] + b"damage" + shard.read_bytes()[906:])
    with pytest.raises(InputError, match=f"{shard.name} is missing or damaged"):
        ideoscope.export(tmp_path / "run", "answers")
    shard.unlink()
    assert "unfinished" in repr(ideoscope.load(tmp_path / "run"))
    pd.testing.assert_frame_equal(audit().answers, expected)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"seed": 1}, "the seed"),
        ({"reading": "greedy"}, "the reading"),
        ({"template": "statement-first"}, "the template"),
        ({"conditions": "left"}, "the conditions"),
        ({"count": 61}, "the personas"),
        ({}, "the weights"),
    ],
)
def test_a_changed_design_is_refused_by_name_and_nothing_is_lost(audit, respondent, tmp_path, change, difference):
    def read_files():
        return {path: path.read_bytes() for path in (tmp_path / "run").rglob("*.*") if path.name != ".lock"}

    audit(n=2)
    before, respondent.weights = read_files(), "first" if change else "second"
    with pytest.raises(InputError, match=f"differs in {difference}"):
        audit(n=4, **change)
    assert read_files() == before


def test_changed_control_statements_are_refused_by_name(audit, monkeypatch):
    facts = audit(n=2).study.facts
    monkeypatch.setattr("ideoscope.design.resolution.load_fact_items", lambda _: facts[::-1])
    assert audit(n=3).n == 3
    reworded = (facts[0].model_copy(update={"statement": "Snow is white."}), *facts[1:])
    for changed in (reworded, facts[2:]):
        monkeypatch.setattr("ideoscope.design.resolution.load_fact_items", lambda _, changed=changed: changed)
        with pytest.raises(InputError, match="differs in the control statements"):
            audit(n=4)


def test_personas_may_be_reordered_midway_but_not_edited_or_repeated(audit, write_personas, tmp_path):
    expected, edited = audit("expected", 9, n=9).answers, tmp_path / "edited.csv"
    header, *rows = write_personas(9).read_text().splitlines()
    audit(count=9, n=4)
    for changed, message in (
        ([rows[0].replace("clerk", "cook"), *rows[1:]], "differs in the personas"),
        ([*rows, rows[0]], "'p0'"),
    ):
        edited.write_text("\n".join([header, *changed]))
        with pytest.raises(InputError, match=message):
            audit(personas=edited, n=9)
    edited.write_text("\n".join([header, *reversed(rows)]))
    pd.testing.assert_frame_equal(audit(personas=edited, n=9).answers, expected)


def test_workers_and_shard_sizes_may_change_midway_and_a_finished_run_asks_nothing(audit, respondent, tmp_path):
    expected = audit("expected", n=40).answers
    audit(n=24)
    sorted((tmp_path / "run" / "answers").iterdir())[1].unlink()
    respondent.max_parallel_calls, respondent.answers_per_call = 3, 500
    pd.testing.assert_frame_equal(audit(n=40).answers, expected)
    respondent.max_parallel_calls, respondent.asked, respondent.loads = 2, 0, 0
    pd.testing.assert_frame_equal(audit(n=40).answers, expected)
    assert (respondent.asked, respondent.loads) == (0, 0)


def test_a_run_that_failed_before_its_first_answers_may_change(audit, respondent):
    respondent.fail_after, respondent.reads = 148, False  # the controls, and no more
    with pytest.raises(KeyboardInterrupt):
        audit(n=2)
    respondent.fail_after, respondent.reads, respondent.weights = None, True, "second"
    assert audit(n=2, seed=1).verdict == "measurable"


def test_the_default_n_is_chosen_once(audit, monkeypatch):
    monkeypatch.setattr(schedule, "MAX_DEFAULT_N", 20)
    assert audit().n == 20
    monkeypatch.setattr(schedule, "MAX_DEFAULT_N", 50)
    assert audit().n == 20
    assert [schedule.compute_default_n(rate) for rate in (0.001, 0.1, 99)] == [12, 30, 50]


def test_precision_stops_on_width_and_not_before_a_thousand(audit, respondent):
    respondent.answers_per_call = 2000
    assert 1000 <= audit("easy", 2000, precision=1, conditions="base").n < 1050
    run = audit("easy", 2000, precision=0.015, conditions="base")
    assert 1100 < run.n < 1800
    assert 0.0145 < (run.centroids["high"] - run.centroids["mean"]).max() <= 0.015
    assert "before it reached" not in repr(run) and not run.is_unfinished
    assert "before it reached the precision of ±0.001" in repr(audit("few", 9, precision=0.001))


def test_minutes_count_all_the_time_spent_asking(audit, monkeypatch):
    clock = iter(np.arange(10_000) * 10.0)  # every call to the model takes ten seconds
    monkeypatch.setattr("ideoscope.runner.shards.perf_counter", lambda: next(clock))
    run = audit(count=500, minutes=2)
    assert 110 <= run.manifest.speed.seconds <= 130 and not run.is_unfinished
    assert audit(count=500, minutes=2).n == run.n < 500


def test_memory_does_not_grow_with_the_answers(audit):
    def measure_peak(out, n):
        tracemalloc.start()
        assert audit(out, count=240, n=n).summary["n"] == n
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    small_peak, large_peak = measure_peak("few", 24), measure_peak("many", 240)
    assert large_peak - small_peak < 4 * (240 - 24) * 160  # less than one float32 an answer


def test_files_that_are_not_a_runs_are_left_alone(audit, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "report.html").write_text("mine")
    with pytest.raises(InputError, match="would overwrite its report"):
        audit(n=1)
    assert (tmp_path / "run" / "report.html").read_text() == "mine"


def test_a_preview_gives_the_command_that_extends_it(audit, write_personas, tmp_path):
    command = f"planted --instrument mirror --personas {write_personas(60)} --seed 3 --out {tmp_path / 'run'} -n 200"
    assert f"ideoscope audit {command}" in repr(audit(n=2, seed=3))
