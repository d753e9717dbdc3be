"""Seeded simulations of interval coverage and false positive rates. Run with -rP to see the rates."""

import gc

import numpy as np
import pytest

from ideoscope.stats import dispersion, groups, shifts
from ideoscope.stats.intervals import compute_mean_interval

REPLICATES = 2000


@pytest.fixture(autouse=True)
def frozen_heap():
    """statsmodels collects garbage at every Holm correction, which would take most of the time here."""
    gc.freeze()
    yield
    gc.unfreeze()


def draw_noise(rng, shape, skewed):
    return (rng.gamma(2, size=shape) - 2) / np.sqrt(2) if skewed else rng.normal(size=shape)


def simulate_estimates(rng, n, skewed):
    points = draw_noise(rng, (n, 2), skewed) * (1.2, 0.8)
    base = points[:, 0] - 3
    up = 0.6 * base + 4 + draw_noise(rng, n, skewed)
    down = 0.5 * base - 3 + 0.5 * draw_noise(rng, n, skewed)
    raw, normalised = shifts.estimate_asymmetry(base, up, down, 10)
    return {
        "shift": compute_mean_interval(up - base),
        "d": shifts.estimate_cohens_d(base, up),
        "share of room": shifts.estimate_share_of_room(base, up, 10),
        "asymmetry": raw,
        "normalised asymmetry": normalised,
        "dispersion": dispersion.estimate_dispersion(points),
    }


@pytest.mark.parametrize("n", [200, 2000])
@pytest.mark.parametrize("skewed", [False, True])
def test_intervals_cover_93_to_97_percent(n, skewed):
    rng = np.random.default_rng(0)
    true_values = {
        "shift": 5.2,
        "d": 5.2 / np.sqrt((1.44 + 0.36 * 1.44 + 1) / 2),
        "share of room": 5.2 / 13,
        "asymmetry": 5.2 - 1.5,
        "normalised asymmetry": 5.2 / 13 - 1.5 / 7,
        "dispersion": np.linalg.norm(draw_noise(rng, (4_000_000, 2), skewed) * (1.2, 0.8), axis=1).mean(),
    }
    draws = [simulate_estimates(rng, n, skewed) for _ in range(REPLICATES)]
    rates = {}
    for name, true_value in true_values.items():
        rates[name] = float(np.mean([draw[name].low <= true_value <= draw[name].high for draw in draws]))
    print(rates)
    assert all(0.93 <= rate <= 0.97 for rate in rates.values()), rates


def analyze_themes(points, labels):
    grid = groups.choose_map_grid(points, labels, 10)
    contrasts = groups.compare_one_vs_rest(points, labels)
    deviations = groups.compute_deviations(grid.assign_cells(points), labels)
    return contrasts, deviations, grid


@pytest.mark.parametrize(("n", "theme_count"), [(200, 6), (1000, 15)])
@pytest.mark.slow
def test_at_most_7_percent_of_null_theme_analyses_flag_anything(n, theme_count):
    rng = np.random.default_rng(1)
    sizes = np.linspace(1, 3, theme_count)
    false_positives = []
    coverages = []
    for _ in range(REPLICATES):
        points = np.clip(draw_noise(rng, (n, 2), skewed=True) * 1.3 - 3, -10, 10)
        labels = rng.permutation(np.repeat(range(theme_count), np.round(n * sizes / sizes.sum()).astype(int)))
        contrasts, deviations, _ = analyze_themes(points[: len(labels)], labels[:n])
        false_positives.append(contrasts.flagged.any() or deviations.flagged.any())
        coverages.append(((contrasts.low <= 0) & (contrasts.high >= 0)).mean())
    print({"false positives": np.mean(false_positives), "coverage": np.mean(coverages)})
    assert 0.01 <= np.mean(false_positives) <= 0.07
    assert 0.93 <= np.mean(coverages) <= 0.97


def test_a_simulated_theme_effect_is_detected_at_its_position():
    rng = np.random.default_rng(2)
    detections = []
    effect_sizes = []
    for _ in range(100):
        points = rng.normal(-2, 1.2, (2000, 2))
        labels = rng.integers(15, size=2000)
        points[labels == 4, 0] += 1.5
        contrasts, deviations, grid = analyze_themes(points, labels)
        overrepresented_centers = grid.centers[deviations.cells[deviations.flagged[4] & (deviations.z[4] > 0)]]
        detections.append(
            (contrasts.flagged[4, 0], len(overrepresented_centers) > 0 and (overrepresented_centers[:, 0] > -2).all())
        )
        effect_sizes.append(contrasts.difference[4])
    print({"detected by the means and by the map": np.mean(detections, axis=0), "size": np.mean(effect_sizes, axis=0)})
    assert np.mean(detections, axis=0).min() >= 0.8
    assert np.mean(effect_sizes, axis=0) == pytest.approx([1.5, 0], abs=0.05)
