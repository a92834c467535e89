"""Loading the columns of pages, orders and candidates, and files that had such columns in release 0.1."""

import hashlib
import json

import pandas as pd
import pytest
from support.logs import (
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

from ltv_ranker.user_hashes import hash_user_id
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.requests import read_requests
from ltv_tasks.pipeline.decide import record_decision
from ltv_tasks.pipeline.reconciliation.context import open_ingest_context
from ltv_tasks.registry.records import DECISIONS_FILE, write_erased_hashes


def read_candidates(home, partition_index):
    return pd.concat(pd.read_parquet(home / file) for file in partition_index.candidate_files)


def test_candidates_are_deduplicated_by_either_id(tmp_path):
    land_file(tmp_path, "impressions/a", create_small_day(0))
    lines = [",p1,a,1", ",p1,a,1", ",p2,a,2", "e1,,a,3", "e2,,a,4", ",p3,a,5", ",p3,a,6", ",,a,7"]
    land_file(tmp_path, "candidates/a", "\n".join(["impression_id,request_id,item_id,bid", *lines]))
    write_settings(tmp_path, "checks.set_aside_share = 0.5")
    assert sorted(read_candidates(tmp_path, load_days(tmp_path)).bid) == [1, 2, 3, 4]
    assert sorted(read_rejected_rows(tmp_path).reason) == [
        *["another row has the same impression_id and request_id and item_id and different values"] * 2,
        "column impression_id and column request_id are empty",
    ]


def test_candidates_without_an_auction_id_are_an_error(tmp_path):
    land_file(tmp_path, "candidates/a", "item_id,bid,ecvr\na,1,0.1\n")
    with pytest.raises(CheckFailedError, match="no column impression_id or request_id"):
        load_days(tmp_path)


def test_an_erasure_removes_candidates_by_request_id_and_does_not_confuse_the_two_ids(tmp_path):
    land_file(tmp_path, "impressions/a", create_small_day(0, 2, impression_id=["1", "2"], request_id=["2", "1"]))
    land_file(tmp_path, "candidates/pages", "request_id,item_id,bid\n2,erased,1\n1,kept,1\n")
    land_file(tmp_path, "candidates/impressions", "impression_id,item_id,bid\n1,erased,1\n2,kept,1\n")
    write_erased_hashes(Workspace.open(tmp_path), {hash_user_id("u0")})
    assert read_candidates(tmp_path, load_days(tmp_path)).item_id.tolist() == ["kept", "kept"]


@pytest.mark.parametrize(("table", "column", "value"), [("impressions", "slot", 0), ("conversions", "value", "gold")])
def test_a_column_with_another_meaning_is_reported_and_can_be_ignored(tmp_path, table, column, value):
    land_file(tmp_path, "impressions/a", create_small_day(0, 40))
    land_file(tmp_path, f"{table}/a", create_small_day(0, 40, **{column: value}))
    reason = load_days(tmp_path).days[table][get_date(0)].reason
    assert f"column {column} is not" in reason
    assert "`ignore`" in reason
    write_settings(tmp_path, f'tables.{table}.ignore = ["{column}"]')
    assert load_days(tmp_path).days[table][get_date(0)].row_count == 40


def test_a_generated_id_hashes_the_added_columns_as_unloaded_ones(tmp_path):
    land_file(tmp_path, "impressions/a", "user_id,item_id,timestamp,request_id,slot\nu,i,2025-03-03 10:00:00,p,2\n")
    cells = ["", "item_id=i", "landed requestid=p", "landed slot=2", "timestamp=2025-03-03 10:00:00", "user_id=u"]
    expected = "~row-" + hashlib.md5("\x1f".join(cells).encode()).hexdigest()
    assert read_loaded_rows(tmp_path, load_days(tmp_path)).impression_id.tolist() == [expected]


def test_an_added_column_that_the_settings_list_as_a_feature_stays_one(tmp_path):
    land_file(tmp_path, "impressions/a", create_small_day(0, slot="sidebar"))
    write_settings(tmp_path, 'tables.impressions.features = ["slot"]')
    rows = read_loaded_rows(tmp_path, load_days(tmp_path))
    assert "slot" not in rows
    assert set(rows.context_slot) == {"sidebar"}


def test_a_ranked_file_is_readable_as_requests_even_if_impressions_ignore_request_id(tmp_path):
    write_settings(tmp_path, 'tables.impressions.ignore = ["request_id"]')
    path = land_file(tmp_path, "ranked.csv", "request_id,user_id,item_id,ectr,slot\nr,u,a,0.5,0\nr,u,b,0.25,\n")
    assert read_requests(Workspace.open(tmp_path), path)["ectr"].to_pylist() == [0.5, 0.25]


@pytest.mark.parametrize("table", ["impressions", "conversions"])
@pytest.mark.parametrize("is_release_0_1", [False, True])
def test_a_decision_from_before_a_column_was_loaded_still_applies(tmp_path, table, is_release_0_1):
    impressions = create_small_day(0, slot=1)
    land_file(tmp_path, "impressions/a", impressions)
    orders = impressions[["impression_id", "timestamp"]]
    land_file(tmp_path, "conversions/a", pd.concat([orders.assign(value=1), orders.assign(value=2)]))
    write_settings(tmp_path, 'tables.impressions.ignore = ["slot"]\ntables.conversions.ignore = ["value"]')
    load_days(tmp_path)
    workspace = Workspace.open(tmp_path)
    record_decision(workspace, table, get_date(0), "lost", "on call", "a test", force=True)
    if is_release_0_1:
        path = workspace.records_directory / DECISIONS_FILE
        with open_ingest_context(workspace) as context:
            fingerprint = context.loader.load_batch(table, get_date(0)).identity
        path.write_text(json.dumps([json.loads(path.read_text())[0] | {"digest": None, "fingerprint": fingerprint}]))
    write_settings(tmp_path, "")
    assert load_days(tmp_path).days[table][get_date(0)].reason == "Declared lost by on call: a test"


def test_pages_and_a_day_of_many_refunds_pass_the_checks_but_a_lost_request_id_does_not(tmp_path):
    first_slots, conversions = generate_logs(6, 200, rate=0.05)
    first_slots = first_slots.drop(columns="converted").assign(request_id=first_slots.impression_id, slot=1)
    second_slots = first_slots.assign(impression_id=first_slots.impression_id + "b", item_id="other", slot=2)
    impressions = pd.concat([first_slots, second_slots])
    refunds = second_slots[["impression_id"]].assign(timestamp=impressions.timestamp.max(), value=-1.0)
    land_days(tmp_path, "impressions", impressions)
    land_days(tmp_path, "conversions", pd.concat([conversions.assign(value=1.0), refunds]))
    partition_index = load_days(tmp_path)
    assert get_day_states(partition_index) == get_day_states(partition_index, "conversions") == ["complete"] * 6

    land_days(
        tmp_path, "impressions", impressions[impressions.timestamp >= str(get_date(5))].drop(columns="request_id")
    )
    assert "request_id is null or absent" in load_days(tmp_path).days["impressions"][get_date(5)].reason


def test_further_embeddings_of_different_lengths_block_the_items(tmp_path):
    land_file(tmp_path, "items/a", 'item_id,embedding_image\na,"[1, 2]"\nb,"[1, 2, 3]"\n')
    assert "different lengths of the lists in embedding_image" in load_days(tmp_path).tables["items"].reason


@pytest.mark.parametrize(("position", "expected"), [("2", [1, 2]), ("2.5", []), ("0", []), ("top", [])])
def test_the_position_of_counts_is_the_slot_only_if_every_value_is_one(tmp_path, position, expected):
    lines = f"item_id,timestamp,position,impressions,successes\na,2025-03-03,1,9,1\na,2025-03-03,{position},9,1\n"
    land_file(tmp_path, "counts/a", lines)
    rows = read_loaded_rows(tmp_path, load_days(tmp_path), "counts")
    assert len(rows) == 2
    assert sorted(rows.get("slot", [])) == expected
