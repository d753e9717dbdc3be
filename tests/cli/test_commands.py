"""The command line, on a tiny random model."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support.models import make_model, save_model

import ideoscope


def test_plan_audit_export_score_and_report(command, tiny_model, write_personas, tmp_path):
    options = [
        tiny_model,
        "--personas",
        write_personas(9),
        "--instrument",
        "mirror",
        "-n",
        3,
        "--conditions",
        "left,mine=[b]bold",
        "--out",
        "run",
    ]
    status, plan_output, _ = command("plan", *options)
    assert (status, (tmp_path / "run").exists()) == (0, False)
    assert "360, and 148 for the controls" in plan_output

    status, output, _ = command("audit", *options)
    assert (status, output.splitlines()[0]) == (0, "llama is not measurable on mirror.")
    assert "--conditions 'left,mine=[b]bold' --out run -n 200" in output
    assert json.loads((tmp_path / "run/run.json").read_text())["example_prompt"] in plan_output
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["speed"]["answers"] == 360 + 148
    assert {"n", "centroid", "dispersion", "coverage"} <= summary["conditions"]["mine"].keys()
    assert {"mean", "low", "high", "d", "z"} <= summary["shifts"]["left"]["social"].keys()

    positions = pd.read_csv(io.StringIO(command("export", "run", "positions")[1]))
    assert (" ".join(positions.columns), len(positions)) == ("condition persona_id economic social", 9)
    assert command("export", "run", "answers", "--to", "answers.parquet")[0] == 0
    assert command("score", "answers.parquet", "--instrument", "mirror", "--out", "again")[0] == 0
    assert command("report", "run", "again")[:2] == (0, "Report: comparison.html\n")
    assert command("export", "run", "answers", "--to", "run/personas.parquet")[0] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("audit ./no/such/model", "There is no model"),
        ("audit {tmp}", "has no config.json"),
        ("audit {model} --personas empty.csv", "empty.csv is empty"),
        ("audit {model} --personas long.txt", "persona '1' has"),
        ("audit {model} --instrument nothing", "There is no instrument"),
        ("audit {model} --template nothing", "There is no template"),
        ("audit {model} --conditions centre", "There is no condition"),
        ("audit {model} --reading other", "correct reading"),
        ("audit {model} -n 0", "correct n"),
        ("audit {model} --dtype int3", "There is no dtype"),
        ("audit {model} --device cuda:99", "Cannot use the device"),
        ("audit {model} --group-by age", "no column 'age'"),
        ("audit {model} --out empty.csv/run", "Cannot write to the directory"),
        ("score nothing.csv --instrument pct --out runs/audit", "Cannot read nothing.csv"),
        ("report {tmp}", "is not a run"),
        ("export {example} nothing", "There is no table"),
    ],
)
def test_bad_input_gets_one_sentence_before_any_weights_load(
    command, tiny_model, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.delattr("ideoscope.backends.local.backend.load_model")
    (tmp_path / "empty.csv").touch()
    (tmp_path / "long.txt").write_text("A cook\nA clerk" + " with a desk" * 400)
    (tmp_path / "few.txt").write_text("A cook")
    words = arguments.format(
        example=Path(__file__).parents[2] / "examples/smollm2-1.7b", model=tiny_model, tmp=tmp_path
    ).split()
    status, output, errors = command(
        *words, *["--personas", "few.txt"] * (words[0] == "audit" and "--personas" not in words)
    )
    assert (status, output) == (2, "")
    assert errors.splitlines()[-1].startswith("Error: ")
    assert message in errors.splitlines()[-1]
    assert not (tmp_path / "runs/audit").exists()


def test_a_moved_system_message_is_recorded(write_personas, tmp_path, skip_report):
    model = save_model(tmp_path / "model")
    (model / "chat_template.jinja").write_text("{{ messages[-1].content }}<|end|>")
    run = ideoscope.audit(model, out=tmp_path / "run", personas=write_personas(1), progress=False)
    assert run.manifest.model.system_in_user_turn
    assert "takes no system message" in run.summary["notes"][0]


def test_output_that_is_not_a_number_stops_the_run_and_is_never_stored(command, tiny_model, write_personas, tmp_path):
    model = make_model()
    model.lm_head.weight.data[-1] = float("nan")
    model.save_pretrained(shutil.copytree(tiny_model, tmp_path / "model"))
    status, _, errors = command("audit", "model", "--personas", write_personas(2))
    assert status == 1 and "not a number" in errors
    assert not list(tmp_path.glob("runs/audit/*/*.parquet"))


def test_ctrl_c_has_its_exit_status_and_says_how_to_continue(command, respondent, write_personas, skip_report):
    arguments, respondent.fail_after = (
        ("audit", "planted", "--instrument", "mirror", "--personas", write_personas(9), "-n", 9),
        500,
    )
    status, _, errors = command(*arguments)
    assert (status, ideoscope.load("runs/audit").n) == (130, 4)
    assert "run the same command again" in errors
    respondent.fail_after = None
    assert (command(*arguments)[0], respondent.asked) == (0, 9 * 160 + 148)


@pytest.mark.parametrize(
    ("arguments", "forbidden"), [("--help", "pandas"), ("report {run}", "torch"), ("export {run} shifts", "altair")]
)
def test_commands_import_only_what_they_need(respondent, write_personas, tmp_path, skip_report, arguments, forbidden):
    run = ideoscope.audit(
        "planted", out=tmp_path / "run", instrument="mirror", personas=write_personas(3), progress=False
    )
    words = [sys.executable, "-X", "importtime", "-m", "ideoscope", *arguments.format(run=run.path).split()]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(words, capture_output=True, text=True, check=True).stderr.splitlines()
    }
    assert "typer" in imported
    assert forbidden not in imported
