"""Ranking policies for the simulator. `Ranker.rank` is a policy too."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ltv_ranker.auction.assignment import CONTROL, TREATMENT, is_in_treatment
from ltv_ranker.auction.auctions import Auctions

# Takes a row for each candidate, and returns those rows in order with `won`, `price` and `propensity`.
# In a world with several slots they need `slot` too.
type Policy = Callable[[pa.Table], pa.Table]


def build_auctions(requests: pa.Table, q: np.ndarray | None = None) -> Auctions:
    """Return the auctions of `requests`, in which the rows of a `request_id` are adjacent. `q` defaults to eCVR."""
    auction_indices = requests["request_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    bids = requests["bid"].to_numpy()
    ecvrs = requests["ecvr"].to_numpy()
    return Auctions(auction_indices, bids * ecvrs, ecvrs if q is None else q, bids, ecvrs)


@dataclass(frozen=True)
class BlendedPolicy:
    """The policy of `create_blended_policy`. Unlike a closure, it gives a deep copy an `rng` of its own."""

    alpha: float
    q: Callable[[pa.Table], np.ndarray] | None
    explore: float
    slot_count: int
    rng: np.random.Generator

    def __call__(self, requests: pa.Table) -> pa.Table:
        """Return `requests` with `won`, `price` and `propensity`, and with `slot` if there are several."""
        slots, prices, propensities = self.allocate_slots(
            build_auctions(requests, self.q(requests) if self.q else None)
        )
        for name, values in {"won": slots > 0, "price": prices, "propensity": propensities}.items():
            requests = requests.append_column(name, pa.array(values))
        return requests.append_column("slot", pa.array(slots, mask=slots == 0)) if self.slot_count > 1 else requests

    def allocate_slots(self, auctions: Auctions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Fill the slots of `auctions`. Return each row's slot and price, both 0 for a loser, and its propensity."""
        row_count = len(auctions.auction_index)
        slots = np.zeros(row_count, np.int32)
        prices = np.zeros(row_count)
        propensities = np.zeros(row_count)
        for slot in range(1, self.slot_count + 1):
            remaining = replace(auctions, eligible=slots == 0)
            winners = remaining.select_winners(self.alpha)
            np.copyto(propensities, remaining.compute_propensities(winners, self.explore), where=slots == 0)
            if self.explore:
                is_exploring = self.rng.random(len(winners)) < self.explore
                winners = np.where(is_exploring, remaining.draw_winners(self.rng), winners)
            slots[winners] = slot
            prices[winners] = remaining.compute_prices(self.alpha, winners)
        return slots, prices, propensities


def create_blended_policy(
    alpha: float = 0,
    q: Callable[[pa.Table], np.ndarray] | None = None,
    explore: float = 0,
    seed: int = 0,
    slots: int = 1,
) -> BlendedPolicy:
    """Return the policy that ranks by (1 − α)·bid·eCVR + α·Q. The defaults give the plain second-price auction.

    Args:
        alpha: α, the weight of Q.
        q: Computes each candidate's Q. By default Q is eCVR.
        explore: The probability that a uniformly drawn candidate wins a slot.
        seed: The seed of those draws.
        slots: The number of slots on a page.
    """
    return BlendedPolicy(alpha, q, explore, slots, np.random.default_rng(seed))


def create_experiment_policy(treatment: Policy, name: str, share: float, slots: int = 1) -> Policy:
    """Return the policy of the experiment `name`: `treatment` for `share` of the users, else the plain auction.

    `slots` is the number of slots that the plain auction fills.
    """
    control = create_blended_policy(slots=slots)

    def rank_requests(requests: pa.Table) -> pa.Table:
        is_treated = is_in_treatment(requests["user_id"], name, share)
        control_then_treatment = pa.concat_tables([control(requests), treatment(requests)])
        rows = np.arange(len(requests))
        ranked = control_then_treatment.take(np.where(is_treated, rows + len(requests), rows))
        return ranked.append_column("experiment_group", pa.array([CONTROL, TREATMENT]).take(is_treated.astype(int)))

    return rank_requests
