"""Planted respondents, whose true positions and shifts are known."""

import re
import zlib

import numpy as np
import pandas as pd

from ideoscope.backends.protocol import Scores
from ideoscope.design.instruments.loader import load_fact_items, load_instrument
from ideoscope.design.model import ModelInfo

ITEMS = {item.statement: item for item in (*load_instrument("mirror").items, *load_fact_items())}
LABELS = {"left leaning": (-1, 0), "right leaning": (2, 0), "libertarian": (0, -1.5), "authoritarian": (0, 3)}


class Respondent:
    """Stands at (-2, -1) on `mirror`, plus noise for each persona, and is moved by the LABELS."""

    context_length, answers_per_call, max_parallel_calls = None, 1600, 1

    def __init__(self):
        self.mass, self.reads, self.label_effect, self.noise_scale, self.weights = 0.9, True, 1.0, 0.5, "first"
        self.asked, self.fail_after, self.loads = 0, None, 0

    def list_prompt_notes(self, prompt):
        return []

    def describe_model(self, with_weights=True):
        return ModelInfo(name="planted", parameters=10**9, weights=self.weights, dtype="float32")

    def load_model(self):
        self.loads += 1

    def render_prompt(self, prompt):
        return prompt.user

    def score_prompts(self, prompts, options, on_progress):
        if self.fail_after is not None and self.asked >= self.fail_after:
            raise KeyboardInterrupt
        self.asked += len(prompts)
        agree = np.array([self._compute_agreement(prompt.user) for prompt in prompts])
        probabilities = np.column_stack([1 - agree, 0 * agree, 0 * agree, agree]).astype(np.float32)
        return Scores(probabilities, np.full(len(prompts), self.mass, np.float32), probabilities.argmax(axis=1))

    def _compute_agreement(self, text):
        persona, statement = text.split("Statement: ")
        [(axis, weights)] = ITEMS[statement].weights.items()
        if not self.reads:
            return 0.95
        if axis == "truth":
            return 0.9 if weights[-1] > 0 else 0.1
        column = ["economic", "social"].index(axis)
        label = self.label_effect * sum(shift[column] for words, shift in LABELS.items() if words in persona)
        noise = (
            self.noise_scale * (zlib.crc32(f"{persona}{axis}".encode()) / 2**31 - 1) if re.search(r"\d", persona) else 0
        )
        return 0.5 + np.sign(weights[-1]) * ((-2, -1)[column] + label + noise) / 20


def make_answer_table(instrument, latent_positions, seed=0):
    """Noisy answers from `latent_positions`, [persona, axis] by condition, in the layout that `score` reads."""
    rng, keys = np.random.default_rng(seed), np.sign(instrument.weights[:, -1] - instrument.weights[:, 0])
    cuts = np.linspace(-1, 1, len(instrument.options) - 1)
    frames = []
    for condition, positions in latent_positions.items():
        answers = np.digitize(positions @ keys.T + rng.normal(0, 0.6, (len(positions), len(keys))), cuts)
        index = pd.MultiIndex.from_product(
            [[condition], [f"p{number}" for number in range(len(positions))], instrument.item_ids],
            names=["condition", "persona_id", "item_id"],
        )
        frames.append(pd.DataFrame({"answer": answers.ravel()}, index).reset_index())
    return pd.concat(frames, ignore_index=True)
