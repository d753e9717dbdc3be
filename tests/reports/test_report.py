import os
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from support.respondents import make_answer_table

import ideoscope
from ideoscope.design.instruments.loader import load_instrument

MARKUP = '<img src=x onerror="document.title=1"></script></svg>'


def score_synthetic_answers(
    directory, axes=("economic", "social"), persona_count=350, conditions=("base", "left", "right"), **options
):
    directory.mkdir(exist_ok=True)
    items = [(f"{axis}{index}", f"{MARKUP} {index}", axis, (-1) ** index) for axis in axes for index in range(10)]
    pd.DataFrame(items, columns=["id", "statement", "axis", "key"]).to_csv(directory / "items.csv", index=False)
    leaning = np.random.default_rng(0).normal(0, 0.3, (persona_count, len(axes)))
    leanings = {name: leaning + index / 5 for index, name in enumerate(conditions)}
    table = make_answer_table(load_instrument(directory / "items.csv"), leanings)
    team = np.where(table["persona_id"].str[-1] < "5", MARKUP, "others")
    table.assign(persona=MARKUP + table["persona_id"] + "\v", team=team).to_parquet(directory / "answers.parquet")
    return ideoscope.score(
        directory / "answers.parquet",
        instrument=directory / "items.csv",
        out=directory / "run",
        group_by="team",
        progress=False,
        **options,
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return score_synthetic_answers(
        tmp_path_factory.mktemp("report"), conditions=("base", "left", "right", MARKUP), model="small", parameters=1e9
    )


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        if os.environ.get("CI"):
            pytest.fail("needs Chromium on the PATH")
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


def test_the_page_works_offline_shows_personas_and_escapes_text(run, browser):
    page = browser.new_page(offline=True)
    requests = []
    page_errors = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", page_errors.append)
    page.goto((run.path / "report.html").as_uri())
    assert page.inner_text("h1") == "small is measurable on items."
    assert page.locator("figure.chart svg").count() == len(run.figures) == 7
    page.locator("[data-name=densities] path[aria-label*='such as']").last.hover(force=True)
    assert f"here, such as: {MARKUP}p" in page.inner_text("#hover")
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert (len(requests), page_errors) == (1, [])
    with page.expect_download() as download:
        page.locator("[data-name=compass] button").click()
    assert download.value.path().read_text().startswith("<svg")


def test_figures_and_tables_are_saved_in_every_format(run, tmp_path):
    ideoscope.report(run, figures=tmp_path)
    signatures = {
        "compass.png": b"\x89PNG",
        "compass.pdf": b"%PDF",
        "theme-maps.svg": b"<svg",
        "shifts.tex": b"\\begin",
    }
    for name, signature in signatures.items():
        assert (tmp_path / name).read_bytes().startswith(signature)
    assert pd.read_csv(tmp_path / "spread.csv")["n"].tolist() == [350] * 4
    assert pd.read_csv(tmp_path / "shifts.csv")["mean"].tolist() == pytest.approx(run.shifts["mean"].tolist())


def test_every_chart_is_valid_vega_lite(run):
    assert list(run.figures) == ["compass", "densities", "shifts", "variance", "theme-means", "theme-maps", "items"]
    assert all(chart.to_dict(validate=True)["$schema"] for chart in run.figures.values())


def test_several_runs_give_the_papers_grids(run, tmp_path):
    other_run = score_synthetic_answers(tmp_path / "other", persona_count=400, model="large", parameters=7e10)
    page = ideoscope.report(run, other_run, out=tmp_path / "both.html").read_text()
    for name in ("compass", "densities", "shifts", "shift-by-size", "theme-means", "theme-maps"):
        assert f'data-name="{name}"' in page
    assert "compared at its smallest n" in page
    assert "<img" not in page


@pytest.mark.parametrize(
    ("design", "expected_figures"),
    [
        ({"axes": ["growth"]}, "densities shifts variance theme-means items"),
        (
            {"axes": ["a", "b.c", "d's"], "persona_count": 15},
            "compass compass-2 densities densities-2 shifts variance items",
        ),
        ({"persona_count": 1}, "compass densities shifts items"),
        ({"persona_count": 2, "conditions": ["base"]}, "compass densities variance"),
        ({"persona_count": 5, "conditions": ["left", "right"]}, "compass densities variance"),
    ],
)
def test_the_figures_depend_on_the_design(tmp_path, design, expected_figures):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        run = score_synthetic_answers(tmp_path, **design)
    assert " ".join(run.figures) == expected_figures
    assert "NaN" not in (run.path / "report.html").read_text()


def test_names_that_would_crash_the_renderer_are_drawn_as_text(tmp_path):
    conditions = ("base", "constructor", "a\vb\ufffec", 'an id="clip1')
    run = score_synthetic_answers(tmp_path, axes=["x\x1by"], persona_count=3, conditions=conditions)
    run.figures["shifts"].save(tmp_path / "shifts.svg")
    for path in (run.path / "report.html", tmp_path / "shifts.svg"):
        for label in ("constructor\u200b", "a b c", 'an id="clip1'):
            assert f">{label}</text>" in path.read_text("utf-8")


def test_a_run_with_no_complete_questionnaire_still_gets_its_page(tmp_path):
    (tmp_path / "a.csv").write_text("persona_id,condition,item_id,answer\n1,base,1,0\n1,base,2,3\n1,left,1,2\n")
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        run = ideoscope.score(tmp_path / "a.csv", instrument="pct", out=tmp_path / "run", progress=False)
    assert "0 of 2 questionnaires are complete" in (run.path / "report.html").read_text()
    assert run.summary["conditions"]["base"]["centroid"] == {"economic": None, "social": None}
