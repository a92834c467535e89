"""The digest by which a stored decision identifies its rows."""

import hashlib
from datetime import datetime

import duckdb
import pandas as pd
import pytest

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.batches import Batch, BatchStore
from ltv_tasks.ingest.row_digest import compute_release_0_1_fingerprint, compute_row_digest, require_release_0_1_hash

ROWS = pd.DataFrame(
    {
        "impression_id": ["a", "b", "c"],
        "timestamp": [datetime(2025, 3, 3, hour) for hour in (10, 11, 12)],
        "converted": [True, False, False],
        "bid": [0.1, 0.2, 0.3],
        "user_age": [31, 45, 27],
        "user_country": ["de", "fr", "it"],
        "user_embedding": [[0.5, 1.0], [0.25, 1.0], [0.0, 1.0]],
    }
)
CHANGED_VALUES = {
    "impression_id": "z",
    "timestamp": datetime(2025, 3, 3, 10, microsecond=1),
    "converted": False,
    "bid": 0.1 + 1e-16,
    "user_age": 32,
    "user_country": None,
    "user_embedding": [1.0, 0.5],
}


@pytest.fixture
def database():
    with duckdb.connect() as connection:
        yield connection


@pytest.fixture
def batches(tmp_path, database):
    return BatchStore(Workspace.open(tmp_path), database)


def compute_digest(batches, frame, table="impressions", compute=compute_row_digest):
    """Store `frame` directly, because `merge_files` would normalize the order of its columns."""
    batch = Batch(
        table=table,
        day=None,
        key="key",
        fingerprint=hashlib.sha256(frame.to_csv().encode()).hexdigest(),
        row_count=len(frame),
        value_counts=frame.count().to_dict(),
    )
    batches.get_path(batch).parent.mkdir(parents=True, exist_ok=True)
    frame.to_parquet(batches.get_path(batch), index=False)
    return compute(batches, batch)


def test_digest_ignores_the_order_of_rows_and_columns(batches):
    expected = compute_digest(batches, ROWS)
    assert compute_digest(batches, ROWS[::-1]) == expected
    assert compute_digest(batches, ROWS[ROWS.columns[::-1]]) == expected


@pytest.mark.parametrize("column", ROWS.columns)
def test_digest_changes_with_any_value(batches, column):
    changed_rows = ROWS.assign(**{column: [CHANGED_VALUES[column], *ROWS[column][1:]]})
    assert compute_digest(batches, changed_rows) != compute_digest(batches, ROWS)


def test_digest_changes_if_rows_are_removed_or_repeated_or_exchange_values(batches):
    frames = [ROWS, ROWS[1:], pd.concat([ROWS, ROWS[:1]]), ROWS.assign(bid=[0.2, 0.1, 0.3])]
    assert len({compute_digest(batches, frame) for frame in frames}) == len(frames)


def test_digest_is_the_sum_of_the_md5_halves_of_labeled_rows(batches):
    row_hashes = [
        hashlib.md5(text).digest() for text in (b"impression_id=a\x1fuser_age=31", b"impression_id=b\x1fuser_age=45")
    ]
    expected = sum(int.from_bytes(row_hash[8:], "little") for row_hash in row_hashes)
    assert compute_digest(batches, ROWS[["user_age", "impression_id"]][:2]) == f"{expected:x}"


def test_whole_counts_keep_the_digest_that_they_had_as_integers(batches):
    counts = pd.DataFrame({"item_id": ["a"], "impressions": 5.0, "successes": 0.5})
    row_hash = hashlib.md5(b"impressions=5\x1fitem_id=a\x1fsuccesses=0.5").digest()
    assert compute_digest(batches, counts, "counts") == f"{int.from_bytes(row_hash[8:], 'little'):x}"


def test_the_fingerprint_of_release_0_1_has_no_anonymous_rows(batches):
    rows = ROWS.assign(user_id=["u", "v", None])
    fingerprints = {
        compute_digest(batches, frame, compute=compute_release_0_1_fingerprint) for frame in (rows, rows[:2])
    }
    assert len(fingerprints) == 1


def test_digest_of_a_batch_without_rows_is_empty(batches):
    assert compute_row_digest(batches, Batch(table="impressions", day=None, key="")) == ""


def test_a_changed_duckdb_hash_raises_with_the_migration_step(database):
    require_release_0_1_hash(database)
    database.execute("create macro hash(a) as 1, (a, b, c, d, e, f, g, h) as 1")
    with pytest.raises(InvalidInputError, match=r"decisions\.json was written by release 0\.1.*duckdb==2\.0\.1"):
        require_release_0_1_hash(database)
