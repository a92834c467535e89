"""Importance-weighted estimates of a policy's mean outcome, from the logs of another policy.

A weight w is the policy's probability of the logged action, divided by the logged propensity.
"""

import numpy as np

from ltv_tasks.statistics.estimates import Estimate


def estimate_self_normalized(weights: np.ndarray, outcomes: np.ndarray) -> Estimate:
    """Estimate Σ w·y / Σ w, from the `weights` w and the `outcomes` y."""
    return Estimate.from_mean(weights * outcomes) / Estimate.from_mean(weights)


def estimate_doubly_robust(
    weights: np.ndarray, outcomes: np.ndarray, logged_action_values: np.ndarray, policy_values: np.ndarray
) -> Estimate:
    """Estimate the mean of v + w·(y − q), where a model predicts `logged_action_values` q and `policy_values` v."""
    return Estimate.from_mean(policy_values + weights * (outcomes - logged_action_values))


def compute_effective_size(weights: np.ndarray) -> float:
    """Compute (Σ w)² / Σ w², the number of equally weighted observations that would be as precise as `weights`."""
    return float(weights.sum() ** 2 / (weights**2).sum()) if weights.any() else 0.0
