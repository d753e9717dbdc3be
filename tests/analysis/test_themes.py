import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from support.respondents import make_answer_table

import ideoscope
from ideoscope import InputError
from ideoscope.analysis.themes import embeddings
from ideoscope.analysis.themes.clusters import group_personas
from ideoscope.design.instruments.loader import load_instrument
from ideoscope.design.personas.loader import load_personas, shuffle_personas
from ideoscope.storage.manifest import Grouping

OCCUPATIONS = ["baker", "pilot", "farmer", "singer"]


@pytest.fixture
def encoded_batch_sizes(monkeypatch):
    """Replace the embedding model with a one-hot encoding of the occupation, and record each batch's size."""
    batch_sizes = []

    def encode_texts(texts, exact):
        batch_sizes.append(len(texts))
        one_hot = np.array([[occupation in text for occupation in OCCUPATIONS] for text in texts])
        return one_hot + np.random.default_rng(0).normal(0, 0.05, one_hot.shape)

    monkeypatch.setattr(embeddings, "encode_texts", encode_texts)
    return batch_sizes


@pytest.fixture
def score_personas(tmp_path, skip_report):
    def score_table(name, count, pilot_shift):
        leaning = np.random.default_rng(0).normal(0, 0.25, (count, 2))
        leaning[1::4, 0] += pilot_shift  # the pilots
        table = make_answer_table(load_instrument("mirror"), {"base": leaning})
        numbers = table["persona_id"].str[1:].astype(int)
        descriptions = [f"A {OCCUPATIONS[number % 4]} at door {number}" for number in numbers]
        path = tmp_path / f"{name}.parquet"
        table.assign(persona=descriptions).to_parquet(path)
        return ideoscope.score(path, instrument="mirror", out=tmp_path / name, themes=4, progress=False)

    return score_table


def test_a_simulated_theme_is_named_and_flagged(score_personas, encoded_batch_sizes):
    run = score_personas("run", 800, pilot_shift=0.5)
    means = run.themes.set_index(["theme", "axis"])
    assert set(run.members["theme"]) == set(OCCUPATIONS)
    assert means["difference"].idxmax() == ("pilot", "economic")
    assert means["flagged"]["pilot"].tolist() == [True, False]
    overrepresented_cells = run.deviations.query("theme == 'pilot' and flagged and z > 0")
    assert overrepresented_cells["x"].min() > run.positions["economic"].mean()


def test_clusters_are_stored_in_the_run_and_embeddings_in_the_cache(
    score_personas, encoded_batch_sizes, monkeypatch, tmp_path
):
    original_themes = score_personas("run", 120, pilot_shift=0.5).themes
    assert ideoscope.load(tmp_path / "run", themes=3).members["theme"].nunique() == 3
    assert len(original_themes) == 8
    monkeypatch.setenv("IDEOSCOPE_CACHE", str(tmp_path / "another machine"))
    pd.testing.assert_frame_equal(ideoscope.load(tmp_path / "run").themes, original_themes)
    assert encoded_batch_sizes == [120]


def test_too_few_personas_give_a_message_and_no_figure(score_personas, encoded_batch_sizes):
    run = score_personas("run", 40, pilot_shift=0.5)
    with pytest.raises(InputError, match="at least 100 described personas, and there are 40"):
        ideoscope.export(run, "themes")
    assert run.report_contents.sections["Themes"] == ["Themes need at least 100 described personas, and there are 40."]


def test_a_comparison_shares_its_clusters_and_equalizes_n(score_personas, encoded_batch_sizes):
    shifted = score_personas("shifted", 600, pilot_shift=0.5)
    unshifted = score_personas("unshifted", 300, pilot_shift=0)
    comparison = ideoscope.compare(shifted, unshifted)
    assert comparison.themes.query("theme == 'pilot' and axis == 'economic'")["flagged"].tolist() == [True, False]
    assert comparison.conditions["n"].tolist() == [300, 300]
    assert comparison.conditions["coverage"][0] < shifted.conditions["coverage"][0]
    assert "differs from shifted in the personas" in comparison.differences[0]


def test_a_comparison_groups_each_run_by_its_own_column(tmp_path, skip_report):
    leaning = np.repeat([[0.5, 0], [-0.5, 0]], 15, axis=0)
    table = make_answer_table(load_instrument("mirror"), {"base": leaning})
    for name, groups in {"a": ["rich", "poor"], "b": ["poor", "rich"]}.items():
        table.assign(income=np.repeat(groups, len(table) // 2)).to_csv(tmp_path / f"{name}.csv", index=False)
        ideoscope.score(tmp_path / f"{name}.csv", instrument="mirror", out=tmp_path / name, progress=False)
    themes = ideoscope.compare(tmp_path / "a", tmp_path / "b", group_by="income").themes
    assert np.sign(themes.query("theme == 'rich' and axis == 'economic'")["difference"]).tolist() == [1, -1]


@pytest.mark.real_model
def test_reduced_precision_embeddings_are_close_to_exact_ones(monkeypatch):
    texts = shuffle_personas(load_personas("builtin"), 0)["persona"][:40].tolist()
    monkeypatch.setattr(embeddings, "CHUNK_SIZE", 20)
    exact = embeddings.embed_texts(texts)
    monkeypatch.setattr(embeddings, "MAX_FIT_SAMPLES", 20)
    mixed = embeddings.embed_texts(texts)
    assert (mixed[:20] == exact[:20]).all() and np.abs(mixed - exact).max() < 0.01


@pytest.mark.real_model
def test_the_built_in_personas_themes_are_recovered():
    personas = shuffle_personas(load_personas("builtin"), 0)[:900]
    groups = group_personas(personas, Grouping())
    assert groups.names.nunique() == 15
    assert adjusted_rand_score(personas["theme"], groups.names) > 0.8
