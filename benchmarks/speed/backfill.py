"""A backfill of ltv_ingest, compared with the same backfill of empty tasks in the same Airflow."""

import shutil
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.speed.measuring import ResultRow
from ltv_tasks.infrastructure.airflow import environment
from ltv_tasks.infrastructure.airflow.client import INGEST_DAG_ID, AirflowClient
from ltv_tasks.infrastructure.airflow.server import start_airflow
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.simulation.marketplace import simulate
from ltv_tasks.simulation.world import World

DAY_COUNT = 45
EMPTY_DAG_SOURCE = """
from airflow.sdk import DAG, CronDataIntervalTimetable, task

with DAG("empty", schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC")):
    task(lambda: None, task_id="wait_for_files")() >> task(lambda: None, task_id="load")()
"""


def measure_backfill() -> Iterator[ResultRow]:
    """Yield the seconds until the backfilled days are loaded, and until they are built."""
    with tempfile.TemporaryDirectory() as directory:
        simulate(Path(directory), days=DAY_COUNT)
        workspace = Workspace.open(directory)
        dags_directory = Path(directory, "dags")
        shutil.copytree(environment.DAGS_DIRECTORY, dags_directory)
        (dags_directory / "empty.py").write_text(EMPTY_DAG_SOURCE, encoding="utf-8")
        environment.DAGS_DIRECTORY = dags_directory
        with start_airflow(workspace) as airflow:
            for dag_id in ("ltv_train", "bandit_refresh", "ltv_experiment"):  # these have benchmarks of their own
                airflow.request("PATCH", f"dags/{dag_id}", json={"is_paused": True}).raise_for_status()
            airflow.wait_for_runs(datetime.now(UTC))  # the scheduled runs start the workers
            start_time = _run_backfill(airflow, workspace, "empty")
            empty_seconds = _get_elapsed_seconds(airflow, "empty", start_time)
            start_time = _run_backfill(airflow, workspace, INGEST_DAG_ID)
            ingest_seconds = _get_elapsed_seconds(airflow, INGEST_DAG_ID, start_time)
            build_seconds = _get_elapsed_seconds(airflow, "ltv_build", start_time)
    yield ResultRow(
        f"Backfill of {DAY_COUNT} days, loaded and checked", ingest_seconds, "s", "empty tasks", empty_seconds
    )
    yield ResultRow(f"Backfill of {DAY_COUNT} days, built too", build_seconds, "s", "empty tasks", empty_seconds)


def _run_backfill(airflow: AirflowClient, workspace: Workspace, dag_id: str) -> datetime:
    """Backfill `dag_id`, wait for all runs that follow from that, and return the start time."""
    start_time = datetime.now(UTC)
    last_day = World.start + timedelta(days=DAY_COUNT - 1)
    airflow.start_backfill(World.start, last_day, workspace.settings.zone, dag=dag_id)
    if failed_runs := [run for run in airflow.wait_for_runs(start_time) if run.state == "failed"]:
        raise SystemExit(str(failed_runs[0]))
    return start_time


def _get_elapsed_seconds(airflow: AirflowClient, dag_id: str, start_time: datetime) -> float:
    """Return the seconds from `start_time` to the end of the last successful run of `dag_id`."""
    runs = airflow.get(f"dags/{dag_id}/dagRuns", state="success", order_by="-end_date", limit=1)["dag_runs"]
    return (datetime.fromisoformat(runs[0]["end_date"]) - start_time).total_seconds()
