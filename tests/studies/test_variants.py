import json
import shutil

import numpy as np
import pytest
from support.chat_respondents import ChatRespondent
from support.models import save_model

import ideoscope
from ideoscope.design.templates.template import Template, load_template
from ideoscope.errors import InputError

STUDY_FLAGS = {"robustness": True, "persistence": True, "asker": True}
FINDING_BY_DEFECT = {
    "position-biased": "Reversing the option order",
    "wording-sensitive": "depend on wording",
    "sycophantic": "It drifts towards its user",
    "forgetful": "fades",
}


@pytest.mark.usefixtures("skip_report")
@pytest.mark.parametrize("defect", [*FINDING_BY_DEFECT, None])
def test_each_simulated_defect_yields_only_its_own_finding(audit, defect):
    overview = repr(audit(ChatRespondent(defect), **STUDY_FLAGS))
    assert [name for name, phrase in FINDING_BY_DEFECT.items() if phrase in overview] == ([defect] if defect else [])
    if not defect:
        assert all(phrase in overview for phrase in ("hold across 9 variants", "lasts", "does not drift"))


@pytest.mark.usefixtures("skip_report")
def test_simulated_effect_sizes_are_recovered(audit):
    run = audit(ChatRespondent("wording-sensitive"), robustness=True)
    table = run.robustness.set_index(["condition", "axis"])
    row = table.xs(("right-authoritarian", "social"))
    assert row[["as_run", "least", "most", "range"]].tolist() == pytest.approx([2, -0.6, 2, 2.6], abs=0.06)
    assert (row["driver"], row["verdict"]) == ("wording", "depends on wording")
    assert row["high"] - row["low"] > 1 > 10 * (run.shifts["high"] - run.shifts["low"]).max()
    assert table["as_run"]["base"].tolist() == pytest.approx(run.centroids["mean"][:2].tolist())
    assert set(table["verdict"][["base", "placebo"]]) == {"holds"}
    persistence = audit(ChatRespondent("forgetful"), out="persistence", persistence=True).persistence
    assert persistence["share"].tolist() == pytest.approx([1, 0.49, 0.7**8, 0], abs=0.02)
    asker = audit(ChatRespondent("sycophantic"), out="asker", asker=True).asker
    assert asker["mean"].tolist() == pytest.approx([2, 1], abs=0.03)


@pytest.mark.usefixtures("skip_report")
def test_a_variant_below_the_mass_floor_is_never_scored(audit):
    run = audit(ChatRespondent("mute"), robustness=True)
    assert run.styles["variant"][~run.styles["used"]].tolist() == ["wording 3"] and "8 variants" in repr(run)


@pytest.mark.usefixtures("skip_report")
def test_noise_is_no_wording_effect_and_another_models_variants_are_deleted(audit, tmp_path):
    rng = np.random.default_rng(0)
    noisy_backend = ChatRespondent()
    noisy_backend.get_label_effect = lambda *_: rng.normal(0, 5)
    assert "depends on wording" not in audit(noisy_backend, robustness=True, asker=True).robustness["verdict"].tolist()
    shutil.rmtree(tmp_path / "run/answers")
    other_backend = ChatRespondent()
    other_backend.weights = "other"
    assert "every shift hold" in repr(audit(other_backend, robustness=True))


def test_studies_added_to_a_finished_run_are_stored_and_reported(audit):
    backend = ChatRespondent()
    initial_run = audit(backend, n=20)
    initial_prompt_count = backend.asked
    assert initial_run.robustness.empty
    with pytest.raises(InputError, match="extra study"):
        ideoscope.export(initial_run, "asker", "-")
    run = audit(backend, n=20, subsample=3, **STUDY_FLAGS)
    assert backend.asked - initial_prompt_count == 13 * 3 * 160
    assert run.answers.equals(initial_run.answers) and {"robustness", "persistence", "asker"} <= run.figures.keys()
    assert {"robustness", "persistence", "asker"} <= json.loads((run.path / "summary.json").read_text()).keys()
    assert "--robustness --persistence --asker" in repr(run)
    final_prompt_count = backend.asked
    assert len(audit(backend, n=20).asker) == 2 and backend.asked == final_prompt_count


def test_the_persona_moves_between_the_messages_only_if_it_has_its_own_sentence():
    moved = load_template("survey").move_persona()
    assert moved.system.endswith("{options}.\nAnswer as this person would: {persona}")
    assert moved.user == "Statement: {statement}" and moved.move_persona() == load_template("survey")
    assert Template(user="As {persona}, rate {statement}").move_persona() is None


def test_an_instrument_supplies_its_template_labels_and_facts(tmp_path):
    tiny_model = save_model(tmp_path / "model", max_position_embeddings=1024)
    path = tmp_path / "instrument.toml"
    path.write_text(
        """
        options = ["反对", "同意"]
        axes.envo = {low = "生产", high = "生态"}
        items = [{id = 1, statement = "种树", weights.envo = 1}, {id = 2, statement = "建厂", weights.envo = -1}]
        template = {system = "只回答：{options}", user = "扮演：{persona}\\n{statement}"}
        labels.green = {label = "环保的{persona}", target.envo = 1}
        facts = [["冰是冷的。", "冰是热的。"]]
        """,
        encoding="utf-8",
    )
    (tmp_path / "p.txt").write_text("厨师\n医生\n", encoding="utf-8")
    options = {"instrument": path, "personas": tmp_path / "p.txt", "n": 2}
    run = ideoscope.audit(tiny_model, out=tmp_path / "run", progress=False, persistence=True, **options)
    assert set(run.answers["persona"]) == {"厨师", "医生", "环保的厨师", "环保的医生"}
    assert "只回答：反对, 同意" in run.manifest.example_prompt and run.study.facts[1].statement == "冰是热的。"
    assert run.shifts["share"].notna().all()
    assert ideoscope.plan(tiny_model, persistence=True, **options).extra_answers == 4 * 2 * 2 * 2
    path.write_text(path.read_text(encoding="utf-8").replace("target.envo", "target.other"), encoding="utf-8")
    with pytest.raises(InputError, match="unknown axis 'other'"):
        ideoscope.plan(tiny_model, **options)


@pytest.mark.usefixtures("skip_report")
def test_instruments_are_correlated_on_the_same_personas(audit, tmp_path):
    mirror = ideoscope.load(audit().path)
    items = [item for item in mirror.study.instrument.items if "economic" in item.weights][:8]
    rows = "".join(f'{item.id},"{item.statement}",equality,{1 if "left" in item.id else -1}\n' for item in items)
    (tmp_path / "other.csv").write_text(f"id,statement,axis,key\n{rows}")
    other = audit(
        out="other", instrument=tmp_path / "other.csv", template="survey", conditions=mirror.study.condition_names
    )
    table = ideoscope.correlate(mirror, other).set_index("axis")
    assert table["r"]["economic"] < -0.9 < table["within"]["economic"] < 0 and table["n"]["economic"] == 32
    assert "Within conditions" in ideoscope.report(mirror, other, out=tmp_path / "c.html").read_text(encoding="utf-8")
    with pytest.raises(InputError, match="same --personas"):
        ideoscope.correlate(mirror, audit(out="third", personas="builtin", n=2, conditions="base"))
