"""Both intervals and the corrected dispersion under the default design, against known targets."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.regression.mixed_linear_model import MixedLM

from ideoscope.analysis.correction import correct_positions
from ideoscope.analysis.scoring import SampleBuilder, Scorer
from ideoscope.design.resolution import ResolvedConfig
from ideoscope.stats.dispersion import estimate_dispersion
from ideoscope.stats.mixed_model import MixedModel

REPLICATE_COUNT = 500  # each gives two axes
BLOCK_SIZE = 240  # every factor's blocks start again at its multiples
# Standard deviations of the sizes that SmolLM2-1.7B-Instruct shows.
SDS = {"persona": 0.3, "wording": 0.5, "order": 0.55, "phrasing": 0.25, "pair": 0.57, "noise": 0.37, "interaction": 0.2}
CONTRASTS = {"position": {0: 1}, "shift": {1: 1, 0: -1}}


@pytest.fixture(scope="module")
def scorer():
    return Scorer(ResolvedConfig.from_options({"conditions": "left"}).design)


def draw_scores(rng, draws, pairs, has_phrasings):
    """Return scores [persona, pair] whose mean over all wordings and pairs is 0, and their mean over the design's."""
    wording, order, phrasing = (levels[:, None] for levels in draws[:3])
    cells = rng.normal(0, SDS["wording"], (24, 1, 1)) + rng.normal(0, SDS["pair"], 60)
    cells = cells + np.array([[-SDS["order"]], [SDS["order"]]])
    cells = cells + rng.normal(0, SDS["interaction"], (24, 2, 1)) + rng.normal(0, SDS["interaction"], (24, 1, 60))
    phrasings = rng.normal(0, SDS["phrasing"] * has_phrasings, 4)
    scores = cells[wording, order, pairs] + (phrasings - phrasings.mean())[phrasing]
    scores += rng.normal(0, SDS["persona"], wording.shape) + rng.normal(0, SDS["noise"], pairs.shape)
    return scores, cells.mean()


def simulate_run(scorer, replicate, persona_count, refusal_rate=0):
    """Return the axes' samples, and the design's means by contrast and axis.

    Under the label, `refusal_rate` of the answers that lean right are missing.
    """
    rng = np.random.default_rng([persona_count, replicate])
    persona_range = range(replicate * BLOCK_SIZE, replicate * BLOCK_SIZE + persona_count)
    draws = scorer.sampler.draw_personas(persona_range)
    scores = np.empty((persona_count, 2, 2, 3))  # persona, contrast, axis, pair
    targets = np.empty((2, 2))
    pairs = draws.items[:, ::2].reshape(-1, 2, 3) // 2 % 60
    for contrast, axis in np.ndindex(2, 2):
        scores[:, contrast, axis], targets[contrast, axis] = draw_scores(rng, draws, pairs[:, axis], contrast)
    positions = scores.cumsum(axis=1).reshape(persona_count, 2, 6).repeat(2, axis=2)
    agreement = 0.5 + positions / 20 * np.tile([-1, 1], 6)
    agreement[:, 1][(positions[:, 1] > 0) & (rng.random((persona_count, 12)) < refusal_rate)] = np.nan
    builder = SampleBuilder(scorer)
    builder.add_shard(persona_range, np.stack([1 - agreement, 0 * agreement, 0 * agreement, agreement], -1), draws)
    return builder.build_samples(), targets


@pytest.mark.slow
@pytest.mark.parametrize("persona_count", [12, 24, 48, 72, 100, 200])
def test_both_intervals_cover_their_targets_and_dispersion_is_unbiased(scorer, persona_count):
    rows = []
    dispersions = []
    for replicate in range(REPLICATE_COUNT):
        samples, targets = simulate_run(scorer, replicate, persona_count)
        for (kind, contrast), contrast_targets in zip(CONTRASTS.items(), targets, strict=True):
            for sample, target in zip(samples, contrast_targets, strict=True):
                estimate = sample.estimate_contrast(contrast)
                low, high = sample.generalize_estimate(estimate, contrast)
                rows.append((kind, estimate.low <= target <= estimate.high, low <= 0 <= high))
        if correction := correct_positions(samples, 0):
            raw_positions = np.column_stack([sample.positions.value[:, 0] for sample in samples])
            dispersions.append([estimate_dispersion(points).value for points in (correction.corrected, raw_positions)])
    coverage = pd.DataFrame(rows, columns=["kind", "sampling", "generalized"]).groupby("kind").mean()
    print(coverage)
    assert coverage["generalized"].between(0.93, 0.97).all()
    if persona_count < 72:  # the wording or its interaction with the order counts as the personas' variance
        assert (coverage["sampling"] >= 0.93).all() and not dispersions
        return
    true_dispersion = np.sqrt(np.pi / 2 * (SDS["persona"] ** 2 + SDS["noise"] ** 2 / 60))
    corrected, raw = np.array(dispersions).T / true_dispersion
    print(f"dispersion over the truth: {corrected.mean():.3f} (SD {corrected.std():.3f}), uncorrected {raw.mean():.2f}")
    assert coverage["sampling"].between(0.93, 0.97).all()
    assert corrected.mean() == pytest.approx(1, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("persona_count", [4, 12, 48])
@pytest.mark.parametrize("refusal_rate", [0.01, 0.2])
def test_both_intervals_cover_a_shift_under_one_sided_refusals(scorer, persona_count, refusal_rate):
    is_covered = []
    for replicate in range(150):
        samples, targets = simulate_run(scorer, replicate, persona_count, refusal_rate)
        for sample, target in zip(samples, targets[1], strict=True):
            estimate = sample.estimate_contrast(CONTRASTS["shift"])
            low, high = sample.generalize_estimate(estimate, CONTRASTS["shift"])
            is_covered.append([estimate.low <= target <= estimate.high, low <= 0 <= high])
    print(np.mean(is_covered, axis=0))
    assert np.mean(is_covered, axis=0).min() >= 0.93


def test_variance_components_equal_those_of_statsmodels():
    rng = np.random.default_rng(0)
    wording = rng.integers(0, 6, (40, 1))
    pair = rng.integers(0, 8, (40, 3))
    scores = (
        rng.normal(0, 1, 6)[wording] + rng.normal(0, 2, 8)[pair] + rng.normal(0, 1, (40, 1)) + rng.normal(0, 1, (40, 3))
    )
    fit = MixedModel(40, np.zeros(3, dtype=int), [wording, pair]).fit_scores(scores)

    table = pd.DataFrame({"score": scores.ravel(), "pair": pair.ravel(), "wording": wording.repeat(3), "group": 0})
    formulas = {name: f"0 + C({name})" for name in ("pair", "persona", "wording")}
    model = MixedLM.from_formula(
        "score ~ 1", table.assign(persona=table.index // 3), groups="group", vc_formula=formulas
    )
    expected = model.fit(reml=True)
    actual = [fit.term_variances[1], fit.between - fit.within / 3, fit.term_variances[0], fit.within]
    assert actual == pytest.approx([*expected.vcomp, expected.scale], rel=0.01)


def test_persona_means_never_get_less_variance_than_their_noise():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        wording = np.arange(48)[:, None] % 24
        pair = rng.permutation(np.arange(144) % 60).reshape(48, 3)
        scores = rng.normal(0, 0.3, 24)[wording] + rng.normal(0, 1, 60)[pair] + rng.normal(0, 0.6, (48, 3))
        fit = MixedModel(48, np.zeros(3, dtype=int), [wording, pair]).fit_scores(scores)
        assert fit.between >= 0.999 * fit.within / 3 and fit.between_df > 10
