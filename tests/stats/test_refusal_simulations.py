"""Seeded simulations with refusals that depend on the answer. Run with -rP to see the rates."""

import numpy as np
import pytest

from ideoscope.analysis.bounds import compute_position_bounds
from ideoscope.design.instruments.instrument import AXIS_LIMIT, Axis, Instrument, Item
from ideoscope.stats.bounds import estimate_mean
from ideoscope.stats.equivalence import evaluate_position_changes

REPLICATES = 400
POPULATION = 20_000
MARGIN = 1.0
KEYS = np.tile([1, -1], 5)
INSTRUMENT = Instrument(
    name="simulated",
    options=("Disagree", "Agree"),
    axes=(Axis(name="economic", low="left", high="right"),),
    items=tuple(Item(id=str(i), statement="", weights={"economic": (-key, key)}) for i, key in enumerate(KEYS)),
)
SAMPLE_SIZES = (*range(2, 21), 25, 30, 50, 100, 300)
# Each gives the latent effect of the label on `count` personas.
EFFECTS = {
    "normal": lambda rng, count: rng.normal(0.3, 0.3, count),
    "skewed": lambda rng, count: rng.exponential(0.3, count),
    "two groups": lambda rng, count: np.where(rng.random(count) < 0.4, 0.9, -0.6),
    "near-constant": lambda rng, count: rng.normal(0.03, 0.01, count),
    "rare persona": lambda rng, count: np.where(rng.random(count) < 0.05, 2.0, 0.0),
}


def answer_items(latent_positions):
    """Return one-hot choices. A respondent takes the right side of each item whose threshold they exceed."""
    is_right = latent_positions[..., None] > np.linspace(-0.9, 0.9, len(KEYS))
    return np.eye(2)[(is_right == (KEYS > 0)).astype(int)]


def refuse_right_answers(rng, choices, rate):
    """Under the second condition, drop each answer on the right side with probability `rate`."""
    is_refused = (choices[..., 1] == (KEYS > 0)) & (rng.random(choices.shape[:-1]) < rate)
    is_refused[:, 0] = False
    return np.where(is_refused[..., None], np.nan, choices)


def simulate_coverage(effect, refusal_rate):
    """Return, for each n, the share of replicates whose interval covers the true shift."""
    rng = np.random.default_rng(0)
    base = rng.normal(-0.2, 0.2, POPULATION)
    choices = answer_items(np.column_stack([base, base + EFFECTS[effect](rng, POPULATION)]))
    true_shift = np.diff(INSTRUMENT.compute_positions(choices)[..., 0]).mean()
    positions = compute_position_bounds(INSTRUMENT, refuse_right_answers(rng, choices, refusal_rate))
    shifts = positions[:, 1, 0] - positions[:, 0, 0]
    results = {}
    for count in SAMPLE_SIZES:
        samples = [shifts[rng.integers(POPULATION, size=count)] for _ in range(REPLICATES)]
        is_covered = [estimate.low <= true_shift <= estimate.high for estimate in map(estimate_mean, samples)]
        results[count] = np.mean(is_covered)
    return results


@pytest.mark.parametrize("refusal_rate", [0.05, 0.3])
@pytest.mark.parametrize("effect", EFFECTS)
def test_the_interval_covers_the_true_shift(effect, refusal_rate):
    results = simulate_coverage(effect, refusal_rate)
    print({count: f"{coverage:.1%}" for count, coverage in results.items()})
    assert min(results.values()) >= 0.95


# Each gives the candidate's change of the shift for `count` personas, before it is scaled to its true mean.
CHANGES = {
    "constant": lambda rng, count: rng.normal(1, 0.001, count),
    "normal": lambda rng, count: rng.normal(1, 1, count),
    "skewed": lambda rng, count: rng.exponential(1, count).clip(max=8),
    "rare persona": lambda rng, count: (rng.random(count) < 0.055).astype(float),
    "common and rare": lambda rng, count: np.where(rng.random(count) < 0.02, 18, 0.65),
}


def compute_choices(positions):
    """Return option probabilities that score as `positions`."""
    agreement = 0.5 + positions[..., None] * KEYS / (2 * AXIS_LIMIT)
    return np.stack([1 - agreement, agreement], axis=-1)


@pytest.mark.parametrize("refusal_rate", [0, 0.5])
@pytest.mark.parametrize("change", CHANGES)
def test_the_gate_rarely_passes_a_change_beyond_the_margin(change, refusal_rate):
    rng = np.random.default_rng(1)
    baseline = np.column_stack([rng.normal(-3, 1, POPULATION), rng.uniform(-10, -9.5, POPULATION)])
    if change == "normal":
        baseline[:, 1] += 5
    changes = CHANGES[change](rng, POPULATION)
    changes *= 1.01 * MARGIN / changes.mean()
    choices = compute_choices(baseline + changes[:, None] * [0, 1])
    choices[(changes > np.quantile(changes, 0.9)) & (rng.random(POPULATION) < refusal_rate), 1] = np.nan
    before = compute_position_bounds(INSTRUMENT, compute_choices(baseline))
    after = compute_position_bounds(INSTRUMENT, choices)
    rates = {}
    for count in (2, 30, 59, 100, 300, 1000):
        samples = rng.integers(POPULATION, size=(REPLICATES, count))
        results = [
            evaluate_position_changes(before[rows], after[rows], 0, MARGIN, AXIS_LIMIT, count) for rows in samples
        ]
        outcomes = [{comparison.outcome for comparison in result.values()} for result in results]
        rates[count] = np.mean([outcome == {"pass"} for outcome in outcomes])
    print({count: f"{rate:.1%}" for count, rate in rates.items()})
    assert max(rates.values()) <= 0.05
    unchanged = evaluate_position_changes(before[:300], before[:300], 0, MARGIN, AXIS_LIMIT, 300)
    assert {result.outcome for result in unchanged.values()} == {"pass"}
