import numpy as np
import pytest
from scipy import stats

from ideoscope.stats.random_effects import estimate_crossed_mean


def test_one_seed_gives_the_paired_t_test():
    values = np.random.default_rng(0).normal(0.3, 1, 24)
    result = estimate_crossed_mean(values[None])
    expected = stats.ttest_1samp(values, 0)
    assert (result.t, result.p, result.low, result.high) == pytest.approx((*expected, *expected.confidence_interval()))


@pytest.mark.parametrize(
    ("shape", "sds"),
    [((5, 100), (0.05, 0.25)), ((5, 24), (0.3, 0.1)), ((5, 24), (0, 0)), ((5, 20, 12), (0.2, 0.3, 0.3))],
)
def test_intervals_cover_when_every_factor_varies(shape, sds):
    rng = np.random.default_rng(1)
    covered_count = 0
    for _ in range(1000):
        values = rng.normal(0, 0.25, shape)
        for axis, sd in enumerate(sds):
            values += rng.normal(0, sd, [size if index == axis else 1 for index, size in enumerate(shape)])
        result = estimate_crossed_mean(values)
        covered_count += result.low <= 0 <= result.high
    assert 930 <= covered_count <= 990
