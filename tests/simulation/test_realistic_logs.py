import copy
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.ranker import Ranker
from ltv_ranker.settings import RankerSettings
from ltv_tasks.simulation.marketplace import Marketplace, simulate
from ltv_tasks.simulation.policies import create_blended_policy
from ltv_tasks.simulation.states import LOYALTY_BY_STATE
from ltv_tasks.simulation.world import REALISTIC_OPTIONS, World


@pytest.fixture(scope="module")
def landed_tables(tmp_path_factory):
    home = tmp_path_factory.mktemp("realistic")
    simulate(home, days=12, users=1500, **REALISTIC_OPTIONS)
    return {directory.name: pd.read_parquet(directory) for directory in (home / "landing").iterdir()}


def test_hidden_loyalty_changes_only_the_logged_loyalty():
    known, hidden = (Marketplace(World(users=5000, hidden_loyalty=noise)).step().impressions for noise in (0, 1.5))
    assert known.drop_columns("user_loyalty") == hidden.drop_columns("user_loyalty")
    noise = hidden["user_loyalty"].to_numpy() - known["user_loyalty"].to_numpy()
    assert [noise.mean(), noise.std()] == pytest.approx([0, 1.5], abs=0.1)


def test_targeted_campaigns_reach_and_bid_more_for_their_audience():
    market = Marketplace(World(users=3000, targeting=1, late_items=0))
    rows = market.requests(30_000).to_pandas()
    items = rows.item_id.str[5:].astype(int)
    rows["audience"] = market.inventory.audiences[items]
    rows["bid_factor"] = rows.bid / market.inventory.baseline_bids[items]
    groups = rows.groupby(["user_loyalty", "audience"]).bid_factor
    counts = groups.size()
    assert counts[4, 1] / counts[4, 0] / (counts[2, 1] / counts[2, 0]) == pytest.approx(np.e, rel=0.1)
    assert groups.mean()[4, 1] / groups.mean()[0, 1] == pytest.approx(1.35, abs=0.03)
    assert groups.mean()[0, -1] / groups.mean()[4, -1] == pytest.approx(1.35, abs=0.03)
    assert abs(np.corrcoef(market.inventory.audiences, market.inventory.qualities)[0, 1]) < 0.15


def test_a_page_shows_the_best_candidates_at_the_next_score(landed_tables):
    impressions = landed_tables["impressions"]
    candidates = landed_tables["candidates"]
    assert not {"state", "chance", "expected_reward", "order_value", "refunded_at"} & set(impressions)
    assert list(candidates) == ["request_id", "item_id", "bid", "ecvr"]
    assert impressions.impression_id.is_unique
    assert set(impressions.groupby("request_id").slot.agg(tuple)) == {(1, 2, 3)}

    ranked = candidates.assign(score=candidates.bid * candidates.ecvr).sort_values("score", ascending=False)
    pages = ranked.groupby("request_id")
    ranked = ranked.assign(slot=pages.cumcount() + 1, expected_price=pages.score.shift(-1) / ranked.ecvr)
    winners = ranked.merge(impressions, on=["request_id", "slot"])
    assert 0.45 < len(winners) / len(impressions) < 0.55
    assert (winners.item_id_x == winners.item_id_y).all()
    np.testing.assert_allclose(winners.price, winners.expected_price)


def test_lower_slots_convert_less_than_their_ecvr(landed_tables):
    impressions = landed_tables["impressions"]
    impressions = impressions.assign(
        converted=impressions.impression_id.isin(landed_tables["conversions"].impression_id)
    )
    totals = impressions.groupby("slot")[["converted", "ecvr"]].sum()
    assert (totals.converted / totals.ecvr).tolist() == pytest.approx([1, 1 / 2, 1 / 3], rel=0.15)


def test_a_refund_cancels_an_earlier_order_within_the_attribution_window(landed_tables):
    conversions = landed_tables["conversions"]
    assert conversions.conversion_id.is_unique
    orders = conversions[conversions.value > 0].set_index("impression_id")
    refunds = conversions[conversions.value < 0].set_index("impression_id")
    shown_at = landed_tables["impressions"].set_index("impression_id").timestamp
    assert orders.value.skew() > 1
    assert 0.03 < len(refunds) / len(orders) < 0.2
    assert (refunds.value == -orders.value[refunds.index]).all()
    assert (refunds.timestamp > orders.timestamp[refunds.index]).all()
    assert (refunds.timestamp - shown_at[refunds.index]).max() < pd.Timedelta(days=7)


def test_the_ranker_fills_pages_like_the_default_policy():
    market = Marketplace(World(users=500, **REALISTIC_OPTIONS))
    twin = copy.deepcopy(market)
    ranker = Ranker(RankerSettings.model_validate({"ranking": {"mode": "off"}}), None, None)
    columns = ["impression_id", "request_id", "slot", "item_id", "price", "converted", "order_value"]
    for _ in range(2):
        ranked_day = market.step(partial(ranker.rank, slots=3))
        assert ranked_day.impressions.select(columns) == twin.step().impressions.select(columns)
    with pytest.raises(InvalidInputError, match="winner in slot 4"):
        market.step(partial(ranker.rank, slots=4))
    with pytest.raises(InvalidInputError, match="no column slot"):
        market.step(create_blended_policy())


def test_a_day_without_visitors_has_the_usual_columns():
    market = Marketplace(World(users=1, **REALISTIC_OPTIONS))
    days = [market.step().impressions for _ in range(15)]
    assert min(map(len, days)) == 0 < len(pa.concat_tables(days))


def test_requests_are_distributed_like_logged_pages_and_change_nothing():
    market = Marketplace(World(users=40_000, impressions_per_visit=4, growth=3, explore=0.1, logged_auctions=0))
    market.step()
    twin = copy.deepcopy(market)
    requests = market.requests(40_000)
    impressions = market.step().impressions
    assert impressions == twin.step().impressions
    requested_shares, logged_shares = (
        np.bincount(LOYALTY_BY_STATE[table["state"].to_numpy()]) / len(table) for table in (requests, impressions)
    )
    assert requested_shares == pytest.approx(logged_shares, abs=0.012)


@pytest.mark.parametrize(
    "options",
    [
        {"slots": 0},
        {"slots": 7},
        {"targeting": -1},
        {"hidden_loyalty": -1},
        {"order_values": 1, "conversion_delay": None},
    ],
)
def test_an_invalid_option_is_named(options):
    with pytest.raises(InvalidInputError, match=next(iter(options))):
        World(**options)
