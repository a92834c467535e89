"""The winners of ranked requests as pages, and what they are expected to pay."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.simulation.policies import build_auctions, create_blended_policy
from ltv_tasks.simulation.world import compute_visibilities


@dataclass(frozen=True)
class ShownPages:
    """The winners of a batch of requests, ordered by page and slot.

    Attributes:
        rows: Each winner's index among the candidates.
        page_indices: The index of its request.
        slots: Its slot, from 1.
    """

    rows: np.ndarray
    page_indices: np.ndarray
    slots: np.ndarray

    @classmethod
    def from_slots(cls, page_indices: np.ndarray, slots: np.ndarray) -> Self:
        """Select the winners among candidates with these `page_indices` and `slots`, in which 0 marks a loser."""
        rows = np.flatnonzero(slots)
        rows = rows[np.lexsort((slots[rows], page_indices[rows]))]
        return cls(rows, page_indices[rows], slots[rows])

    @classmethod
    def from_ranked(cls, ranked: pa.Table, slot_count: int) -> Self:
        """Select the winners in `ranked`, the output of a policy for pages of `slot_count` slots.

        Raises:
            InvalidInputError: If a request's rows are not adjacent, `slot` is absent although there are several, or
                a slot exceeds `slot_count` or has two winners.
        """
        page_indices = build_auctions(ranked).auction_index
        if (np.diff(page_indices) < 0).any():
            raise InvalidInputError("The rows of a request_id are not adjacent. Keep the order of the requests.")
        remedy = f"Rank with slots={slot_count}, as the world has."
        if "slot" in ranked.column_names:
            slots = ranked["slot"].fill_null(0).to_numpy()
        elif slot_count == 1:
            slots = ranked["won"].to_numpy().astype(int)
        else:
            raise InvalidInputError(f"The ranked requests have no column slot. {remedy}")
        pages = cls.from_slots(page_indices, slots)
        if (pages.slots > slot_count).any():
            raise InvalidInputError(f"The ranked requests have a winner in slot {pages.slots.max()}. {remedy}")
        if ((np.diff(pages.page_indices) == 0) & (np.diff(pages.slots) == 0)).any():
            raise InvalidInputError(f"A ranked request has two winners in one slot. {remedy}")
        return pages

    @cached_property
    def visibilities(self) -> np.ndarray:
        """The probability that each winner is seen, which scales its conversion rate."""
        return compute_visibilities(self.slots)

    @cached_property
    def attention_shares(self) -> np.ndarray:
        """The probability that each winner is the one of its page that changes the user's state."""
        return self.visibilities / np.bincount(self.page_indices, self.visibilities)[self.page_indices]


def rank_by_plain_auction(ranked: pa.Table, slot_count: int) -> pa.Table:
    """Rank the requests in `ranked` again, at α = 0 for `slot_count` slots."""
    result_names = [name for name in ("won", "slot", "price", "propensity") if name in ranked.column_names]
    return create_blended_policy(slots=slot_count)(ranked.drop_columns(result_names))


def compute_auction_totals(ranked: pa.Table, slot_count: int) -> np.ndarray:
    """Return the payments and the bid value that the eCVRs predict for `ranked`, with `slot_count` slots a page."""
    pages = ShownPages.from_ranked(ranked, slot_count)
    winners = ranked.select(["ecvr", "price", "bid"]).take(pages.rows)
    rates = pages.visibilities * winners["ecvr"].to_numpy()
    return np.array([rates @ winners["price"].to_numpy(), rates @ winners["bid"].to_numpy()])
