"""Why each candidate won or lost, which rival set its price, and its result in the plain auction."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import pyarrow as pa

from ltv_ranker.auction.auctions import Auctions
from ltv_ranker.auction.slots import SlotAllocation, fill_slots

# Only the server recalls, so only it reports "not_recalled".
Outcome = Literal["outscored", "repeated_item", "below_reserve", "ineligible", "won", "explored", "not_recalled"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
OUTCOME_NAMES = pa.array(OUTCOMES)
PLAIN_RESULT_NAMES = ("score", "slot", "price", "rival_item_id", "winning_bid")
NO_RIVAL = -1
UNUSED_RNG = np.random.default_rng(0)  # the plain auction draws nothing


def explain_auctions(
    auctions: Auctions, item_ids: pa.Array, allocation: SlotAllocation, shadow_allocation: SlotAllocation | None
) -> dict[str, pa.Array]:
    """Return the columns that explain the `allocation` of `auctions`, whose candidates are `item_ids`.

    They are outcome, alpha, score, slot, price, rival_item_id and winning_bid. The last five are repeated with the
    prefix plain_ for α = 0 without exploration, unless α is 1, and the last six with shadow_ for `shadow_allocation`.
    """
    columns = _describe_allocation(auctions, item_ids, allocation)
    plain_columns = columns
    if np.count_nonzero(allocation.alpha == 1):  # there are no base scores
        plain_columns = {name: pa.nulls(len(column), column.type) for name, column in columns.items()}
    elif np.count_nonzero(allocation.alpha) or np.count_nonzero(allocation.is_explored):
        zeros = np.zeros(len(item_ids))
        plain_allocation = fill_slots(auctions, zeros, zeros, allocation.slot_count, UNUSED_RNG)
        plain_columns = _describe_allocation(auctions, item_ids, plain_allocation)
    columns |= {f"plain_{name}": plain_columns[name] for name in PLAIN_RESULT_NAMES}
    if shadow_allocation:
        shadow_columns = _describe_allocation(auctions, item_ids, shadow_allocation)
        columns |= {f"shadow_{name}": column for name, column in shadow_columns.items()}
    return columns | {"outcome": OUTCOME_NAMES.take(_classify_outcomes(auctions, allocation))}


def _describe_allocation(auctions: Auctions, item_ids: pa.Array, allocation: SlotAllocation) -> dict[str, pa.Array]:
    rival_rows, winning_bids = _find_loser_rivals(auctions, allocation)
    if auctions.bid is not None:
        rival_rows = np.where(allocation.slot > 0, _find_price_setters(auctions, allocation), rival_rows)
    return {
        "alpha": pa.array(allocation.alpha),
        "score": pa.array(allocation.score),
        "slot": pa.array(allocation.slot, mask=allocation.slot == 0),
        "price": pa.array(allocation.price, from_pandas=True),
        "rival_item_id": item_ids.take(pa.array(rival_rows, mask=rival_rows == NO_RIVAL)),
        "winning_bid": pa.array(winning_bids, from_pandas=True),
    }


def _find_price_setters(auctions: Auctions, allocation: SlotAllocation) -> np.ndarray:
    """Return the row that set each row's price, or `NO_RIVAL` for a loser and for a winner that pays the reserve."""
    rival_rows = np.full(len(allocation.slot), NO_RIVAL)
    for slot in range(1, allocation.slot.max(initial=0) + 1):
        winners = (allocation.slot == slot).nonzero()[0]
        rivals = replace(auctions, eligible=auctions.mark_rivals(winners)).select_best(allocation.score)
        rivals_by_auction = np.full(len(auctions.start_rows), NO_RIVAL)
        rivals_by_auction[auctions.auction_index[rivals]] = rivals
        rival_rows[winners] = rivals_by_auction[auctions.auction_index[winners]]
        auctions = auctions.remove_winners(allocation.slot == slot)
    return np.where(allocation.price > auctions.reserve, rival_rows, NO_RIVAL)


def _find_loser_rivals(auctions: Auctions, allocation: SlotAllocation) -> tuple[np.ndarray, np.ndarray]:
    """Return the winner whose score each eligible loser had to exceed, and the bid at which their scores are equal.

    That winner is the loser's own item if it is shown, and else that of the last slot that was not drawn at random.
    If a slot is empty there is none, and the bid is the reserve. The bid is NaN where no bid would have won.
    """
    auction_index = auctions.auction_index
    winners = allocation.slot.nonzero()[0]
    scored_winners = winners[~allocation.is_explored[winners]]
    last_slots = np.zeros(len(auctions.start_rows), allocation.slot.dtype)
    np.maximum.at(last_slots, auction_index[scored_winners], allocation.slot[scored_winners])
    has_empty_slot = np.bincount(auction_index[winners], minlength=len(last_slots)) < allocation.slot_count
    last_winners = winners[allocation.slot[winners] == last_slots[auction_index[winners]]]
    rivals_by_auction = np.full(len(last_slots), NO_RIVAL)
    rivals_by_auction[auction_index[last_winners]] = last_winners
    rivals_by_auction[has_empty_slot] = NO_RIVAL
    rival_rows = rivals_by_auction[auction_index]
    if auctions.item_index is not None:
        shown_rows = np.full(len(auction_index), NO_RIVAL)
        shown_rows[auctions.item_index[winners]] = winners
        rival_rows = np.where(shown_rows[auctions.item_index] == NO_RIVAL, rival_rows, shown_rows[auctions.item_index])
    is_eligible_loser = (allocation.slot == 0) & auctions.eligible
    rival_rows[~is_eligible_loser] = NO_RIVAL
    if auctions.ecvr is None:
        return rival_rows, np.full(len(rival_rows), np.nan)
    has_rival = rival_rows != NO_RIVAL
    target_scores = np.where(has_rival, allocation.score[rival_rows], -np.inf)
    bids = auctions.solve_lowest_bids(allocation.alpha, np.arange(len(rival_rows)), target_scores)
    # At a rate of 0 no bid moves the score, and a tie goes to the earlier row.
    wins_tie = (allocation.score == target_scores) & (np.arange(len(rival_rows)) < rival_rows)
    can_reach_target = (auctions.ecvr > 0) | (allocation.score > target_scores) | wins_tie
    can_win = is_eligible_loser & (has_rival | has_empty_slot[auction_index]) & can_reach_target
    return rival_rows, np.where(can_win, bids, np.nan)


def _classify_outcomes(auctions: Auctions, allocation: SlotAllocation) -> np.ndarray:
    """Return the index in `OUTCOMES` of each row's outcome."""
    conditions: dict[Outcome, np.ndarray | np.bool_] = {  # a later one overrides an earlier one
        "repeated_item": ~auctions.remove_repeated_items(allocation.score).is_admitted,
        "below_reserve": ~auctions.is_admitted,
        "ineligible": np.logical_not(auctions.eligible),
        "won": allocation.slot > 0,
        "explored": allocation.is_explored,
    }
    indices = np.full(len(allocation.slot), OUTCOMES.index("outscored"))
    for outcome, condition in conditions.items():
        indices[condition] = OUTCOMES.index(outcome)
    return indices
