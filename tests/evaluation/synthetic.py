"""The inputs of an evaluation, built from arrays so that no model has to be trained."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from ltv_ranker.auction.auctions import Auctions
from ltv_tasks.evaluation.replay import AuctionReplay
from ltv_tasks.evaluation.scored_auctions import ScoredAuctions
from ltv_tasks.value.data.logged_auctions import LoggedCandidates
from ltv_tasks.value.data.rewards import RewardRule
from ltv_tasks.value.data.trajectories import Trajectories

SETTINGS = SimpleNamespace(horizon_days=3, gamma=0.5, history_lag_days=1)


@dataclass(frozen=True)
class FixedReturnTrajectories(Trajectories):
    """Steps whose realized returns are the columns reward and future."""

    def compute_realized_returns(self, gamma):
        return self.get_column("reward"), self.get_column("future")


def build_steps(user_id, trajectory_class=Trajectories, **columns):
    """Return a step for each of `user_id`. By default they are mature, on one day, and have no reward."""
    defaults = {
        "day": np.datetime64("2025-01-01"),
        "reward": 0.0,
        "conversion_delay": 0,
        "conversion_days_known": 1,
        "return_days_known": SETTINGS.horizon_days,
        "in_groups": True,
    }
    table = {name: np.full(len(user_id), value) for name, value in defaults.items()} | columns
    return trajectory_class(pa.table({"user_id": user_id, **table}), None, RewardRule())


def build_replay(auction_index, bid, rate, q_parts=None, rank_weights=None, **auction_options):
    """Return a replay of the candidates, by default with one slot a page and a Q of 0."""
    auction_index, bid, rate = np.array(auction_index), np.array(bid, float), np.array(rate, float)
    q_parts = np.zeros((2, len(bid))) if q_parts is None else np.array(q_parts, float)
    rank_weights = np.ones((auction_index[-1] + 1, 1)) if rank_weights is None else np.array(rank_weights, float)
    auctions = Auctions(auction_index, bid * rate, q_parts.sum(0), bid, rate, **auction_options)
    return AuctionReplay(auctions, q_parts, rank_weights)


def build_scored_auctions(replay, shown_rows, impressions, item_id=None):
    """Return the auctions of `replay`, in which the candidates `shown_rows` became `impressions`, one a page."""
    auction_index = replay.auctions.auction_index
    is_shown = np.isin(np.arange(len(auction_index)), shown_rows)
    columns = {"page": auction_index, "shown_row": np.where(is_shown, auction_index, -1)}
    if item_id is not None:
        columns["item_id"] = item_id
        columns["bidder_id"] = pa.nulls(len(item_id), pa.string())
        columns["timestamp"] = np.zeros(len(item_id), "datetime64[us]")
    return ScoredAuctions(impressions, LoggedCandidates(pa.table(columns)), replay, is_shown.astype(int))


def stub_scored_pages(pages, controls=None, items=None, **predictions):
    """Return a stub of a causal model's ScoredPages, with `predictions` (immediate, advantage, q) as attributes."""
    return SimpleNamespace(
        pages=pages,
        baseline=None,
        scorer=SimpleNamespace(causal=True, features=SimpleNamespace(encoding=SimpleNamespace(rate_column="ecvr"))),
        adjusted=SimpleNamespace(
            impressions=pages,
            inputs=SimpleNamespace(item_rows=np.arange(len(pages)) if items is None else items),
            build_controls=lambda baseline: controls,
            build_state_controls=lambda baseline: controls,
        ),
        sum_by_page=lambda values: values,
        **predictions,
    )


def simulate_fidelity(is_eligibility_logged):
    """Measure the replay of 100 pages, on 27 of which the highest bidder was ineligible and so lost."""
    is_excluded = np.arange(100) < 27
    eligible = np.column_stack([~is_excluded, np.ones((100, 2), bool)]).ravel()
    replay = build_replay(
        np.repeat(np.arange(100), 3), [4, 2, 1] * 100, [0.5] * 300, eligible=eligible if is_eligibility_logged else True
    )
    impressions = build_steps(np.arange(100), price=np.where(is_excluded, 1.0, 2.0))
    return build_scored_auctions(replay, 3 * np.arange(100) + is_excluded, impressions).measure_fidelity()
