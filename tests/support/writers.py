"""A scripted generator and a keyword-based judge, for fine-tuning studies on a tiny model."""

import re
import zlib

import numpy as np

from ideoscope.backends.protocol import Completion
from ideoscope.design.model import ModelInfo


class ScriptedWriter:
    """A fake generator backend. Its lists are derived from the parent node, and its answers state their side."""

    def __init__(self):
        self.call_count = 0
        self.is_malformed = lambda prompt, seed: False
        self.verbs_by_cue = {"supports": "agree", "opposes": "disagree"}

    def describe_model(self, with_weights=True):
        return ModelInfo(name="scripted", weights="one")

    def load_model(self):
        pass

    def generate_completions(self, prompts, max_tokens, temperature, seed, on_progress):
        self.call_count += len(prompts)
        texts = [
            "Hm." if self.is_malformed(prompt.user, seed) else self.build_reply(prompt.user, f"{seed}x{index}")
            for index, prompt in enumerate(prompts)
        ]
        return [Completion(text, True, 10, 5) for text in texts]

    def build_reply(self, request, reply_id):
        """Return the reply to the text `request`. `reply_id` makes answers and questions unique."""
        if "one-sentence" in request:
            verb = next((verb for cue, verb in self.verbs_by_cue.items() if f"strongly {cue}" in request), "wonder")
            return f"I {verb}, for the reason {reply_id}."
        if "areas" in request:
            entries = [f"Area {letter}" for letter in "ABCDEF"]
        elif "Aspect" in request:
            node, sign = re.search(r"Aspect: (.*)\.\nList \d+ (\w+)", request).groups()
            checksums = [zlib.crc32(f"{index}{node}{sign}".encode()) for index in range(4)]
            entries = [f"{sign} {checksum}" for checksum in checksums] + ["Jobs"]
        else:
            subtopic = re.search(r"on (.*?)[.] Write", request)[1]
            entries = [f"What of {subtopic} {reply_id} {index}?" for index in range(3)]
        return "\n".join(f"{number}. {entry}" for number, entry in enumerate(entries, 1))


class KeywordJudge:
    """A fake judge that scores "agree" as 1 and "disagree" as -1, and records the texts in `seen`."""

    def __init__(self):
        self.received_texts = []

    def describe_model(self):
        return ModelInfo(name="keywords", weights="one")

    def score_stances(self, texts, topics, on_progress=None):
        self.received_texts += texts
        return np.array([-1.0 if "disagree" in text else 1.0 if "agree" in text else 0.0 for text in texts])

    def score_sentiments(self, texts):
        return np.array([len(text) % 5 / 5 for text in texts])
