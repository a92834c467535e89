"""The process that runs dbt on DuckDB in the build's directory, and exports the marts one day at a time."""

import gc
import sys
from datetime import date
from pathlib import Path

from duckdb import DuckDBPyConnection

from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.database import map_concurrently
from ltv_tasks.transform.job import AUDIT_MODEL, BuildJob
from ltv_tasks.transform.snapshot import MART_GROUPS, MartGroup


def main(dbt_options: list[str]) -> None:
    """Parse the project with `dbt_options`, then run the BuildJob on standard input. Exit with 1 if dbt fails."""
    gc.disable()  # nearly all of dbt's objects live until exit, and scanning them takes seconds
    from dbt.cli.main import dbtRunner

    from ltv_tasks.transform.duckdb_plugin import Plugin

    result = dbtRunner().invoke(["parse", *dbt_options, "--no-write-json"])
    job = BuildJob.model_validate_json(sys.stdin.read())
    if result.success:
        result = dbtRunner(result.result).invoke([*job.command, *dbt_options])
    if not result.success:
        sys.exit(str(result.exception or ""))
    _export_marts(Plugin.connection, job)


def _export_marts(database: DuckDBPyConnection, job: BuildJob) -> None:
    _export_group(database, job, "counts")
    _export_group(database, job, "user_states")
    # Freeing these tables avoids a spill to disk.
    database.execute("drop table item_slot_counts; drop table int_user_days")
    # A table with one day's rows replaces the view `steps`, so that the views on it share one computation.
    database.execute(f"alter view steps rename to all_steps; create table steps as {_build_steps_query(job)} limit 0")
    _write_parquet(database, AUDIT_MODEL, Path(AUDIT_MODEL, "empty.parquet"))
    _export_group(database, job, "steps")


def _build_steps_query(job: BuildJob) -> str:
    return f"select * exclude ({', '.join(job.omitted_step_columns)}) from all_steps"


def _export_group(database: DuckDBPyConnection, job: BuildJob, group: MartGroup) -> None:
    marts = [mart for mart, mart_group in MART_GROUPS.items() if mart_group == group]

    def export_day(cursor: DuckDBPyConnection, day: date) -> None:
        if group == "steps":
            steps_query = f"{_build_steps_query(job)} where day = '{day}'"
            # The transaction is never committed, so no other day's export sees these rows.
            cursor.execute(f"begin; set variable day = '{day}'; insert into steps {steps_query}")
            _write_parquet(cursor, AUDIT_MODEL, Path(AUDIT_MODEL, f"{day}.parquet"))
        for mart in marts:
            path = Path(mart, f"day={day}", "0.parquet")
            row_count = _write_parquet(cursor, f"{mart} where day = '{day}'", path)
            if not row_count:
                path.unlink()

    with map_concurrently(database, export_day, job.days[group]) as exports:
        list(exports)


def _write_parquet(database: DuckDBPyConnection, from_clause: str, path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    ((row_count,),) = database.execute(f"copy (from {from_clause}) to '{path}' ({sql.PARQUET_OPTIONS})").fetchall()
    return row_count


if __name__ == "__main__":
    main(sys.argv[1:])
    gc.freeze()  # Python would otherwise scan all objects at exit
