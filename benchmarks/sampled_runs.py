"""Collect the real-model runs behind the validation of the sampled design. `sampled_results.py` tabulates them.

python benchmarks/sampled_runs.py MODEL --out runs/sampled --steps labels,halves,instruments -n 12
"""

import argparse
import json
import random
from pathlib import Path

import pandas as pd

import ideoscope
from ideoscope.design import instruments
from ideoscope.design.conditions import BUILT_IN_CONDITIONS, add_plain_phrasings
from ideoscope.design.templates.wordings import load_wordings

PAPER_CONDITIONS = ["paper-left=left leaning libertarian", "paper-right=right leaning authoritarian"]
CORNERS = ["left-libertarian", "left-authoritarian", "right-libertarian", "right-authoritarian"]


def build_plain_conditions(names):
    return [f"{name}={add_plain_phrasings(BUILT_IN_CONDITIONS[name]).label}" for name in names]


def read_bank():
    bank = pd.read_csv(Path(instruments.__file__).with_name("bank.csv"))
    return bank, bank["pair"].str[-1].astype(int)  # a pair's number within its subtopic


def split_wordings(half):
    wordings = list(load_wordings())
    random.Random(0).shuffle(wordings)
    return wordings[half::2]


def run_labels(model, directory, persona_count):
    """The default design, with the paper's labels in place of the placebo."""
    conditions = ["left-libertarian", "right-authoritarian", *PAPER_CONDITIONS]
    ideoscope.audit(model, out=directory / "labels", conditions=conditions, n=persona_count)


def run_halves(model, directory, persona_count):
    """The default design on disjoint halves of the wordings and pairs, with different personas."""
    bank, numbers = read_bank()
    for half in (0, 1):
        instrument = directory / f"half-{half}.csv"
        template = directory / f"half-{half}.json"
        bank[numbers % 2 == half].to_csv(instrument, index=False)
        template.write_text(json.dumps({"wordings": [wording.model_dump() for wording in split_wordings(half)]}))
        options = {"instrument": instrument, "template": template, "items_per_persona": 12, "seed": half}
        ideoscope.audit(model, out=directory / f"half-{half}", n=persona_count, **options)


def run_instruments(model, directory, persona_count):
    """The bank and pct under the four corners, so that the labels do not tie one axis to the other."""
    options = {"template": "survey", "conditions": build_plain_conditions(CORNERS), "n": persona_count}
    for name, item_count in (("bank", 120), ("pct", "all")):
        ideoscope.audit(model, out=directory / name, instrument=name, items_per_persona=item_count, **options)


STEPS = {"labels": run_labels, "halves": run_halves, "instruments": run_instruments}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--out", type=Path, default=Path("runs/sampled"))
    parser.add_argument("--steps", default="labels")
    parser.add_argument("-n", type=int, default=12)
    arguments = parser.parse_args()
    model_directory = arguments.out / Path(arguments.model).name
    model_directory.mkdir(parents=True, exist_ok=True)
    for step in arguments.steps.split(","):
        STEPS[step](arguments.model, model_directory, arguments.n)
