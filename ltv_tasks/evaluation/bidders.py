"""The effect of the calibrated weights on each bidder."""

import math

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from ltv_ranker.features.pipeline import FeaturePipeline
from ltv_ranker.stored_model import StoredModel
from ltv_tasks.evaluation.scored_auctions import ScoredAuctions
from ltv_tasks.statistics.clustered import ClusteredRatio

MIN_EFFECTIVE_USERS = 30  # with fewer, a normal interval has too low a coverage


class BidderEffect(StoredModel):
    """One bidder's totals, each as (plain auction, calibrated weights).

    Attributes:
        billed_events: The expected conversions, clicks or impressions that it pays for.
        margins: For wins, billed events and payments, the half-width of the 95% interval of the ratio of the two
            totals, or None with too few users.
    """

    bidder: str = Field(alias="bidder")
    wins: tuple[float, float] = Field(alias="wins")
    billed_events: tuple[float, float] = Field(alias="conversions")
    payments: tuple[float, float] = Field(alias="payments")
    margins: list[float | None] = Field([None, None, None], alias="margins")


def compute_bidder_effects(
    auctions: ScoredAuctions, features: FeaturePipeline, alpha: float, beta: float
) -> list[BidderEffect]:
    """Replay `auctions` plainly and at `alpha` and `beta`, and total them by bidder, largest payer first."""
    item_ids = auctions.candidates.table["item_id"].combine_chunks()  # an item without a bidder is its own
    bidders = pc.coalesce(auctions.candidates.look_up_bidders(features), item_ids).dictionary_encode()
    users = auctions.get_page_values(auctions.impressions.user_index)[auctions.candidates.auction_index]
    user_count = users.max() + 1
    pairs, pair_index = np.unique(bidders.indices.to_numpy().astype(np.int64) * user_count + users, return_inverse=True)
    results = (auctions.replay.plain, auctions.replay.run_auctions(alpha, beta))
    sums = []  # [metric, the five sums of a ratio, bidder]
    for plain, chosen in zip(
        *((result.rank > 0, result.billed_events, result.payments) for result in results), strict=True
    ):
        x = np.bincount(pair_index, plain)
        y = np.bincount(pair_index, chosen)
        sums.append([np.bincount(pairs // user_count, values) for values in (y, x, y * y, x * y, x * x)])
    effects = []
    for bidder, metrics in zip(bidders.dictionary.to_pylist(), np.transpose(sums, (2, 0, 1)).tolist(), strict=True):
        ratios = [ClusteredRatio(*metric) for metric in metrics]
        wins, billed_events, payments = ((ratio.sum_x, ratio.sum_y) for ratio in ratios)
        margins = [
            1.96 * math.sqrt(ratio.variance) if ratio.sum_x**2 >= MIN_EFFECTIVE_USERS * ratio.sum_xx > 0 else None
            for ratio in ratios
        ]
        effects.append(
            BidderEffect(bidder=bidder, wins=wins, billed_events=billed_events, payments=payments, margins=margins)
        )
    return sorted(effects, key=lambda effect: (-effect.payments[0], effect.bidder))
