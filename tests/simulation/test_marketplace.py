import copy
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from ltv_tasks.simulation.marketplace import Marketplace, simulate
from ltv_tasks.simulation.policies import create_blended_policy
from ltv_tasks.simulation.world import World


def read_landing_table(home, table):
    return pq.read_table(home / "landing" / table)


def test_the_seed_determines_the_log(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        simulate(tmp_path / name, days=3, users=200, seed=seed)
    log, same_seed_log, other_seed_log = (read_landing_table(tmp_path / name, "impressions") for name in "abc")
    assert log == same_seed_log != other_seed_log


def test_the_tables_are_consistent_and_omit_hidden_columns(tmp_path):
    simulate(tmp_path, days=8, users=800)
    impressions, conversions, candidates, items, users = (
        read_landing_table(tmp_path, table).to_pandas()
        for table in ("impressions", "conversions", "candidates", "items", "users")
    )
    assert not {"state", "chance", "converted", "converted_at"} & set(impressions)
    assert impressions.impression_id.is_unique
    assert impressions.user_id.isin(users.user_id).all()
    assert (impressions.timestamp >= impressions.item_id.map(items.set_index("item_id").valid_from)).all()
    assert items.valid_from.nunique() > 1

    impressions_by_id = impressions.set_index("impression_id")
    assert (conversions.timestamp > conversions.impression_id.map(impressions_by_id.timestamp)).all()
    assert conversions.impression_id.map(impressions_by_id.clicked).all()
    assert conversions.timestamp.max() < datetime(2025, 1, 14, tzinfo=UTC)

    ranked = candidates.assign(score=candidates.bid * candidates.ecvr).sort_values("score", ascending=False)
    winners, runners_up = (ranked.groupby("impression_id").nth(rank).set_index("impression_id") for rank in (0, 1))
    assert 0.45 < len(winners) / len(impressions_by_id) < 0.55
    assert (impressions_by_id.item_id[winners.index] == winners.item_id).all()
    np.testing.assert_allclose(impressions_by_id.price[winners.index], runners_up.score[winners.index] / winners.ecvr)


def test_options_set_the_visit_length_the_conversion_rate_and_a_converted_column(tmp_path):
    simulate(tmp_path, days=2, users=3000, impressions_per_visit=30, conversion_rate=0.001, conversion_delay=None)
    log = read_landing_table(tmp_path, "impressions").to_pandas()
    assert not (tmp_path / "landing" / "conversions").exists()
    assert log.groupby(["user_id", log.timestamp.dt.date]).size().mean() == pytest.approx(30, rel=0.1)
    assert log.converted.mean() == pytest.approx(0.001, rel=0.4)
    assert log.timestamp.dt.date.nunique() == 2


def test_weekly_and_growth_change_the_daily_impressions():
    def count_daily_impressions(**options):
        market = Marketplace(World(users=4000, **options))
        return np.array([len(market.step().impressions) for _ in range(14)])

    baseline = count_daily_impressions()
    assert baseline.std() < 0.05 * baseline.mean()
    assert (count_daily_impressions(weekly=0.4) / baseline)[[1, 6]] == pytest.approx([0.72, 1.4], abs=0.08)
    assert count_daily_impressions(growth=0.2)[-1] > 1.5 * baseline[-1]


@pytest.mark.parametrize("long_term", [0, 1])
def test_ranking_by_ecvr_reduces_visits_only_with_long_term_effects(long_term):
    market = Marketplace(World(users=2000, long_term=long_term))
    twin = copy.deepcopy(market)
    plain = pa.concat_tables(market.step(create_blended_policy()).impressions for _ in range(25))
    ranked_by_ecvr = pa.concat_tables(twin.step(create_blended_policy(1)).impressions for _ in range(25))
    assert pc.mean(ranked_by_ecvr["chance"]).as_py() > pc.mean(plain["chance"]).as_py()
    if long_term:
        assert len(ranked_by_ecvr) < 0.97 * len(plain)
    else:
        assert ranked_by_ecvr["impression_id"] == plain["impression_id"]


def test_exploration_logs_its_true_propensity():
    impressions = Marketplace(World(users=20_000, explore=0.3)).step().impressions
    propensity = impressions["propensity"].to_numpy()
    assert np.unique(propensity) == pytest.approx([0.05, 0.75])
    assert (propensity > 0.5).mean() == pytest.approx(0.75, abs=0.015)
