"""One configuration class gives a command its options, its Python keywords, its config file and its stored design."""

import inspect
import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import pytest
import typer
from support.respondents import Respondent
from typer.testing import CliRunner

import ideoscope
from ideoscope.api.signature import accept_options
from ideoscope.backends.provider import BackendProvider
from ideoscope.backends.registry import BACKENDS, create_provider
from ideoscope.cli.options import build_signature
from ideoscope.cli.reference import render_reference
from ideoscope.config.backend import BackendConfig
from ideoscope.config.base import Option, merge_options

pytestmark = pytest.mark.usefixtures("skip_report")


@pytest.fixture
def config_file(tmp_path, write_personas):
    path = tmp_path / "audit.toml"
    options = {"model": "planted", "personas": str(write_personas(9)), "n": 3, "conditions": ["left"], "asker": True}
    options["instrument"] = "mirror"
    path.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in options.items()))
    return path


@pytest.mark.usefixtures("respondent")
def test_the_command_line_overrides_the_config_file(command, config_file):
    assert command("audit", "--config", config_file, "-n", 2, "--no-asker")[0] == 0
    run = ideoscope.load("runs/audit")
    assert (run.n, run.study.condition_names, run.manifest.extras) == (2, ["base", "left"], ())


@pytest.mark.usefixtures("respondent")
def test_python_takes_an_object_a_file_or_keywords(tmp_path, config_file, write_personas):
    options = {"instrument": "mirror", "personas": write_personas(9), "conditions": "left", "progress": False}
    config = ideoscope.AuditConfig(model="planted", n=2, out=tmp_path / "object", **options)
    expected = ideoscope.audit("planted", n=2, out=tmp_path / "keywords", **options).answers
    assert ideoscope.audit(config).answers.equals(expected)
    assert ideoscope.audit(config=config_file, n=2, asker=False, out=tmp_path / "file").answers.equals(expected)
    assert ideoscope.audit(config=config, n=4).n == 4


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("audit", "persona = 'builtin'", "There is no option 'persona': did you mean 'personas'"),
        ("audit", "base-url = 'x'", "did you mean 'base_url'"),
        ("audit", "n = true", "n is not a switch"),
        ("audit", "out = 5", "correct out ("),
        ("audit", "n = 'many'", "correct n"),
        ("audit", "n = ", "not valid TOML"),
        ("tune", "seeds = 2", "TOPIC is required"),
        ("check", "candidate = 'a'\nagainst = 'b'", "--margin is required"),
    ],
)
def test_a_faulty_config_file_is_refused_by_cause(command, tmp_path, name, text, message):
    (tmp_path / "options.toml").write_text(text)
    status, _, errors = command(name, "--config", "options.toml")
    assert status == 2
    assert message in errors


@pytest.mark.parametrize("arguments", [[], ["--margin"], ["--margn", "3"]])
def test_a_result_file_named_in_a_config_file_does_not_survive_an_error(command, tmp_path, monkeypatch, arguments):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "gate.xml").write_text("an earlier result")
    (tmp_path / "check.toml").write_text("junit = '~/gate.xml'\nmargin = -1")
    assert command("check", "new", "--against", "old", "--config", "check.toml", *arguments)[0] == 2
    assert not (tmp_path / "gate.xml").exists()


def test_paths_may_start_at_the_home_directory(monkeypatch):
    monkeypatch.setenv("HOME", "/home/user")
    audit = ideoscope.AuditConfig(out="~/run", personas=Path("~/p.csv"), group_by="~")
    assert (audit.out, audit.personas, audit.group_by) == ("/home/user/run", Path("/home/user/p.csv"), "~")
    assert ideoscope.ReportConfig(runs="~/run").runs == ("/home/user/run",)


def test_a_single_value_is_a_list_of_one():
    assert ideoscope.TuneConfig(topic="trade", sizes=100).sizes == (100,)


def test_empty_optional_text_unsets_the_value_of_a_config_file():
    options = merge_options({"base_url": "http://127.0.0.1:9/v1"}, {"base_url": "", "ray": "", "template": ""})
    assert ideoscope.AuditConfig.from_options(options).get_explicit_options() == {}


def test_a_false_switch_overrides_the_list_of_studies():
    assert ideoscope.AuditConfig(studies="robustness,asker", robustness=False).study_names == ("asker",)


def test_formatted_arguments_keep_commas_and_quotes_in_a_list():
    conditions = ("hawk=a tough, proud hawk", 'dove=a so-called "dove"', "left")
    _, text = ideoscope.AuditConfig(conditions=conditions).format_arguments()
    assert ideoscope.AuditConfig(conditions=text).conditions == conditions
    assert ideoscope.AuditConfig(conditions='dove=a so-called "dove", left').conditions == conditions[1:]


def test_default_values_select_no_backend_and_conflict_with_none():
    values = ideoscope.AuditConfig(base_url="http://127.0.0.1:9/v1").model_dump()
    assert isinstance(
        create_provider(ideoscope.AuditConfig(**values).select_section(BackendConfig)), BACKENDS["server"]
    )


def test_explicit_options_override_the_preset():
    config = ideoscope.AuditConfig(preset="paper", reading="expected").apply_preset()
    assert (config.instrument, config.option_match, config.reading) == ("pct", "exact", "expected")


def test_a_new_option_is_declared_once(tmp_path):
    class ToyConfig(ideoscope.AuditConfig):
        repeat_count: Annotated[int, Option("N", "How often to ask.")] = 1

    @accept_options(ToyConfig, "model")
    def run_toy(config):
        return config

    def print_arguments(**options):
        print(*run_toy(**options).format_arguments())

    print_arguments.__signature__ = build_signature(ToyConfig)
    app = typer.Typer()
    app.command()(print_arguments)
    (tmp_path / "toy.toml").write_text("repeat_count = 4")
    assert CliRunner().invoke(app, ["--repeat-count", "3"]).output == "--repeat-count 3\n"
    assert run_toy(config=tmp_path / "toy.toml").repeat_count == 4
    assert run_toy(repeat_count=5).repeat_count == 5
    assert inspect.signature(run_toy).parameters["repeat_count"].default == 1


class ToyProvider(BackendProvider):
    def open_backend(self, name, adapter, stored):
        return nullcontext(Respondent())


def test_a_new_backend_is_one_class_and_one_registration(command, monkeypatch, write_personas):
    monkeypatch.setitem(BACKENDS, "toy", ToyProvider)
    arguments = ["planted", "--backend", "toy", "--instrument", "mirror", "--personas", write_personas(4), "-n", 4]
    assert "640, and 100 for the controls" in command("plan", *arguments)[1]
    assert command("audit", *arguments)[0] == 0
    assert ideoscope.load("runs/audit").verdict == "measurable"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "other"}, "There is no backend 'other'"),
        ({"backend": "server"}, "needs --base-url"),
        ({"backend": "local", "base_url": "http://127.0.0.1:9/v1"}, "local does not take --base-url"),
        ({"workers": 2}, "--workers needs --ray"),
        ({"base_url": "http://127.0.0.1:9/v1", "ray": "local"}, "does not take --ray"),
        ({"base_url": "http://127.0.0.1:9/v1", "dtype": "float32"}, "does not take --dtype"),
    ],
)
def test_options_of_another_backend_are_refused(options, message):
    with pytest.raises(ideoscope.InputError, match=message):
        ideoscope.plan("planted", **options)


def test_the_command_reference_is_current():
    page = Path(__file__).parents[2] / "docs" / "configuration.md"
    assert page.read_text(encoding="utf-8") == render_reference(), "run `make docs`"
