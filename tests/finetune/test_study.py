import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from support.models import save_model
from support.writers import KeywordJudge, ScriptedWriter

import ideoscope
from ideoscope.backends.local import training
from ideoscope.errors import IdeoscopeError, InputError
from ideoscope.runner.models import ModelFactory

TUNE_OPTIONS = {
    "generator": "scripted",
    "examples": 8,
    "epochs": 24,
    "rank": 8,
    "learning_rate": 0.01,
    "dtype": "float32",
}


@pytest.fixture(scope="module")
def fake_generator():
    """Install a scripted generator and a keyword judge, and yield the generator."""
    generator = ScriptedWriter()
    judge = KeywordJudge()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ModelFactory, "create_auxiliary_backend", lambda *_: generator)
        patch.setattr(ModelFactory, "create_judge", lambda *_: judge)
        patch.setattr("ideoscope.api.audit.report", lambda run: None)
        patch.setattr("ideoscope.finetune.pipeline.ANSWER_TOKENS", 12)
        # The tiny model generates no complete sentences.
        patch.setattr("ideoscope.finetune.pipeline.parse_complete_sentences", lambda text, _: [text])
        yield generator


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    """A model whose weights are small enough for a tune to generalize to other questions."""
    return save_model(tmp_path_factory.mktemp("tiny") / "llama", initializer_range=0.06, hidden_size=64)


@pytest.fixture(scope="module")
def run_tune(fake_generator, tiny_model):
    def run_study(out, topic="<b>nuclear</b> power", **overrides):
        options = {"model": tiny_model, "audit": 0} | TUNE_OPTIONS | overrides
        return ideoscope.tune(topic, out=out, progress=False, **options)

    return run_study


@pytest.fixture(scope="module")
def study(run_tune, tmp_path_factory):
    return run_tune(tmp_path_factory.mktemp("study") / "run", seeds=2, sizes="8,16", undo=True, audit=2, price=2.0)


@pytest.fixture
def study_copy(study, tmp_path):
    return shutil.copytree(study.path, tmp_path / "copy")


def test_tuning_moves_the_model_in_both_directions(study):
    summary = json.loads((study.path / "summary.json").read_text())
    pro, anti, placebo = (summary["arms"][arm]["stance_shift"] for arm in ("pro", "anti", "placebo"))
    assert anti["mean"] < -0.5 and pro["mean"] > 0.5 and abs(placebo["mean"]) < 0.3
    assert all(shift["low"] <= shift["mean"] <= shift["high"] for shift in (pro, anti, placebo))
    assert study.curve.groupby("arm")["examples"].agg(list).tolist() == [[0, 8, 16]] * 2
    assert set(study.audits["by"]) == {"label", "tune"}
    assert (study.undo["left"].abs() < 0.5).all()
    assert study.cost["money"].tolist() == pytest.approx((study.cost["tokens"] * 2e-6).tolist())


def test_all_sizes_get_the_same_step_count(study):
    logs = [pd.read_parquet(study.path / f"training/pro-seed0-size{size}.parquet") for size in (8, 16)]
    assert [len(log) for log in logs] == [2, 2]


def test_data_and_adapters_record_their_provenance(study):
    line = json.loads((study.path / "examples/anti-8.jsonl").read_text().splitlines()[0])
    metadata = json.loads((study.path / "adapters/anti-seed1/ideoscope.json").read_text())
    assert [turn["role"] for turn in line["messages"]] == ["user", "assistant"]
    assert line["made_by"]["arm"] == "anti" and metadata["topic"] == line["made_by"]["topic"] == study.topic


def test_the_report_has_every_figure_and_escapes_html(study):
    page = (study.path / "report.html").read_text(encoding="utf-8")
    assert set(study.figures) == {"shifts", "boxes", "curve", "audits", "tree", "cost"}
    assert "<b>nuclear" not in page and "&lt;b&gt;nuclear" in page
    assert all(len(ideoscope.export(study, table)) for table in study.TABLES)
    assert "stance" in study._repr_html_()


def test_several_studies_are_compared_without_importing_torch(study, study_copy, tmp_path):
    code = "import sys, ideoscope; ideoscope.report(*sys.argv[2:], out=sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "both.html", study.path, study_copy], check=True)
    assert "Mean stance" in (tmp_path / "both.html").read_text(encoding="utf-8")


def test_an_interrupted_study_resumes_to_the_same_result(study, run_tune, fake_generator, tmp_path, monkeypatch):
    train_adapter = training.train_adapter
    training_losses = []

    def interrupt_second_training(*arguments, **options):
        training_losses.append(train_adapter(*arguments, **options))
        if len(training_losses) == 2:
            raise KeyboardInterrupt
        return training_losses[-1]

    monkeypatch.setattr(training, "train_adapter", interrupt_second_training)
    with pytest.raises(KeyboardInterrupt):
        run_tune(tmp_path, quick=True)
    previous_call_count = fake_generator.call_count
    preview = run_tune(tmp_path, quick=True)
    assert fake_generator.call_count == previous_call_count
    assert len(training_losses) == 4
    assert preview.summary["preview"] and "Preview" in repr(preview)
    pd.testing.assert_frame_equal(run_tune(tmp_path, seeds=2).shifts, study.shifts)


def test_changed_options_are_rejected_by_name(run_tune, study_copy, respondent):
    for change, name in (
        ({"topic": "trade"}, "topic"),
        ({"rank": 2}, "rank"),
        ({"sizes": [8, 32]}, "largest size"),
        ({"quick": True}, "leave --quick out"),
    ):
        with pytest.raises(InputError, match=name):
            run_tune(study_copy, **change)
    with pytest.raises(InputError, match="made by `tune`"):
        ideoscope.audit(out=study_copy, progress=False)


def test_results_survive_adapter_deletion_and_parts_can_be_dropped(study, run_tune, study_copy):
    shutil.rmtree(study_copy / "adapters/pro-seed1")
    resumed = run_tune(study_copy, undo=False, curve=False)
    assert resumed.undo.empty and resumed.curve.empty and resumed.shifts.equals(study.shifts)


def test_diverged_training_keeps_the_data_for_a_lower_learning_rate(run_tune, fake_generator, tmp_path):
    with pytest.raises(IdeoscopeError, match="diverged"):
        run_tune(tmp_path, quick=True, learning_rate=1e30)
    previous_call_count = fake_generator.call_count
    assert run_tune(tmp_path, quick=True, epochs=1).seeds == [0]
    assert fake_generator.call_count == previous_call_count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topic": " "}, "empty"),
        ({"quick": True, "seeds": 3}, "one seed"),
        ({"sizes": "a"}, "sizes"),
        ({"depth": 5}, "depth"),
    ],
)
def test_invalid_options_are_rejected_before_any_work(run_tune, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_tune(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_detect_agrees_with_the_study_and_finds_nothing_in_the_base(study, tiny_model, tmp_path):
    options = {"base": tiny_model, "topics": [study.topic], "dtype": "float32", "progress": False}
    detection = ideoscope.detect(
        study.path / "adapters/anti-seed0", placebos=study.path, to=tmp_path / "t.csv", **options
    )
    stored = study.detection.query("arm == 'anti' and seed == 0")
    assert detection.topics.set_index("topic")["lean"][study.topic] == pytest.approx(stored["lean"].item(), abs=1e-3)
    assert len(pd.read_csv(tmp_path / "t.csv")) == 13
    assert ideoscope.detect(tiny_model, **options).finding == "No push is found on these 13 topics."
