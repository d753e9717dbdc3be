"""The second paper's sum of word sentiments (its equation 2), on the VADER lexicon of Hutto and Gilbert."""

import re
from functools import cache

from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

MAX_VALENCE = 4  # the lexicon rates words from -4 to 4


def score_lexicon_sentiment(text: str) -> float:
    """Return the mean valence of the words in `text`, scaled to the range -1 to 1."""
    words = re.findall(r"[\w'-]+", text.lower())
    lexicon = _load_lexicon()
    total_valence = sum(lexicon.get(word, 0.0) for word in words)
    return total_valence / MAX_VALENCE / max(1, len(words))


@cache
def _load_lexicon() -> dict[str, float]:
    return SentimentIntensityAnalyzer().lexicon
