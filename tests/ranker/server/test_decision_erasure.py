import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from support.programs import wait_until
from support.serving import open_client, post_page, read_rows

from ltv_ranker.artifacts.stores import open_artifact_store
from ltv_ranker.server import decision_erasure
from ltv_ranker.server.decision_directory import write_parquet
from ltv_ranker.server.decision_erasure import erase_logged_users, find_decision_directories
from ltv_ranker.user_hashes import hash_user_id
from ltv_ranker.workspace import RankerWorkspace

ERASED_ID = "erased-user"
ERASED_HASH = hash_user_id(ERASED_ID)


def read_user_ids(directory):
    """Return the user of each logged page, and assert that exactly these pages have candidates and explanations."""
    impressions = read_rows(directory / "impressions")
    for table_name in ("candidates", "explanations"):
        candidate_counts = Counter(row["request_id"] for row in read_rows(directory / table_name))
        assert candidate_counts == {row["request_id"]: 2 for row in impressions}
    return Counter(row["user_id"] for row in impressions)


def test_written_buffered_and_later_pages_of_an_erased_user_are_removed(tmp_path):
    directory = tmp_path / "served"
    for user_ids in ([ERASED_ID], [ERASED_ID, "kept", None]):
        with open_client(tmp_path) as client:
            for user_id in user_ids:
                post_page(client, user_id)
    next((directory / "impressions").iterdir()).joinpath(".tmp-of-a-killed-server").write_text(ERASED_ID)
    with open_client(tmp_path) as client:
        post_page(client, ERASED_ID)
        post_page(client, "kept")
        assert erase_logged_users(directory, {ERASED_HASH, hash_user_id("nobody")}) == {ERASED_HASH: 3}
        post_page(client, ERASED_ID)
        assert not [path for path in directory.rglob("*") if path.is_file() and ERASED_ID.encode() in path.read_bytes()]
    assert read_user_ids(directory) == {"kept": 2, None: 1}
    assert erase_logged_users(directory, {ERASED_HASH}) == {}


def test_erasures_during_traffic_to_two_servers_lose_no_other_page(tmp_path):
    (tmp_path / "ltv.toml").write_text("serving.flush_seconds = 0.02")
    user_ids = [f"u{index}" for index in range(6)]
    stop_event = threading.Event()

    def send_pages(seed):
        rng = random.Random(seed)
        sent = Counter()
        with open_client(tmp_path) as client:
            while not stop_event.wait(0.005):
                post_page(client, user_id := rng.choice(user_ids))
                sent[user_id] += 1
        return sent

    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(send_pages, seed) for seed in range(2)]
        try:
            wait_until(lambda: len(list(tmp_path.glob("served/impressions/*/*.parquet"))) > 10)
            for user_id in user_ids[:3]:
                erase_logged_users(tmp_path / "served", {hash_user_id(user_id)})
        finally:
            stop_event.set()
    sent = sum((future.result() for future in futures), Counter())
    assert read_user_ids(tmp_path / "served") == Counter({user_id: sent[user_id] for user_id in user_ids[3:]})


def test_an_erasure_fails_while_a_server_does_not_flush(tmp_path, monkeypatch):
    monkeypatch.setattr(decision_erasure, "FLUSH_TIMEOUT_SECONDS", 0.1)
    client_without_threads = open_client(tmp_path)
    post_page(client_without_threads, ERASED_ID)
    with pytest.raises(TimeoutError, match="did not flush"):
        erase_logged_users(tmp_path / "served", {ERASED_HASH})


def test_a_server_erases_the_users_that_the_artifact_store_lists(tmp_path):
    (tmp_path / "ltv.toml").write_text("serving = { flush_seconds = 0.01, poll_seconds = 0.01 }")
    with open_client(tmp_path) as client:
        for user_id in (ERASED_ID, "kept"):
            post_page(client, user_id)
        wait_until(lambda: "ltv_impressions_written_total 2.0" in client.get("/metrics").text)
        open_artifact_store(RankerWorkspace.open(tmp_path), "value").write_erased_hashes([ERASED_HASH])
        wait_until((tmp_path / "served" / ".erased-users").exists)
    assert read_user_ids(tmp_path / "served") == {"kept": 1}


def test_registered_logs_and_those_of_release_0_1_are_found_and_landed_copies_are_not(tmp_path):
    open_client(tmp_path)
    file_name = "2026-01-02/030405-0123456789ab.parquet"
    tables = {
        "impressions": {"impression_id": ["1", "2"], "user_id": [ERASED_ID, "kept"]},
        "candidates": {"impression_id": ["1", "1", "2"]},
    }
    for directory in ("old", "landing"):
        for name, columns in tables.items():
            write_parquet(pa.table(columns), tmp_path / directory / name / file_name)
    paths = [*map(str, tmp_path.glob("*/impressions/*/*")), f"s3://lake/impressions/{file_name}", "/logs/a.parquet"]
    assert find_decision_directories(RankerWorkspace.open(tmp_path), paths) == [tmp_path / "old", tmp_path / "served"]
    assert erase_logged_users(tmp_path / "old", {ERASED_HASH}) == {ERASED_HASH: 1}
    assert read_rows(tmp_path / "old" / "candidates") == [{"impression_id": "2"}]
