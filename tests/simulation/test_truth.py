import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from ltv_tasks.simulation.marketplace import Marketplace
from ltv_tasks.simulation.policies import create_blended_policy
from ltv_tasks.simulation.truth import MarkovChain
from ltv_tasks.simulation.world import World


@pytest.mark.parametrize("options", [{}, {"fatigue": 0.8, "weekly": 0.5}])
def test_true_q_is_the_mean_realized_return(options):
    gamma = 0.7
    horizon = 3
    market = Marketplace(World(users=40_000, late_items=0, logged_auctions=0, **options))
    days = [market.step().impressions for _ in range(14)]
    q = market.true_q(days[0], gamma, horizon)  # after two weeks, the weekday is the same
    log = pa.concat_tables(days).select(["impression_id", "user_id", "chance"]).to_pydict()
    returns = np.zeros(len(log["chance"]))
    next_step_by_user = {}
    day_by_row = np.repeat(np.arange(14), [len(day) for day in days]).tolist()
    for row in reversed(range(len(returns))):
        next_return, next_day = next_step_by_user.get(log["user_id"][row], (0, 99))
        gap = next_day - day_by_row[row]
        returns[row] = log["chance"][row] + (gamma**gap * next_return if gap <= horizon else 0)
        next_step_by_user[log["user_id"][row]] = returns[row], day_by_row[row]
    quintiles = np.array_split(np.argsort(q), 5)
    assert [returns[rows].mean() for rows in quintiles] == pytest.approx(
        [q[rows].mean() for rows in quintiles], rel=0.04
    )


def test_the_chain_predicts_the_totals_of_a_policy():
    market = Marketplace(World(users=20_000, late_items=0, growth=0.05, weekly=0.3, logged_auctions=0))
    expected = MarkovChain(market.inventory, 0, 0.9).compute_expected_totals(
        market.initial_user_counts, market.daily_new_users, 12
    )
    days = [market.step(create_blended_policy(0.9)).impressions for _ in range(12)]
    assert [len(day) for day in days] == pytest.approx(expected["impressions"], rel=0.05)
    log = pa.concat_tables(days)
    assert pc.sum(log["chance"]).as_py() == pytest.approx(expected["conversions"].sum(), rel=0.02)
    assert log["chance"].to_numpy() @ log["price"].to_numpy() == pytest.approx(expected["revenue"].sum(), rel=0.02)


def test_fatigue_applies_to_the_category_that_ended_the_last_visit():
    market = Marketplace(World(users=1000, fatigue=0.5))
    log = pa.concat_tables(market.step().impressions for _ in range(3)).sort_by("timestamp").to_pandas()
    last_items = log.groupby("user_id").item_id.last().str[5:].astype(int)
    requests = market.requests(500)
    rows = requests.to_pandas()
    items = rows.item_id.str[5:].astype(int).to_numpy()
    has_visited = rows.user_id.isin(last_items.index).to_numpy()
    is_same_category = (
        market.inventory.categories[last_items[rows.user_id[has_visited]]]
        == market.inventory.categories[items[has_visited]]
    )
    fatigue_factors = market.truth(requests)[0] / rows.ecvr.to_numpy() / market.inventory.ecvr_errors[items]
    assert 0 < is_same_category.mean() < 0.3
    np.testing.assert_allclose(fatigue_factors[has_visited], np.where(is_same_category, 0.5, 1))
