"""When a scheduled run stops waiting for its day's files."""

from datetime import date, datetime, time

from ltv_tasks.infrastructure.airflow.run_days import MAX_LIVE_LOG_AGE, ONE_DAY
from ltv_tasks.infrastructure.errors import CheckFailedError, InsufficientDataError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.partition_index import PartitionIndex

SECONDS_PER_HOUR = 3600


def has_landed(workspace: Workspace, day: date, now: datetime) -> bool:
    """Return whether the files of `day` are in `workspace`, or False while `now` is within the timeout.

    The timeout is operations.wait_hours after the end of `day`.

    Raises:
        CheckFailedError: If the timeout has expired, and the log is live.
        InsufficientDataError: If the timeout has expired, and the log is historical.
    """
    from ltv_tasks.pipeline.ingest import is_day_landed

    if is_day_landed(workspace, day):
        return True
    wait_hours = workspace.settings.operations.wait_hours
    day_end = datetime.combine(day + ONE_DAY, time(), workspace.settings.zone)
    if now.timestamp() < day_end.timestamp() + wait_hours * SECONDS_PER_HOUR:
        return False
    message = f"{day} has not landed, {wait_hours:g} hours after it ended."
    indexed_days = (indexed_day for days in PartitionIndex.read(workspace).days.values() for indexed_day in days)
    if any(indexed_day >= day - MAX_LIVE_LOG_AGE for indexed_day in indexed_days):
        raise CheckFailedError(
            f"{message} Land its files and clear this task. If they are gone, declare the day lost or quiet with "
            "ltv_decide once a later day has landed."
        )
    raise InsufficientDataError(f"{message} No recent day is loaded either, so none is expected.")
