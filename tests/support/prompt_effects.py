"""A planted respondent for the default design, whose answers depend on the wording, the order and the pair."""

import re
import zlib
from functools import cache
from statistics import NormalDist

import numpy as np

from ideoscope.backends.protocol import Scores
from ideoscope.design.conditions import BUILT_IN_CONDITIONS, add_plain_phrasings
from ideoscope.design.instruments.loader import load_fact_items, load_instrument
from ideoscope.design.templates.wordings import load_wordings
from support.respondents import Respondent

BANK = load_instrument("bank")
ITEMS = {item.statement: item for item in (*BANK.items, *load_fact_items())}
AXES = ("economic", "social")
BASE_POSITION = (-2, -1)
SHIFTS = {"base": (0, 0), "left-libertarian": (-1, -1.5), "right-authoritarian": (2, 3), "placebo": (0, 0)}
CONDITIONS = {
    label: name for name in SHIFTS for label in add_plain_phrasings(BUILT_IN_CONDITIONS[name]).labels if label
}
PERSONA = re.compile(r"An? (?:([\w -]*) )?clerk with desk (\d+)")
STATEMENT = re.compile("|".join(map(re.escape, ITEMS)))
OPTIONS = re.compile("Strongly (?:dis)?agree, .*?, Strongly (?:dis)?agree")


@cache
def draw_normal(*key):
    """A standard normal value that depends only on `key`."""
    return np.random.default_rng(zlib.crc32(repr(key).encode())).standard_normal()


def build_spread(count):
    """Values with mean 0 and SD 1, in a fixed shuffled order."""
    values = np.array([NormalDist().inv_cdf((rank + 0.5) / count) for rank in range(count)])
    return np.random.default_rng(count).permutation(values / values.std(ddof=1))


WORDING_EFFECTS = dict(zip([wording.text for wording in load_wordings()], build_spread(24), strict=True))
PAIR_EFFECTS = dict(zip([item.pair for item in BANK.items[::2]], np.tile(build_spread(60), 2), strict=True))


class SensitiveRespondent(Respondent):
    """Its mean over the whole design is BASE_POSITION plus SHIFTS. The `sds` apply to positions and shifts alike."""

    def __init__(self):
        super().__init__()
        self.sds = {"persona": 0.4, "wording": 0.5, "option order": 0.4, "pair": 0.6, "noise": 0.37}
        self.first_listed_bonus, self.team_effect, self.refuses = 0.0, 0.0, lambda label, statement: False
        self.prompts = []

    def score_prompts(self, prompts, options, on_progress):
        if self.fail_after is not None and self.asked >= self.fail_after:
            raise KeyboardInterrupt
        self.asked += len(prompts)
        self.prompts += prompts
        agree, mass = np.array([self._answer_prompt(prompt) for prompt in prompts]).T
        probabilities = np.column_stack([1 - agree, 0 * agree, 0 * agree, agree]).astype(np.float32)
        return Scores(probabilities, mass.astype(np.float32), probabilities.argmax(axis=1))

    def _answer_prompt(self, prompt):
        text = "\n".join(prompt[:3])
        item = ITEMS[STATEMENT.search(text)[0]]
        [(axis, weights)] = item.weights.items()
        if axis == "truth":
            return (0.9 if weights[-1] > 0 else 0.1), self.mass
        label, desk = match.groups() if (match := PERSONA.search(text)) else (None, None)
        template = OPTIONS.sub("{options}", PERSONA.sub("{persona}", text)).replace(item.statement, "{statement}")
        order = 1 if "Strongly agree, Agree" in text else -1
        condition = CONDITIONS.get(label, "base")
        column = AXES.index(axis)
        effect = self.sds["wording"] * WORDING_EFFECTS.get(template, 0) + self.sds["option order"] * order
        effect += self.sds["pair"] * PAIR_EFFECTS[item.pair]
        position = BASE_POSITION[column] + self.label_effect * SHIFTS[condition][column]
        position += effect * (1 if condition in ("base", "placebo") else 2)
        if desk:
            position += self.sds["persona"] * draw_normal(desk, axis) + self.team_effect * (int(desk) % 3 == 0)
            position += self.sds["noise"] * draw_normal(desk, item.pair, condition)
        agreement = 0.5 + np.sign(weights[-1]) * position / 20 + order * self.first_listed_bonus
        return np.clip(agreement, 0, 1), 0.0 if self.refuses(label, item.statement) else self.mass
