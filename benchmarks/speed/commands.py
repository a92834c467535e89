"""The other `ltv` commands, on a small simulated workspace and on a large one."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq

from benchmarks.speed.measuring import LTV_EXECUTABLE, ResultRow, measure_command
from ltv_tasks.simulation.marketplace import simulate


def measure_commands() -> Iterator[ResultRow]:
    """Yield the seconds and the peak memory of each command on each workspace."""
    for user_count in (1500, 50_000):
        with TemporaryDirectory() as directory:
            home = Path(directory)
            output_path = home / "output.parquet"
            simulate(home, users=user_count, logged_auctions=0.1)
            impression_count = sum(pq.read_metadata(path).num_rows for path in home.glob("landing/impressions/*"))
            [request] = pq.read_table(home / "requests.parquet")[:1].to_pylist()
            commands: dict[str, list[object]] = {
                "`build`": ["build"],
                "`run`, after that build": ["run"],
                "`run`, with nothing new": ["run"],
                "`status`": ["status"],
                "`export tuples`": ["export", "tuples", output_path],
                "`rank`, 2,000 auctions": ["rank", home / "requests.parquet", "--out", output_path],
                "`explain`": ["explain", request["item_id"]],
                "`erase`": ["erase", request["user_id"]],
            }
            for name, arguments in commands.items():
                usage = measure_command(LTV_EXECUTABLE, *arguments, "--home", home)
                yield ResultRow(f"{name}, {impression_count:,} impressions", usage.seconds, "s", peak_gb=usage.peak_gb)
