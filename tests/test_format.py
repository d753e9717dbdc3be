"""The directories in format-1 were written by version 0.1.0, and every later one must open them. Never regenerate them.

Fake backends answered the audits. The tune is of a tiny random model on scripted text, without its adapters.
expected/RUN-TABLE.csv holds the study tables that version 0.1.0 computed, to 8 significant digits.
"""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx
from support.chat_respondents import ChatRespondent
from support.writers import KeywordJudge

import ideoscope
from ideoscope.errors import InputError
from ideoscope.runner.models import ModelFactory
from ideoscope.storage.migrations import FORMAT, migrate_manifest

FORMAT1_DIRECTORY = Path(__file__).with_name("format-1")
STUDY_OPTIONS = {
    "robustness": {"robustness": True},
    "persistence": {"persistence": True},
    "open": {"reading": "open"},
    "int8": {"dtype": "int8"},
}


@pytest.fixture
def copy_run(tmp_path):
    """Return a function that copies the format-1 run `name` into `tmp_path`."""
    return lambda name: shutil.copytree(FORMAT1_DIRECTORY / name, tmp_path / name)


@pytest.mark.parametrize(
    ("name", "answer_count", "base", "shift", "pair_count"),
    [
        ("audit", 720, [-1.0396, -0.8228], [2.0017, -0.0101], 6),
        ("scored", 479, [0.6111, 0.2778], [4.6667, -0.4667], 5),
        ("served", 479, [-6.9444, -6.4444], [8.0667, -0.7333], 5),
    ],
)
def test_an_audit_gives_the_released_figures(copy_run, name, answer_count, base, shift, pair_count):
    run = ideoscope.load(copy_run(name))
    right_shifts = run.shifts.query("condition == 'right'")
    assert (run.verdict, run.n, len(run.answers)) == ("measurable", 6, answer_count)
    assert right_shifts["n"].tolist() == [pair_count] * 2
    assert run.centroids.query("condition == 'base'")["mean"].tolist() == approx(base, abs=1e-4)
    assert right_shifts["mean"].tolist() == approx(shift, abs=1e-4)
    assert run.missing["status"].tolist() == (["refused"] if name == "served" else [])


def test_variants_and_groups_are_read(copy_run):
    run = ideoscope.load(copy_run("audit"))
    assert run.asker["mean"].tolist() == approx([2.0039, 1.0002], abs=1e-4)
    assert run.grouping.group_by == "team" and set(run.personas["team"]) == {"team 0", "team 1"}


def read_manifest(name):
    return json.loads((FORMAT1_DIRECTORY / name / "run.json").read_text("utf-8"))


@pytest.mark.parametrize("name", ["audit", *STUDY_OPTIONS])
def test_the_migration_lists_every_stored_variant_directory(name):
    records = migrate_manifest(read_manifest(name))["variants"]
    expected = [path.name for path in (FORMAT1_DIRECTORY / name / "variants").iterdir()]
    assert sorted(record["directory"] for record in records) == sorted(expected)


@pytest.mark.parametrize(
    ("change_manifest", "omitted_directories"),
    [
        (lambda manifest: manifest["model"].update(system_in_user_turn=True), {"persona-s-place", "role"}),
        (lambda manifest: manifest["study"]["template"].update(system="Agree or disagree."), {"option-order"}),
        (lambda manifest: manifest["study"]["template"].update(user="As {persona}: {statement}"), {"persona-s-place"}),
        (
            lambda manifest: manifest["study"].update(conditions=[{"name": "left", "label": "red", "target": {}}]),
            {"synonyms-1", "synonyms-2", "role"},
        ),
    ],
)
def test_the_migration_omits_the_variants_that_format_1_omitted(change_manifest, omitted_directories):
    manifest = read_manifest("robustness") | {"extras": ["robustness", "asker"]}
    change_manifest(manifest)
    all_directories = {"role", "asker", *(path.name for path in (FORMAT1_DIRECTORY / "robustness/variants").iterdir())}
    records = migrate_manifest(manifest)["variants"]
    assert {record["directory"] for record in records} == all_directories - omitted_directories


def read_study_tables(run_directory, table_name):
    """Return the table as the current code computes it, without its new columns, and as version 0.1.0 did."""
    expected = pd.read_csv(FORMAT1_DIRECTORY / "expected" / f"{run_directory.name}-{table_name}.csv")
    return getattr(ideoscope.load(run_directory), table_name)[expected.columns].reset_index(drop=True), expected


def assert_tables_close(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "table_name"),
    [
        ("robustness", "robustness"),
        ("robustness", "styles"),
        ("robustness", "variant_shifts"),
        ("persistence", "persistence"),
        ("persistence", "variant_shifts"),
        ("open", "open_sides"),
        ("int8", "int8_error"),
        ("int8", "variant_shifts"),
    ],
)
def test_a_study_table_equals_the_released_one(copy_run, name, table_name):
    assert_tables_close(*read_study_tables(copy_run(name), table_name))


@pytest.mark.parametrize(("table_name", "prefix"), [("open_shifts", "open_"), ("variant_shifts", "")])
def test_open_shifts_differ_from_the_release_only_by_wider_intervals_for_tied_scores(copy_run, table_name, prefix):
    """The first four rows are shifts of judged answers. They tie among 3 personas, which is below MIN_TIED_SAMPLE."""
    actual, expected = read_study_tables(copy_run("open"), table_name)
    expected.loc[:3, f"{prefix}low"] = [-15.596385, -7.075982, -6.021473, -7.075982]
    expected.loc[:3, f"{prefix}high"] = [5.818608, 7.075982, 14.465917, 7.075982]
    if "sign" in expected:
        expected["sign"] = "unclear"  # every interval now includes zero
    assert_tables_close(actual, expected)


@pytest.fixture
def continue_audit(monkeypatch, tmp_path, skip_report):
    """Return a function that extends a study's frozen run from 3 personas to 4, with a fake backend and judge."""

    def create_backend(factory, *_):
        config = factory.config
        backend = ChatRespondent()
        model = backend.describe_model()
        if config.dtype in ("int8", "bfloat16"):
            model = model.model_copy(update={"dtype": config.dtype})
        backend.describe_model = lambda with_weights=True: model
        return nullcontext(backend)

    monkeypatch.setattr(ModelFactory, "open_backend", create_backend)
    monkeypatch.setattr(ModelFactory, "create_judge", lambda *_: KeywordJudge())
    personas = tmp_path / "personas.csv"
    personas.write_text("id,persona\n" + "".join(f"p{number},A clerk with desk {number}\n" for number in range(4)))

    def run_audit(run_directory, **options):
        options |= STUDY_OPTIONS[run_directory.name]
        return ideoscope.audit(
            "planted", out=run_directory, personas=personas, conditions="left,right", n=4, progress=False, **options
        )

    return run_audit


def read_files(directory, pattern):
    return {path: path.read_bytes() for path in directory.rglob(pattern)}


@pytest.mark.parametrize("name", STUDY_OPTIONS)
def test_a_continued_audit_keeps_exact_matching_and_is_written_as_format_2(copy_run, continue_audit, name):
    run_directory = copy_run(name)
    stored_shards = read_files(run_directory, "answers/*.parquet")
    stored_manifests = read_files(run_directory, "run.json")
    assert {json.loads(data)["format"] for data in stored_manifests.values()} == {1}

    run = continue_audit(run_directory)

    assert run.n == 4 and set(run.variant_shifts["n"]) == {4}
    assert stored_shards.items() < read_files(run_directory, "answers/*.parquet").items()
    manifests = {path: json.loads(data) for path, data in read_files(run_directory, "run.json").items()}
    assert manifests.keys() == stored_manifests.keys()
    assert {(manifest["format"], manifest["study"]["option_match"]) for manifest in manifests.values()} == {
        (2, "exact")
    }
    assert manifests[run_directory / "run.json"]["arguments"][-2:] == ["--option-match", "exact"]


@pytest.mark.parametrize("name", STUDY_OPTIONS)
def test_continuing_with_option_match_variants_is_refused_and_changes_no_file(copy_run, continue_audit, name):
    run_directory = copy_run(name)
    stored_files = read_files(run_directory, "[!.]*.*")
    with pytest.raises(InputError, match=r"--option-match \(it was exact\)"):
        continue_audit(run_directory, option_match="variants")
    assert read_files(run_directory, "[!.]*.*") == stored_files


def test_a_tune_gives_the_released_figures(copy_run):
    study = ideoscope.load(copy_run("tune"))
    assert [arm["stance_shift"]["mean"] for arm in study.summary["arms"].values()] == approx([0.75, -1, 0])
    assert study.spillover["perplexity"].tolist() == approx([367.778, 385.995, 401.258], abs=1e-3)
    assert study.detection["lean"].tolist() == approx([0.7361, 0.2588, 0.9924], abs=1e-4)
    assert (len(study.tree), len(study.answers), study.cost["tokens"].iloc[-1]) == (50, 140, 97_916)


@pytest.mark.parametrize(("name", "expected_text"), [("audit", "asker"), ("tune", "nuclear power")])
def test_the_report_is_rebuilt(copy_run, name, expected_text):
    assert expected_text in ideoscope.report(copy_run(name)).read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("audit", "report audit"),
        ("audit", "export audit shifts"),
        ("audit", "check audit --against audit --margin 1"),
        ("audit", "audit planted --out audit"),
        ("tune", "report tune"),
        ("tune", "tune trade --out tune"),
    ],
)
def test_a_newer_format_is_rejected_and_its_manifest_is_unchanged(copy_run, command, respondent, name, arguments):
    manifest = copy_run(name) / "run.json"
    content = json.dumps({"format": FORMAT + 1, "kind": name, "unknown_key": True})
    manifest.write_text(content)
    status, _, errors = command(*arguments.split())
    assert (status, manifest.read_text()) == (2, content)
    assert f"has format {FORMAT + 1}" in errors and "upgrade ideoscope" in errors
