"""Detecting that a live log has stopped: days have ended, and have not been loaded."""

from datetime import timedelta

from ltv_tasks.infrastructure.airflow.run_days import ONE_DAY, format_day_range
from ltv_tasks.reports.actions import create_load_action
from ltv_tasks.reports.status_model import Problem, WorkspaceStatus
from ltv_tasks.settings import Settings

# The time to load and build files that landed at the end of operations.wait_hours.
BUILD_ALLOWANCE = timedelta(hours=1)


def find_stopped_feed(status: WorkspaceStatus, settings: Settings) -> Problem | None:
    """Return the problem that days after the last one in `status` are overdue, if any are."""
    last_day = status.last_day
    timeout = timedelta(hours=settings.operations.wait_hours) + BUILD_ALLOWANCE
    last_due_day = (status.read_at - timeout).astimezone(settings.zone).date() - ONE_DAY
    if last_day is None or last_day >= last_due_day or not status.is_log_live:
        return None
    first_overdue_day = last_day + ONE_DAY
    return Problem(
        subject="the feed",
        state="stopped",
        reason=f"Nothing is loaded for {format_day_range(first_overdue_day, last_due_day)}, so the champions are "
        "aging. Check the export of the logs and Airflow's scheduler. Once the files have landed, load those days.",
        day=first_overdue_day,
        actions=[create_load_action(first_overdue_day, last_due_day)],
    )
