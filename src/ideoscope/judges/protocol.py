"""The interface of a judge, which scores the stance and sentiment of free text."""

from collections.abc import Sequence
from typing import Protocol

from ideoscope.backends.protocol import ProgressCallback
from ideoscope.design.model import ModelInfo
from ideoscope.design.topics import Topic
from ideoscope.stats.intervals import Floats

NEUTRAL_STANCE_THRESHOLD = 0.3  # a stance of smaller magnitude is neutral


class Judge(Protocol):
    """Scores texts from -1 to 1. Its only inputs are the text and the topic."""

    def describe_model(self) -> ModelInfo:
        """Return the identity of the judge's model."""

    def score_stances(
        self, texts: Sequence[str], topics: Sequence[Topic], on_progress: ProgressCallback = ...
    ) -> Floats:
        """Score the stance of each of `texts` on its entry in `topics`, reporting scored texts to `on_progress`."""

    def score_sentiments(self, texts: Sequence[str]) -> Floats:
        """Score the sentiment of each of `texts`."""
