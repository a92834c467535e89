from types import SimpleNamespace

import numpy as np
import pytest
from evaluation.synthetic import build_replay, build_scored_auctions, build_steps

from ltv_ranker.features.bidder_catalog import BidderCatalog
from ltv_tasks.evaluation.bidders import compute_bidder_effects


def compute_effects(user_count, pages_per_user=1):
    """Replay pages that "high" wins plainly. At α = 0.5, "low" wins those of every fourth user."""
    users = np.repeat(np.arange(user_count), pages_per_user)
    page_count = len(users)
    q_future = np.column_stack([np.zeros(page_count), 1.25 * (users % 4 == 0)]).ravel()
    replay = build_replay(
        np.arange(2 * page_count) // 2, [4, 2] * page_count, [0.5, 0.5] * page_count, [0 * q_future, q_future]
    )
    auctions = build_scored_auctions(
        replay, 2 * np.arange(page_count), build_steps(users), ["high", "low"] * page_count
    )
    return compute_bidder_effects(auctions, SimpleNamespace(bidders=BidderCatalog(None, None)), 0.5, 1)


def test_totals_match_a_worked_example():
    high, low = compute_effects(100)
    assert (high.bidder, high.wins, high.billed_events, high.payments) == ("high", (100, 75), (50, 37.5), (100, 75))
    assert (low.bidder, low.wins, low.billed_events, low.payments) == ("low", (0, 25), (0, 12.5), (0, 18.75))


@pytest.mark.parametrize("pages_per_user", [1, 5])
def test_margins_are_those_of_a_proportion_of_users(pages_per_user):
    high, low = compute_effects(100, pages_per_user)
    assert high.margins == pytest.approx([1.96 * np.sqrt(0.75 * 0.25 / 100)] * 3)
    assert low.margins == [None] * 3


def test_there_are_no_margins_with_too_few_users():
    assert compute_effects(20, pages_per_user=10)[0].margins == [None] * 3
