import duckdb
import numpy as np
import pandas as pd
import pytest

from ltv_tasks.value.data.heavy_users import HeavyUser, find_heavy_users


def find_among(visits):
    """Find the heavy users among `visits`, which are (user id, day, step count)."""
    frame = pd.DataFrame(visits, columns=["user_id", "day", "step_count"])
    database = duckdb.connect()
    database.register("steps", frame.loc[frame.index.repeat(frame.step_count)])
    return find_heavy_users(database, "steps")


def list_ordinary_visits(user_count):
    return [(f"u{user}", day, 2) for user in range(user_count) for day in range(3)]


def test_a_steady_crawler_does_not_hide_a_burst():
    crawler = [("crawler", day, 1000) for day in range(10)]
    assert find_among([*list_ordinary_visits(1000), *crawler, ("burst", 0, 40)]) == [
        HeavyUser("crawler", 10_000),
        HeavyUser("burst", 40),
    ]


def test_a_user_is_kept_if_the_log_is_large_enough_to_outweigh_them():
    assert find_among([*list_ordinary_visits(10_000), ("burst", 0, 40)]) == []


@pytest.mark.parametrize("seed", range(5))
def test_visits_of_geometric_length_have_no_heavy_user(seed):
    rng = np.random.default_rng(seed)
    user_count = int(rng.choice([3, 30, 3000]))
    visits = [(f"u{user}", day, rng.geometric(0.1)) for user in range(user_count) for day in range(rng.geometric(0.3))]
    assert find_among(visits) == []
