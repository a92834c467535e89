"""The failed Airflow runs that no later success has superseded. The status shows them as problems."""

from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

from pydantic import Field

from ltv_ranker.files import compute_fingerprint, remove_path, write_text
from ltv_ranker.stored_model import StoredModel
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.partition_index import PartitionIndex

BUILD_DAG_ID = "ltv_build"
BUILDING_DAG_IDS = {BUILD_DAG_ID, "bandit_refresh", "ltv_decide", "ltv_erase"}
# These carry out one person's request, so another run of their DAG does not do their work.
REQUEST_TASK_IDS = {"decide", "erase", "roll_back"}

type DayRange = tuple[date, date]


class FailedRun(StoredModel):
    """The run `run_id` of `dag_id`, whose task `task_id` failed with `message` and has no retries left.

    Attributes:
        days: For a run of ltv_ingest, the first and the last day that it was to load.
    """

    dag_id: str = Field(alias="dag_id")
    run_id: str = Field(alias="run_id")
    task_id: str = Field(alias="task_id")
    message: str = Field(alias="message")
    failed_at: datetime = Field(alias="failed_at")
    days: DayRange | None = Field(None, alias="days")


def record_failed_run(workspace: Workspace, run: FailedRun) -> None:
    """Store `run` in `workspace`, in place of an earlier failure of the same run."""
    write_text(_get_path(workspace, run), run.model_dump_json())


def read_failed_runs(workspace: Workspace) -> list[FailedRun]:
    """Read the failed runs of `workspace`, oldest first."""
    runs = []
    for path in _get_directory(workspace).glob("*.json"):
        with suppress(FileNotFoundError):  # it was superseded after the listing
            runs.append(FailedRun.model_validate_json(path.read_bytes()))
    return sorted(runs, key=lambda run: run.failed_at)


def remove_failed_run(workspace: Workspace, run: FailedRun) -> None:
    """Delete the record of `run` from `workspace`."""
    remove_path(_get_path(workspace, run))


def record_success(
    workspace: Workspace, dag_id: str, started_at: datetime, run_id: str | None = None, days: DayRange | None = None
) -> None:
    """Delete the failed runs of `workspace` that a success of the work of `dag_id` supersedes.

    Args:
        started_at: When that work began. It supersedes no other run that failed later.
        run_id: The run that succeeded, or None for a command.
        days: For a run of ltv_ingest, the first and the last day that it loaded.
    """
    for run in read_failed_runs(workspace):
        if run.task_id in REQUEST_TASK_IDS:
            is_redone = False
        elif run.dag_id == dag_id:
            is_redone = not (days and run.days) or days[0] <= run.days[0] <= run.days[1] <= days[1]
        else:
            is_redone = dag_id in BUILDING_DAG_IDS and _is_redone_by_build(workspace, run)
        if (run.dag_id, run.run_id) == (dag_id, run_id) or (is_redone and run.failed_at < started_at):
            remove_failed_run(workspace, run)


def _is_redone_by_build(workspace: Workspace, run: FailedRun) -> bool:
    """A build loads every day of the partition index, which then reports those that are missing or blocked."""
    if not run.days:
        return run.dag_id == BUILD_DAG_ID or run.task_id == "rebuild"
    indexed_days = {day for partitions in PartitionIndex.read(workspace).days.values() for day in partitions}
    return bool(indexed_days) and (run.days == (date.min, date.max) or indexed_days.issuperset(run.days))


def _get_directory(workspace: Workspace) -> Path:
    return workspace.reports_directory / "failed_runs"


def _get_path(workspace: Workspace, run: FailedRun) -> Path:
    return _get_directory(workspace) / f"{compute_fingerprint(run.dag_id, run.run_id)}.json"
