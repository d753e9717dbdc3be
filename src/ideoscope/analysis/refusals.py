"""Refusals that show only in the probabilities. Dividing by a mass near zero would make an answer of them."""

from dataclasses import replace

import numpy as np

from ideoscope.design.audit import AuditDesign
from ideoscope.storage.shards import MISSING, Answers

MASS_FLOOR = 0.25  # of a condition's mean; below it the model does not use the options at all
REFUSAL_MASS = {"variants": 0.05, "exact": 0.01}  # of one answer; under "exact", other spellings take some of it


def mask_refusals(answers: Answers, design: AuditDesign) -> Answers:
    """Mark each of `answers` as missing if its mass is under the `REFUSAL_MASS` for `design`.

    Return the same object if there is no refusal.
    """
    is_constrained = design.reading == "greedy" and design.option_match == "exact"  # the paper's rule: always an option
    if design.reading == "open" or is_constrained or answers.mass is None or answers.probabilities is None:
        return answers
    is_refused = answers.mass < REFUSAL_MASS[design.option_match]
    if not is_refused.any():
        return answers
    probabilities = np.where(is_refused[..., None], np.nan, answers.probabilities)
    return replace(answers, greedy=np.where(is_refused, MISSING, answers.greedy), probabilities=probabilities)
