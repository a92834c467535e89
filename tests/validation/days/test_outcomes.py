"""The day checks of the clicks table, and of orders without impression ids."""

import numpy as np
import pandas as pd
import pytest
from support.logs import create_small_day, generate_logs, get_date, get_day_states, land_file, load_days, write_settings

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.validation_results import read_validation_result

LAST_DAY = get_date(4)


@pytest.mark.parametrize(
    ("table", "id_columns"), [("clicks", ["impression_id"]), ("conversions", ["user_id", "item_id"])]
)
def test_outcomes_that_stop_or_no_longer_match_are_found(tmp_path, table, id_columns):
    impressions, _ = generate_logs(5, 300, rate=0.2)
    outcomes = impressions.loc[impressions.converted, [*id_columns, "timestamp"]]
    is_last_day = outcomes.timestamp.dt.date == LAST_DAY
    land_file(tmp_path, "impressions/a", impressions.drop(columns="converted"))
    land_file(tmp_path, f"{table}/a", outcomes[~is_last_day])
    assert get_day_states(load_days(tmp_path), table) == ["complete"] * 4 + ["missing"]
    [check] = read_validation_result(Workspace.open(tmp_path), f"{table}_history", str(LAST_DAY)).failures
    assert (check.name, check.expected, check.seen) == (f"{table}_feed", "at least 1", "0")

    last_outcomes = outcomes[is_last_day]
    land_file(tmp_path, f"{table}/b", last_outcomes.assign(**{id_columns[-1]: "x" + last_outcomes[id_columns[-1]]}))
    assert f"{table}_match" in load_days(tmp_path).days[table][LAST_DAY].reason
    land_file(tmp_path, f"{table}/b", last_outcomes)
    assert get_day_states(load_days(tmp_path), table) == ["complete"] * 5


@pytest.mark.parametrize(
    ("fault", "expected_checks"), [("other_ids", ["conversions_match"]), ("fewer_orders", []), ("organic_orders", [])]
)
def test_a_join_that_loses_a_third_of_the_orders_is_told_from_a_change_in_demand(tmp_path, fault, expected_checks):
    impressions = pd.concat(create_small_day(offset, 3000) for offset in range(5))
    impressions["timestamp"] = pd.to_datetime(np.repeat([f"{get_date(offset)} 10:00" for offset in range(5)], 3000))
    orders = impressions[["user_id", "item_id", "timestamp"]]
    last_orders = orders[-1000:]
    changed_orders = {
        "other_ids": [last_orders.assign(item_id="other")],
        "fewer_orders": [],
        "organic_orders": [last_orders, last_orders.assign(item_id="other"), last_orders.assign(item_id="another")],
    }
    land_file(tmp_path, "impressions/a", impressions)
    land_file(tmp_path, "conversions/a", pd.concat([orders[:-1000], *changed_orders[fault]]))
    load_days(tmp_path)
    result = read_validation_result(Workspace.open(tmp_path), "conversions_history", str(LAST_DAY))
    assert [check.name for check in result.failures] == expected_checks


def test_orders_that_never_match_block_the_first_day_unless_they_are_credited(tmp_path):
    impressions = create_small_day(0, 30)
    land_file(tmp_path, "impressions/a", impressions)
    land_file(tmp_path, "conversions/a", impressions[["user_id", "timestamp"]].assign(item_id="other"))
    [message] = load_days(tmp_path).newly_blocked
    assert "conversions_match" in message
    write_settings(tmp_path, "credit_unattributed_orders = true")
    assert get_day_states(load_days(tmp_path), "conversions") == ["complete"]


def test_a_change_of_units_is_found_among_ten_orders_a_day(tmp_path):
    impressions, _ = generate_logs(5, 100)
    orders = impressions.groupby(impressions.timestamp.dt.date).head(10)[["impression_id", "timestamp"]]
    orders["value"] = [20 + index % 7 for index in range(50)]
    orders.loc[orders.timestamp.dt.date == LAST_DAY, "value"] *= 100
    land_file(tmp_path, "impressions/a", impressions.drop(columns="converted"))
    land_file(tmp_path, "conversions/a", orders)
    [message] = load_days(tmp_path).newly_blocked
    assert f"{LAST_DAY} is blocked:\n  units_changed: the median magnitude of value" in message
