"""Rejected rows within the allowance for rows block a day if they take away its outcomes, its value or an item."""

from datetime import UTC, datetime

import pandas as pd
import pytest
from support.logs import START_DATE, create_small_day, get_day_states, land_file, load_days

ROW_COUNT = 500
CLICK_COUNT = 8  # under 2% of the rows


def create_day(day_offset=0, **columns):
    clicked = ["1"] * CLICK_COUNT + ["0"] * (ROW_COUNT - CLICK_COUNT)
    return create_small_day(day_offset, ROW_COUNT, clicked=clicked, bid="1", **columns).astype({"timestamp": "str"})


def corrupt_rows(rows, indices, column, value):
    rows.loc[indices, column] = value
    return rows.to_csv(index=False)


def load_block_message(home):
    [message] = load_days(home).newly_blocked
    assert "rows_set_aside" not in message
    assert "checks_ran" not in message
    return message


@pytest.mark.parametrize(("column", "value"), [("bid", "free"), ("clicked", "maybe"), ("timestamp", "soon")])
def test_losing_half_of_the_clicks_blocks_the_day(tmp_path, column, value):
    land_file(tmp_path, "impressions/a.csv", corrupt_rows(create_day(), range(5), column, value))
    assert "clicks that may be lost with the rejected rows, of 8: expected at most" in load_block_message(tmp_path)


def test_losing_every_click_of_a_log_that_has_no_false_blocks_the_day(tmp_path):
    rows = create_day().replace({"clicked": {"0": ""}})
    land_file(tmp_path, "impressions/a.csv", corrupt_rows(rows, range(CLICK_COUNT), "bid", "free"))
    assert "clicks that may be lost with the rejected rows, of 8" in load_block_message(tmp_path)


def test_clicks_on_malformed_lines_block_the_day(tmp_path):
    land_file(tmp_path, "impressions/a.csv", create_day().to_csv(index=False).replace(",1,1\n", ",1,1,extra\n"))
    assert "clicks_set_aside" in load_block_message(tmp_path)


def test_rows_that_are_rejected_at_random_do_not_block_the_day(tmp_path):
    land_file(tmp_path, "impressions/a.csv", corrupt_rows(create_day(), range(0, ROW_COUNT, 60), "bid", "free"))
    assert get_day_states(load_days(tmp_path)) == ["complete"]


def test_losing_a_whole_item_blocks_the_day_and_names_it(tmp_path):
    rows = create_day(item_id=["i"] * (ROW_COUNT - 6) + ["rare"] * 6)
    land_file(tmp_path, "impressions/a.csv", corrupt_rows(rows, rows.item_id == "rare", "bid", "free"))
    assert "such as 'rare'" in load_block_message(tmp_path)


@pytest.mark.parametrize(
    ("table", "id_columns"),
    [("clicks", ["impression_id"]), ("conversions", ["impression_id"]), ("conversions", ["user_id", "item_id"])],
)
def test_rejecting_the_impressions_of_another_tables_outcomes_blocks_the_day(tmp_path, table, id_columns):
    rows = create_day().drop(columns="clicked")
    land_file(tmp_path, f"{table}/a", rows[:CLICK_COUNT][[*id_columns, "timestamp"]])
    land_file(tmp_path, "impressions/a.csv", corrupt_rows(rows, range(CLICK_COUNT), "bid", "free"))
    assert f"{table}_set_aside" in load_block_message(tmp_path)


def test_losing_the_largest_order_blocks_the_day(tmp_path):
    rows = create_day()
    land_file(tmp_path, "impressions/a", rows)
    orders = rows[:100][["impression_id", "timestamp"]].assign(value=[1000] + [10] * 99)
    land_file(tmp_path, "conversions/a.csv", corrupt_rows(orders, [0], "timestamp", "soon"))
    assert "value_set_aside" in load_block_message(tmp_path)


def test_the_rows_of_today_are_withheld_while_its_clicks_are_rejected(tmp_path):
    rows = create_day((datetime.now(UTC).date() - START_DATE).days + 1)
    land_file(tmp_path, "impressions/a.csv", corrupt_rows(rows, range(CLICK_COUNT), "bid", "free"))
    [partition] = load_days(tmp_path).days["impressions"].values()
    assert (partition.state, partition.file) == ("provisional", None)
    assert "clicks_set_aside" in partition.reason


def test_only_the_file_with_the_odd_embedding_is_named(tmp_path):
    for name, length in enumerate([2, 2, 2, 3]):
        land_file(tmp_path, f"items/{name}.parquet", pd.DataFrame({"item_id": [name], "embedding": [[0.5] * length]}))
    assert f"Correct {tmp_path}/landing/items/3.parquet, or" in load_days(tmp_path).tables["items"].reason
