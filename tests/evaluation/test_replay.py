from dataclasses import replace

import numpy as np
import pytest
from evaluation.synthetic import build_replay


def build_two_pages(**auction_options):
    """Return a page with two slots and three candidates, and one with one slot and two candidates."""
    return build_replay(
        auction_index=[0, 0, 0, 1, 1],
        bid=[4, 3, 2, 10, 5],
        rate=[0.5, 0.5, 0.5, 0.2, 0.2],
        q_parts=[[1, 1, 0, 0, 0], [0, 0, 2, 0, 0]],
        rank_weights=[[1, 0.5], [1, 0]],
        **auction_options,
    )


def test_the_plain_auction_charges_second_prices_weighted_by_slot():
    plain = build_two_pages().plain
    assert plain.rank.tolist() == [1, 2, 0, 1, 0]
    assert plain.exposure.tolist() == [1, 0.5, 0, 1, 0]
    assert plain.price == pytest.approx([3, 2, 0, 5, 0])
    assert plain.payments == pytest.approx([1.5, 0.5, 0, 1, 0])


def test_costs_and_gains_match_a_worked_example():
    replay = build_two_pages()
    # The first page's scores are (2.5, 2, 3) / 2.
    result = replay.run_auctions(alpha=0.5, beta=0.5)
    assert result.rank.tolist() == [2, 0, 1, 1, 0]
    assert result.price == pytest.approx([3, 0, 1, 5, 0])
    assert replay.compute_payment_loss(result) == pytest.approx(1 - 2.25 / 3)
    assert replay.compute_bid_value_loss(result) == pytest.approx(1 - 4 / 4.75)
    assert replay.compute_changed_share(result) == 0.5
    assert replay.compute_q_gains(result) == pytest.approx([-0.5, 1])


def test_an_ineligible_candidate_neither_wins_nor_sets_a_price():
    plain = build_two_pages(eligible=np.array([True, False, True, True, False])).plain
    assert plain.rank.tolist() == [1, 0, 2, 1, 0]
    assert plain.price == pytest.approx([2, 0, 0, 0, 0])


def test_the_reserve_excludes_lower_bids_and_bounds_prices():
    plain = build_two_pages(reserve=np.array([3.5, 3.5, 3.5, 1, 1])).plain
    assert plain.rank.tolist() == [1, 0, 0, 1, 0]
    assert plain.price == pytest.approx([3.5, 0, 0, 5, 0])


def test_an_impression_is_billed_in_full_in_any_slot():
    replay = build_replay([0, 0, 0], [4, 3, 2], [1, 1, 1], rank_weights=[[1, 0.5]])
    assert replay.plain.payments.tolist() == [3, 1, 0]
    assert replace(replay, is_billed_by_impression=True).plain.payments.tolist() == [3, 2, 0]


def test_selected_auctions_keep_their_reserves_eligibility_and_slots():
    replay = build_two_pages(reserve=np.array([0, 0, 0, 2, 2]), eligible=np.array([True, True, True, False, True]))
    plain = replay.select_auctions(np.array([False, True])).plain
    assert plain.rank.tolist() == [0, 1]
    assert plain.price.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("q_future", "revenue_budget", "bid_value_budget", "expected_odds"),
    [
        pytest.param([2, 1], 0.1, 0.9, 0.1, id="the winner pays 1 - odds"),
        pytest.param([1, 3], 0.5, 0.1, 0.5, id="half of the bid value is lost from odds of 0.5"),
        pytest.param([1, 3], 0.5, 0.6, 0.75, id="the new winner pays 2 - 2 * odds"),
        pytest.param([1, 1], 0.1, 0.1, 18, id="Q is at most 90% of the score"),
    ],
)
def test_alpha_stops_at_the_first_limit(q_future, revenue_budget, bid_value_budget, expected_odds):
    replay = build_replay([0, 0], [2, 1], [1, 1], [[0, 0], q_future])
    alpha = replay.solve_alpha_for_budgets(1, revenue_budget, bid_value_budget)
    assert alpha / (1 - alpha) == pytest.approx(expected_odds, rel=0.005)
    result = replay.run_auctions(alpha, 1)
    assert replay.compute_payment_loss(result) <= revenue_budget
    assert replay.compute_bid_value_loss(result) <= bid_value_budget


def test_gains_are_the_mean_of_the_regressors_over_the_pages_that_have_them():
    replay = build_replay([0, 0, 1, 1], [2, 1, 2, 1], [0.5] * 4, [[0, 0, 0, 0], [0, 9, 0, 9]])
    replay = replace(replay, regressors=np.array([[2, 1, np.nan, np.nan], [0, 5, np.nan, np.nan]]))
    assert replay.compute_q_gains(replay.run_auctions(0.5, 1)) == pytest.approx([-1, 5])
