"""The true effect of an experiment, from its treated users' outcomes in a twin.

A twin is a copy of the marketplace that draws the same random numbers under another policy.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from pydantic import Field

from ltv_ranker.auction.assignment import is_in_treatment
from ltv_ranker.stored_model import StoredModel
from ltv_tasks.simulation.day import SimulatedDay
from ltv_tasks.simulation.pages import compute_auction_totals, rank_by_plain_auction
from ltv_tasks.statistics.clustered import ClusteredRatio


class TreatmentEffect(StoredModel):
    """Relative changes against the twin. Each impression counts its true conversion probability, not its outcome.

    Attributes:
        conversions: The change in expected conversions.
        conversions_error: Its standard error, clustered by user. Twins diverge once their winners differ.
        impressions: The change in impressions.
        revenue: The change in expected revenue.
        payments_given_up: The loss in expected payments against the same auctions at α = 0, which is what the
            revenue budget limits.
        bid_value_given_up: Likewise, the loss in bid × eCVR.
        reward: The change in expected net order value, or in expected conversions in a world without order values.
        reward_error: Its standard error, clustered by user.
    """

    conversions: float = Field(alias="conversions")
    conversions_error: float = Field(alias="conversions_error")
    impressions: float = Field(alias="impressions")
    revenue: float = Field(alias="revenue")
    payments_given_up: float = Field(alias="payments_given_up")
    bid_value_given_up: float = Field(math.nan, alias="bid_value_given_up")
    reward: float = Field(math.nan, alias="reward")
    reward_error: float = Field(math.nan, alias="reward_error")


@dataclass
class Tally:
    """The totals of an experiment's treatment group, whichever policy ranked for it.

    Attributes:
        name: The experiment's name, which determines the assignment of users.
        share: The share of the users in the treatment group.
        conversions: The expected conversions by user id.
        rewards: The expected reward by user id.
        impressions: The number of impressions.
        revenue: The sum of price × true conversion probability.
        auction_totals: The expected payments and bid value of the logged auctions.
        plain_auction_totals: Those totals, had the same auctions run at α = 0.
    """

    name: str
    share: float
    conversions: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    rewards: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    impressions: int = 0
    revenue: float = 0
    auction_totals: np.ndarray = field(default_factory=lambda: np.zeros(2))
    plain_auction_totals: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def add(self, day: SimulatedDay) -> None:
        """Add the treatment group's impressions and logged auctions of `day`."""
        impressions = self._select_treated_rows(day.impressions)
        probabilities = impressions["chance"].to_numpy()
        columns = impressions.select(["user_id", "chance", "expected_reward"]).to_pydict()
        for user_id, probability, reward in zip(*columns.values(), strict=True):
            self.conversions[user_id] += probability
            self.rewards[user_id] += reward
        self.impressions += len(impressions)
        self.revenue += probabilities @ impressions["price"].to_numpy()

        candidates = self._select_treated_rows(day.candidates)
        if "request_id" not in candidates.column_names:
            candidates = candidates.rename_columns({"impression_id": "request_id"})
        plain_candidates = rank_by_plain_auction(candidates, day.slot_count)
        self.auction_totals += compute_auction_totals(candidates, day.slot_count)
        self.plain_auction_totals += compute_auction_totals(plain_candidates, day.slot_count)

    def against(self, twin: Tally) -> TreatmentEffect:
        """Return the changes of these totals relative to those of `twin`."""
        conversion_ratio = _compute_ratio(self.conversions, twin.conversions)
        reward_ratio = _compute_ratio(self.rewards, twin.rewards)
        payments_given_up, bid_value_given_up = 1 - self.auction_totals / self.plain_auction_totals
        return TreatmentEffect(
            conversions=conversion_ratio.value - 1,
            conversions_error=conversion_ratio.variance**0.5,
            impressions=self.impressions / twin.impressions - 1,
            revenue=self.revenue / twin.revenue - 1,
            payments_given_up=payments_given_up,
            bid_value_given_up=bid_value_given_up,
            reward=reward_ratio.value - 1,
            reward_error=reward_ratio.variance**0.5,
        )

    def _select_treated_rows(self, table: pa.Table) -> pa.Table:
        return table.filter(is_in_treatment(table["user_id"], self.name, self.share))


def _compute_ratio(totals: dict[str, float], twin_totals: dict[str, float]) -> ClusteredRatio:
    """Return the ratio of the sums of `totals` and `twin_totals`, whose keys are user ids."""
    user_ids = sorted(totals.keys() | twin_totals.keys())
    return ClusteredRatio.from_observations(
        np.array([totals.get(user_id, 0) for user_id in user_ids]),
        np.array([twin_totals.get(user_id, 0) for user_id in user_ids]),
        np.arange(len(user_ids)),
    )
