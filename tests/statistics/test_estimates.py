import numpy as np
import pytest

from ltv_tasks.statistics.estimates import Estimate


def test_the_standard_error_of_a_ratio_matches_the_jackknife_over_clusters():
    rng = np.random.default_rng(1)
    users = rng.integers(300, size=3000)
    weights = rng.exponential(size=3000)
    outcomes = rng.normal(size=300)[users] + rng.normal(size=3000)
    jackknife_means = [np.average(outcomes[users != user], weights=weights[users != user]) for user in range(300)]
    ratio = Estimate.from_mean(weights * outcomes) / Estimate.from_mean(weights)
    assert ratio.compute_standard_error(users) == pytest.approx(np.std(jackknife_means) * 299**0.5, rel=0.02)


def test_duplicating_the_rows_of_a_cluster_does_not_reduce_the_standard_error():
    values = np.random.default_rng(2).normal(size=50)
    standard_error = Estimate.from_mean(np.repeat(values, 10)).compute_standard_error(np.repeat(np.arange(50), 10))
    assert standard_error == pytest.approx(values.std(ddof=1) / 50**0.5)
