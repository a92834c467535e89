"""The page of one DAG run, which Airflow shows as its Checks tab."""

from datetime import UTC, date, datetime

from ltv_tasks.infrastructure.airflow.client import DagRun
from ltv_tasks.infrastructure.airflow.run_notes import extract_outcome
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.failed_runs import FailedRun, read_failed_runs
from ltv_tasks.reports import actions, checks
from ltv_tasks.reports.page import render_template
from ltv_tasks.reports.stored_reports import Notice
from ltv_tasks.reports.viewer import Viewer


def render_run_page(
    viewer: Viewer, workspace: Workspace, run: DagRun, day_range: tuple[date, date] | None, *, is_paused: bool
) -> str:
    """Return the HTML page of the outcome and the validation results of `run` in `workspace`.

    Args:
        day_range: The first and the last day that the run loads, or None if it is not an ingest run.
        is_paused: Whether its DAG is paused.
    """
    now = datetime.now(UTC)
    results = checks.find_results_for_run(
        workspace, run.dag_id, (run.start_date or now, run.end_date or now), day_range
    )
    outcome = extract_outcome(run.note)
    if run.state == "failed":
        # Unlike the note, the record is not truncated, and also covers a crash.
        failed_run = find_failed_run(workspace, run.dag_id, run.dag_run_id)
        message = failed_run.message if failed_run else outcome or "The log of the failed task gives the cause."
        # A check that failed before the run is not repeated, but still fails the run.
        results += [result for result in checks.find_failures_in_message(workspace, message) if result not in results]
        notice = Notice("bad", "This run failed.", message, [actions.create_retry_action(run.dag_id, run.dag_run_id)])
    elif run.state == "success":
        notice = Notice("good", "This run succeeded.", outcome)
    elif is_paused:
        unpause_action = actions.create_unpause_action(run.dag_id)
        notice = Notice("warning", f"This run waits, because {run.dag_id} is paused.", outcome, [unpause_action])
    else:
        notice = Notice("warning", f"This run is {run.state}.", outcome)
    return render_template("run.html", viewer=viewer, run=run, notice=notice, results=checks.sort_results(results))


def find_failed_run(workspace: Workspace, dag_id: str, run_id: str) -> FailedRun | None:
    """Return the record in `workspace` of the run `run_id` of `dag_id`, or None if it is not a current failure."""
    return next((run for run in read_failed_runs(workspace) if (run.dag_id, run.run_id) == (dag_id, run_id)), None)
