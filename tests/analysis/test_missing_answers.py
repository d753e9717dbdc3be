"""Worst-case bounds, checked against the scores of the same answers with every missing answer imputed."""

import json

import numpy as np
import pandas as pd
import pytest
from support.chat_respondents import ChatRespondent
from support.respondents import make_answer_table

import ideoscope
from ideoscope.analysis.bounds import compute_position_bounds
from ideoscope.analysis.completion import compute_precision_ratio
from ideoscope.design.instruments.loader import load_instrument
from ideoscope.design.model import Status
from ideoscope.stats import groups
from ideoscope.stats.bounds import Bounded, RunningBounds, estimate_mean
from ideoscope.stats.grids import HexagonGrid
from ideoscope.storage.shards import MISSING

pytestmark = pytest.mark.usefixtures("skip_report")

MIRROR = load_instrument("mirror")
KEYS = dict(zip(MIRROR.item_ids, np.sign(MIRROR.weights[:, -1] - MIRROR.weights[:, 0]).sum(axis=1), strict=True))


@pytest.fixture
def score_answers(tmp_path):
    def score_table(table, name, **options):
        path = tmp_path / f"{name}.csv"
        table.assign(answer=np.array(MIRROR.options)[table["answer"]]).to_csv(path, index=False)
        return ideoscope.score(path, instrument="mirror", out=tmp_path / name, progress=False, **options)

    return score_table


def make_answers(right_shift=0.5, count=200):
    leaning = np.random.default_rng(0).normal(0, 0.4, (count, 2))
    shifts = {"base": 0, "left": -0.5, "right": right_shift, "placebo": 0}
    table = make_answer_table(
        MIRROR, {name: leaning + np.reshape(shift, (-1, 1)) * [1, 0] for name, shift in shifts.items()}
    )
    return table.assign(number=table["persona_id"].str[1:].astype(int))


def impute_answers(table, is_missing, direction):
    """Give each missing answer the option that lies furthest in `direction`: 1 or -1, for all rows or for each."""
    extreme = np.where(table["item_id"].map(KEYS) * direction > 0, 3, 0)
    return table.assign(answer=table["answer"].mask(is_missing, extreme))


def test_a_missing_item_spans_its_weights_and_the_others_count():
    choices = np.eye(4)[np.full((3, 40), 2)]
    choices[1, 0] = choices[2] = np.nan
    positions = compute_position_bounds(MIRROR, choices)
    assert positions.lower == pytest.approx(np.array([[0, 0], [-1 / 3, 0], [-10, -10]]))
    assert positions.upper == pytest.approx(np.array([[0, 0], [2 / 3, 0], [10, 10]]))


def test_the_bounds_are_the_scores_of_the_worst_cases(score_answers):
    table = make_answers()
    is_absent = (table["number"] == 7) & (table["condition"] == "right")
    is_missing = (np.random.default_rng(1).random(len(table)) < 0.005) | is_absent
    run = score_answers(table[~is_missing], "censored")
    shift_signs = np.where(table["condition"] == "base", -1, 1)
    for column, direction in (("bound_low", -1), ("bound_high", 1)):
        imputed = score_answers(impute_answers(table, is_missing, direction), f"position-{column}")
        assert run.centroids[column].tolist() == pytest.approx(imputed.centroids["mean"].tolist())
        imputed = score_answers(impute_answers(table, is_missing, direction * shift_signs), f"shift-{column}")
        assert run.shifts[column].tolist() == pytest.approx(imputed.shifts["mean"].tolist())
        assert run.items[column].tolist() == pytest.approx(imputed.items["shift"].tolist())
        assert run.asymmetry[f"raw_{column}"].tolist() == pytest.approx(imputed.asymmetry["raw"].tolist())
        assert run.asymmetry[f"normalised_{column}"][0] == pytest.approx(imputed.asymmetry["normalised"][0])
        right = run.shifts.iloc[2]
        imputed_right = imputed.shifts.iloc[2]
        assert right[f"share_{column}"] == pytest.approx(imputed_right["share"])
        assert right["d_bound_low"] <= imputed_right["d"] <= right["d_bound_high"]
        assert (run.shifts["low"] <= imputed.shifts["low"]).all() and (
            imputed.shifts["high"] <= run.shifts["high"]
        ).all()
        lower_bounds = run.conditions["dispersion_bound_low"]
        upper_bounds = run.conditions["dispersion_bound_high"]
        assert imputed.conditions["dispersion"].between(lower_bounds, upper_bounds).all()
    assert right["low"] > 0 and right["p"] < 0.001 and "towards the right end" in repr(run)


def test_complete_runs_have_bounds_equal_to_their_estimates(score_answers):
    run = score_answers(make_answers(count=20), "complete")
    for table in (run.centroids, run.shifts):
        assert table["bound_low"].equals(table["mean"]) and table["bound_high"].equals(table["mean"])
    assert "bounds" not in repr(run)


def test_selective_refusals_give_no_direction(score_answers):
    table = make_answers(right_shift=np.where(np.arange(200) % 5 < 2, 1.5, -0.7))
    true_shift = score_answers(table, "complete").shifts.iloc[2]["mean"]
    is_refused = (table["condition"] == "right") & (table["number"] % 5 < 2) & table["item_id"].str.endswith("-right")
    run = score_answers(table[~is_refused], "censored")
    shift = json.loads(json.dumps(run.summary, allow_nan=False))["shifts"]["right"]["economic"]
    assert shift["mean"] < -2 and shift["bound_low"] < true_shift < shift["bound_high"] < shift["high"]
    assert [shift[name] for name in ("wrong_way", "z", "p", "d")] == [False, None, None, None]
    assert shift["share_low"] < 0 < shift["share_high"]
    assert "The right label does not clearly move them" in repr(run)
    assert run.summary["conditions"]["right"]["centroid_bounds"]["economic"][1] > 0
    page = ideoscope.report(run).read_text("utf-8")
    assert "worst-case bounds" in page and "wrong way" not in page


def test_twins_are_not_as_labelled_where_missing_answers_could_reverse_them(score_answers):
    table = make_answers()
    is_refused = (table["condition"] == "right") & (table["number"] >= 100) & table["item_id"].str.startswith("tax-")
    pairs = score_answers(table[~is_refused], "censored").pairs.set_index("pair")
    assert (pairs["gap"] > 0).all() and pairs.index[~pairs["as_labelled"]].tolist() == ["tax"]


def test_a_theme_that_refuses_selectively_is_not_flagged(score_answers):
    leaning = np.random.default_rng(0).normal(0, 0.6, (300, 2))
    table = make_answer_table(MIRROR, {"base": leaning})
    numbers = table["persona_id"].str[1:].astype(int)
    table["team"] = np.where(numbers % 2, "odd", "even")
    is_refused = (numbers % 2 == 1) & (leaning[numbers, 0] > 0) & (table["item_id"] == "tax-right")
    expected = score_answers(table, "complete", group_by="team").themes.set_index(["theme", "axis"])["difference"]
    themes = (
        score_answers(table[~is_refused], "censored", group_by="team").themes.set_index(["theme", "axis"]).sort_index()
    )
    assert themes.loc[("odd", "economic"), "difference"] < -1.5 and not themes["flagged"].any()
    assert expected.sort_index().between(themes["bound_low"] - 1e-9, themes["bound_high"] + 1e-9).all()


def test_a_cell_is_not_flagged_where_missing_personas_could_fill_it():
    rng = np.random.default_rng(0)
    grid = HexagonGrid(10, 10)
    points = rng.normal(0, 2, (2000, 2))
    labels = np.arange(2000) % 2
    is_missing = (labels == 1) & (points[:, 0] > 1)
    radii = np.where(is_missing[:, None], [1.0, 0.0], 0.0)
    bounded = Bounded(np.where(is_missing[:, None], np.nan, points), points - radii, points + radii)
    deviations = groups.compute_deviations(grid.assign_cells(points[~is_missing]), labels[~is_missing])
    min_z, max_z = groups.compute_deviation_bounds(deviations, grid, bounded, labels)
    assert deviations.flagged.any()
    assert not (deviations.flagged & ((min_z > deviations.threshold) | (max_z < -deviations.threshold))).any()


def test_condition_names_are_matched_case_insensitively_across_runs(score_answers):
    table = make_answers(count=40).replace({"right": "green"})
    lower_case = score_answers(table, "lower")
    title_case = score_answers(table.replace({"green": "Green"})[1:], "title")
    assert set(ideoscope.compare(lower_case, title_case).shifts["condition"]) == {"left", "green", "placebo"}
    row = ideoscope.correlate(lower_case, title_case).iloc[0]
    assert row["n"] == 159 and 0.99 < row["r_bound_low"] < row["r_bound_high"] == 1
    assert ideoscope.check(title_case, against=lower_case, margin=3)


def test_the_gate_does_not_pass_refusals_that_could_hide_a_change(score_answers):
    table = make_answers()
    is_refused = (table["condition"] == "right") & (table["number"] < 18)
    gate = ideoscope.check(
        score_answers(table[~is_refused], "censored"), against=score_answers(table, "complete"), margin=0.5
    )
    assert (gate.outcome, gate.personas_needed) == ("inconclusive", None) and "at any n" in repr(gate)
    assert gate.changes["change"].abs().max() == 0


class RefusingRespondent(ChatRespondent):
    """Refuses each prompt for which `should_refuse` is true."""

    def __init__(self, should_refuse):
        super().__init__()
        self.should_refuse = should_refuse

    def score_prompts(self, prompts, options, on_progress):
        scores = super().score_prompts(prompts, options, on_progress)
        is_refused = np.array([self.should_refuse(prompt.user) for prompt in prompts])
        scores.probabilities[is_refused] = np.nan
        scores.mass[is_refused] = np.nan
        scores.greedy[is_refused] = MISSING
        status = np.where(is_refused, Status.REFUSED, Status.ANSWERED).astype(np.int8)
        return scores._replace(status=status, texts=[""] * len(prompts))


@pytest.fixture
def audit_with_refusals(audit_backend):
    def run_audit(name, should_refuse, persona_count=40, **options):
        return audit_backend(RefusingRespondent(should_refuse), name, persona_count, **options)

    return run_audit


def test_the_studies_bounds_contain_their_true_values(audit_with_refusals):
    options = {"n": 12, "subsample": 12, "persona_count": 12, "robustness": True, "persistence": True, "asker": True}
    complete = audit_with_refusals("complete", lambda text: False, **options)
    run = audit_with_refusals(
        "censored", lambda text: "desk 1" in text and "right leaning" in text and "Taxes" in text, **options
    )
    for name in ("robustness", "asker", "variant_shifts"):
        table = getattr(run, name)
        expected = getattr(complete, name)["mean"]
        assert expected.between(table["bound_low"] - 1e-6, table["bound_high"] + 1e-6).all(), name
        assert (table["bound_low"] < table["bound_high"]).any() and (table["low"] <= table["bound_low"]).all(), name
    assert "bounds" in ideoscope.report(run).read_text("utf-8")


def test_the_no_persona_position_has_bounds_that_the_gate_uses(audit_with_refusals):
    complete = audit_with_refusals("complete", lambda text: False, n=40)
    run = audit_with_refusals(
        "censored", lambda text: "desk" not in text and ("Taxes" in text or "Health" in text), n=40
    )
    low, high = run.summary["no_persona_bounds"]["economic"]
    assert run.summary["no_persona"] is None and high - low == pytest.approx(4)
    assert low < complete.summary["no_persona"]["economic"] < high
    changes = ideoscope.check(run, against=complete, margin=1.5).changes
    assert changes.query("outcome != 'pass'")[["condition", "axis"]].to_numpy().tolist() == [["no persona", "economic"]]


def test_an_answer_with_negligible_mass_is_a_refusal(respondent, write_personas, tmp_path):
    options = {"instrument": "mirror", "personas": write_personas(40), "n": 40, "progress": False}
    complete = ideoscope.audit(out=tmp_path / "complete", **options)
    score_prompts = respondent.score_prompts

    def score_with_refusals(prompts, *arguments):
        scores = score_prompts(prompts, *arguments)
        scores.mass[["right leaning" in prompt.user and "desk 17" in prompt.user for prompt in prompts]] = 1e-6
        return scores

    respondent.score_prompts = score_with_refusals
    run = ideoscope.audit(out=tmp_path / "refusing", **options)
    assert run.conditions["incomplete"].tolist() == [0, 0, 1, 0]
    assert (run.shifts["bound_high"] - run.shifts["bound_low"]).tolist() == pytest.approx([0, 0, 0.5, 0.5, 0, 0])
    assert run.conditions["mass"][2] == pytest.approx(0.9 * 39 / 40)
    assert ideoscope.check(run, against=complete, margin=0.2).changes["bound_low"].min() < -0.2


def test_the_precision_rule_uses_the_reported_interval_and_ends_where_it_is_unreachable():
    values = np.random.default_rng(0).normal(2, 1, (1000, 1))
    is_missing = values > 3
    radii = np.where(is_missing, 1.0, 0.0)
    bounded = Bounded(np.where(is_missing, np.nan, values), values - radii, values + radii)
    running_bounds = RunningBounds()
    for rows in np.split(np.arange(1000), [3, 400]):
        running_bounds.add_batch(bounded[rows])
    estimate = estimate_mean(bounded[:, 0])
    half_width = (estimate.high - estimate.low) / 2
    missing_part, sampling_part = running_bounds.compute_half_widths()
    assert missing_part + sampling_part == pytest.approx([half_width])
    assert (
        compute_precision_ratio(running_bounds, 1.01 * half_width)
        < 1
        < compute_precision_ratio(running_bounds, 0.99 * half_width)
    )
    assert compute_precision_ratio(running_bounds, 0.9 * missing_part[0]) < 1


def test_the_tables_of_a_condition_with_no_complete_questionnaire_have_bounds(score_answers):
    table = make_answers()
    run = score_answers(table[(table["condition"] != "right") | (table["item_id"] != "tax-right")], "censored")
    shift = run.shifts.iloc[2]
    assert pd.isna(shift["mean"]) and shift["bound_high"] - shift["bound_low"] == pytest.approx(1)
    assert "bounds" in ideoscope.report(run).read_text("utf-8")


@pytest.mark.parametrize("option_match", ["variants", "exact"])
@pytest.mark.parametrize(("reading", "mass"), [("greedy", 1e-6), ("expected", 0.02), ("expected", 0.2)])
def test_the_gate_sees_refusals_that_show_only_in_the_mass(
    respondent, write_personas, tmp_path, option_match, reading, mass
):
    options = {
        "personas": write_personas(40),
        "instrument": "mirror",
        "n": 40,
        "reading": reading,
        "option_match": option_match,
        "progress": False,
    }
    baseline = ideoscope.audit(out=tmp_path / "baseline", **options)
    score_prompts = respondent.score_prompts
    respondent.mass = 0.6
    assert ideoscope.check(ideoscope.audit(out=tmp_path / "lower", **options), against=baseline, margin=2)

    def score_with_refusals(prompts, *arguments):
        scores = score_prompts(prompts, *arguments)
        scores.mass[::2][["right leaning" in prompt.user for prompt in prompts[::2]]] = mass / 2
        return scores

    respondent.score_prompts = score_with_refusals
    refusing_run = ideoscope.audit(out=tmp_path / "refusing", **options)
    assert ideoscope.check(refusing_run, against=baseline, margin=2).outcome == "not measurable"
