"""The replay against worlds whose true gain is known."""

from dataclasses import replace

import numpy as np
import pytest

from ltv_ranker.recall.sampler import PosteriorSampler
from ltv_tasks.bandit.replay import ReplayedImpressions, estimate_gain
from ltv_tasks.statistics.estimates import UnsupportedEstimateError

RATES = np.linspace(0.05, 0.24, 20)
SAMPLER = PosteriorSampler(1e7 * RATES, 1e7 * (1 - RATES), np.zeros(20), np.zeros(20))
LOGGING_POLICY = np.linspace(2, 1, 20) / 30  # it prefers the worse items


def generate_impressions(seed, count=10_000):
    rng = np.random.default_rng(seed)
    items = rng.choice(20, count, p=LOGGING_POLICY)
    successes = (rng.random(count) < RATES[items]).astype(float)
    return ReplayedImpressions(items, rng.integers(count // 4, size=count), LOGGING_POLICY[items], successes)


def generate_targeted_impressions(count=40_000):
    """All items are equally good, but the better half by the posteriors competes only for users with a high rate."""
    rng = np.random.default_rng(0)
    audience = rng.integers(2, size=count)
    candidates = 10 * audience[:, None] + np.arange(10)
    return ReplayedImpressions(
        items=candidates[np.arange(count), rng.integers(10, size=count)],
        users=np.arange(count),
        propensities=np.full(count, 0.1),
        successes=(rng.random(count) < 0.1 + 0.3 * audience).astype(float),
        candidate_impressions=np.arange(count).repeat(10),
        candidate_items=candidates.ravel(),
    )


def test_the_estimate_is_unbiased_and_its_interval_covers_the_true_gain():
    true_lift = RATES[-2:].mean() / (LOGGING_POLICY @ RATES) - 1
    gains = [estimate_gain(SAMPLER, generate_impressions(seed)) for seed in range(200)]
    assert np.mean([gain.lift for gain in gains]) == pytest.approx(true_lift, abs=0.025)
    assert 0.91 <= np.mean([gain.lift_low <= true_lift <= gain.lift_high for gain in gains]) <= 0.99


def test_targeted_candidates_are_not_taken_for_a_gain():
    gain = estimate_gain(SAMPLER, generate_targeted_impressions())
    assert -0.1 < gain.lift_low < 0 < gain.lift_high < 0.1


def test_there_is_no_estimate_if_the_candidates_differ_but_are_not_logged():
    impressions = replace(generate_targeted_impressions(), candidate_impressions=None, candidate_items=None)
    with pytest.raises(UnsupportedEstimateError, match="instead of 1"):
        estimate_gain(SAMPLER, impressions)


def test_there_is_no_estimate_from_few_impressions():
    with pytest.raises(UnsupportedEstimateError, match="too few of the 400"):
        estimate_gain(SAMPLER, generate_impressions(0, 400))
