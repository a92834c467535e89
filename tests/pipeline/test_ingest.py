"""Ingestion and reconciliation, from landed files to the partition index."""

import os
import shutil
import subprocess
import sys
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest
from support.logs import (
    START_DATE,
    create_small_day,
    generate_logs,
    get_date,
    get_day_states,
    land_days,
    land_file,
    load_days,
    read_loaded_rows,
    read_rejected_rows,
    write_settings,
)

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.ingest import ingest_days, is_day_landed, reconcile_partitions
from ltv_tasks.registry.partition_index import PartitionIndex

INGEST_PREVALIDATED_DAY_SCRIPT = """
import sys
from datetime import date

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.ingest import ingest_days

day = date(2025, 3, 8)
assert ingest_days(Workspace.open(), day, day).is_index_stale
assert "great_expectations" not in sys.modules
"""


def list_fingerprints(partition_index, table="impressions"):
    return [partition.fingerprint for partition in partition_index.days[table].values()]


def test_all_six_tables_load_with_their_types(tmp_path):
    write_settings(tmp_path, '[tables.impressions]\ncolumns = { item_id = "video" }\ncategories = ["tab"]')
    land_file(
        tmp_path, "impressions/a", "impression_id,user_id,video,timestamp,tab,watch_ms\n1,007,9,1741000000,3,55\n"
    )
    land_file(tmp_path, "conversions/a", '{"impression_id": 1, "timestamp": "2025-03-03T12:00:00Z"}\n')
    land_file(tmp_path, "candidates/a", "impression_id,item_id,bid,ecvr\n1,9,2,0.1\n1,9,2,0.1\n1,8,1,0.1\n")
    land_file(
        tmp_path, "counts/a", "item_id,timestamp,slot,impressions,successes\n9,2025-03-03,1,5,1\n9,2025-03-03,2,5,1\n"
    )
    land_file(tmp_path, "items/a", pd.DataFrame({"item_id": [9], "embedding": [[0.5, 1]], "price": [3], "new": [True]}))
    land_file(tmp_path, "users/a", "user_id,valid_from,plan\n007,,free\n007,2025-03-01,paid\n")
    partition_index = load_days(tmp_path)
    assert read_loaded_rows(tmp_path, partition_index).to_dict("records") == [
        {
            "impression_id": "1",
            "user_id": "007",
            "item_id": "9",
            "timestamp": datetime(2025, 3, 3, 11, 6, 40),
            "context_tab": "3",
            "day": START_DATE,
        }
    ]
    assert read_loaded_rows(tmp_path, partition_index, "conversions").impression_id.tolist() == ["1"]
    assert read_loaded_rows(tmp_path, partition_index, "counts").impressions.tolist() == [5, 5]
    assert read_loaded_rows(tmp_path, partition_index, "users").valid_from.tolist() == [
        datetime(1970, 1, 1),
        datetime(2025, 3, 1),
    ]
    assert read_loaded_rows(tmp_path, partition_index, "items").embedding[0].dtype == np.float32
    assert partition_index.feature_kinds["items"] == {"new": "number", "price": "number"}
    assert [len(pd.read_parquet(tmp_path / file)) for file in partition_index.candidate_files] == [2]
    assert not partition_index.block_messages


@pytest.mark.parametrize("has_ids", [True, False])
def test_day_fingerprint_depends_on_the_rows_and_not_on_their_files(tmp_path, has_ids):
    impressions = generate_logs(3, 10)[0].drop(columns=[] if has_ids else ["impression_id"]).assign(watch_ms=7)
    land_days(tmp_path / "by_day", "impressions", impressions)
    shuffled = impressions.sample(frac=1, random_state=0)
    land_file(tmp_path / "mixed", "impressions/a.parquet", shuffled[:30][impressions.columns[::-1]])
    land_file(tmp_path / "mixed", "impressions/deep/b.csv", shuffled[20:].to_csv(index=False))
    land_file(tmp_path / "mixed", "impressions/again.csv", shuffled[20:].to_csv())
    partition_index = load_days(tmp_path / "mixed")
    assert list_fingerprints(partition_index) == list_fingerprints(load_days(tmp_path / "by_day"))
    assert len(read_loaded_rows(tmp_path / "mixed", partition_index)) == len(impressions)


def test_generated_ids_depend_on_columns_that_are_not_loaded(tmp_path):
    land_file(
        tmp_path, "impressions/a", "user_id,item_id,timestamp,watch\n" + "u,i,2025-03-03,1\n" * 2 + "u,i,2025-03-03,2\n"
    )
    assert read_loaded_rows(tmp_path, load_days(tmp_path)).impression_id.nunique() == 2


def test_days_follow_the_time_zone_across_a_daylight_saving_change(tmp_path):
    times = ["2025-03-29 22:59", "2025-03-29 23:00", "2025-03-30 21:59", "2025-03-30 22:00"]
    land_file(tmp_path, "impressions/a", create_small_day(0, timestamp=pd.to_datetime(times)))
    assert [day.day for day in read_loaded_rows(tmp_path, load_days(tmp_path)).day] == [29, 29, 30, 30]
    write_settings(tmp_path, 'timezone = "Europe/Berlin"')
    assert [day.day for day in read_loaded_rows(tmp_path, load_days(tmp_path)).day] == [29, 30, 30, 31]


def test_impressions_that_share_an_id_but_differ_are_all_rejected(tmp_path):
    land_file(tmp_path, "impressions/a", pd.concat([create_small_day(day_offset, 8) for day_offset in range(4)]))
    before = list_fingerprints(load_days(tmp_path))
    land_file(
        tmp_path,
        "impressions/b",
        pd.concat([create_small_day(0, 1, item_id="other"), create_small_day(3, 1, impression_id="e1-5")]),
    )
    partition_index = load_days(tmp_path)
    assert not {"e0-0", "e1-5"} & set(read_loaded_rows(tmp_path, partition_index).impression_id)
    assert [partition.rejected_row_count for partition in partition_index.days["impressions"].values()] == [2, 1, 0, 1]
    assert list_fingerprints(partition_index)[2:] == before[2:]
    assert get_day_states(partition_index) == ["blocked", "blocked", "complete", "blocked"]
    assert all("rows_conflict" in message for message in partition_index.newly_blocked)


def test_ids_that_restart_each_day_block_those_days(tmp_path):
    land_file(
        tmp_path,
        "impressions/a",
        pd.concat([create_small_day(day_offset, impression_id=list("abcd")) for day_offset in range(2)]),
    )
    assert all(
        "impression_ids_reused" in partition.reason for partition in load_days(tmp_path).days["impressions"].values()
    )


def test_rejected_rows_are_stored_with_file_and_reason_and_too_many_block_the_day(tmp_path):
    valid_csv = create_small_day(0, 20, converted=[0, 1] * 10).to_csv(index=False)
    path = land_file(tmp_path, "impressions/a.csv", valid_csv + "x,u,i,2025-03-03,\ny,u,i,soon,0\nz,u\n")
    partition = load_days(tmp_path).days["impressions"][START_DATE]
    assert partition.state == "complete"
    assert partition.row_count == 20
    assert partition.rejected_row_count == 3
    rejected_rows = read_rejected_rows(tmp_path)
    assert set(rejected_rows.file) == {str(path)}
    assert len(set(rejected_rows.reason)) == 3
    assert "column converted is empty" in set(rejected_rows.reason)
    land_file(tmp_path, "impressions/a.csv", valid_csv + "y,u,i,soon,1\n" * 6)
    [message] = load_days(tmp_path).newly_blocked
    assert str(path) in message
    assert "timestamp is not a time" in message
    assert load_days(tmp_path).newly_blocked == []


def test_conflicting_rows_of_a_user_are_rejected(tmp_path):
    land_file(tmp_path, "users/a.csv", "user_id,age\na,1\nb,2\nc,3\nd,4\n")
    land_file(tmp_path, "users/b.csv", "user_id,age\na,1\nb,9\n")
    assert read_loaded_rows(tmp_path, load_days(tmp_path), "users").user_id.tolist() == ["a", "c", "d"]
    assert len(set(read_rejected_rows(tmp_path).file)) == 2


@pytest.mark.parametrize("file_names", ["ab", "ba"])
def test_a_feature_has_the_kind_of_most_of_its_values(tmp_path, file_names):
    land_file(
        tmp_path, f"impressions/{file_names[0]}.csv", create_small_day(0, 2, user_plan=[1, 2]).to_csv(index=False)
    )
    land_file(
        tmp_path,
        f"impressions/{file_names[1]}.csv",
        create_small_day(1, 3, user_plan=["1", "x", "y"]).to_csv(index=False),
    )
    assert read_loaded_rows(tmp_path, load_days(tmp_path)).user_plan.tolist() == ["1", "2", "1", "x", "y"]


def test_an_all_null_column_does_not_change_the_feature_kind(tmp_path):
    land_file(
        tmp_path, "impressions/a.csv", create_small_day(0, user_age=None, user_taste=None)[:2].to_csv(index=False)
    )
    land_file(tmp_path, "impressions/b.parquet", create_small_day(0, user_age=3, user_taste=[[0.5]] * 4)[2:])
    loaded = read_loaded_rows(tmp_path, load_days(tmp_path))
    assert loaded.user_age[3] == 3
    assert list(loaded.user_taste[3]) == [0.5]


def test_tables_whose_ids_match_no_impression_are_blocked(tmp_path):
    land_file(tmp_path, "impressions/a", create_small_day(0, 40))
    land_file(tmp_path, "conversions/a", create_small_day(0, 40, impression_id=range(40)))
    land_file(tmp_path, "users/a", pd.DataFrame({"user_id": range(40), "age": 30}))
    conversions_message, users_message = load_days(tmp_path).newly_blocked
    assert "conversions_match" in conversions_message
    assert "ids_match" in users_message


def test_late_corrected_and_removed_files_change_only_their_days(tmp_path):
    for day_offset in (0, 2, 3):
        land_file(tmp_path, f"impressions/{day_offset}", create_small_day(day_offset))
    before = load_days(tmp_path)
    assert get_day_states(before) == ["complete", "missing", "complete", "complete"]
    land_file(tmp_path, "impressions/1", create_small_day(1))
    land_file(tmp_path, "impressions/2", create_small_day(2, item_id="corrected"))
    (tmp_path / "landing/impressions/3").unlink()
    after = reconcile_partitions(Workspace.open(tmp_path))
    assert list_fingerprints(after)[0] == list_fingerprints(before)[0]
    assert list_fingerprints(after)[2] != list_fingerprints(before)[2]
    assert sorted((tmp_path / "data/loaded").glob("*/*")) == sorted(tmp_path / file for file in after.files)
    assert len(list((tmp_path / "data/pieces").glob("*/*"))) == 3
    shutil.rmtree(tmp_path / "data")
    assert load_days(tmp_path) == after


def test_a_truncated_file_leaves_the_index_unchanged_until_it_is_complete(tmp_path):
    land_file(tmp_path, "impressions/a.parquet", create_small_day(0))
    before = load_days(tmp_path)
    workspace = Workspace.open(tmp_path)
    content = create_small_day(0, 8).to_parquet()
    land_file(tmp_path, "impressions/b.parquet", content[:500])
    assert not is_day_landed(workspace, START_DATE)
    assert "b.parquet" in ingest_days(workspace).block_messages[0]
    with pytest.raises(CheckFailedError, match=r"b\.parquet"):
        reconcile_partitions(workspace)
    assert PartitionIndex.read(workspace) == before
    land_file(tmp_path, "impressions/b.parquet", content)
    assert load_days(tmp_path).days["impressions"][START_DATE].row_count == 8


def test_only_the_requested_days_are_loaded_in_any_order(tmp_path, caplog):
    land_file(tmp_path, "impressions/a", pd.concat(map(create_small_day, [0, 1, 2, 4, 5])))
    workspace = Workspace.open(tmp_path)
    assert ingest_days(workspace, get_date(4), get_date(4)).days == [get_date(4)]
    assert ingest_days(workspace, get_date(1), get_date(1)).is_index_stale
    assert f"ltv build --from {get_date(2)} --to {get_date(2)}" in caplog.text
    partitions = reconcile_partitions(workspace).days["impressions"]
    assert [(day, partition.state, partition.is_skipped) for day, partition in partitions.items()] == [
        (get_date(1), "complete", False),
        (get_date(2), "missing", True),
        (get_date(3), "missing", False),
        (get_date(4), "complete", False),
    ]
    assert ingest_days(workspace, get_date(2), get_date(2)).is_index_stale
    land_file(tmp_path, "impressions/late", create_small_day(3))
    assert get_day_states(reconcile_partitions(workspace)) == ["complete"] * 4
    assert not ingest_days(workspace, get_date(2), get_date(2)).is_index_stale
    subprocess.run(
        [sys.executable, "-c", INGEST_PREVALIDATED_DAY_SCRIPT], env=os.environ | {"LTV_HOME": str(tmp_path)}, check=True
    )


def test_today_and_days_without_their_marker_are_provisional(tmp_path):
    write_settings(tmp_path, "[tables.impressions]\nsuccess_marker = true")
    today_offset = (datetime.now(UTC).date() - START_DATE).days
    for day_offset in range(3):
        land_file(tmp_path, f"impressions/{day_offset}/part", create_small_day(today_offset - day_offset))
    land_file(tmp_path, "impressions/0/wrong_clock", create_small_day((date(2099, 1, 1) - START_DATE).days))
    for day_offset in (0, 2):
        land_file(tmp_path, f"impressions/{day_offset}/_SUCCESS", "")
    assert get_day_states(load_days(tmp_path)) == ["complete", "provisional", "provisional"]
    assert not is_day_landed(Workspace.open(tmp_path), get_date(today_offset - 1))
    land_file(tmp_path, "impressions/1/_SUCCESS", "")
    assert is_day_landed(Workspace.open(tmp_path), get_date(today_offset - 1))
    assert get_day_states(load_days(tmp_path)) == ["complete", "complete", "provisional"]


def test_a_day_waits_for_conversions_only_if_their_feed_is_regular(tmp_path):
    land_file(tmp_path, "impressions/a", pd.concat([create_small_day(0, 100), create_small_day(1)]))
    land_file(tmp_path, "conversions/a", create_small_day(0, 2))
    assert is_day_landed(Workspace.open(tmp_path), get_date(1))
    assert not is_day_landed(Workspace.open(tmp_path), get_date(2))
    land_file(tmp_path, "conversions/a", create_small_day(0, 100))
    assert not is_day_landed(Workspace.open(tmp_path), get_date(1))


def test_outcomes_must_have_one_source(tmp_path):
    land_file(tmp_path, "impressions/a", create_small_day(0, converted=True))
    land_file(tmp_path, "conversions/a", create_small_day(0, 1))
    with pytest.raises(InvalidInputError, match="landed twice"):
        load_days(tmp_path)
    write_settings(tmp_path, '[tables.impressions]\nignore = ["converted"]')
    assert "converted" not in read_loaded_rows(tmp_path, load_days(tmp_path))
    land_file(tmp_path, "impressions/a", create_small_day(0, converted=True).drop(columns="impression_id"))
    assert "impression_ids_present" in load_days(tmp_path).newly_blocked[0]


def test_quotes_and_markup_in_paths_and_column_names_are_escaped(tmp_path):
    home = tmp_path / 'it\'s [a] "home"; --'
    column = "user_'\"<b>{x}?,*"
    impressions = pd.concat(
        [
            create_small_day(day_offset, 40, converted=[0, 1] * 20, **{column: ["'); drop --", "b"] * 20})
            for day_offset in range(3)
        ]
    )
    land_file(home, "impressions/o'clock*[1].csv", impressions.to_csv(index=False) + "x,u,i,never,1,b\n")
    land_file(home, "impressions/day=1/again", impressions[:5])
    partition_index = load_days(home)
    assert get_day_states(partition_index) == ["complete"] * 3
    assert read_loaded_rows(home, partition_index)[column][0] == "'); drop --"


@pytest.mark.parametrize("path", ['"logs"', '"logs/*.parquet"', '["logs/0.parquet", "logs/1.parquet"]'])
def test_the_path_setting_takes_a_directory_a_pattern_or_files(tmp_path, path):
    for day_offset in range(2):
        land_file(tmp_path, f"../logs/{day_offset}.parquet", create_small_day(day_offset))
    land_file(tmp_path, "../logs/README.md", "About these logs")
    write_settings(tmp_path, f"[tables.impressions]\npath = {path}")
    assert get_day_states(load_days(tmp_path)) == ["complete"] * 2


@pytest.mark.parametrize(
    "setting",
    ['path = "nowhere"', 'features = ["nowhere"]', 'columns = { bid = "nowhere" }', 'columns = { nowhere = "bid" }'],
)
def test_an_unknown_path_or_column_in_the_settings_raises(tmp_path, setting):
    land_file(tmp_path, "impressions/a", create_small_day(0))
    write_settings(tmp_path, f"[tables.impressions]\n{setting}")
    with pytest.raises(InvalidInputError, match="nowhere"):
        load_days(tmp_path)
