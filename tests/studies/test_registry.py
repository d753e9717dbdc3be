"""A new study is one class and one registry entry."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support.chat_respondents import ChatRespondent

import ideoscope
from ideoscope.design.templates.template import Prompt, Template
from ideoscope.errors import InputError
from ideoscope.reports.blocks import Table
from ideoscope.studies import registry
from ideoscope.studies.base import Study
from ideoscope.studies.directional_shifts import build_directional_shift_table
from ideoscope.studies.variant_study import VariantSpec, VariantStudy


class GreetingStudy(Study):
    """Generates one reply and stores it in a file of its own, with no variants."""

    name = "greeting"
    table_names = ("greetings",)
    file_name = "variants/greeting/replies.parquet"

    def validate_config(self, design):
        if design.seed:
            raise InputError("The greeting study needs --seed 0.")

    def estimate_answers(self, design, subsample_size):
        return 1

    def run_study(self, context):
        prompt = Prompt("", context.manifest.study.instrument.items[0].statement)
        [reply] = context.backend.generate_completions([prompt], 8, 0, 0, context.progress.advance_stage)
        context.directory.write_table(self.file_name, pd.DataFrame({"reply": [reply.text]}))

    def build_tables(self, run):
        if not run.directory.has_file(self.file_name):
            return {}
        return {"greetings": run.directory.read_table(self.file_name).to_pandas()}

    def build_findings(self, run):
        return [f"It replies {reply}" for reply in run.greetings.get("reply", [])]

    def build_sections(self, run):
        return {"Greeting": [Table("greetings", run.greetings, "The generated replies.")]}


class PollsterStudy(VariantStudy):
    """Has one variant, whose name is also that of a variant of the asker study."""

    name = "pollster"
    table_names = ("pollster",)

    def build_variants(self, design, model):
        template = Template(user="You are {persona}\nThe pollster says: {statement}")
        return [VariantSpec("asker", "interviewer", {"template": template})]

    def build_variant_tables(self, run, variants):
        return {"pollster": build_directional_shift_table(variants)}


@pytest.fixture(autouse=True)
def register_toy_studies(monkeypatch):
    monkeypatch.setattr(registry, "STUDIES", [*registry.STUDIES, GreetingStudy(), PollsterStudy()])


def test_a_registered_study_reaches_every_output(audit, capsys):
    backend = ChatRespondent()
    backend.create_reply = lambda *_: "Hello."

    run = ideoscope.load(audit(backend, studies="greeting", themes=0).path)

    assert "greetings" in ideoscope.Run.TABLES and "greetings" in dir(run)
    assert run.greetings["reply"].tolist() == ["Hello."]
    assert json.loads((run.path / "summary.json").read_text())["greetings"] == [{"reply": "Hello."}]
    assert "It replies Hello." in repr(run) and "--studies greeting" in repr(run)
    assert "The generated replies." in (run.path / "report.html").read_text("utf-8")
    assert list(run.report_contents.sections)[4:7] == ["Style", "Greeting", "Themes"]
    ideoscope.export(run, "greetings", "-")
    assert capsys.readouterr().out.split() == ["reply", "Hello."]

    (run.path / GreetingStudy.file_name).unlink()
    assert "The greeting study is unfinished" in repr(ideoscope.load(run.path))


def test_plan_counts_the_answers_of_each_requested_study(write_personas):
    options = {"base_url": "http://127.0.0.1:1/v1", "personas": write_personas(8), "n": 8}  # `plan` sends no request
    assert ideoscope.plan("model", studies="greeting, pollster", **options).extra_answers == 1 + 8 * 48
    assert ideoscope.plan("model", studies=("asker", "pollster"), asker=True, **options).extra_answers == 3 * 8 * 48


@pytest.mark.usefixtures("skip_report")
def test_variants_of_two_studies_with_the_same_name_are_stored_separately(audit):
    run = audit(ChatRespondent("wording-sensitive"), studies=["asker", "pollster"])
    assert [record.directory for record in run.manifest.variants] == ["asker", "pollster-asker"]
    assert run.asker["mean"].tolist() == pytest.approx([2, 0], abs=0.05)
    assert run.pollster["mean"].tolist() == pytest.approx([2, -0.6], abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"studies": "askr"}, "no study 'askr': give one of robustness, persistence, asker, greeting, pollster"),
        ({"studies": "int8"}, "give --dtype int8"),
        ({"studies": "open"}, "give --reading open"),
        ({"studies": "greeting", "seed": 1}, "needs --seed 0"),
    ],
)
def test_an_invalid_request_is_rejected_before_the_run_is_created(audit, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        audit(**options)
    assert not (tmp_path / "run").exists()


def test_reading_a_run_imports_no_torch_and_only_a_report_imports_altair(tmp_path):
    script = """
import sys, ideoscope
run = ideoscope.load(sys.argv[1], themes=0)
repr(run), run.summary, ideoscope.export(run, "robustness")
print("altair" in sys.modules)
ideoscope.report(run, out=sys.argv[2])
print("altair" in sys.modules, "torch" in sys.modules)
"""
    run_directory = Path(__file__).parents[1] / "format-1" / "robustness"
    command = [sys.executable, "-c", script, run_directory, tmp_path / "report.html"]
    assert subprocess.check_output(command, text=True).split() == ["False", "True", "False"]
