"""Loading and validating impressions from a Delta table, compared with the same rows in Parquet files."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.build import DAY_COUNT, generate_logs, summarize_runs
from benchmarks.speed.measuring import ROUND_COUNT, ProcessUsage, ResultRow, call_in_subprocess
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.ingest import ingest_days


def load_days(home: str) -> int:
    """Load and validate all days of the workspace `home`, and return their number."""
    result = ingest_days(Workspace.open(home))
    assert not result.block_messages, result.block_messages
    return len(result.days)


def measure_delta_load(impression_count: int, round_count: int = ROUND_COUNT) -> Iterator[ResultRow]:
    """Yield the median seconds to load `impression_count` impressions, and then one more day, from both sources."""
    loads = defaultdict(list)
    with TemporaryDirectory() as directory:
        parquet_home = Path(directory, "parquet")
        delta_home = Path(directory, "delta")
        table_directory = delta_home / "landing" / "impressions"
        generate_logs(parquet_home, impression_count // DAY_COUNT, DAY_COUNT + 1)
        shutil.rmtree(parquet_home / "landing" / "conversions")
        *day_paths, last_path = sorted(parquet_home.glob("landing/impressions/*"))
        pending_path = last_path.rename(Path(directory, last_path.name))
        for path in day_paths:
            _append_day(table_directory, path)
        for _ in range(round_count):
            for home in (delta_home, parquet_home):
                for state_directory in ("data", "records", "reports"):
                    shutil.rmtree(home / state_directory, ignore_errors=True)
                loads[home].append(_measure_load(home, DAY_COUNT))

        for path in list(table_directory.rglob("*.parquet")):
            path.unlink()  # the next load fails if it reads an earlier day
        _append_day(table_directory, pending_path.rename(last_path))
        delta_day = _measure_load(delta_home, DAY_COUNT + 1)
        parquet_day = _measure_load(parquet_home, DAY_COUNT + 1)
    delta_seconds, peak_gb = summarize_runs(loads[delta_home])
    parquet_seconds, _ = summarize_runs(loads[parquet_home])
    stage = f"Loading {impression_count / 1e6:g}M impressions from Delta"
    yield ResultRow(stage, delta_seconds, "s", "from Parquet files", parquet_seconds, peak_gb)
    yield ResultRow(
        "One more day from Delta", delta_day.seconds, "s", "from Parquet files", parquet_day.seconds, delta_day.peak_gb
    )


def _append_day(table_directory: Path, parquet_path: Path) -> None:
    # Not at the top, so that the timed process of the Parquet files does not import deltalake.
    import pyarrow.parquet as pq
    from deltalake import write_deltalake

    rows = pq.read_table(parquet_path)
    rows = rows.append_column("event_date", rows["timestamp"].cast("date32"))
    write_deltalake(table_directory, rows, mode="append", partition_by=["event_date"])


def _measure_load(home: Path, expected_day_count: int) -> ProcessUsage:
    usage = call_in_subprocess("speed.delta.load_days", home)
    assert usage.result == expected_day_count, usage.result
    return usage
