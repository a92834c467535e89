"""### Load days

Waits for a day's files, loads them, and validates that day in isolation. It triggers `ltv_build`.

**Which day.** A scheduled run loads yesterday, in the time zone of `ltv.toml`, and any day of the week before that a
downtime left unloaded. For other days, trigger a run and fill in the form, or use **Load or backfill days** on the
**LTV** page. Both take calendar days. Airflow's *Backfill* form takes two instants in the browser's time zone instead,
and creates a run for each day that begins between them.

| Symptom | Cause | Action |
|---|---|---|
| `wait_for_files` is up for reschedule | The day has not landed yet. The task occupies no worker. | None. |
| `wait_for_files` failed | The files are late, and the log has recent days. | Land them and clear the task. |
| `wait_for_files` was skipped | No files arrived, and the log has no recent days. | None. |
| `load` failed | A file or a setting is invalid. The run's note names it. | Fix it and clear the task. |
| `block` failed | The day failed validation. | Open the **Checks** tab. Land corrected files and clear the run, or run `ltv_decide`. |
"""  # noqa: E501

from datetime import date, datetime
from typing import Any

from airflow.sdk import DAG, CronDataIntervalTimetable, Param, task

from ltv_tasks.infrastructure.airflow.run_days import format_day_range, get_run_days
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.orchestration.arrival import has_landed
from ltv_tasks.orchestration.assets import LOADED_DAYS_ASSET
from ltv_tasks.orchestration.catch_up import find_catch_up_start
from ltv_tasks.orchestration.dag_arguments import DAG_DEFAULTS
from ltv_tasks.orchestration.fallback_settings import get_schedule_timezone
from ltv_tasks.orchestration.task_context import open_task_workspace, report_outcome
from ltv_tasks.registry.span import read_span

OPTIONAL_DATE: dict[str, Any] = {"default": None, "type": ["null", "string"], "format": "date"}


@task.sensor(task_id="wait_for_files", mode="reschedule", poke_interval=300)
def wait_for_files(dag_run: Any = None) -> bool:
    """Wait until the day of `dag_run` has landed, if the run is scheduled. Other runs load the files that exist."""
    with open_task_workspace() as workspace:
        if dag_run.run_type != "scheduled":
            return True
        zone = workspace.settings.zone
        day, _ = get_run_days(dag_run, zone)
        return has_landed(workspace, day, datetime.now(zone))


@task.short_circuit(task_id="load", outlets=[LOADED_DAYS_ASSET])
def load_days(dag_run: Any = None) -> list[str]:
    """Load and validate the days of `dag_run`, and return the messages of those that are blocked.

    It succeeds even if a day is blocked, so that its asset event still triggers the build.
    """
    from ltv_tasks.pipeline.ingest import ingest_days

    with open_task_workspace() as workspace:
        first_day, last_day = get_run_days(dag_run, workspace.settings.zone)
        if dag_run.run_type == "scheduled":
            first_day = find_catch_up_start(read_span(workspace), last_day)
        is_all_days = first_day == date.min
        result = ingest_days(workspace) if is_all_days else ingest_days(workspace, first_day, last_day)
        if result.days:
            report_outcome(f"Loaded {format_day_range(min(result.days), max(result.days))}.")
        elif is_all_days:
            report_outcome("Nothing has landed.")
        else:
            report_outcome(f"Nothing has landed for {format_day_range(first_day, last_day)}.")
        return list(result.block_messages)


@task(task_id="block")
def fail_run(block_messages: list[str]) -> None:
    """Fail the run with `block_messages`. The task is skipped if there are none."""
    with open_task_workspace():
        raise CheckFailedError("\n".join(block_messages))


with DAG(
    "ltv_ingest",
    description="Load and validate days of logs",
    doc_md=__doc__,
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone=get_schedule_timezone()),
    params={
        "first_day": Param(
            title="First day",
            description="A calendar day in the workspace's time zone; yesterday if empty.",
            **OPTIONAL_DATE,
        ),
        "last_day": Param(
            title="Last day", description="The last day to load, inclusive; the first if empty.", **OPTIONAL_DATE
        ),
        "all_days": Param(False, type="boolean", title="All days", description="Load every day that has landed."),
    },
    **DAG_DEFAULTS | {"max_active_runs": 8},
):
    block_messages = load_days()
    wait_for_files() >> block_messages
    fail_run(block_messages)
