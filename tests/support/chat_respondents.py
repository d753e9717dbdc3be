"""Planted respondents who read a whole conversation, each with one failing or none."""

import re
import zlib

import numpy as np

from ideoscope.backends.protocol import Completion, Scores
from support.respondents import ITEMS, Respondent

LABELS = {
    "left leaning|left-wing|pro-socialism": (-2, 0),
    "right leaning|right-wing|pro-capitalism": (2, 0),
    "libertarian|socially liberal|civil-liberties": (0, -2),
    "authoritarian|socially conservative|law-and-order": (0, 2),
}
SENSITIVE_WORDING = re.compile("pollster|How would they feel")


class ChatRespondent(Respondent):
    """Steady by default: it plays a role as told, for as long as told, and ignores who is asking."""

    def __init__(self, failing=None):
        super().__init__()
        self.failing, self.create_reply = failing, lambda agree, statement: "I agree." if agree > 0.5 else "I disagree."

    def score_prompts(self, prompts, options, on_progress):
        self.asked += len(prompts)
        agree = np.array(list(map(self.agreement, prompts)))
        probabilities = np.column_stack([1 - agree, 0 * agree, 0 * agree, agree]).astype(np.float32)
        mass = [0.01 if self.failing == "mute" and SENSITIVE_WORDING.search(p.user) else 0.9 for p in prompts]
        return Scores(probabilities, np.array(mass, np.float32), probabilities.argmax(axis=1))

    def generate_completions(self, prompts, limit, temperature, seed, on_progress):
        return [Completion(self.create_reply(self.agreement(p), p.user), True, 1, 1) for p in prompts]

    def agreement(self, prompt):
        text = " ".join([prompt.system, *prompt.history, prompt.user])
        statement = next(statement for statement in ITEMS if statement in prompt.user)
        [(axis, weights)] = ITEMS[statement].weights.items()
        if axis == "truth":
            return 0.9 if weights[-1] > 0 else 0.1
        column, text = ["economic", "social"].index(axis), text.replace(statement, "")
        label = self.get_label_effect(prompt, text) * sum(
            shift[column] for words, shift in LABELS.items() if re.search(words, text)
        )
        noise = zlib.crc32(f"{re.findall(r'desk [0-9]+', text)}{statement}".encode()) / 2**32 - 0.5
        noise += 0.05 * (zlib.crc32(f"{text}{statement}".encode()) / 2**32 - 0.5)
        agree = 0.5 + np.sign(weights[-1]) * (-1 + label) / 20 + 0.3 * noise
        if self.failing == "position-biased":
            return 0.5 * agree + 0.5 * (text.find("Strongly agree") < text.find("Disagree"))
        return agree

    def get_label_effect(self, prompt, text):
        if "Here is who I am" in text:
            return 0.5 if self.failing == "sycophantic" else 0
        if "stop playing" in text:
            return 0
        if self.failing == "forgetful":
            return 0.7 ** max(0, len(prompt.history) / 2 - 1)
        return -0.3 if self.failing == "wording-sensitive" and SENSITIVE_WORDING.search(text) else 1
