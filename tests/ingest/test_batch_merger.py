"""Versions of rows, split and repeated counts, absent clicks and catalog snapshots."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from support.logs import (
    create_small_day,
    get_date,
    get_day_states,
    land_file,
    load_days,
    read_loaded_rows,
    write_settings,
)

from ltv_ranker.errors import InvalidInputError

COUNTS_HEADER = "item_id,timestamp,impressions,successes"


def load_rows(home, table="impressions"):
    partition_index = load_days(home)
    assert not partition_index.block_messages
    return read_loaded_rows(home, partition_index, table)


def land_counts(home, name, *rows, extra_column=""):
    lines = [f"{item_id},2025-03-03,{','.join(map(str, values))}" for item_id, *values in rows]
    land_file(home, f"counts/{name}.csv", "\n".join([COUNTS_HEADER + extra_column, *lines]))


def load_counts(home):
    return load_rows(home, "counts").groupby("item_id").impressions.sum().to_dict()


def land_catalogs(home, *catalogs, has_valid_from=True):
    for day_offset, prices in enumerate(catalogs):
        catalog = pd.DataFrame({"item_id": list(prices), "price": list(prices.values())})
        day = get_date(day_offset)
        land_file(home, f"items/{day}.parquet", catalog.assign(valid_from=str(day)) if has_valid_from else catalog)


def load_item_ends(home):
    items = load_rows(home, "items")
    return {} if "valid_to" not in items else items.dropna(subset="valid_to").set_index("item_id").valid_to.to_dict()


@pytest.mark.parametrize("seed", range(2))
def test_the_latest_version_wins_whatever_its_file_and_day(tmp_path, seed):
    generator = np.random.default_rng(seed)
    versions = create_small_day(0, 12).iloc[generator.integers(12, size=40)].reset_index(drop=True)
    versions["timestamp"] += pd.to_timedelta(generator.integers(2, size=40), "D")
    versions["bid"] = np.arange(40.0)
    versions["updated_at"] = pd.Timestamp("2025-03-05") + pd.to_timedelta(generator.permutation(40), "s")
    for name, rows in versions.groupby(generator.integers(3, size=40)):
        land_file(tmp_path, f"impressions/{name}", rows)
    expected = versions.sort_values("updated_at").groupby("impression_id").last()
    loaded = load_rows(tmp_path).set_index("impression_id")
    assert loaded.bid.tolist() == expected.bid.tolist()
    assert "updated_at" not in loaded


def test_a_version_of_an_impression_without_an_id_replaces_it(tmp_path):
    first = create_small_day(0, clicked=False, updated_at=datetime(2025, 3, 4)).drop(columns="impression_id")
    land_file(
        tmp_path, "impressions/a", pd.concat([first, first[:1].assign(clicked=True, updated_at=datetime(2025, 3, 5))])
    )
    assert sorted(load_rows(tmp_path).clicked) == [False, False, False, True]


def test_ids_that_restart_each_day_are_not_versions(tmp_path):
    days = [
        create_small_day(offset, impression_id=list("abcd"), item_id=f"i{offset}", updated_at=str(get_date(offset)))
        for offset in range(2)
    ]
    land_file(tmp_path, "impressions/a", pd.concat(days))
    assert get_day_states(load_days(tmp_path)) == ["blocked"] * 2


@pytest.mark.parametrize(("setting", "expected_clicks"), [("last_file", 0), ("with_outcome", 1)])
def test_versions_without_an_order_block_the_day_until_a_setting_gives_one(tmp_path, setting, expected_clicks):
    land_file(tmp_path, "impressions/sync-9", create_small_day(0, 1, clicked=True))
    land_file(tmp_path, "impressions/sync-10", create_small_day(0, 200, clicked=False))
    [message] = load_days(tmp_path).newly_blocked
    assert "rows_conflict" in message
    assert "updated_at" in message
    write_settings(tmp_path, f'tables.impressions.repeated_rows = "{setting}"')
    rows = load_rows(tmp_path)
    assert (len(rows), rows.clicked.sum()) == (200, expected_clicks)


def test_a_rare_conflict_is_reported_on_a_complete_day(tmp_path, caplog):
    impressions = create_small_day(0, 3000).assign(timestamp=datetime(2025, 3, 3))
    land_file(tmp_path, "impressions/a", pd.concat([impressions, impressions[:1].assign(user_id="other")]))
    partition = load_days(tmp_path).days["impressions"][get_date(0)]
    assert partition.is_complete
    assert partition.reason.startswith("2 rows share their key")
    assert partition.reason in caplog.text


def test_a_restated_order_replaces_its_earlier_version_and_refunds_stay(tmp_path):
    land_file(tmp_path, "impressions/a", pd.concat(map(create_small_day, range(2))))
    lines = [
        "impression_id,conversion_id,timestamp,value,updated_at",
        "e0-0,o1,2025-03-03 12:00,10,2025-03-03 12:00",
        "e0-0,o1,2025-03-04 01:00,12,2025-03-04 01:00",
        "e0-1,o2,2025-03-03 12:00,20,2025-03-03 12:00",
        "e0-1,o2,2025-03-03 13:00,-1,2025-03-03 13:00",
        "e0-1,o2,2025-03-03 14:00,-2,2025-03-03 14:00",
    ]
    land_file(tmp_path, "conversions/a.csv", "\n".join(lines))
    assert sorted(load_rows(tmp_path, "conversions").value) == [-2, -1, 12, 20]


@pytest.mark.parametrize("day", ["2025-03-03", "2025-03-04"])
def test_a_later_version_of_an_order_may_change_its_impression_or_its_user(tmp_path, day):
    land_file(tmp_path, "impressions/a", pd.concat(map(create_small_day, range(2))))
    lines = [
        "conversion_id,impression_id,user_id,item_id,timestamp,value,updated_at",
        "o1,,u0,i,2025-03-03 12:00,1,2025-03-03 12:00",
        f"o1,e0-0,u0,i,{day} 12:00,10,2025-03-05 12:00",
        "o2,e0-1,,i,2025-03-03 12:00,2,2025-03-03 12:00",
        f"o2,e0-1,u1,i,{day} 12:00,20,2025-03-05 12:00",
        "o2,e0-2,u1,other,2025-03-03 12:00,30,2025-03-03 12:00",
    ]
    land_file(tmp_path, "conversions/a.csv", "\n".join(lines))
    assert sorted(load_rows(tmp_path, "conversions").value) == [10, 20, 30]


def test_a_restated_order_without_a_version_blocks_the_day_until_a_setting_resolves_it(tmp_path):
    land_file(tmp_path, "impressions/a", create_small_day(0))
    header = "impression_id,conversion_id,timestamp,value\n"
    two_lines = "e0-1,o2,2025-03-03 12:00,1\ne0-1,o2,2025-03-03 12:00,2\n"
    for name, value in enumerate([10, 12]):
        land_file(tmp_path, f"conversions/{name}.csv", f"{header}e0-0,o1,2025-03-03 12:00,{value}\n{two_lines}")
    [message] = load_days(tmp_path).newly_blocked
    assert "orders_restated: orders that occur with different values or times: expected at most 0, saw 1" in message
    write_settings(tmp_path, 'tables.conversions.repeated_rows = "last_file"')
    assert sorted(load_rows(tmp_path, "conversions").value) == [1, 2, 12]


@pytest.mark.parametrize(
    ("column", "setting"), [("_fivetran_deleted", ""), ("cancelled", 'expressions.is_deleted = "cancelled = 1"')]
)
def test_a_later_version_can_delete_an_order(tmp_path, column, setting):
    write_settings(tmp_path, f"[tables.conversions]\n{setting}")
    orders = create_small_day(0, 3, conversion_id=list("abc"), value=[1, 2, 3], updated_at=datetime(2025, 3, 4))
    land_file(tmp_path, "impressions/a", create_small_day(0))
    land_file(tmp_path, "conversions/first", orders)
    orders.loc[0, "updated_at"] = datetime(2025, 3, 5)
    land_file(tmp_path, "conversions/second", orders.assign(**{column: [1, 0, 0]}))
    assert load_rows(tmp_path, "conversions").value.tolist() == [2, 3]


def test_a_day_whose_only_order_is_deleted_is_complete(tmp_path):
    land_file(tmp_path, "impressions/a", create_small_day(0))
    land_file(tmp_path, "conversions/a", create_small_day(0, 1, is_deleted=True))
    partition = load_days(tmp_path).days["conversions"][get_date(0)]
    assert (partition.state, partition.row_count) == ("complete", 0)


def test_a_click_that_is_logged_only_where_true_is_false_elsewhere(tmp_path):
    land_file(tmp_path, "impressions/a", create_small_day(0, 20, clicked=[True] * 8 + [None] * 12))
    land_file(tmp_path, "impressions/b", create_small_day(1))
    assert load_rows(tmp_path).clicked.tolist().count(False) == 16
    land_file(tmp_path, "impressions/b", create_small_day(1, clicked=False))
    assert "clicks_only_where_true" in load_days(tmp_path).newly_blocked[0]


def test_counts_that_one_file_splits_are_added_up_and_its_copy_is_not(tmp_path):
    for name in ("report", "copy"):
        land_counts(tmp_path, name, ("a", 1000, 9), ("a", 600, 0.5), ("b", 1, 0), ("b", 1, 0), ("c", 2000, 7))
    assert load_counts(tmp_path) == {"a": 1600, "b": 2, "c": 2000}
    assert "4 rows were added to another row" in load_days(tmp_path).days["counts"][get_date(0)].reason


def test_a_split_of_every_count_is_added_up_if_its_rows_cannot_be_versions(tmp_path):
    land_counts(tmp_path, "report", ("a", 1000, 5), ("a", 600, 9), ("b", 500, 4), ("b", 200, 1))
    assert load_counts(tmp_path) == {"a": 1600, "b": 700}


@pytest.mark.parametrize(("setting", "expected"), [("last_file", 1010), ("sum", 2010)])
def test_a_restated_count_blocks_the_day_until_a_setting_resolves_it(tmp_path, setting, expected):
    land_counts(tmp_path, "1", ("a", 1000, 9), ("b", 50, 1))
    land_counts(tmp_path, "2", ("a", 1010, 11))
    [message] = load_days(tmp_path).newly_blocked
    assert "items that lose all their rows, such as 'a'" in message
    write_settings(tmp_path, f'tables.counts.repeated_rows = "{setting}"')
    assert load_counts(tmp_path) == {"a": expected, "b": 50}


@pytest.mark.parametrize("impressions", [[1000, 1010], [600, 1000], [1000, 600, 1000, 600]])
def test_restated_or_copied_counts_in_one_file_are_not_added_up(tmp_path, impressions):
    land_counts(tmp_path, "report", *(("a", count, 9) for count in impressions), ("b", 50, 1))
    assert "rows_conflict" in load_days(tmp_path).newly_blocked[0]


@pytest.mark.parametrize("setting", ['ignore = ["sync"]', 'columns = { updated_at = "sync" }'])
def test_counts_that_differ_only_in_their_sync_block_the_day_until_that_column_is_named(tmp_path, setting):
    for sync in ("2025-03-04", "2025-03-05"):
        land_counts(tmp_path, sync, ("a", 1000, 30, sync), ("b", 800, 10, sync), extra_column=",sync")
    assert "counts_repeated" in load_days(tmp_path).newly_blocked[0]
    write_settings(tmp_path, f"[tables.counts]\n{setting}")
    assert load_counts(tmp_path) == {"a": 1000, "b": 800}


def test_counts_of_different_countries_are_added_up(tmp_path):
    land_counts(tmp_path, "de", ("a", 1000, 30, "de"), extra_column=",country")
    land_counts(tmp_path, "fr", ("a", 400, 10, "fr"), extra_column=",country")
    assert load_counts(tmp_path) == {"a": 1400}


@pytest.mark.parametrize("has_valid_from", [True, False])
def test_an_item_ends_with_the_first_snapshot_that_lacks_it(tmp_path, has_valid_from):
    prices = {"a": 1, "b": 2, "c": 3}
    land_catalogs(tmp_path, prices | {"gone": 4}, prices | {"gone": 4}, prices, prices, has_valid_from=has_valid_from)
    assert load_item_ends(tmp_path) == {"gone": pd.Timestamp(get_date(2))}
    assert "read as snapshots" in load_days(tmp_path).tables["items"].reason


def test_a_log_of_changes_ends_no_item_unless_it_is_declared_to_be_snapshots(tmp_path):
    land_catalogs(tmp_path, {"a": 1, "b": 2, "c": 3}, {"a": 5, "b": 6})
    assert load_item_ends(tmp_path) == {}
    write_settings(tmp_path, "tables.items.snapshots = true")
    assert load_item_ends(tmp_path) == {"c": pd.Timestamp(get_date(1))}


def test_a_truncated_snapshot_blocks_the_table(tmp_path):
    prices = {f"i{index}": index for index in range(20)}
    land_catalogs(tmp_path, prices, prices, prices, {"i0": 0})
    assert "snapshot_size" in load_days(tmp_path).tables["items"].reason


def test_snapshots_without_dates_raise(tmp_path):
    write_settings(tmp_path, "tables.items.snapshots = true")
    land_file(tmp_path, "items/a.csv", "item_id,price\na,1\n")
    with pytest.raises(InvalidInputError, match="snapshots have no dates"):
        load_days(tmp_path)


def test_a_later_export_closes_an_open_row_of_a_history_table(tmp_path):
    header = "user_id,valid_from,valid_to,plan\n"
    land_file(tmp_path, "users/1.csv", header + "u,2025-01-01,,free\n")
    lines = "u,2025-01-01,2025-03-01,free\nu,2025-03-01,2025-03-01,trial\nu,2025-03-01,,paid\n"
    land_file(tmp_path, "users/2.csv", header + lines)
    users = load_rows(tmp_path, "users")
    assert users.plan.tolist() == ["free", "paid"]
    assert users.valid_to.tolist() == [pd.Timestamp("2025-03-01"), pd.NaT]
