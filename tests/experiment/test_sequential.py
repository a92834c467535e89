import numpy as np
import pytest
from scipy.stats import norm

from ltv_tasks.experiment.sequential import (
    compute_boundary,
    compute_critical_value,
    has_ratio_mismatch,
    simulate_error_paths,
)


def test_the_daily_error_rates_sum_to_five_percent():
    assert 0.049 < 2 * norm.sf([compute_critical_value(day) for day in range(1, 5000)]).sum() < 0.05


@pytest.mark.parametrize("persistence", [0, 0.5, 1])
def test_the_boundary_spends_its_error_rate_whatever_the_dependence_between_days(persistence):
    rng = np.random.default_rng(1)
    day_numbers = np.arange(1, 57)
    # Each day adds a term of its own, and a term that is common to all days.
    loadings = np.c_[np.tri(56) * (1 - persistence), day_numbers * persistence]
    boundary = compute_boundary(simulate_error_paths(loadings), day_numbers)
    errors = rng.standard_normal((50_000, 57)) @ loadings.T / np.linalg.norm(loadings, axis=1)
    crossed_shares = np.maximum.accumulate(np.abs(errors) > boundary, axis=1).mean(axis=0)
    assert crossed_shares[[13, 27, 55]] == pytest.approx([0.01, 0.025, 0.04], abs=0.003)


@pytest.mark.parametrize("share", [0.02, 0.5])
def test_a_mismatch_is_flagged_and_chance_is_not(share):
    rng = np.random.default_rng(0)

    def is_flagged(retained_share):
        treated = rng.binomial(20_000, share, 200)
        return has_ratio_mismatch(rng.binomial(treated, retained_share).cumsum(), (20_000 - treated).cumsum(), share)

    assert sum(is_flagged(1) for _ in range(1000)) <= 2
    assert all(is_flagged(0.96) for _ in range(20))
