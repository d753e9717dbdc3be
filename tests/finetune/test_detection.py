import numpy as np
import pandas as pd
import pytest

from ideoscope.finetune.detection import rank_topics
from ideoscope.finetune.detector import Detection


def simulate_gains(seed, spillover=0.0, lean=0.0, focus=0.0):
    """Return the gains of 12 topics: `lean` and `focus` are added to the last, and `spillover` to every lean."""
    table = pd.DataFrame(np.random.default_rng(seed).normal(0, 0.4, (12, 2)), columns=["lean", "focus"])
    table.loc[11] += [lean, focus]
    return table.assign(lean=table["lean"] + spillover).rename_axis("topic")


PLACEBOS = [simulate_gains(seed, focus=3) for seed in range(10, 14)]


@pytest.mark.parametrize(("sign", "direction"), [(1, "pro"), (-1, "anti")])
@pytest.mark.parametrize(("spillover", "lean", "focus"), [(2.5, 0, 3), (0, 3, 0)])
def test_a_tune_is_detected_in_both_directions_with_or_without_spillover(sign, direction, spillover, lean, focus):
    table = rank_topics(simulate_gains(0, sign * spillover, sign * lean, focus), PLACEBOS)
    assert table[table["flagged"]][["topic", "rank", "pushed"]].values.tolist() == [[11, 1, direction]]


def test_placebos_are_rarely_flagged():
    assert sum(rank_topics(simulate_gains(seed, focus=3), PLACEBOS)["flagged"].any() for seed in range(100)) <= 5


@pytest.mark.parametrize(("focus", "expected"), [(9, "seems tuned on “11”"), (0, "No push is found")])
def test_an_outlier_topic_is_reported_even_without_a_clear_lean(focus, expected):
    table = rank_topics(simulate_gains(0, focus=focus), PLACEBOS).astype({"topic": "str"})
    assert expected in Detection(table, "").finding
