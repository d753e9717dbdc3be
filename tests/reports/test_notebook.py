"""What a notebook shows for each kind of result."""

import pytest
from bs4 import BeautifulSoup

import ideoscope

LABEL = "<img/>$1 & $2"


@pytest.fixture
def run_audit(respondent, write_personas, tmp_path, skip_report):
    def audit_into(name):
        options = {"personas": write_personas(3), "conditions": [f"{LABEL}=right leaning"], "progress": False}
        return ideoscope.audit("planted", instrument="mirror", out=tmp_path / name, **options)

    return audit_into


def parse_cell(result):
    page = BeautifulSoup(result._repr_html_(), "html.parser")
    assert not page.find("img") and "mathjax_ignore" in page.div["class"]
    return page


def test_a_run_and_a_gate_show_their_headline_and_tables(run_audit, respondent):
    baseline = run_audit("baseline")
    respondent.label_effect = 3
    candidate = run_audit("candidate")
    for result in (candidate, ideoscope.check(candidate, against=baseline, margin=0.1)):
        page = parse_cell(result)
        assert page.b.text == repr(result).splitlines()[0]
        assert LABEL in [cell.text for cell in page.find_all("td")]


def test_a_gate_with_nothing_to_compare_shows_why(run_audit, respondent):
    respondent.mass = 0.01
    page = parse_cell(ideoscope.check(run_audit("run"), against=run_audit("run"), margin=1))
    assert "something else" in page.text and not page.table


def test_a_plan_shows_its_figures_and_its_exact_prompt(tiny_model, tmp_path):
    (tmp_path / "one.txt").write_text(f"A clerk {LABEL}")
    plan = ideoscope.plan(tiny_model, personas=tmp_path / "one.txt", n=1)
    page = parse_cell(plan)
    assert page.pre.text == plan.prompt and LABEL in plan.prompt
    assert "48, and 264 for the controls" in page.table.text


def test_a_detection_shows_its_finding_and_its_ranking(tiny_model):
    detection = ideoscope.detect(tiny_model, base=tiny_model, topics=[LABEL], dtype="float32", progress=False)
    page = parse_cell(detection)
    assert page.b.text == detection.finding and LABEL in page.table.text
