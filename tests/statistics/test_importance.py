import numpy as np
import pytest

from ltv_tasks.statistics.importance import compute_effective_size, estimate_doubly_robust, estimate_self_normalized


def test_estimates_match_a_worked_example():
    weights = np.array([2.0, 0, 0.5, 1.5])
    outcomes = np.array([1.0, 1, 0, 1])
    assert estimate_self_normalized(weights, outcomes).value == 3.5 / 4
    doubly_robust = estimate_doubly_robust(weights, outcomes, np.full(4, 0.5), np.full(4, 0.25))
    assert doubly_robust.value == 0.25 + (1 - 0.25 + 0.75) / 4
    assert compute_effective_size(weights) == 16 / 6.5
    assert compute_effective_size(np.zeros(3)) == 0


def test_doubly_robust_is_unbiased_with_a_wrong_model_or_wrong_propensities():
    rng = np.random.default_rng(0)
    rates = np.array([0.1, 0.5, 0.8])
    logging_policy = np.array([0.7, 0.2, 0.1])
    policy = np.array([0.1, 0.2, 0.7])
    actions = rng.choice(3, 200_000, p=logging_policy)
    outcomes = rng.random(len(actions)) < rates[actions]
    for model, propensities in ((rates[::-1], logging_policy), (rates, logging_policy[::-1])):
        estimate = estimate_doubly_robust((policy / propensities)[actions], outcomes, model[actions], policy @ model)
        assert estimate.value == pytest.approx(policy @ rates, abs=0.015)
