"""The tasks that several DAGs share."""

from datetime import UTC, datetime, timedelta

from airflow.sdk import get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from ltv_tasks.orchestration.assets import ITEM_COUNTS_ASSET, TUPLES_ASSET
from ltv_tasks.orchestration.task_context import open_task_workspace

# A paused or very long backfill must not delay the build of the days that it has already loaded.
INGEST_WAIT_TIMEOUT = timedelta(minutes=45)


@task.sensor(task_id="let_loads_finish", mode="reschedule", poke_interval=5)
def wait_for_ingest_runs() -> bool:
    """Wait for the runs of ltv_ingest, so that a backfill is built once. Runs that wait for files are ignored."""
    context = get_current_context()
    if datetime.now(UTC) - context["dag_run"].start_date > INGEST_WAIT_TIMEOUT:
        return True
    task_instance = context["ti"]
    queued_count = task_instance.get_dr_count("ltv_ingest", states=["queued"])
    running_count = task_instance.get_dr_count("ltv_ingest", states=["running"])
    if queued_count:
        return False
    awaiting_files_count = task_instance.get_ti_count("ltv_ingest", states=["up_for_reschedule"])
    return running_count <= awaiting_files_count


@task(task_id="announce_tuples", outlets=[TUPLES_ASSET])
def announce_tuples(has_new_tuples: bool) -> None:
    """Emit the asset event that triggers training if `has_new_tuples`, and skip otherwise."""
    if not has_new_tuples:
        raise AirflowSkipException("The tuples are unchanged.")


@task(task_id="rebuild", outlets=[TUPLES_ASSET, ITEM_COUNTS_ASSET])
def rebuild_marts() -> None:
    """Build what an operator's action changed. Training always follows, since a blocked day may have prevented it."""
    from ltv_tasks.pipeline.build import build_marts

    with open_task_workspace() as workspace:
        build_marts(workspace)


@task(task_id="tidy")
def run_maintenance() -> None:
    """Update MLflow and the reports, and apply retention. It is a teardown, since a full disk may cause a failure."""
    from ltv_tasks.pipeline.retention import apply_retention
    from ltv_tasks.pipeline.tracking import sync_mlflow
    from ltv_tasks.reports.stored_reports import label_stored_reports

    with open_task_workspace() as workspace:
        sync_mlflow(workspace)
        apply_retention(workspace)
        label_stored_reports(workspace)
