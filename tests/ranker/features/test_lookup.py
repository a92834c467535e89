import numpy as np
import pyarrow as pa
import pytest

from ltv_ranker.features.lookup import AsOfIndex, sort_by_version
from ltv_ranker.features.pipeline import UserFeatures

START = np.datetime64("2025-03-01", "us")
DAY = np.timedelta64(1, "D")


@pytest.mark.parametrize("seed", range(5))
def test_a_row_is_valid_until_the_next_row_or_its_valid_to(seed):
    rng = np.random.default_rng(seed)
    rows = [
        {"id": key, "valid_from": START + day * DAY, "valid_to": START + (day + rng.integers(1, 5)) * DAY}
        for key in "abcdef"
        for day in rng.choice(12, rng.integers(1, 4), replace=False)
    ]
    table = sort_by_version(pa.Table.from_pylist([row | {"valid_to": None} for row in rows[:3]] + rows[3:]), "id")
    versions = table.to_pylist()
    queries = [(key, (START + day * DAY).item()) for key in "abcdefg" for day in range(-1, 17)]

    def find_row(key, time):
        started = [index for index, row in enumerate(versions) if row["id"] == key and row["valid_from"] <= time]
        return started[-1] if started and time < (versions[started[-1]]["valid_to"] or time.max) else -1

    ids, times = zip(*queries, strict=True)
    found_rows = AsOfIndex(table, "id").find_rows(pa.array(ids), np.array(times, "datetime64[us]"))
    assert found_rows.tolist() == [find_row(*query) for query in queries]


def test_valid_to_is_no_feature_and_ends_a_row_without_valid_from():
    users = UserFeatures(pa.table({"user_id": ["a"], "valid_to": [START + DAY], "plan": ["basic"]}))
    features = users.look_up(pa.array(["a", "a"]), np.array([START, START + DAY]))
    assert {name: column.to_pylist() for name, column in features.items()} == {"users.plan": ["basic", None]}
