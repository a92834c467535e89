import copy

import numpy as np
import pyarrow as pa
import pytest

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.simulation.marketplace import Marketplace
from ltv_tasks.simulation.policies import create_blended_policy
from ltv_tasks.simulation.scoring import compute_page_values, score_policy
from ltv_tasks.simulation.twin import Tally
from ltv_tasks.simulation.world import REALISTIC_OPTIONS, World

GAMMA = 0.5
DAY_COUNT = 8  # GAMMA ** DAY_COUNT is negligible


def create_quality_policy(market):
    def get_qualities(requests):
        return market.inventory.qualities[requests["item_id"].to_pandas().str[5:].astype(int)]

    return create_blended_policy(0.5, get_qualities, slots=3)


def sum_discounted_rewards(days):
    return sum(GAMMA**index * day.impressions["expected_reward"].to_numpy().sum() for index, day in enumerate(days))


@pytest.fixture(scope="module")
def market():
    options = {**REALISTIC_OPTIONS, "impressions_per_visit": 1, "fatigue": 0.3}
    market = Marketplace(World(users=30_000, late_items=0, **options))
    market.step()
    return market


def test_the_score_matches_a_twin_in_which_one_page_of_each_user_changes(market):
    policy = create_quality_policy(market)
    score = score_policy(market, policy(market.requests(20_000)), GAMMA)
    treated_market = copy.deepcopy(market)
    plain_market = copy.deepcopy(market)
    treated_days = [treated_market.step(policy), *(treated_market.step() for _ in range(DAY_COUNT - 1))]
    plain_days = [plain_market.step() for _ in range(DAY_COUNT)]
    gain = sum_discounted_rewards(treated_days) - sum_discounted_rewards(plain_days)
    treated = Tally("a", 1)
    untreated = Tally("a", 1)
    treated.add(treated_days[0])
    untreated.add(plain_days[0])
    effect = treated.against(untreated)

    assert score.long_term_lift > 0.05
    assert score.lift - score.long_term_lift == pytest.approx(effect.reward, abs=0.01)
    assert score.long_term_lift == pytest.approx(
        gain / sum_discounted_rewards(plain_days[:1]) - effect.reward, rel=0.12
    )
    assert score.payments_given_up == pytest.approx(effect.payments_given_up, abs=0.015)
    assert score.bid_value_given_up == pytest.approx(effect.bid_value_given_up, abs=0.01)


def test_page_values_are_the_mean_realized_net_values():
    market = Marketplace(World(users=30_000, late_items=0, logged_auctions=0, **REALISTIC_OPTIONS))
    values = market.compute_state_values(GAMMA)
    days = [market.step().impressions for _ in range(DAY_COUNT)]
    rewards, future_values = compute_page_values(market, days[0], values)
    log = pa.concat_tables(days).to_pandas()
    discounts = np.repeat(GAMMA ** np.arange(DAY_COUNT), [len(day) for day in days])
    # Realized values are too noisy for the terciles, so they are compared with the expected rewards in total.
    net_values = log.converted * log.order_value * log.refunded_at.isna()
    assert net_values.sum() == pytest.approx(log.expected_reward.sum(), rel=0.02)
    log["reward"] = discounts * log.expected_reward
    pages = log.groupby(["request_id", "user_id"]).reward.sum()
    returns = pages[::-1].groupby("user_id").cumsum()[days[0]["request_id"].unique().to_pylist()].to_numpy()
    q = rewards + future_values
    terciles = np.array_split(np.argsort(q), 3)
    assert [returns[rows].mean() for rows in terciles] == pytest.approx(
        [q[rows].mean() for rows in terciles], rel=0.025
    )


def test_the_lift_is_the_change_in_true_q_weighted_by_slot(market):
    requests = market.requests(500)
    immediate, future = market.truth(requests)
    ranked = create_quality_policy(market)(requests)
    weights, plain_weights = (
        np.nan_to_num(1 / table["slot"].to_numpy()) for table in (ranked, create_blended_policy(slots=3)(requests))
    )
    expected = (weights - plain_weights) @ (immediate + future) / (plain_weights @ immediate)
    assert score_policy(market, ranked).lift == pytest.approx(expected)


def test_the_costs_of_one_page_match_a_calculation_by_hand(market):
    requests = market.requests(1).slice(0, 4).drop_columns(["bid", "ecvr"])
    columns = {"bid": [8.0, 6.0, 3.0, 1.5], "ecvr": [0.1] * 4, "slot": [2, 1, None, 3], "price": [4.0, 5.0, None, 1.5]}
    for name, values in columns.items():
        requests = requests.append_column(name, pa.array(values))
    score = score_policy(market, requests)
    assert score.payments_given_up == pytest.approx(1 - (5 + 4 / 2 + 1.5 / 3) / (6 + 3 / 2 + 1.5 / 3))
    assert score.bid_value_given_up == pytest.approx(1 - (6 + 8 / 2 + 1.5 / 3) / (8 + 6 / 2 + 3 / 3))


def test_a_table_without_states_or_with_split_requests_is_rejected(market):
    ranked = create_blended_policy(slots=3)(market.requests(5))
    with pytest.raises(InvalidInputError, match="column state"):
        score_policy(market, ranked.drop_columns("state"))
    with pytest.raises(InvalidInputError, match="not adjacent"):
        score_policy(market, ranked.sort_by("bid"))
