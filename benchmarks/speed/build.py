"""`ltv build` on generated logs: a full build compared with one bare lead() query, and an incremental build."""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import duckdb

from benchmarks.speed.measuring import LTV_EXECUTABLE, ProcessUsage, ResultRow, measure_command
from ltv_tasks.infrastructure import sql

FIRST_DAY = date(2025, 1, 1)
DAY_COUNT = 30
LONG_DAY_COUNT = 300
IMPRESSIONS_PER_VISIT = 3
MEAN_DAYS_BETWEEN_VISITS = 3
INCREMENTAL_DAILY_IMPRESSIONS = 20_000
INCREMENTAL_DAY_COUNT = 5


def generate_logs(home: Path, daily_impressions: int, day_count: int) -> None:
    """Write `day_count` days of about `daily_impressions` to `home`/landing, one time-ordered file a day and table.

    One impression in twenty converts, a day later on average.
    """
    user_count = daily_impressions * MEAN_DAYS_BETWEEN_VISITS // IMPRESSIONS_PER_VISIT
    with duckdb.connect() as connection:
        connection.execute("set enable_progress_bar = false")
        connection.execute("create table conversions (impression_id varchar, timestamp timestamp)")
        for day_index in range(day_count):
            day = FIRST_DAY + timedelta(days=day_index)
            visit_keys = (day_index, "user_index")
            connection.execute(f"""
                create or replace table impressions as
                select
                    left(md5(concat_ws('/', {day_index}, user_index, step)), 16) as impression_id,
                    'u' || user_index as user_id,
                    'i' || (20000 * {_build_uniform_sql(*visit_keys, "step", 1)} ** 3)::int as item_id,
                    timestamp '{day}' + to_seconds(86000 * {_build_uniform_sql(*visit_keys, 2)} + 40 * step)
                        as timestamp,
                    round(0.5 + 3 * {_build_uniform_sql(*visit_keys, "step", 3)}, 2) as bid,
                    0.1 * {_build_uniform_sql(*visit_keys, "step", 4)} as ecvr,
                    18 + user_index % 60 as user_age,
                    ['de', 'fr', 'it', 'pl'][1 + user_index % 4] as user_country,
                    ['home', 'search', 'item'][1 + step % 3] as context_surface
                from range({user_count}) users(user_index), range({IMPRESSIONS_PER_VISIT}) steps(step)
                where {_build_uniform_sql(*visit_keys, 0)} < 1 / {MEAN_DAYS_BETWEEN_VISITS}
                order by timestamp;

                insert into conversions
                select impression_id, timestamp - to_seconds(86400 * ln({_build_uniform_sql("impression_id", 5)}))
                from impressions
                where {_build_uniform_sql("impression_id", 6)} < ecvr""")
            for table in ("impressions", "conversions"):
                path = home / "landing" / table / f"{day}.parquet"
                path.parent.mkdir(parents=True, exist_ok=True)
                connection.execute(f"copy (from {table} where timestamp::date = '{day}') to {sql.quote_literal(path)}")


def time_lead_query(home: Path, columns: str) -> float:
    """Return the seconds to pair `columns` of each impression in `home` with the user's next, in unbounded memory."""
    with duckdb.connect() as connection:
        connection.execute("set enable_progress_bar = false")
        start_time = time.perf_counter()
        connection.execute(f"""
            create table pairs as
            select {columns}, lead(impression_id) over trajectory, lead(timestamp) over trajectory
            from {sql.scan_parquet((home / "landing" / "impressions").iterdir())}
            window trajectory as (partition by user_id order by timestamp, impression_id)""")
        return time.perf_counter() - start_time


def measure_full_build(impression_count: int, engine: str = "duckdb", round_count: int = 1) -> Iterator[ResultRow]:
    """Yield the median seconds of `round_count` builds of `impression_count` impressions on `engine`."""
    columns_by_query = {"one bare `lead()`": "impression_id"}
    if impression_count <= 10_000_000:  # more would not fit in memory
        columns_by_query["the same with every column"] = "*"
    builds = []
    seconds_by_query = defaultdict(list)
    with TemporaryDirectory() as directory:
        home = Path(directory)
        generate_logs(home, impression_count // DAY_COUNT, DAY_COUNT)
        for _ in range(round_count):
            builds.append(measure_command(LTV_EXECUTABLE, "build", "--home", home, "--engine", engine))
            shutil.rmtree(home / "data")
            shutil.rmtree(home / "reports")
            for query, columns in columns_by_query.items():
                seconds_by_query[query].append(time_lead_query(home, columns))
    stage = f"`ltv build`, {impression_count / 1e6:g}M impressions, {engine}"
    build_seconds, peak_gb = summarize_runs(builds)
    for query, query_seconds in seconds_by_query.items():
        yield ResultRow(stage, build_seconds, "s", query, median(query_seconds), peak_gb)


def measure_incremental_build() -> Iterator[ResultRow]:
    """Yield the median seconds to build one more day of a long log and of a short one. The two logs alternate."""
    builds = defaultdict(list)
    with TemporaryDirectory() as directory:
        homes = {day_count: Path(directory, str(day_count)) for day_count in (LONG_DAY_COUNT, DAY_COUNT)}
        for day_count, home in homes.items():
            generate_logs(home / "pending", INCREMENTAL_DAILY_IMPRESSIONS, day_count + INCREMENTAL_DAY_COUNT)
            _move_to_landing(home, range(day_count))
            measure_command(LTV_EXECUTABLE, "build", "--home", home)
        for offset in range(INCREMENTAL_DAY_COUNT):
            for day_count, home in homes.items():
                _move_to_landing(home, [day_count + offset])
                builds[day_count].append(measure_command(LTV_EXECUTABLE, "build", "--home", home))
    long_seconds, peak_gb = summarize_runs(builds[LONG_DAY_COUNT])
    short_seconds, _ = summarize_runs(builds[DAY_COUNT])
    yield ResultRow(
        f"One more day after {LONG_DAY_COUNT}", long_seconds, "s", f"after {DAY_COUNT}", short_seconds, peak_gb
    )


def _build_uniform_sql(*keys: object) -> str:
    """Return SQL for a uniform number in (0, 1) that depends on `keys` alone."""
    return f"((hash(concat_ws('/', {', '.join(map(str, keys))})) % 1000003 + 0.5) / 1000003)"


def _move_to_landing(home: Path, day_indices: Iterable[int]) -> None:
    pending_directory = home / "pending"
    for day_index in day_indices:
        for path in list(pending_directory.glob(f"landing/*/{FIRST_DAY + timedelta(days=day_index)}.parquet")):
            os.renames(path, home / path.relative_to(pending_directory))


def summarize_runs(runs: list[ProcessUsage]) -> tuple[float, float]:
    """Return the median seconds and the highest peak memory in GB."""
    return median(run.seconds for run in runs), max(run.peak_gb for run in runs)
