"""What the bandit would gain, estimated by replaying impressions whose item was drawn at random.

The replayed policy recalls the best tenth of a request's candidates, and shows one of them uniformly. Its rate is the
self-normalized importance-weighted mean (Li et al., 2011, with logged propensities):

    weight = P(the policy shows the logged item) / propensity        rate = Σ weight × success / Σ weight
"""

from dataclasses import dataclass

import numpy as np

from ltv_ranker.recall.sampler import PosteriorSampler
from ltv_tasks.statistics.estimates import Estimate, UnsupportedEstimateError
from ltv_tasks.statistics.importance import compute_effective_size, estimate_self_normalized

RECALLED_SHARE = 0.1
DRAW_COUNT = 16  # each impression is replayed with one of this many draws from the posteriors
MIN_EXPECTED_SUCCESSES = 20
MIN_USER_COUNT = 30
MEAN_WEIGHT_TOLERANCE = 0.1
CRITICAL_VALUE = 1.96


@dataclass(frozen=True)
class ReplayedImpressions:
    """Randomized impressions that the posteriors have not seen. An item is its row in the bandit's catalog.

    Attributes:
        users: A label of each impression's user.
        candidate_impressions: The impression of each logged candidate, ascending. If it is None, every item that was
            shown is a candidate of every impression.
        candidate_items: The item of each logged candidate. The shown item is one of its impression's.
    """

    items: np.ndarray
    users: np.ndarray
    propensities: np.ndarray
    successes: np.ndarray
    candidate_impressions: np.ndarray | None = None
    candidate_items: np.ndarray | None = None


@dataclass(frozen=True)
class ReplayGain:
    """The relative gain `lift` of the policy's rate over the logged one, with its 95% interval."""

    lift: float
    lift_low: float
    lift_high: float


def estimate_gain(sampler: PosteriorSampler, impressions: ReplayedImpressions) -> ReplayGain:
    """Estimate the gain from recalling with `sampler` on `impressions`. The interval is clustered by user.

    Raises:
        UnsupportedEstimateError: If too few impressions match the policy, or the propensities contradict the log.
    """
    weights = _compute_policy_probabilities(sampler, impressions) / impressions.propensities
    expected_successes = compute_effective_size(weights) * impressions.successes.mean()
    if expected_successes < MIN_EXPECTED_SUCCESSES or len(np.unique(impressions.users)) < MIN_USER_COUNT:
        raise UnsupportedEstimateError(
            f"too few of the {len(weights):,} randomized impressions show an item that the bandit would recall"
        )
    mean_weight = Estimate.from_mean(weights)
    # The weights have the mean 1 if the propensities are right and every recalled item could have been shown.
    if abs(mean_weight.value - 1) > MEAN_WEIGHT_TOLERANCE + 3 * mean_weight.compute_standard_error(impressions.users):
        raise UnsupportedEstimateError(
            f"the importance weights have the mean {mean_weight.value:.2f} instead of 1, so the propensities are "
            "wrong, or the requests had other candidates than the table `candidates` says"
        )
    policy_rate = estimate_self_normalized(weights, impressions.successes)
    ratio = policy_rate / Estimate.from_mean(impressions.successes)
    margin = CRITICAL_VALUE * ratio.compute_standard_error(impressions.users)
    return ReplayGain(ratio.value - 1, ratio.value - 1 - margin, ratio.value - 1 + margin)


def _compute_policy_probabilities(sampler: PosteriorSampler, impressions: ReplayedImpressions) -> np.ndarray:
    """Return the probability with which the policy shows the item of each of `impressions`."""
    candidate_items = impressions.items if impressions.candidate_items is None else impressions.candidate_items
    items = np.unique(candidate_items)
    rng = np.random.default_rng(0)
    ranks = np.array([np.argsort(sampler.select_top(len(items), rng, items)) for _ in range(DRAW_COUNT)])
    draws = rng.integers(DRAW_COUNT, size=len(impressions.items))
    shown_ranks = ranks[draws, items.searchsorted(impressions.items)]
    if (owners := impressions.candidate_impressions) is None:
        better_counts = shown_ranks
        candidate_counts = np.full(len(draws), len(items))
    else:
        is_better = ranks[draws[owners], items.searchsorted(candidate_items)] < shown_ranks[owners]
        better_counts = np.bincount(owners, is_better)
        candidate_counts = np.bincount(owners)
    recalled_counts = np.ceil(RECALLED_SHARE * candidate_counts)
    return (better_counts < recalled_counts) / recalled_counts
