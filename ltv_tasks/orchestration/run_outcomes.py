"""Recording the outcomes of Airflow's runs in the workspace, where the status reads them without Airflow."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from airflow.sdk import Context

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.airflow.run_days import get_run_days
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.orchestration.fallback_settings import open_workspace_with_fallback
from ltv_tasks.registry.failed_runs import DayRange, FailedRun, record_failed_run, record_success

KILLED_TASK_MESSAGE = "The task was stopped."


def record_task_failure(context: Context) -> None:
    """Record the run of `context` as failed. Airflow calls it for a task that has no retries left."""
    if context["task"].is_teardown:
        return  # its failure does not fail the run
    workspace = open_workspace_with_fallback()
    dag_run = context["dag_run"]
    failed_run = FailedRun(
        dag_id=dag_run.dag_id,
        run_id=dag_run.run_id,
        task_id=context["ti"].task_id,
        message=str(context.get("exception") or KILLED_TASK_MESSAGE),
        failed_at=datetime.now(UTC),
        days=find_loaded_days(workspace, dag_run),
    )
    record_failed_run(workspace, failed_run)


def record_run_success(dag_run: Any) -> None:
    """Delete the failed runs that the successful `dag_run` supersedes."""
    workspace = open_workspace_with_fallback()
    started_at = dag_run.start_date or dag_run.run_after
    record_success(workspace, dag_run.dag_id, started_at, dag_run.run_id, find_loaded_days(workspace, dag_run))


def find_loaded_days(workspace: Workspace, dag_run: Any) -> DayRange | None:
    """Return the days that `dag_run` loads into `workspace`, or None if it is not a valid run of ltv_ingest."""
    if dag_run.dag_id == "ltv_ingest":
        with suppress(InvalidInputError):  # the form's days are invalid
            return get_run_days(dag_run, workspace.settings.zone)
    return None
