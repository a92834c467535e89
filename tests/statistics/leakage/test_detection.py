import numpy as np
import pyarrow as pa
import pytest

from benchmarks.leakage import POPULATIONS, simulate_items, simulate_users
from ltv_tasks.statistics.leakage.activity import DailyActivity
from ltv_tasks.statistics.leakage.detection import can_test_column, find_leak

# Such a flag has the same pattern in the log as a legitimate one for customers with a long contract.
UNDETECTABLE_COLUMNS = {"account closed, a month later"}


def test_exactly_the_leaking_columns_of_users_and_items_are_found():
    rng = np.random.default_rng(0)
    for table in (simulate_users(POPULATIONS["sign-ups and churn"], 3000, rng), simulate_items(600, rng)):
        assert table.find_dropped_columns() == table.leaking.keys() - UNDETECTABLE_COLUMNS


@pytest.mark.parametrize("population", POPULATIONS)
def test_no_legitimate_column_is_dropped(population):
    table = simulate_users(POPULATIONS[population], 1500, np.random.default_rng(1))
    dropped_columns = table.find_dropped_columns()
    assert dropped_columns.isdisjoint(table.legitimate)
    assert {"orders in the log", "conversion rate in the log", "buyer in the log"} <= dropped_columns


def test_a_closed_country_a_weekend_segment_and_a_segment_that_cannot_buy_do_not_leak():
    rng = np.random.default_rng(2)
    days = np.arange(30)
    segment = rng.choice(["closed", "weekend", "browser", "other"], 4000)
    is_alive = days < np.where(segment == "closed", 18, rng.geometric(0.02, len(segment)))[:, None]
    visit_rate = np.where(segment[:, None] == "weekend", days % 7 >= 5, 0.5)
    impressions = 2 * (is_alive & (rng.random(is_alive.shape) < visit_rate))
    conversions = rng.binomial(impressions, np.where(segment == "browser", 0, 0.05)[:, None])
    activity = DailyActivity({"impressions": impressions, "conversions": conversions}, is_user=True)
    assert find_leak(pa.array(segment), activity) is None


def test_rows_are_summed_by_entity_and_logged_day():
    days = np.array(["2026-01-01", "2026-01-05", "2026-01-01", "2026-01-01"], "datetime64[D]")
    rows = pa.table({"day": days, "impressions": [1, 2, 1, 1], "clicks": [True, None, True, True]})
    totals = DailyActivity.from_rows(np.array([0, 0, 1, 1]), rows, is_user=True).totals
    assert {name: daily.tolist() for name, daily in totals.items()} == {
        "impressions": [[1, 2], [2, 0]],
        "clicks": [[1, 0], [2, 0]],
    }


@pytest.mark.parametrize("value", [1, float("nan"), float("inf"), "a", "2026-01-01 10:00:00", np.datetime64(0, "s")])
@pytest.mark.parametrize("day_count", [1, 10])
def test_a_constant_column_does_not_leak(value, day_count):
    impressions = np.random.default_rng(3).poisson(2, (50, day_count))
    activity = DailyActivity({"impressions": impressions, "conversions": impressions // 3}, is_user=True)
    assert find_leak(pa.array([value] * 50), activity) is None


def test_vectors_and_sparse_columns_cannot_be_tested():
    assert not can_test_column(pa.array([[1.0]] * 50)) and not can_test_column(pa.array([1] + [None] * 50))
