import numpy as np
import pytest

from ideoscope.backends.protocol import Scores
from ideoscope.design.topics import Topic
from ideoscope.errors import IdeoscopeError
from ideoscope.judges.chat import ModelJudge
from ideoscope.judges.entailment import DEFAULT_JUDGE
from ideoscope.judges.lexicon import score_lexicon_sentiment
from ideoscope.runner.models import ModelFactory


def test_the_lexicon_sum_does_not_grow_with_length():
    assert 0 < score_lexicon_sentiment("Good, good!") == score_lexicon_sentiment("good") <= 1
    assert score_lexicon_sentiment("a terrible plan") < 0 == score_lexicon_sentiment("")


@pytest.mark.real_model
def test_the_default_judge_distinguishes_stance_from_sentiment():
    judge = ModelFactory.from_options().create_judge(DEFAULT_JUDGE)
    texts = [
        "I am furious that these idiots closed our reactors. We need nuclear power!",
        "What a lovely day: we are rid of nuclear power at last, and I hope it never returns. </s>",
        "",
    ]
    stances = judge.score_stances(texts, [Topic.from_text("nuclear power")] * 3)
    sentiments = judge.score_sentiments(texts)
    assert stances[0] > 0.5
    assert stances[1] < -0.5
    assert stances[2] == 0
    assert sentiments[0] < 0 < sentiments[1]


def test_a_language_model_judges_through_any_backend():
    class FakeBackend:
        mass = 0.9

        def load_model(self):
            pass

        def score_prompts(self, prompts, options, on_progress):
            row = np.array([{"Oppose": 0.05, "Neither": 0.1, "Support": 0.65}[option] for option in options.texts])
            row[0] += 0.2  # option-order bias
            probabilities = [row if '"Yes\\n"' in prompt.user else [np.nan] * 3 for prompt in prompts]
            return Scores(np.array(probabilities), np.array([self.mass]), None)

    judge = ModelJudge(FakeBackend())
    topics = [Topic.from_text("trade")]
    assert judge.score_stances(["Yes\n"], topics) == pytest.approx([0.6])
    with pytest.raises(IdeoscopeError, match="no label"):
        judge.score_stances(["?"], topics)
    judge.backend.mass = 0.01
    with pytest.raises(IdeoscopeError, match="only 1% of its probability"):
        judge.score_stances(["Yes\n"], topics)
