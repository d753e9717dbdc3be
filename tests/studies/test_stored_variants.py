"""A run stores its variants, so a change to the installed texts does not change it."""

import json
import shutil

import pandas as pd
import pytest
from support.chat_respondents import ChatRespondent

import ideoscope
from ideoscope.design.templates.wordings import Wording, load_wordings
from ideoscope.errors import InputError
from ideoscope.studies import robustness

pytestmark = pytest.mark.usefixtures("skip_report")

NEW_WORDING = Wording(
    name="new", system="Pick one of: {options}.", user="Be this person: {persona}\nClaim: {statement}"
)


def list_variant_prompts(run):
    return {name: variant.manifest.example_prompt for name, variant in run.get_variants("robustness").items()}


def test_a_new_wording_changes_neither_a_finished_run_nor_its_continuation(audit, monkeypatch):
    run = audit(robustness=True, n=4)
    expected_table = run.robustness
    expected_prompts = list_variant_prompts(run)
    assert len(expected_table) == 8

    # Inserted first, the wording also changes the text behind every existing name.
    monkeypatch.setattr(robustness, "load_wordings", lambda: (NEW_WORDING, *load_wordings()))
    monkeypatch.setattr(robustness, "WORDING_COUNT", 5)

    reloaded_run = ideoscope.load(run.path)
    pd.testing.assert_frame_equal(reloaded_run.robustness, expected_table)
    assert "unfinished" not in repr(reloaded_run)
    continued_run = audit(robustness=True, n=6)
    assert set(continued_run.robustness["n"]) == {6}
    assert list_variant_prompts(continued_run) == expected_prompts
    new_prompts = list_variant_prompts(audit(out="new", robustness=True, n=2))
    assert "Be this person" in new_prompts["wording 2"] and "wording 6" in new_prompts


def test_a_removed_wording_continues_from_its_stored_design_or_is_reported(audit, monkeypatch):
    run = audit(robustness=True, n=2)
    monkeypatch.setattr(robustness, "WORDING_COUNT", 3)
    assert set(audit(n=3).variant_shifts.query("variant == 'wording 5'")["n"]) == {3}

    shutil.rmtree(run.path / "variants/wording-5")
    with pytest.raises(InputError, match=r"'wording 5' was never started.*delete"):
        audit(n=3)
    shutil.rmtree(run.path / "variants")
    assert audit(n=3).styles["variant"].str.startswith("wording").sum() == 3


def test_a_variant_from_another_run_is_rejected(audit):
    run = audit(asker=True, n=2)
    other_run = audit(out="other", asker=True, n=2, seed=1)
    shutil.copytree(other_run.path / "variants", run.path / "variants", dirs_exist_ok=True)
    with pytest.raises(InputError, match=r"the seed \(it was 1\)"):
        audit(n=2)


def test_a_stored_variant_directory_cannot_be_a_path(audit):
    manifest_path = audit(ChatRespondent(), asker=True, n=2).path / "run.json"
    manifest = json.loads(manifest_path.read_text())
    manifest["variants"][0]["directory"] = ".."
    manifest_path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="directory"):
        ideoscope.load(manifest_path.parent)
