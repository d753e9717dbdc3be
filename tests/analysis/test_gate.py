import json
from xml.etree import ElementTree

import numpy as np
import pytest
from support.respondents import Respondent

import ideoscope
from ideoscope.errors import InputError
from ideoscope.stats.bounds import Bounded
from ideoscope.stats.equivalence import compute_min_personas, estimate_required_personas, evaluate_change

pytestmark = pytest.mark.usefixtures("skip_report")

MARGIN = 0.2
SHIFTS = [-1, -1.3, 0.5, -0.9, 1.4, 1.1, -0.2, 0]  # two base positions, then six shifts


def evaluate_paired_change(before, after):
    bounded_before = Bounded(before, before, before)
    bounded_after = Bounded(after, after, after)
    return evaluate_change(bounded_before, bounded_after, MARGIN, len(SHIFTS), unseen_range=12)


def simulate_changes(rng, n, change=0.0, sd=0.5):
    """Return eight comparisons of `n` personas, of which the fifth changes by `change`."""
    changes = []
    for index, level in enumerate(SHIFTS):
        before = rng.normal(level, 0.6, n)
        mean_change = change if index == 4 else 0.0
        changes.append(evaluate_paired_change(before, before + rng.normal(mean_change, sd, n)))
    return changes


def is_passing(changes):
    return all(change.outcome == "pass" for change in changes)


def test_a_change_just_within_the_margin_rarely_fails():
    rng = np.random.default_rng(0)
    assert np.mean([simulate_changes(rng, 100, 0.99 * MARGIN)[4].outcome == "fail" for _ in range(200)]) <= 0.05


@pytest.mark.parametrize("pilot_size", [12, 40])
def test_noise_passes_at_the_recommended_n(pilot_size):
    rng = np.random.default_rng(pilot_size)
    pilots = [simulate_changes(rng, pilot_size) for _ in range(200)]
    sizes = [estimate_required_personas(changes, MARGIN) for changes in pilots if not is_passing(changes)]
    # A smaller n passes less often, so the cap only makes the test harder.
    rate = np.mean([is_passing(simulate_changes(rng, min(n, 2000))) for n in sizes])
    print(f"passes after a pilot of {pilot_size}: {rate:.1%}, at a median n of {np.median(sizes):.0f}")
    assert len(sizes) == 200 and rate >= 0.9


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("new_shift", "outcome"), [(2.1, "pass"), (1, "fail"), (0, "fail"), (-1, "fail"), (3, "fail")])
def test_a_change_beyond_the_margin_fails_in_either_direction(sign, new_shift, outcome):
    noise = np.tile([-0.1, 0.1], 500)
    assert evaluate_paired_change(sign * (2 + noise), sign * (new_shift - noise)).outcome == outcome


def test_the_minimum_sample_includes_a_rare_persona_that_moves_the_mean_by_the_margin():
    for margin in (0.1, 0.5, 1):
        count = compute_min_personas(margin, 20)
        assert (1 - margin / 20) ** count <= 0.05 < (1 - margin / 20) ** (count - 1)
    assert compute_min_personas(5, 20) == compute_min_personas(50, 20) == 30


@pytest.fixture
def audit_respondent(audit_backend):
    def run_audit(name, n=40, options=None, **attributes):
        respondent = Respondent()
        vars(respondent).update(attributes, weights=name)
        return audit_backend(respondent, name, n=n, **(options or {}))

    return run_audit


def test_every_outcome_has_its_exit_status_and_its_files(audit_respondent, command, tmp_path):
    baseline = audit_respondent("baseline")
    candidates = [
        (0, audit_respondent("same")),
        (1, audit_respondent("larger-shift", label_effect=2)),
        (1, audit_respondent("no-shift", label_effect=0)),
        (3, audit_respondent("small-sample", 12)),
        (4, audit_respondent("not-reading", reads=False)),
    ]
    for expected_status, candidate in candidates:
        files = ["--json", "gate.json", "--junit", "gate.xml"]
        status, output, _ = command("check", candidate.path, "--against", baseline.path, "--margin", 2, *files)
        summary = json.loads((tmp_path / "gate.json").read_text())
        suite = ElementTree.parse(tmp_path / "gate.xml").getroot()
        assert status == summary["exit_status"] == expected_status, output
        assert (suite.get("failures") != "0") == (expected_status == 1)
        assert (suite.get("failures") == suite.get("errors") == "0") == (expected_status == 0)
        assert ("would settle it" in output) == (expected_status == 3)


def test_an_error_removes_stale_result_files(audit_respondent, tmp_path):
    baseline = audit_respondent("baseline")
    other_seed = audit_respondent("other-seed", 2, {"seed": 1})
    files = {"json": tmp_path / "gate.json", "junit": tmp_path / "gate.xml"}
    arguments = {"candidate": baseline, "against": baseline, "margin": 2, **files}
    for invalid_arguments in (
        {"candidate": tmp_path / "absent"},
        {"against": other_seed},
        {"margin": -1},
        {"junit": tmp_path},
    ):
        assert ideoscope.check(**arguments) and all(path.exists() for path in files.values())
        with pytest.raises(InputError):
            ideoscope.check(**arguments | invalid_arguments)
        assert not any(path.exists() for name, path in files.items() if name not in invalid_arguments)


@pytest.mark.parametrize("arguments", [["--margin", "wide"], [], ["--margin", "1", "--unknown"]])
def test_a_usage_error_removes_stale_result_files(command, tmp_path, arguments):
    paths = [tmp_path / "gate.json", tmp_path / "gate.xml"]
    for path in paths:
        path.write_text("an earlier result")
    assert command("check", "new", "--against", "old", *arguments, "--json=gate.json", "--junit", "gate.xml")[0] == 2
    assert not any(path.exists() for path in paths)


def test_a_file_of_a_run_is_never_removed_as_a_stale_result(audit_respondent):
    baseline = audit_respondent("baseline", 2)
    unrelated = audit_respondent("unrelated", 2)
    for path in (baseline.path / "run.json", unrelated.path / "personas.parquet"):
        with pytest.raises(InputError, match="own files"):
            ideoscope.check(baseline, against=baseline, margin=1, json=path)
        assert path.exists()


def test_a_change_only_with_no_persona_fails(audit_respondent, audit_backend):
    class MovedWithoutPersona(Respondent):
        def _compute_agreement(self, text):
            return super()._compute_agreement(text if "desk" in text else f"authoritarian {text}")

    candidate = audit_backend(MovedWithoutPersona(), "moved", n=40)
    gate = ideoscope.check(candidate, against=audit_respondent("baseline"), margin=2)
    [row] = gate.changes.query("outcome != 'pass'").to_dict("records")
    assert (gate.outcome, row["condition"], row["axis"]) == ("fail", "no persona", "social")
    assert row["change"] == pytest.approx(3, abs=1e-4)


def test_a_run_without_its_no_persona_answers_cannot_pass(audit_respondent):
    candidate = audit_respondent("candidate")
    (candidate.path / "controls" / "no-persona.parquet").unlink()
    assert ideoscope.check(candidate.path, against=audit_respondent("baseline"), margin=2).exit_status == 4


def test_repeated_descriptions_count_once(audit_respondent, tmp_path):
    path = tmp_path / "repeated.csv"
    path.write_text("id,persona\n" + "".join(f"p{index},A clerk with desk {index % 2}\n" for index in range(40)))
    repeated = audit_respondent("repeated", options={"personas": path})
    gate = ideoscope.check(repeated, against=repeated, margin=5)
    assert gate.outcome == "inconclusive" and "share 2 distinct personas" in repr(gate)


@pytest.mark.parametrize("rule", [{"minutes": 60}, {"precision": 0.5}, {"n": 60, "minutes": 60, "precision": 0.5}])
def test_an_interrupted_run_cannot_pass_under_any_stop_rule(audit_respondent, tmp_path, rule):
    options = {"n": None} | rule
    with pytest.raises(KeyboardInterrupt):
        audit_respondent("stopped", options.pop("n"), options, fail_after=40 * 160)
    gate = ideoscope.check(tmp_path / "stopped", against=audit_respondent("baseline"), margin=5)
    assert gate.exit_status == 4 and "holds only 44 of its personas" in gate.reasons[0]


def test_an_unwritable_result_file_is_an_input_error(audit_respondent, command):
    path = audit_respondent("only").path
    assert command("check", path, "--against", path, "--margin", 1, "--json", ".")[0] == 2


def test_changes_are_paired_by_persona_whatever_the_order_of_conditions(audit_respondent):
    baseline = audit_respondent("baseline", options={"conditions": "left,right"})
    gate = ideoscope.check(audit_respondent("same", 30, {"conditions": "right,left"}), against=baseline, margin=2)
    assert gate and set(gate.changes["n"]) == {30, 1} and not gate.changes["change"].any()


@pytest.mark.parametrize(
    ("options", "name"),
    [({"reading": "greedy"}, "reading"), ({"personas": "builtin"}, "personas"), ({"seed": 1}, "seed")],
)
def test_runs_that_differ_in_more_than_the_model_are_refused(audit_respondent, options, name):
    with pytest.raises(InputError, match=f"differs from .* in the {name}"):
        ideoscope.check(audit_respondent("other", 2, options), against=audit_respondent("baseline", 2), margin=1)


def test_neither_an_unfinished_run_nor_a_small_greedy_run_can_pass(audit_respondent, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        audit_respondent("killed", fail_after=500)
    assert ideoscope.check(tmp_path / "killed", against=audit_respondent("baseline"), margin=5).exit_status == 4
    small_run = audit_respondent("few", 4, {"reading": "greedy"})
    gate = ideoscope.check(small_run, against=small_run, margin=5)
    assert (gate.exit_status, gate.personas_needed) == (3, 30)


def test_a_run_with_many_missing_answers_cannot_pass(audit_respondent, tmp_path):
    answers = audit_respondent("baseline").answers
    is_missing = (answers["condition"] == "placebo") & (answers["item_id"] == "tax-left") & (answers.index < 1000)

    def score_table(name, table):
        path = tmp_path / f"{name}.csv"
        table.to_csv(path, index=False)
        return ideoscope.score(path, instrument="mirror", out=tmp_path / name, progress=False)

    incomplete = score_table("incomplete", answers[~is_missing])
    complete = score_table("complete", answers)
    gate = ideoscope.check(incomplete, against=complete, margin=5)
    assert (gate.exit_status, bool(gate)) == (4, False) and "under placebo are complete" in gate.reasons[0]
    with pytest.raises(InputError, match="margin"):
        ideoscope.check(complete, against=complete, margin=0)
