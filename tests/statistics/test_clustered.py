import numpy as np
import pytest
from scipy.stats import sem

from ltv_tasks.statistics.clustered import ClusteredRatio


def test_value_and_variance_match_a_worked_example():
    # The clusters' totals are y = (3, 1, 8) and x = (2, 1, 3), so r = 2 and the residuals are (−1, −1, 2).
    ratio = ClusteredRatio.from_observations(np.array([1, 8, 1, 2]), np.array([1, 3, 1, 1]), np.array([0, 5, 1, 0]))
    assert ratio == ClusteredRatio(sum_y=12, sum_x=6, sum_yy=74, sum_xy=31, sum_xx=14)
    assert ratio.value == 2
    assert ratio.variance == pytest.approx(6 / 36)


def test_singleton_clusters_give_the_variance_of_a_mean():
    values = np.random.default_rng(0).normal(3, 2, 200)
    ratio = ClusteredRatio.from_observations(values, np.ones(200), np.arange(200))
    assert ratio.variance == pytest.approx(sem(values, ddof=0) ** 2)


def test_variance_matches_that_of_repeated_samples_with_correlated_clusters():
    rng = np.random.default_rng(1)
    ratios = []
    for _ in range(2000):
        clusters = np.repeat(np.arange(200), rng.geometric(0.25, 200))
        denominators = rng.exponential(size=len(clusters))
        numerators = rng.poisson(denominators * rng.gamma(2, size=200)[clusters])
        ratios.append(ClusteredRatio.from_observations(numerators, denominators, clusters))
    sampling_variance = np.var([ratio.value for ratio in ratios])
    assert np.mean([ratio.variance for ratio in ratios]) == pytest.approx(sampling_variance, rel=0.1)


@pytest.mark.parametrize("seed", range(10))
def test_rounding_never_makes_the_variance_negative(seed):
    denominators = np.random.default_rng(seed).exponential(size=50)
    assert 0 <= ClusteredRatio.from_observations(0.3 * denominators, denominators, np.arange(50)).variance < 1e-15


def test_a_zero_denominator_is_an_error():
    with pytest.raises(ZeroDivisionError):
        _ = ClusteredRatio.from_observations(np.ones(2), np.zeros(2), np.arange(2)).value
