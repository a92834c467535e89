"""Rewards of steps, against values that are calculated by hand."""

import pyarrow as pa

from ltv_tasks.value.data.rewards import RewardRule

STEPS = pa.table(
    {
        # An order, a huge order, a net refund, no conversion, an open step, and an order on a day that is not known.
        "reward": [1, 1, 1, 0, None, 1],
        "conversion_value": [30.0, 1e9, -5.0, None, None, 20.0],
        "conversion_delay": [0, 2, 1, None, None, 2],
        "conversion_days_known": [3, 9, 3, 3, 1, 2],
        "clicked": [True, False, None, True, False, True],
    }
)


def test_an_order_value_is_limited_to_the_range_from_zero_to_the_cap():
    assert RewardRule("value", 3, cap=100).read_totals(STEPS).tolist() == [30, 100, 0, 0, -1, 20]


def test_a_conversion_counts_as_one_whatever_its_value():
    assert RewardRule("conversion", 3).read_totals(STEPS).tolist() == [1, 1, 1, 0, -1, 1]


def test_a_reward_is_placed_at_its_delay_only_if_that_day_is_known():
    rule = RewardRule("value", 3, cap=100)
    assert rule.count_known_delays(STEPS).tolist() == [3, 3, 3, 3, 1, 2]
    assert rule.read_by_delay(STEPS).tolist() == [[30, 0, 0], [0, 0, 100]] + [[0, 0, 0]] * 4


def test_a_click_has_no_delay_and_a_null_click_is_censored():
    rule = RewardRule("click")
    assert rule.read_totals(STEPS).tolist() == [1, 0, -1, 1, 0, 1]
    assert rule.count_known_delays(STEPS).tolist() == [1, 1, 0, 1, 1, 1]
    assert rule.read_by_delay(STEPS).tolist() == [[1], [0], [0], [1], [0], [1]]


def test_without_delays_a_null_outcome_is_censored():
    assert RewardRule().count_known_delays(STEPS).tolist() == [1, 1, 1, 1, 0, 1]
