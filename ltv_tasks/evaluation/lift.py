"""The lift of ranking with Q over the plain auction, estimated from held-out users' realized rewards.

Lift is the discounted reward gained by changing one page's winners, divided by the logged reward per page.
"""

import numpy as np
from pydantic import Field
from scipy.special import stdtrit

from ltv_ranker.stored_model import StoredModel
from ltv_tasks.evaluation.evidence import MIN_CONVERTED_USERS, HeldOutEffects, require_users
from ltv_tasks.evaluation.replay import ReplayResult
from ltv_tasks.evaluation.scored_auctions import ScoredAuctions
from ltv_tasks.statistics.estimates import Estimate, UnsupportedEstimateError
from ltv_tasks.statistics.importance import compute_effective_size, estimate_doubly_robust, estimate_self_normalized

REGRESSION_ESTIMATE = "Regression"
REGRESSION_ESTIMATES = (REGRESSION_ESTIMATE, "Regression, immediate part", "Regression, long-term part")
DOUBLY_ROBUST_ESTIMATE = "Doubly robust"
WEIGHTED_ESTIMATES = ("Self-normalized", DOUBLY_ROBUST_ESTIMATE)

# Below this size, normal intervals have too low a coverage.
MIN_EFFECTIVE_SIZE = 100
NO_EXPLORATION = "No mature held-out auction has a propensity below 1. Set ranking.explore above 0 to collect some."


class LiftEstimate(StoredModel):
    """A relative `lift` with its 95% interval from `low` to `high`, and the size of its sample."""

    name: str = Field(alias="name")
    lift: float = Field(alias="lift")
    low: float = Field(alias="low")
    high: float = Field(alias="high")
    auction_count: int = Field(0, alias="auctions")
    user_count: int = Field(0, alias="users")


class LiftEvaluation(StoredModel):
    """The estimates of one model's lift.

    Attributes:
        estimates: Those that the logs support.
        unavailable: The reason for each of the others, by name.
        harm: The estimate that the gate tests. The model is harmful if its whole interval is below zero.
    """

    estimates: list[LiftEstimate] = Field([], alias="estimates")
    unavailable: dict[str, str] = Field({}, alias="unavailable")
    harm: LiftEstimate | None = Field(None, alias="harm")

    def find_estimate(self, name: str) -> LiftEstimate | None:
        """Return the estimate `name`, or None if it is unavailable."""
        return next((estimate for estimate in self.estimates if estimate.name == name), None)


def combine_estimates(estimates: list[LiftEstimate], unavailable: dict[str, str]) -> LiftEvaluation:
    """Collect `estimates` and the reasons for those `unavailable`, and choose the estimate that the gate tests."""
    evaluation = LiftEvaluation(estimates=estimates, unavailable=unavailable)
    doubly_robust = evaluation.find_estimate(DOUBLY_ROBUST_ESTIMATE)
    # The doubly robust estimate makes fewer assumptions, so it takes precedence whenever its interval excludes zero.
    if doubly_robust and (doubly_robust.low > 0 or doubly_robust.high < 0):
        evaluation.harm = doubly_robust
    else:
        evaluation.harm = evaluation.find_estimate(REGRESSION_ESTIMATE) or doubly_robust
    return evaluation


def estimate_by_regression(effects: HeldOutEffects, q_gains: np.ndarray, mean_reward: float) -> list[LiftEstimate]:
    """Estimate the total, the immediate and the long-term lift of a policy.

    Without an advantage, the model has failed the test for long-term effects. The long-term part is then a second test
    of the same claim, which would double the rate of false ones, so its interval is extended down to 0.

    Args:
        effects: What a unit of each part of Q was worth to held-out users.
        q_gains: What the policy gains per page in each part of Q.
        mean_reward: The logged reward per page.

    Raises:
        UnsupportedEstimateError: If a part in which the policy gains does not vary among the logged winners.
    """
    if (np.abs(q_gains[~effects.reward.is_identified]) > 1e-6 * mean_reward).any():
        raise UnsupportedEstimateError(
            "The logged winners do not vary in the direction in which the model would change them."
        )
    estimates = []
    for name, slopes in zip(
        REGRESSION_ESTIMATES, (effects.reward + effects.future, effects.reward, effects.future), strict=True
    ):
        lift = slopes.estimate_change(q_gains / mean_reward)
        estimates.append(_add_interval(name, lift.value, effects.compute_standard_error(lift), effects.users))
    if not effects.future.is_identified[1]:
        estimates[-1].low = min(estimates[-1].low, 0)
    return estimates


def estimate_by_weighting(
    held_out: ScoredAuctions | None, alpha: float, beta: float, gamma: float
) -> list[LiftEstimate]:
    """Estimate the lift at `alpha` and `beta` from the propensities of `held_out`, with the daily discount `gamma`.

    A page's propensity is the product of those of its slots.

    Raises:
        UnsupportedEstimateError: If the auctions have too little exploration, or wrong propensities.
    """
    if held_out is None:
        raise UnsupportedEstimateError(NO_EXPLORATION)
    replay = held_out.replay
    starts = replay.auctions.start_rows
    propensity = np.multiply.reduceat(
        np.where(held_out.logged_rank > 0, held_out.get_shown_values("propensity"), 1), starts
    )
    if not (propensity < 1).any():
        raise UnsupportedEstimateError(NO_EXPLORATION)
    has_no_choice = np.add.reduceat(replay.auctions.is_admitted.astype(int), starts) == 1
    is_usable = ((propensity > 0) & (propensity < 1)) | ((propensity == 1) & has_no_choice)
    pages = held_out.candidates.pages[is_usable]
    users = held_out.impressions.pages.user_index[pages]
    rewards, futures = (values[pages] for values in held_out.impressions.pages.compute_realized_returns(gamma))
    require_users(users, rewards)
    outcomes = rewards + futures
    policy = replay.run_auctions(alpha, beta)

    def compute_weights(result: ReplayResult) -> np.ndarray:
        return np.logical_and.reduceat(result.rank == held_out.logged_rank, starts)[is_usable] / propensity[is_usable]

    def predict_returns(rank: np.ndarray) -> np.ndarray:
        exposure = np.where(rank > 0, replay.rank_weights[replay.auctions.auction_index, rank - 1], 0)
        total_exposure = np.add.reduceat(exposure, starts)
        mean_future = np.add.reduceat(replay.q_parts[1], starts) / np.diff(starts, append=len(rank))
        return (np.add.reduceat(exposure * replay.q_parts.sum(0), starts) - (total_exposure - 1) * mean_future)[
            is_usable
        ]

    policy_weights = compute_weights(policy)
    plain_weights = compute_weights(replay.plain)
    # The auctions whose winners do not change cancel in the difference.
    is_changed = np.logical_or.reduceat(policy.rank != replay.plain.rank, starts)[is_usable]
    for weights in (policy_weights, plain_weights):
        _require_support(weights[is_changed], outcomes[is_changed])
    predicted_gains = predict_returns(policy.rank) - predict_returns(replay.plain.rank)
    gains = (
        estimate_self_normalized(policy_weights, outcomes) - estimate_self_normalized(plain_weights, outcomes),
        estimate_doubly_robust(
            policy_weights - plain_weights, outcomes, predict_returns(held_out.logged_rank), predicted_gains
        ),
    )
    lifts = [gain / Estimate.from_mean(rewards) for gain in gains]
    return [
        _add_interval(name, lift.value, lift.compute_standard_error(users), users)
        for name, lift in zip(WEIGHTED_ESTIMATES, lifts, strict=True)
    ]


def _require_support(weights: np.ndarray, outcomes: np.ndarray) -> None:
    """Check that one policy's `weights` have a sufficient effective size, and a mean of 1."""
    effective_size = compute_effective_size(weights)
    converted_size = compute_effective_size(weights * outcomes)
    if effective_size < MIN_EFFECTIVE_SIZE or converted_size < MIN_CONVERTED_USERS:
        raise UnsupportedEstimateError(
            f"Where the winner would change, exploration gives an effective sample of {effective_size:.0f} auctions, "
            f"{converted_size:.0f} of them with conversions. "
            f"An interval needs {MIN_EFFECTIVE_SIZE} and {MIN_CONVERTED_USERS}."
        )
    tolerance = max(0.05, 4 * weights.std() / np.sqrt(len(weights)))
    if abs(weights.mean() - 1) > tolerance:
        raise UnsupportedEstimateError(
            f"The importance weights average {weights.mean():.2f} instead of 1: either the propensities are wrong, "
            "or some of the policy's winners had no chance of being shown."
        )


def _add_interval(name: str, lift: float, standard_error: float, users: np.ndarray) -> LiftEstimate:
    user_count = len(np.unique(users))
    margin = float(stdtrit(user_count - 1, 0.975) * standard_error)
    return LiftEstimate(
        name=name, lift=lift, low=lift - margin, high=lift + margin, auction_count=len(users), user_count=user_count
    )
