"""Fitted encoders, and the lookups that provide their columns."""

from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pytest

from ltv_ranker.features.encoders import TableEncoder
from ltv_ranker.features.lookup import AsOfIndex, get_column_arrays, sort_by_version
from ltv_ranker.features.recent_events import HistoryWindow, find_recent_events
from ltv_tasks.value.data.feature_fitting import fit_table_encoder


def test_missing_rare_and_unseen_values_are_encoded_as_zero():
    rng = np.random.default_rng(0)
    sample = {"age": [*rng.lognormal(size=70), *[None] * 30], "city": ["a"] * 60 + ["b"] * 39 + ["rare"]}
    encoder = fit_table_encoder(pa.table({**sample, "taste": rng.normal(size=(100, 3)).tolist()}))
    columns = {
        "age": [None, 0.5, 1e30, np.inf],
        "city": ["b", "rare", "new", None],
        "taste": [None, [1, 2, 3], None, None],
    }
    restored_encoder = TableEncoder.model_validate_json(encoder.model_dump_json())
    numbers, codes = restored_encoder.encode(get_column_arrays(pa.table(columns)), 4)
    assert codes[:, 0].tolist() == [2, 0, 0, 0]
    assert numbers[0].tolist() == numbers[3].tolist() == [0, 1, 0, 0, 0]
    assert numbers[1, 0] < numbers[2, 0] < 4
    assert numbers[1, 2:].all()


@pytest.mark.parametrize("seed", range(5))
def test_as_of_lookup_finds_the_latest_row_that_is_not_in_the_future(seed):
    rng = np.random.default_rng(seed)
    versions = {(str(rng.integers(6)), datetime(2025, 1, rng.integers(2, 9))) for _ in range(15)}
    table = sort_by_version(pa.table(list(zip(*versions, strict=True)), names=["id", "valid_from"]), "id")
    queries = [(str(key), datetime(2025, 1, day)) for key in range(8) for day in range(1, 11)]
    keys, timestamps = zip(*queries, strict=True)
    rows = AsOfIndex(table, "id").find_rows(pa.array(keys), np.array(timestamps, "datetime64[us]"))
    sorted_versions = [tuple(row.values()) for row in table.to_pylist()]
    for (key, timestamp), row in zip(queries, rows, strict=True):
        expected = max((version for version in versions if version[0] == key and version[1] <= timestamp), default=None)
        assert (sorted_versions[row] if row >= 0 else None) == expected


def test_recent_events_exclude_the_current_day_other_users_and_future_conversions():
    days = [date(1970, 1, 1 + day_number) for day_number in (9, 1, 7, 8, 9, 10)]
    events = pa.table(
        {"day": days, "clicked": [True, True, None, True, False, True], "conversion_delay": [0, 0, 2, 2, None, 0]}
    )
    window = HistoryWindow(event_count=5, day_count=4, lag_days=1)
    recent_events = find_recent_events(events, np.array([0, 1, 1, 1, 1, 1]), np.array([1]), np.array([10]), window)
    assert recent_events.event_rows[0, :3].tolist() == [4, 3, 2]
    assert recent_events.attributes[0].tolist() == [[1, 0, 0], [2, 0, 1], [3, 1, 0], [0, 0, 0], [0, 0, 0]]
