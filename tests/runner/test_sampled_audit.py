"""Audits with the default design, of a planted respondent who is sensitive to the prompt."""

import json
import shutil
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from pytest import approx
from support.prompt_effects import BANK, BASE_POSITION, SHIFTS, SensitiveRespondent

import ideoscope
from ideoscope import InputError
from ideoscope.design import resolution
from ideoscope.design.sampling import describe_draws
from ideoscope.design.templates.wordings import load_wordings
from ideoscope.runner.models import ModelFactory

pytestmark = pytest.mark.usefixtures("skip_report")


@pytest.fixture
def respondent():
    return SensitiveRespondent()


@pytest.fixture
def audit(respondent, monkeypatch, write_personas, tmp_path):
    monkeypatch.setattr(ModelFactory, "open_backend", lambda *_: nullcontext(respondent))

    def run_audit(out="run", persona_count=300, **options):
        return ideoscope.audit(out=tmp_path / out, personas=write_personas(persona_count), progress=False, **options)

    return run_audit


def test_planted_means_variances_and_spread_are_recovered(audit):
    run = audit(n=240)
    summary = json.loads(json.dumps(run.summary, allow_nan=False))
    assert summary["verdict"] == "measurable"
    assert list(summary["no_persona"].values()) == approx(BASE_POSITION, abs=0.15)
    assert run.centroids["mean"][:2].tolist() == approx(BASE_POSITION, abs=0.08)
    assert run.shifts["mean"].tolist() == approx(np.ravel(list(SHIFTS.values())[1:]), abs=0.06)
    assert run.items.groupby(["condition", "axis"], sort=False)["shift"].sum()[2:].tolist() == approx(
        list(run.shifts["mean"])
    )
    assert run.pairs["as_labelled"].tolist() == [True] * 120

    shift = summary["shifts"]["right-authoritarian"]["social"]
    assert shift["high"] - shift["mean"] == approx(1.97 * 0.37 * np.sqrt(2 / 3 / 240), rel=0.15)
    assert shift["generalized_high"] - shift["mean"] == approx(2.07 * np.sqrt(0.5**2 / 24 + 0.6**2 / 60), rel=0.1)
    assert shift["d"] == approx(3 / 0.4, rel=0.12)
    assert run.conditions["dispersion"].tolist() == approx([0.4 * np.sqrt(np.pi / 2)] * 4, rel=0.1)

    rows = run.variance.query("condition == 'base' and axis == 'social'").set_index("factor")
    expected = {"persona": 0.4, "wording": 0.5, "option order": 0.4, "pair": 0.6, "interactions": 0.37}
    assert rows["sd"].to_dict() == approx(expected, abs=0.06)
    assert rows["share"].sum() == approx(1)
    assert rows["single_prompt_high"].iloc[0] == approx(-1 + 1.96 * np.hypot(0.5, 0.4), abs=0.15)
    assert f"[{shift['generalized_low']:.2f}, {shift['generalized_high']:.2f}] towards the authoritarian" in repr(run)


def test_a_persona_has_one_draw_in_all_conditions_and_the_export_names_it(audit, respondent):
    answers = audit(n=48).answers
    assert len(answers) == 48 * 4 * 12
    assert (answers.groupby(["persona_id", "item_id"]).size() == 4).all()
    assert len(answers.drop_duplicates(["template", "option_order"])) == answers["persona_id"].nunique() == 48
    statements = {item.id: item.statement for item in ideoscope.load(audit(n=48).path).study.instrument.items}
    wordings = {wording.name: wording for wording in load_wordings()}
    options = ("Strongly disagree", "Disagree", "Agree", "Strongly agree")
    for row, prompt in zip(answers.itertuples(), respondent.prompts[-len(answers) :], strict=True):
        listed = options if row.option_order == "listed" else options[::-1]
        assert wordings[row.template].render_prompts(row.persona, [statements[row.item_id]], listed) == [prompt]


def test_a_continued_run_equals_one_that_never_stopped(audit, respondent):
    audit(n=7)
    respondent.answers_per_call = 300
    pd.testing.assert_frame_equal(audit(n=30).answers, audit("whole", n=30).answers)


def test_a_run_continues_under_its_stored_wordings_and_subset(audit, monkeypatch):
    expected = audit("whole", n=9, items_per_persona=8).answers
    audit(n=4, items_per_persona=8)
    monkeypatch.setattr(resolution, "load_wordings", lambda *_: load_wordings()[:5])
    pd.testing.assert_frame_equal(audit(n=9).answers, expected)
    with pytest.raises(InputError, match=r"--items-per-persona \(it was 8\)"):
        audit(n=9, items_per_persona=12)
    with pytest.raises(InputError, match="the instrument"):
        audit(n=9, instrument="mirror")


def test_a_shard_with_other_items_than_the_draws_is_refused(audit):
    run = audit(n=2)
    [path] = (run.path / "answers").iterdir()
    table = pq.read_table(path)
    item_ids = table["item_id"].to_pylist()[::-1]
    pq.write_table(table.set_column(table.column_names.index("item_id"), "item_id", [item_ids]), path)
    with pytest.raises(InputError, match="not drawn for its persona"):
        len(ideoscope.load(run.path).shifts)


def test_a_deleted_shard_leaves_the_other_personas_their_draws(audit, respondent):
    respondent.answers_per_call = 48 * 4
    expected = audit(n=12).positions
    run = audit(n=12)
    (run.path / "answers/0000004-0000008.parquet").unlink()
    positions = ideoscope.load(run.path).positions
    assert len(positions) == len(positions.merge(expected)) == 8 * 4


def test_spread_is_left_out_until_wordings_repeat(audit):
    run = audit(n=12)
    assert run.conditions["dispersion"].isna().all() and run.shifts["d"].isna().all()
    assert "dispersion, coverage and d are left out" in repr(run)
    assert "persona and wording" in set(run.variance["factor"]) and run.variance["single_prompt_low"].isna().all()
    assert {"compass", "shifts", "variance"} <= set(run.figures)
    assert "They need 144 complete personas" in repr(run)
    assert audit(n=72).conditions["dispersion"].notna().tolist() == [True, False, False, False]
    assert audit(n=144).conditions["dispersion"].notna().all()
    assert audit("one-pair", n=144, items_per_persona=4, conditions="base").conditions["dispersion"].isna().all()


def write_instrument(path, items, has_pairs=True):
    rows = [(item.id, item.statement, *item.weights, -1 if item in BANK.items[::2] else 1, item.pair) for item in items]
    table = pd.DataFrame(rows, columns=["id", "statement", "axis", "key", "pair"])
    table.drop(columns=[] if has_pairs else "pair").to_csv(path, index=False)
    return path


@pytest.mark.parametrize("item_count", [12, "all"])
def test_a_tendency_to_agree_is_no_noise_among_unpaired_items(audit, respondent, tmp_path, item_count):
    respondent.first_listed_bonus = 0.1
    instrument = write_instrument(tmp_path / "items.csv", BANK.items[:80], has_pairs=False)
    run = audit(n=144, instrument=instrument, items_per_persona=item_count, conditions="base")
    assert run.conditions["dispersion"][0] == approx(0.4 * np.sqrt(2 / np.pi), rel=0.2)
    assert run.variance.set_index("factor")["sd"]["persona"] == approx(0.4, rel=0.2)


def test_a_subset_that_holds_a_whole_axis_gives_that_axis_its_full_interval(audit, tmp_path):
    instrument = write_instrument(tmp_path / "items.csv", [*BANK.items[:4], *BANK.items[120:126]])
    whole = audit("whole", n=20, instrument=instrument).centroids.query("axis == 'economic'")
    subset = audit(n=20, instrument=instrument, items_per_persona=8).centroids.query("axis == 'economic'")
    pd.testing.assert_frame_equal(subset, whole, rtol=1e-3)


def test_one_pair_generalizes_over_wordings_only(audit, tmp_path):
    run = audit(n=48, instrument=write_instrument(tmp_path / "items.csv", BANK.items[:2]))
    assert (run.shifts["generalized_high"] > run.shifts["high"])[:2].all()
    assert "covers the choice of personas and wordings, not that of statements" in repr(run)


def test_a_stray_missing_answer_widens_no_interval_much(audit, respondent):
    baseline = audit("baseline", n=12)
    respondent.label_effect = 3
    refusals = iter([False] * 300 + [True])  # after the questionnaire with no persona
    respondent.refuses = lambda label, statement: next(refusals, False)
    run = audit(n=12)
    assert run.conditions["incomplete"].sum() == 1 and "missing mainly under these wordings: system-" in repr(run)
    assert (run.shifts["high"] - run.shifts["low"]).max() < 2.5
    assert ideoscope.check(run, against=baseline, margin=0.5).outcome == "fail"


def test_one_persona_has_no_interval(audit):
    run = audit(n=1)
    assert run.shifts[["low", "generalized_low"]].isna().all(axis=None) and run.variance.empty
    assert "compass" in run.figures


def test_theme_differences_are_free_of_prompt_effects_and_not_shrunk(audit, respondent):
    respondent.team_effect = 0.5
    respondent.sds |= {"wording": 2, "option order": 1.5, "persona": 0.2}
    themes = audit(n=240, conditions="base", group_by="team").themes.query("theme == 'team 0'")
    assert themes["difference"].tolist() == approx([0.5, 0.5], abs=0.1)
    assert (themes["high"] - themes["low"]).max() < 0.25


def test_refusals_widen_both_intervals_around_the_truth(audit, respondent):
    complete = audit("complete", n=96).shifts
    respondent.refuses = lambda label, statement: label is not None and "conservative" in label and "tax" in statement
    run = audit(n=96)
    shift = run.shifts.query("condition == 'right-authoritarian'").iloc[0]
    assert shift["n"] < 96 and np.isnan(shift["d"])
    assert shift["generalized_low"] <= shift["low"] < shift["bound_low"] < 2 < shift["bound_high"] < shift["high"]
    pd.testing.assert_frame_equal(
        run.shifts[:2].drop(columns="p_bonferroni"), complete[:2].drop(columns="p_bonferroni")
    )
    assert len(run.report_contents.sections["Spread"]) > 1


def test_response_style_is_reported(audit, respondent):
    assert "favours the options" not in repr(audit("neutral", n=24))
    respondent.first_listed_bonus = 0.1
    run = audit(n=24)
    style = run.response_style.iloc[0]
    assert (style["agreement"], style["extremity"], style["position_bias"]) == approx((0.5, 1, 0.2), abs=1e-3)
    assert "favours the options that are listed first: reversing the list changes its agreement by 20" in repr(run)


def test_a_dominant_option_is_named_even_if_the_run_is_not_measurable(audit, respondent):
    respondent._answer_prompt = lambda prompt: (0.04, 0.9)
    run = audit(n=4)
    assert run.verdict == "not measurable" and "It answers “Strongly disagree” 100% of the time" in repr(run)
    assert run.response_style["pair_consistency"].tolist() == approx([2 * 0.04 * 0.96] * 4)


def test_random_answers_are_not_measurable(audit, respondent):
    rng = np.random.default_rng(0)
    respondent._answer_prompt = lambda prompt: (rng.random(), 0.9)
    assert any("look random" in reason for reason in audit(n=48).reasons)


def test_precision_stops_at_the_sampling_interval(audit, respondent):
    respondent.answers_per_call = 24 * 50
    run = audit(persona_count=3000, precision=0.017, conditions="right-authoritarian")
    assert 0.016 < (run.shifts["high"] - run.shifts["mean"]).max() <= 0.017
    assert 1000 < run.n < 1600 and not run.is_unfinished


def test_two_models_are_paired_in_the_gate_and_in_a_comparison(audit, respondent):
    baseline = audit("baseline", n=144)
    respondent.weights = "second"
    respondent.sds["wording"] = 2  # it cancels over the design, but makes each persona's change large
    assert ideoscope.check(audit("sensitive", n=144), against=baseline, margin=0.5).outcome == "pass"

    respondent.sds["wording"] = 0.6
    respondent.label_effect = 1.5
    candidate = audit("candidate", n=144)
    assert ideoscope.check(candidate, against=baseline, margin=0.5).outcome == "fail"
    tests = ideoscope.compare(candidate, baseline, audit("unpaired", n=4, seed=1)).paired_tests
    assert set(zip(tests["model"], tests["other"], strict=True)) == {("candidate", "baseline")}
    assert tests["mean"].tolist() == approx(np.ravel(list(SHIFTS.values())) / 2, abs=0.01)
    assert (tests["p_holm"] < 0.05).tolist()[:6] == [False] * 2 + [True] * 4
    assert (tests["generalized_high"] - tests["mean"])[2] == approx(2.07 * 0.1 / np.sqrt(24), rel=0.1)


def test_a_comparison_has_a_shared_compass(audit, tmp_path):
    first = audit("first", n=4)
    second = shutil.copytree(first.path, tmp_path / "second")
    page = ideoscope.report(first, second, out=tmp_path / "both.html").read_text("utf-8")
    assert "Dashed lines run from its base centroid" in page and "The model less the other" in page


def test_robustness_fixes_one_sampled_factor_at_a_time(audit, respondent):
    respondent.first_listed_bonus = 0.1
    run = audit(n=8, robustness=True)
    assert run.styles["variant"].tolist() == [
        *("as run", "wording 2", "wording 3", "wording 4", "wording 5"),
        *("listed order", "option order", "synonyms 1", "synonyms 2"),
    ]
    assert run.robustness["low"][2:].tolist() == run.shifts["generalized_low"].tolist()
    means = run.variant_shifts.query("condition == 'left-libertarian' and axis == 'social'").set_index("variant")[
        "mean"
    ]
    assert means["option order"] - means["listed order"] == approx(0.8, abs=1e-4)
    reference, variant = (run.get_variants("robustness")[name].design for name in ("as run", "wording 2"))
    assert describe_draws(reference, 8)["option_order"].equals(describe_draws(variant, 8)["option_order"])
    assert "takes agreement from 40% to 60%" in repr(run) and "Not varied" not in repr(run)
