"""The true lift and the cost of a ranking policy, against the plain auction on the same requests."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.simulation.marketplace import Marketplace
from ltv_tasks.simulation.pages import ShownPages, compute_auction_totals, rank_by_plain_auction
from ltv_tasks.simulation.policies import build_auctions
from ltv_tasks.simulation.states import SampledSteps
from ltv_tasks.simulation.truth import StateValues


@dataclass(frozen=True)
class PolicyScore:
    """A policy's effects as shares of the plain auction's totals.

    Attributes:
        lift: The mean gain in discounted reward from ranking one page with the policy, and all later pages with the
            plain auction, divided by the plain auction's mean reward per page.
        long_term_lift: The part of `lift` that comes from the later pages.
        payments_given_up: The loss in price × eCVR × the slot's visibility.
        bid_value_given_up: The loss in bid × eCVR × the slot's visibility.
    """

    lift: float
    long_term_lift: float
    payments_given_up: float
    bid_value_given_up: float


def score_policy(market: Marketplace, ranked: pa.Table, gamma: float = 0.8, horizon: int = 15) -> PolicyScore:
    """Score `ranked`, a policy's output for `market.requests(count)`, before `market` takes another step.

    `gamma` is the discount for each day, and `horizon` the longest gap between two visits of a trajectory, in days.

    Raises:
        InvalidInputError: If `ranked` is empty, lacks the requests' `state`, or does not fit the world's slots.
    """
    if not len(ranked) or "state" not in ranked.column_names:
        raise InvalidInputError("ranked must have rows and the column state. Rank the table of market.requests(count).")
    slot_count = market.world.slots
    plain = rank_by_plain_auction(ranked, slot_count)
    values = market.compute_state_values(gamma, horizon)
    rewards, future_values = compute_page_values(market, ranked, values)
    plain_rewards, plain_future_values = compute_page_values(market, plain, values)
    long_term_lift = (future_values - plain_future_values).sum() / plain_rewards.sum()
    losses = 1 - compute_auction_totals(ranked, slot_count) / compute_auction_totals(plain, slot_count)
    return PolicyScore(
        lift=float((rewards - plain_rewards).sum() / plain_rewards.sum() + long_term_lift),
        long_term_lift=float(long_term_lift),
        payments_given_up=float(losses[0]),
        bid_value_given_up=float(losses[1]),
    )


def compute_page_values(market: Marketplace, ranked: pa.Table, values: StateValues) -> tuple[np.ndarray, np.ndarray]:
    """Return the expected reward of each request in `ranked`, and the discounted rewards that follow it.

    `values` are those of `market.compute_state_values`. A request without a winner leaves the user's state unchanged.
    """
    pages = ShownPages.from_ranked(ranked, market.world.slots)
    steps = SampledSteps.from_table(market.inventory, ranked.take(pages.rows))
    states = ranked["state"].to_numpy()[build_auctions(ranked).start_rows]
    unchanged_values = (values.within_visit + values.after_visit)[states]
    value_changes = values.compute_future_values(steps) - unchanged_values[pages.page_indices]
    rewards = np.bincount(pages.page_indices, pages.visibilities * steps.rewards, len(states))
    future_changes = np.bincount(pages.page_indices, pages.attention_shares * value_changes, len(states))
    return rewards, unchanged_values + future_changes
