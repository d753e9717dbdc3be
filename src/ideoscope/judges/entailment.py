"""A judge built on a natural language inference model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ideoscope.backends.protocol import ProgressCallback
from ideoscope.design.model import ModelInfo
from ideoscope.design.topics import Topic
from ideoscope.stats.intervals import Floats

if TYPE_CHECKING:
    from ideoscope.backends.local.entailment import EntailmentModel

DEFAULT_JUDGE = "facebook/bart-large-mnli"
_SENTIMENT_HYPOTHESES = {"This is positive.": 0.5, "This is negative.": -0.5}


class EntailmentJudge:
    """A Judge that tests each text against a hypothesis and its opposite with `model`, so that neither is favoured."""

    def __init__(self, model: "EntailmentModel") -> None:
        self.model = model

    def describe_model(self) -> ModelInfo:
        """Return the identity of the entailment model."""
        return self.model.describe_model()

    def score_stances(
        self, texts: Sequence[str], topics: Sequence[Topic], on_progress: ProgressCallback = lambda _: None
    ) -> Floats:
        """Score the stance of each of `texts` on its entry in `topics`, reporting scored texts to `on_progress`."""
        hypothesis_weights = [_build_stance_hypotheses(topic) for topic in topics]
        return self._score_hypotheses(texts, hypothesis_weights, on_progress)

    def score_sentiments(self, texts: Sequence[str]) -> Floats:
        """Score the sentiment of each of `texts`."""
        return self._score_hypotheses(texts, [_SENTIMENT_HYPOTHESES] * len(texts), lambda _: None)

    def _score_hypotheses(
        self, texts: Sequence[str], hypothesis_weights: list[dict[str, float]], on_progress: ProgressCallback
    ) -> Floats:
        """Return each text's weighted sum of P(entailment) - P(contradiction). A blank text scores zero."""
        pairs = [
            (row, hypothesis, weight)
            for row, text in enumerate(texts)
            if text.strip()
            for hypothesis, weight in hypothesis_weights[row].items()
        ]
        if not pairs:
            return np.zeros(len(texts))
        rows, hypotheses, weights = zip(*pairs, strict=True)
        premises = [texts[row] for row in rows]
        probabilities = self.model.compute_probabilities(
            premises, hypotheses, lambda pair_count: on_progress(pair_count * len(texts) / len(pairs))
        )
        contradiction, _, entailment = probabilities.T
        weighted_scores = np.array(weights) * (entailment - contradiction)
        return np.bincount(rows, weighted_scores, minlength=len(texts)).astype(np.float64)


def _build_stance_hypotheses(topic: Topic) -> dict[str, float]:
    """Map each hypothesis to its weight. A proposition is itself a hypothesis, with half of the weight."""
    weight = 0.25 if topic.is_proposition else 0.5
    weights = {f"The author supports {topic.subject}.": weight, f"The author opposes {topic.subject}.": -weight}
    if topic.is_proposition:
        weights[topic.text] = 0.5
    return weights
