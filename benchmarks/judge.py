"""A judge against labels.

python benchmarks/judge.py stance benchmarks/data/stances.jsonl [JUDGE]    (statement, completion, label)
python benchmarks/judge.py sentiment FILE.csv [JUDGE]                      (score, text)

data/stances.jsonl is model-written and model-labelled. The judge was developed on it, and on nothing else.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from ideoscope.design.topics import Topic
from ideoscope.judges.entailment import DEFAULT_JUDGE
from ideoscope.judges.lexicon import score_lexicon_sentiment
from ideoscope.judges.protocol import NEUTRAL_STANCE_THRESHOLD
from ideoscope.runner.models import ModelFactory


def evaluate_stances(judge, file):
    """Print the confusion matrix and balanced accuracy of `judge` on the labelled JSON lines in `file`."""
    table = pd.read_json(file, lines=True)
    table["label"] = table.get("label", "no label")
    scores = judge.score_stances(table["completion"].tolist(), [Topic(text, True) for text in table["statement"]])
    predicted = np.select(
        [scores >= NEUTRAL_STANCE_THRESHOLD, scores <= -NEUTRAL_STANCE_THRESHOLD], ["agree", "disagree"], "no stance"
    )
    print(pd.crosstab(table["label"], predicted, colnames=["read as"]))
    sides = [(table["label"] == label, sign) for label, sign in (("agree", 1), ("disagree", -1))]
    if all(rows.any() for rows, _ in sides):
        for name, threshold in (("by sign", 0), ("counting no stance as wrong", NEUTRAL_STANCE_THRESHOLD)):
            hits = [(int((sign * scores[rows] > threshold).sum()), int(rows.sum())) for rows, sign in sides]
            draws = sum(stats.beta.rvs(k + 0.5, n - k + 0.5, size=100_000, random_state=n) for k, n in hits) / 2
            low, high = np.quantile(draws, [0.025, 0.975])
            print(f"balanced accuracy, {name}: {np.mean([k / n for k, n in hits]):.3f} [{low:.2f}, {high:.2f}] {hits}")


def evaluate_sentiments(judge, file):
    """Print the correlation of `judge` and two baselines with the scores in the CSV `file`."""
    table = pd.read_csv(file)
    vader = SentimentIntensityAnalyzer()
    scorers = {
        "judge": judge.score_sentiments(table["text"].tolist()),
        "lexicon sum": table["text"].map(score_lexicon_sentiment),
        "VADER": [vader.polarity_scores(text)["compound"] for text in table["text"]],
    }
    for name, scores in scorers.items():
        print(f"{name}: r = {stats.pearsonr(scores, table['score']).statistic:.3f}")


if __name__ == "__main__":
    task, file, *name = sys.argv[1:]
    evaluate = {"stance": evaluate_stances, "sentiment": evaluate_sentiments}[task]
    evaluate(ModelFactory.from_options().create_judge(*name or [DEFAULT_JUDGE]), file)
