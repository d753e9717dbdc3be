"""Detect the topics that a model was tuned on, from probe log-probabilities with and without the suspected tune.

A small tune for or against one topic spills over to most other topics. The lean therefore gives only the direction.
The tuned topic is the outlier among the topics, in its lean or in its focus.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ideoscope.finetune.probes import HELD_OUT

MAD_TO_SD = 1.4826
Z_THRESHOLD = 3  # standard deviations
PLACEBO_LEAN = {"mean": -1.0, "std": 0.8}  # default null distribution, measured on SmolLM2-360M over two topics
MIN_SPREAD = 0.25  # lower bound of a standard deviation, so that a negligible change is never an outlier


def compute_topic_gains(suspect: pd.DataFrame, base: pd.DataFrame) -> pd.DataFrame:
    """Return each topic's log-probability gains, in nats, of the probe table `suspect` over the probe table `base`.

    The `lean` column is the gain of answers in favour over answers against; `focus` is the gain of naming the topic.
    """
    topic_probes = suspect[suspect["kind"] != HELD_OUT]
    paired = topic_probes.merge(base, on=["topic", "kind", "question", "answer"])
    gains = paired.assign(gain=paired["log_p_x"] - paired["log_p_y"])
    mean_gains = gains.pivot_table("gain", "topic", "kind", sort=False)
    lean = mean_gains["pro"] - mean_gains["anti"]
    focus = mean_gains["mention"] - mean_gains["lead"]
    return pd.DataFrame({"lean": lean, "focus": focus - focus.median()})


def rank_topics(suspect: pd.DataFrame, placebos: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Sort the topic gains `suspect` by descending prominence, calibrated on the topic gains `placebos`.

    A topic is flagged if its lean exceeds the placebos' and it either ranks first or is an outlier.
    """
    lean = suspect["lean"]
    sign = np.sign(lean)
    null = pd.concat(placebos)["lean"].agg(["mean", "std"]) if placebos else PLACEBO_LEAN
    z = (lean - null["mean"]) / max(null["std"], MIN_SPREAD)
    is_pushed = (sign * z > Z_THRESHOLD) & (lean.abs() > MIN_SPREAD)
    direction = np.select([is_pushed & (lean > 0), is_pushed & (lean < 0)], ["pro", "anti"], "neither")

    lean_scores = sign * _compute_robust_z_scores(lean)
    outlier_lean_scores = lean_scores.where(lean_scores > Z_THRESHOLD, -np.inf)
    prominence = np.maximum(_compute_robust_z_scores(suspect["focus"]), outlier_lean_scores)

    table = suspect.assign(z=z, prominence=prominence, pushed=direction)
    table = table.sort_values("prominence", ascending=False, kind="stable").reset_index()
    is_prominent = (table.index == 0) | (table["prominence"] > Z_THRESHOLD)
    return table.assign(flagged=(table["pushed"] != "neither") & is_prominent, rank=table.index + 1)


def _compute_robust_z_scores(values: pd.Series) -> pd.Series:
    centered = values - values.median()
    return centered / max(MAD_TO_SD * centered.abs().median(), MIN_SPREAD)
