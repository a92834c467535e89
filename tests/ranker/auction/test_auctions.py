"""The auction's invariants, on seeded random auctions."""

from dataclasses import replace

import numpy as np
import pytest

from ltv_ranker.auction.auctions import Auctions
from ltv_ranker.auction.slots import fill_slots
from ltv_tasks.evaluation.replay import AuctionReplay, solve_alpha_for_share


def generate_auctions(seed, auction_count=300):
    rng = np.random.default_rng(seed)
    auction_index = np.arange(auction_count).repeat(rng.integers(1, 7, auction_count))
    row_count = len(auction_index)
    bid = rng.lognormal(0, 1, row_count).round(1)
    ecvr = rng.choice([0, 0.01, 0.05, 0.2, 1], row_count)
    reserve = rng.choice([0, 0.5], auction_count)[auction_index]
    q = rng.random(row_count)
    is_eligible = rng.random(row_count) < 0.8
    return Auctions(auction_index, bid * ecvr, q, bid, ecvr, reserve, is_eligible)


def replace_bids(auctions, rows, bids):
    bid = auctions.bid.copy()
    bid[rows] = bids
    return replace(auctions, bid=bid, base_score=bid * auctions.ecvr)


def allocate_slots(auctions, alpha, slots=1, explore=0.0, seed=0):
    ones = np.ones(len(auctions.q))
    return fill_slots(auctions, alpha * ones, explore * ones, slots, np.random.default_rng(seed))


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("alpha", [0, 0.1, 0.6, 0.96])
@pytest.mark.parametrize("seed", range(3))
def test_the_price_is_the_lowest_bid_that_keeps_the_slot(seed, alpha, slots):
    auctions = generate_auctions(seed)
    allocation = allocate_slots(auctions, alpha, slots)
    for slot in range(1, slots + 1):
        rows = np.flatnonzero(allocation.slot == slot)
        price = allocation.price[rows]
        assert auctions.eligible[rows].all()
        assert (auctions.reserve[rows] <= price).all() and (price <= auctions.bid[rows]).all()
        assert (allocate_slots(replace_bids(auctions, rows, price + 1e-6), alpha, slots).slot[rows] == slot).all()
        assert (allocate_slots(replace_bids(auctions, rows, price - 1e-6), alpha, slots).slot[rows] != slot).all()
        raised = allocate_slots(replace_bids(auctions, rows, auctions.bid[rows] * 3), alpha, slots).slot[rows]
        assert ((raised >= 1) & (raised <= slot)).all()


@pytest.mark.parametrize("seed", range(3))
def test_alpha_zero_gives_the_second_price_auction(seed):
    auctions = generate_auctions(seed)
    allocation = allocate_slots(auctions, 0)
    for auction_index in range(300):
        rows = np.flatnonzero(auctions.auction_index == auction_index)
        admitted = [row for row in rows if auctions.eligible[row] and auctions.bid[row] >= auctions.reserve[row]]
        ranked = sorted(admitted, key=lambda row: -auctions.base_score[row])
        assert [row for row in rows if allocation.slot[row]] == ranked[:1]
        if ranked:
            runner_up_score = auctions.base_score[ranked[1]] if len(ranked) > 1 else 0
            second_price = runner_up_score / auctions.ecvr[ranked[0]] if runner_up_score else 0
            assert allocation.price[ranked[0]] == pytest.approx(max(second_price, auctions.reserve[ranked[0]]))


def test_propensities_are_the_frequencies_of_winning():
    auction_count = 40_000
    bid = np.tile([3.0, 2.0, 1.0, 9.0], auction_count)
    auctions = Auctions(np.arange(auction_count).repeat(4), bid, bid * 0, bid, bid * 0 + 1, 0.5, bid < 9)
    allocation = allocate_slots(auctions, 0.5, explore=0.3)
    assert allocation.propensity[:4] == pytest.approx([0.8, 0.1, 0.1, 0])
    assert (allocation.slot > 0).reshape(-1, 4).mean(0) == pytest.approx([0.8, 0.1, 0.1, 0], abs=0.006)
    assert set(allocation.price[allocation.slot > 0]) == {0.5, 2.0}


@pytest.mark.parametrize("seed", range(3))
def test_alpha_meets_each_limit(seed):
    rng = np.random.default_rng(seed)
    bid = rng.lognormal(0, 0.3, 16_000)
    ecvr = rng.uniform(0.02, 0.05, 16_000)
    q = rng.random(16_000)
    auctions = Auctions(np.arange(2000).repeat(8), bid * ecvr, q, bid, ecvr)
    replay = AuctionReplay(auctions, np.array([np.zeros(len(q)), q]), np.ones((2000, 1)))
    base = (bid * ecvr).reshape(-1, 8)
    q = q.reshape(-1, 8)

    def compute_payments(alpha):
        score = (1 - alpha) * base + alpha * q
        return np.maximum((np.sort(score)[:, -2] - alpha * q[range(2000), score.argmax(1)]) / (1 - alpha), 0).sum()

    assert 0.0095 < 1 - compute_payments(replay.solve_alpha_for_budgets(1, 0.01, 1)) / compute_payments(0) <= 0.01
    shown = (range(2000), base.argmax(1))
    alpha = solve_alpha_for_share(base[shown].mean(), q[shown].mean(), 0.08)
    assert alpha * q[shown].sum() / ((1 - alpha) * base[shown] + alpha * q[shown]).sum() == pytest.approx(0.08)
