"""DuckDB connections, with their memory and thread limits."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb

MIN_MEMORY_MB = 1200
MEMORY_PER_THREAD_MB = 300
CONCURRENT_CURSOR_COUNT = 2
# By default, DuckDB downloads extensions on demand.
DATABASE_CONFIG = {"autoinstall_known_extensions": "false", "preserve_insertion_order": "false"}
SESSION_SETUP_SQL = "set TimeZone = 'UTC'; set enable_progress_bar = false"


def compute_limits(core_count: int, usable_mb: int) -> dict[str, str]:
    """Return DuckDB's `memory_limit` and `threads` for a machine with `core_count` cores and `usable_mb` megabytes.

    DuckDB spills to disk above its memory limit, but each thread needs some memory that cannot be spilled.
    """
    memory_mb = max(MIN_MEMORY_MB, min(core_count * MEMORY_PER_THREAD_MB, usable_mb // 3))
    thread_count = min(core_count, memory_mb // MEMORY_PER_THREAD_MB)
    return {"memory_limit": f"{memory_mb}MB", "threads": str(thread_count)}


@cache
def get_machine_resources() -> tuple[int, int]:
    """Return the core count and the usable megabytes, from DuckDB's defaults, which respect a container's limits."""
    with duckdb.connect() as connection:
        core_count = connection.execute("select current_setting('threads')").fetchall()[0][0]
        return core_count, _get_memory_limit_mb(connection)


def open_connection(spill_directory: Path) -> duckdb.DuckDBPyConnection:
    """Connect to a new in-memory database, whose time zone is UTC and which spills into `spill_directory`."""
    limits = compute_limits(*get_machine_resources())
    connection = duckdb.connect(config={**DATABASE_CONFIG, **limits, "temp_directory": str(spill_directory)})
    return connection.execute(SESSION_SETUP_SQL)


@contextmanager
def map_concurrently[Item, Result](
    database: duckdb.DuckDBPyConnection,
    function: Callable[[duckdb.DuckDBPyConnection, Item], Result],
    items: Iterable[Item],
) -> Iterator[Iterator[Result]]:
    """Yield an iterator over `function(cursor, item)` for each of `items`, in their order.

    The calls run ahead on two cursors of `database`, so that the queries of one use the idle time of the other.
    Rows of several kilobytes can need more memory than can be spilled. Such a call is retried with twice the memory
    limit, so `function` must be idempotent.

    Raises:
        duckdb.OutOfMemoryException: From the iterator, if the doubled limit would exceed the usable memory.
    """

    def call_with_retries(item: Item) -> Result:
        with database.cursor() as control_cursor:
            while True:
                doubled_limit_mb = 2 * _get_memory_limit_mb(control_cursor)
                try:
                    with control_cursor.cursor() as cursor:
                        return function(cursor.execute(SESSION_SETUP_SQL), item)
                except duckdb.OutOfMemoryException:
                    _, usable_mb = get_machine_resources()
                    if doubled_limit_mb > usable_mb:
                        raise
                    # The other thread may have raised the limit further in the meantime.
                    new_limit_mb = max(doubled_limit_mb, _get_memory_limit_mb(control_cursor))
                    control_cursor.execute(f"set memory_limit = '{new_limit_mb}MB'")

    executor = ThreadPoolExecutor(CONCURRENT_CURSOR_COUNT)
    try:
        yield executor.map(call_with_retries, items)
    finally:
        executor.shutdown(cancel_futures=True)


def _get_memory_limit_mb(connection: duckdb.DuckDBPyConnection) -> int:
    limit_bytes = connection.execute("select parse_formatted_bytes(current_setting('memory_limit'))").fetchall()[0][0]
    return limit_bytes // 10**6
