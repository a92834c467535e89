"""Logged auctions, scored by a model and prepared for a replay."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from ltv_ranker.auction.assignment import CONTROL
from ltv_ranker.auction.auctions import Auctions
from ltv_ranker.auction.billing import select_rate_column
from ltv_ranker.auction.ownership import index_ownership
from ltv_ranker.stored_model import StoredModel
from ltv_ranker.value.causal import average_by_group
from ltv_ranker.value.scorer import STATE_INPUT_NAMES
from ltv_tasks.evaluation.replay import AuctionReplay
from ltv_tasks.evaluation.scored_pages import ScoredPages
from ltv_tasks.evaluation.sentinels import find_sentinels
from ltv_tasks.value.data.dataset import TrainingDataset
from ltv_tasks.value.data.logged_auctions import ANONYMOUS_ID_PREFIX, LoggedCandidates, read_logged_candidates
from ltv_tasks.value.data.trajectories import Trajectories

MAX_CANDIDATES = 500_000
TIE_TOLERANCE = 1e-6  # relative; winners with the same bid × rate are interchangeable


class ReplayFidelity(StoredModel):
    """How well α = 0 reproduces the logged auctions that were plain.

    Attributes:
        mismatch_share: The share of those pages whose logged winners are not the replay's.
        payment_ratio: The replayed payments over the logged ones, for winners in both, if prices are logged.
        price_error: The mean absolute difference of those prices, as a share of the mean logged price.
    """

    auction_count: int = Field(alias="auctions")
    mismatch_share: float = Field(alias="mismatch_share")
    payment_ratio: float | None = Field(alias="payment_ratio")
    price_error: float | None = Field(alias="price_error")


@dataclass(frozen=True)
class ScoredAuctions:
    """The logged `candidates` of pages of `impressions`, and their `replay`.

    Attributes:
        logged_rank: Each candidate's position among its page's logged winners, from 1, or 0 if it lost.
    """

    impressions: Trajectories
    candidates: LoggedCandidates
    replay: AuctionReplay
    logged_rank: np.ndarray

    def get_page_values(self, values: np.ndarray) -> np.ndarray:
        """Select from `values`, one for each impression, that of the first impression of each auction's page."""
        return values[self.impressions.page_starts[self.candidates.pages]]

    def get_shown_values(self, name: str) -> np.ndarray:
        """Return the column `name` of each candidate's impression, or NaN for a loser."""
        return np.append(self.impressions.get_column(name), np.nan)[self.candidates.table["shown_row"].to_numpy()]

    def measure_fidelity(self) -> ReplayFidelity | None:
        """Compare α = 0 with the auctions that no model and no exploration took part in, or return None without any."""
        table = self.impressions.table
        is_plain = ~self.impressions.is_page_explored[self.impressions.page_index]
        if "model_version" in table.column_names:
            is_unranked = table["model_version"].is_null()
            if "experiment_group" in table.column_names:
                is_unranked = pc.or_(is_unranked, pc.equal(table["experiment_group"], CONTROL).fill_null(False))
            if "is_plain_auction" in table.column_names:
                is_unranked = pc.or_(is_unranked, table["is_plain_auction"].fill_null(False))
            is_plain &= is_unranked.to_numpy()
        is_plain = self.get_page_values(is_plain)
        if not is_plain.any():
            return None
        auctions = self.replay.auctions
        plain = self.replay.plain
        logged_total, replayed_total = (
            np.bincount(auctions.auction_index, auctions.base_score * (rank > 0))
            for rank in (self.logged_rank, plain.rank)
        )
        is_mismatch = ~np.isclose(logged_total, replayed_total, rtol=TIE_TOLERANCE, atol=0)
        logged_price = self.get_shown_values("price")
        rows = is_plain[auctions.auction_index] & (plain.rank > 0) & ~np.isnan(logged_price)
        logged_payments = plain.billed_events[rows] @ logged_price[rows]
        price_error = np.abs(plain.price - logged_price)[rows].sum()
        return ReplayFidelity(
            auction_count=int(is_plain.sum()),
            mismatch_share=is_mismatch[is_plain].mean(),
            payment_ratio=plain.payments[rows].sum() / logged_payments if logged_payments else None,
            price_error=price_error / logged_price[rows].sum() if logged_payments else None,
        )


def read_billed_rates(dataset: TrainingDataset, table: pa.Table) -> np.ndarray:
    """Return the rate of the billed event for each row of `table`, or NaN where it has none."""
    logged_columns = [name for name in table.column_names if table[name].null_count < len(table)]
    name = select_rate_column(dataset.settings.billing, logged_columns)
    if name is None:
        return np.ones(len(table))
    return table[name].fill_null(np.nan).to_numpy() if name in logged_columns else np.full(len(table), np.nan)


def score_auctions(
    dataset: TrainingDataset, scored: ScoredPages, is_page_selected: np.ndarray
) -> ScoredAuctions | None:
    """Score the logged candidates of the selected pages of `scored`. Return None if none of them has a payment."""
    impressions = scored.adjusted.impressions
    candidates = read_logged_candidates(dataset, impressions, is_page_selected, MAX_CANDIDATES)
    if candidates is None:
        return None
    candidates = _select_replayable(dataset, candidates)
    table = candidates.table
    if not len(table):
        return None
    auction_index = candidates.auction_index
    q_parts, regressors = _compute_q_parts(scored, candidates)
    bid = table["bid"].to_numpy()
    rate = read_billed_rates(dataset, table)
    reserve = table["reserve"].fill_null(dataset.settings.ranking.reserve).to_numpy()
    ownership = index_ownership(
        auction_index,
        table["item_id"].combine_chunks(),
        candidates.look_up_bidders(scored.scorer.features),
        dataset.settings.ranking.own_ads_set_prices,
    )
    is_eligible = table["eligible"].to_numpy()
    auctions = Auctions(auction_index, bid * rate, q_parts.sum(0), bid, rate, reserve, is_eligible, *ownership)

    shown_rows = table["shown_row"].to_numpy()
    winners = np.flatnonzero(shown_rows >= 0)
    winners = winners[
        np.lexsort((shown_rows[winners], impressions.slot_index[shown_rows[winners]], auction_index[winners]))
    ]
    rank_index = np.arange(len(winners)) - auction_index[winners].searchsorted(auction_index[winners])
    rank_weights = np.zeros((len(candidates.pages), rank_index.max() + 1))
    rank_weights[auction_index[winners], rank_index] = scored.slot_weights.take(
        impressions.slot_index[shown_rows[winners]], mode="clip"
    )
    logged_rank = np.zeros(len(table), int)
    logged_rank[winners] = rank_index + 1

    replay = AuctionReplay(auctions, q_parts, rank_weights, dataset.settings.billing == "impression", regressors)
    return ScoredAuctions(impressions, candidates, replay, logged_rank) if replay.plain.payments.sum() > 0 else None


def _select_replayable(dataset: TrainingDataset, candidates: LoggedCandidates) -> LoggedCandidates:
    """Keep the auctions of `candidates` that have all their rates, and no sentinel bid."""
    base_scores = candidates.table["bid"].to_numpy() * read_billed_rates(dataset, candidates.table)
    start_rows = np.flatnonzero(np.diff(candidates.auction_index, prepend=-1))
    top_scores = np.maximum.reduceat(base_scores, start_rows)
    return candidates.select_auctions(~np.isnan(top_scores) & ~find_sentinels(top_scores))


def _compute_q_parts(scored: ScoredPages, candidates: LoggedCandidates) -> tuple[np.ndarray, np.ndarray]:
    """Return the `q_parts` and the `regressors` of an `AuctionReplay` of `candidates`."""
    scorer = scored.scorer
    pages = scored.adjusted
    auction_index = candidates.auction_index
    first_rows = pages.impressions.page_starts[candidates.pages]
    states = pages.impressions.encode(scorer.features, first_rows)
    encoded = candidates.encode_items(scorer.features)
    encoded |= {name: states[name][auction_index] for name in STATE_INPUT_NAMES}

    def compute_parts(level_bias: np.ndarray | float) -> np.ndarray:
        q, immediate = scorer.compute_q(encoded, auction_index, level_bias)
        return np.array([immediate, q - immediate])

    q_parts = compute_parts(0)
    regressors = q_parts
    if scorer.causal:
        auction_levels = average_by_group(pages.compute_candidate_residuals(candidates), auction_index)
        regressors = compute_parts(auction_levels - pages.level[candidates.pages])
    is_anonymous = pc.starts_with(pages.impressions.table["user_id"].take(first_rows), ANONYMOUS_ID_PREFIX).to_numpy()
    return q_parts, np.where(is_anonymous[auction_index], np.nan, regressors)
