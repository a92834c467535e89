import duckdb
import pytest

from ltv_tasks.infrastructure import database
from ltv_tasks.infrastructure.database import compute_limits, map_concurrently, open_connection

# The list is one value of 80 MB, which cannot be spilled.
UNSPILLABLE_QUERY = "select len(list(range)) from range(10_000_000)"


def fetch_row(cursor, query):
    return cursor.execute(query).fetchone()


@pytest.mark.parametrize(
    ("core_count", "usable_mb", "memory_mb", "thread_count"),
    [(1, 1500, 1200, 1), (2, 19_000, 1200, 2), (16, 100_000, 4800, 16), (64, 9000, 3000, 10), (64, 2000, 1200, 4)],
)
def test_limits_give_each_thread_its_minimum_memory(core_count, usable_mb, memory_mb, thread_count):
    assert compute_limits(core_count, usable_mb) == {"memory_limit": f"{memory_mb}MB", "threads": str(thread_count)}


def test_concurrent_queries_keep_their_order_and_use_utc(tmp_path):
    row_counts = [10**8, 1, 2, 3]
    queries = [f"select count(*), current_setting('TimeZone') from range({row_count})" for row_count in row_counts]
    with open_connection(tmp_path) as connection, map_concurrently(connection, fetch_row, queries) as results:
        assert list(results) == [(row_count, "UTC") for row_count in row_counts]


def test_an_unspillable_query_is_retried_with_more_memory_up_to_the_usable_memory(tmp_path, monkeypatch):
    def run_query():
        with open_connection(tmp_path) as connection:
            connection.execute("set memory_limit = '30MB'")
            with map_concurrently(connection, fetch_row, [UNSPILLABLE_QUERY]) as results:
                return list(results)

    assert run_query() == [(10_000_000,)]
    monkeypatch.setattr(database, "get_machine_resources", lambda: (2, 70))
    with pytest.raises(duckdb.OutOfMemoryException):
        run_query()
