"""Replaying logged pages at other weights α and β."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ltv_ranker.auction.auctions import Auctions
from ltv_ranker.auction.slots import fill_slots

MAX_VALUE_SHARE = 0.9  # if Q barely differs between candidates no budget binds, and bids must still have an effect
SEARCH_GRID_POINTS = 10
BISECTION_ITERATIONS = 9


def solve_alpha_for_share(base_score: float, q: float, share: float) -> float:
    """Solve α·q = `share`·((1 − α)·`base_score` + α·`q`) for the winners' means. Return 0 unless both are positive."""
    return share * base_score / (share * base_score + (1 - share) * q) if q > 0 and base_score > 0 else 0.0


@dataclass(frozen=True)
class ReplayResult:
    """The outcome for each candidate, which is 0 for a loser.

    Attributes:
        rank: The position among its page's winners, from 1.
        exposure: The weight of its slot.
        billed_events: The expected number of the events that it pays for.
        price: The price per billed event.
    """

    rank: np.ndarray
    exposure: np.ndarray
    billed_events: np.ndarray
    price: np.ndarray

    @property
    def payments(self) -> np.ndarray:
        """Each candidate's expected payment."""
        return self.billed_events * self.price


@dataclass(frozen=True)
class AuctionReplay:
    """Logged auctions, compared at any weights with the plain auction, α = 0.

    Attributes:
        auctions: The candidates, with bids and billed rates. Their `q` is ignored.
        q_parts: [(q_immediate, q_future), candidate]
        rank_weights: [auction, rank]: the weight of each of the page's slots from the top, and 0 beyond its last.
        is_billed_by_impression: Whether a winner pays in full in any slot.
        regressors: Replaces `q_parts` in the gains. The held-out regression knows a page's level from its winners
            alone, so its slopes apply to Q at that level. NaN for an anonymous page, which has no observed future.
    """

    auctions: Auctions
    q_parts: np.ndarray
    rank_weights: np.ndarray
    is_billed_by_impression: bool = False
    regressors: np.ndarray | None = None

    @cached_property
    def plain(self) -> ReplayResult:
        """The result of the plain auction."""
        return self.run_auctions(0, 1)

    def run_auctions(self, alpha: float, beta: float) -> ReplayResult:
        """Fill every page's slots by the score (1 − `alpha`)·bid·rate + `alpha`·(`beta`·q_immediate + q_future)."""
        auctions = self.auctions.replace_q(beta * self.q_parts[0] + self.q_parts[1])
        assert auctions.ecvr is not None
        zeros = np.zeros(len(auctions.q))
        allocation = fill_slots(auctions, zeros + alpha, zeros, self.rank_weights.shape[1], np.random.default_rng(0))
        exposure = np.where(allocation.slot > 0, self.rank_weights[auctions.auction_index, allocation.slot - 1], 0)
        is_winner = exposure > 0
        billed_events = auctions.ecvr * (is_winner if self.is_billed_by_impression else exposure)
        return ReplayResult(
            allocation.slot * is_winner, exposure, billed_events, np.where(is_winner, allocation.price, 0)
        )

    def select_auctions(self, is_selected: np.ndarray) -> AuctionReplay:
        """Keep the auctions where `is_selected` is true."""
        auctions = self.auctions
        assert auctions.bid is not None and auctions.ecvr is not None
        rows = is_selected[auctions.auction_index]
        selected = Auctions(
            (is_selected.cumsum() - 1)[auctions.auction_index[rows]],
            auctions.base_score[rows],
            auctions.q[rows],
            auctions.bid[rows],
            auctions.ecvr[rows],
            np.broadcast_to(auctions.reserve, len(rows))[rows],
            auctions.is_admitted[rows],
            *(None if index is None else index[rows] for index in (auctions.owner_index, auctions.item_index)),
        )
        return replace(
            self,
            auctions=selected,
            q_parts=self.q_parts[:, rows],
            rank_weights=self.rank_weights[is_selected],
            regressors=None if self.regressors is None else self.regressors[:, rows],
        )

    def compute_payment_loss(self, result: ReplayResult) -> float:
        """Compute the share of the plain auction's expected payments that `result` gives up."""
        return float(1 - result.payments.sum() / self.plain.payments.sum())

    def compute_bid_value_loss(self, result: ReplayResult) -> float:
        """Compute the share of the plain winners' bid × rate that `result` gives up."""
        assert self.auctions.bid is not None
        return float(1 - (result.billed_events @ self.auctions.bid) / (self.plain.billed_events @ self.auctions.bid))

    def compute_changed_share(self, result: ReplayResult) -> float:
        """Compute the share of the pages on which `result` fills some slot with another item."""
        return float(np.logical_or.reduceat(result.rank != self.plain.rank, self.auctions.start_rows).mean())

    def compute_q_gains(self, result: ReplayResult) -> np.ndarray:
        """Compute the mean gain of a page in q_immediate and in q_future, from the plain auction to `result`."""
        q_parts = self.q_parts if self.regressors is None else self.regressors
        page_count = np.isfinite(q_parts[0, self.auctions.start_rows]).sum()
        return np.nan_to_num(q_parts) @ (result.exposure - self.plain.exposure) / max(page_count, 1)

    def solve_alpha_for_share(self, share: float, beta: float) -> float:
        """Solve for the α at which α·(`beta`·q_immediate + q_future) is `share` of the plain winners' mean score."""
        immediate, future = self.q_parts @ self.plain.exposure
        return solve_alpha_for_share(self.auctions.base_score @ self.plain.exposure, beta * immediate + future, share)

    def solve_alpha_for_budgets(self, beta: float, revenue_budget: float, bid_value_budget: float) -> float:
        """Solve for the largest α at `beta` up to which the shares given up stay within both budgets.

        The loss need not be monotonic, so this scans a grid for the first α over a budget, and bisects below it.
        """

        def is_within_budgets(share: float) -> bool:
            result = self.run_auctions(self.solve_alpha_for_share(share, beta), beta)
            return (
                self.compute_payment_loss(result) <= revenue_budget
                and self.compute_bid_value_loss(result) <= bid_value_budget
            )

        low_share = 0.0
        for high_share in np.linspace(0, MAX_VALUE_SHARE, SEARCH_GRID_POINTS)[1:]:
            if not is_within_budgets(high_share):
                break
            low_share = high_share
        else:
            return self.solve_alpha_for_share(low_share, beta)
        for _ in range(BISECTION_ITERATIONS):
            middle_share = (low_share + high_share) / 2
            if is_within_budgets(middle_share):
                low_share = middle_share
            else:
                high_share = middle_share
        return self.solve_alpha_for_share(low_share, beta)
