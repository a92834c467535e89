"""The auction: who wins, and the lowest bid with which they would still have won (Xu et al., section 4.2)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Auctions:
    """A batch of auctions with one row per candidate. Of tied candidates the earlier row wins.

    Attributes:
        auction_index: The auction of each row, with the rows of an auction adjacent: 0, 0, 1, 1, 1, 2, ...
        base_score: bid·rate, or the caller's base score where there are no bids.
        q: The weighted long-term value of showing the candidate, β·q_immediate + q_future.
        bid: The bid per billed event, or None without bids.
        ecvr: The predicted rate of the billed event, which is 1 for impressions, or None without bids.
        reserve: The lowest price per billed event: one value, or one for each row.
        eligible: Whether the candidate may be shown: one value, or one for each row.
        owner_index: Rows of an auction with the same value do not set each other's price. None if all rows may.
        item_index: A value from 0 that only the rows of one item in one auction share. None if no item is repeated.
    """

    auction_index: np.ndarray
    base_score: np.ndarray
    q: np.ndarray
    bid: np.ndarray | None = None
    ecvr: np.ndarray | None = None
    reserve: np.ndarray | float = 0.0
    eligible: np.ndarray | bool = True
    owner_index: np.ndarray | None = None
    item_index: np.ndarray | None = None

    @cached_property
    def start_rows(self) -> np.ndarray:
        """The first row of each auction."""
        return _mark_first_rows(self.auction_index).nonzero()[0]

    @cached_property
    def is_admitted(self) -> np.ndarray:
        """Whether each candidate is eligible and meets the reserve."""
        meets_reserve = np.ones(len(self.auction_index), bool) if self.bid is None else self.bid >= self.reserve
        return self.eligible & meets_reserve

    def replace_q(self, q: np.ndarray) -> Self:
        """Return a copy with `q` as the candidates' long-term values."""
        return replace(self, q=q)

    def remove_winners(self, is_winner: np.ndarray) -> Self:
        """Return the auctions of the next slot, in which no row of an item with a row in `is_winner` is eligible."""
        if self.item_index is not None:
            is_winner = np.bincount(self.item_index, is_winner)[self.item_index] > 0
        return replace(self, eligible=self.is_admitted & ~is_winner)

    def remove_repeated_items(self, score: np.ndarray) -> Self:
        """Return the auctions in which, of an item's admitted rows, only that with the best `score` is eligible."""
        if self.item_index is None:
            return self
        rows = np.lexsort((-score, ~self.is_admitted, self.item_index))
        is_best = np.zeros(len(rows), bool)
        is_best[rows] = _mark_first_rows(self.item_index[rows])
        return replace(self, eligible=self.is_admitted & is_best)

    def compute_scores(self, alpha: np.ndarray | float) -> np.ndarray:
        """Return (1 − α)·base score + α·Q. `alpha` is one number, or one for each row."""
        return (1 - alpha) * self.base_score + alpha * self.q

    def select_winners(self, alpha: np.ndarray | float) -> np.ndarray:
        """Return the row with the best score at `alpha`, of each auction that has an admitted row."""
        return self.select_best(self.compute_scores(alpha))

    def mark_rivals(self, winners: np.ndarray) -> np.ndarray:
        """Return whether each row may set the price of its auction's row in `winners`."""
        is_rival = self.is_admitted.copy()
        is_rival[winners] = False
        if self.owner_index is not None:
            winning_owners = np.zeros(len(self.start_rows), self.owner_index.dtype)
            winning_owners[self.auction_index[winners]] = self.owner_index[winners]
            is_rival &= self.owner_index != winning_owners.take(self.auction_index)
        return is_rival

    def compute_prices(self, alpha: np.ndarray | float, winners: np.ndarray) -> np.ndarray:
        """Return the price per billed event of the rows `winners` at `alpha`. The auctions must have bids.

        It is the lowest bid that reaches the score of the winner's best rival.
        """
        assert self.bid is not None
        rival_scores = np.where(self.mark_rivals(winners), self.compute_scores(alpha), -np.inf)
        best_rival_scores = np.maximum.reduceat(rival_scores, self.start_rows)[self.auction_index[winners]]
        return np.minimum(self.solve_lowest_bids(alpha, winners, best_rival_scores), self.bid[winners])

    def solve_lowest_bids(self, alpha: np.ndarray | float, rows: np.ndarray, target_scores: np.ndarray) -> np.ndarray:
        """Return for each of `rows` the bid b that solves (1 − `alpha`)·b·rate + `alpha`·Q = `target_scores`.

        It is at least the reserve, and it is the reserve where the bid does not move the score.
        """
        assert self.ecvr is not None
        weight = alpha[rows] if isinstance(alpha, np.ndarray) else alpha
        reserve = self.reserve[rows] if isinstance(self.reserve, np.ndarray) else self.reserve
        slope = (1 - weight) * self.ecvr[rows]
        required_bid_scores = target_scores - weight * self.q[rows]
        return np.maximum(np.divide(required_bid_scores, slope, out=np.zeros(len(rows)), where=slope > 0), reserve)

    def compute_propensities(self, winners: np.ndarray, explore: np.ndarray | float) -> np.ndarray:
        """Return each row's probability of being shown under an ε-greedy policy.

        Args:
            winners: The row that each auction shows unless it explores.
            explore: ε, the probability that an auction shows a uniformly drawn admitted row: one, or one for each row.
        """
        propensities = np.zeros(len(self.auction_index))
        propensities[winners] = 1
        if not np.count_nonzero(explore):
            return propensities
        admitted_counts = np.bincount(self.auction_index, self.is_admitted)[self.auction_index]
        return (1 - explore) * propensities + explore * self.is_admitted / np.maximum(admitted_counts, 1)

    def draw_winners(self, rng: np.random.Generator) -> np.ndarray:
        """Draw one admitted row uniformly with `rng`, of each auction that has any."""
        return self.select_best(rng.random(len(self.auction_index)))

    def select_best(self, score: np.ndarray) -> np.ndarray:
        """Return the admitted row with the highest `score`, of each auction that has any."""
        admitted_scores = np.where(self.is_admitted, score, -np.inf)
        best_scores = np.maximum.reduceat(admitted_scores, self.start_rows).take(self.auction_index)
        rows = ((score == best_scores) & self.is_admitted).nonzero()[0]
        return rows[_mark_first_rows(self.auction_index[rows])]


def _mark_first_rows(auction_index: np.ndarray) -> np.ndarray:
    """Return whether each row is the first of its auction."""
    is_first = np.empty(len(auction_index), bool)
    is_first[:1] = True
    is_first[1:] = auction_index[1:] != auction_index[:-1]
    return is_first
