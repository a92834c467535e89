"""Slot allocation: each slot is an ε-greedy auction among the items that won no higher slot."""

from dataclasses import dataclass

import numpy as np

from ltv_ranker.auction.auctions import Auctions


@dataclass(frozen=True)
class SlotAllocation:
    """The result of the auctions, with one value per row.

    Attributes:
        slot_count: The number of slots of each auction, filled or not.
        alpha: The weight of Q.
        score: (1 − α)·base score + α·Q.
        slot: The slot won, from 1, or 0 for a loser.
        price: The price per billed event. It is NaN for a loser, and without bids.
        propensity: The probability of winning that slot (for a loser, the last slot), given the slots above.
        is_explored: Whether the row won its slot in a random draw.
    """

    slot_count: int
    alpha: np.ndarray
    score: np.ndarray
    slot: np.ndarray
    price: np.ndarray
    propensity: np.ndarray
    is_explored: np.ndarray


def fill_slots(
    auctions: Auctions, alpha: np.ndarray, explore: np.ndarray, slot_count: int, rng: np.random.Generator
) -> SlotAllocation:
    """Allocate `slot_count` slots in each of `auctions`, from the top.

    Args:
        alpha: The weight of Q for each row, constant within an auction.
        explore: The probability that a slot goes to a candidate drawn with `rng`, likewise for each row.
    """
    row_count = len(auctions.auction_index)
    allocation = SlotAllocation(
        slot_count=slot_count,
        alpha=alpha,
        score=auctions.compute_scores(alpha),
        slot=np.zeros(row_count, np.int32),
        price=np.full(row_count, np.nan),
        propensity=np.zeros(row_count),
        is_explored=np.zeros(row_count, bool),
    )
    for slot in range(1, slot_count + 1):
        if slot > 1:
            auctions = auctions.remove_winners(allocation.slot > 0)
        # An item's other rows can set a price, but do not raise its probability of being drawn.
        contenders = auctions.remove_repeated_items(allocation.score)
        winners = contenders.select_best(allocation.score)
        prices = np.full(len(winners), np.nan) if auctions.bid is None else auctions.compute_prices(alpha, winners)
        propensities = contenders.compute_propensities(winners, explore)
        if np.count_nonzero(explore):
            is_explored = rng.random(len(winners)) < explore[winners]
            winners = np.where(is_explored, contenders.draw_winners(rng), winners)
            allocation.is_explored[winners] = is_explored
            if auctions.bid is not None:
                # A drawn winner would have won with any bid that meets the reserve.
                prices = np.where(is_explored, np.broadcast_to(auctions.reserve, row_count)[winners], prices)
        np.copyto(allocation.propensity, propensities, where=allocation.slot == 0)
        allocation.slot[winners] = slot
        allocation.price[winners] = prices
    return allocation
