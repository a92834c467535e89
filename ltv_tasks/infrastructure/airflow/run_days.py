"""Conversions between calendar days and the runs of ltv_ingest."""

from datetime import date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from ltv_ranker.errors import InvalidInputError

ONE_DAY = timedelta(days=1)
NOON = time(12)
# A log whose newest day is older than this is historical, and no more files are expected for it.
MAX_LIVE_LOG_AGE = timedelta(days=7)


def get_run_days(dag_run: Any, zone: ZoneInfo) -> tuple[date, date]:
    """Return the first and the last day in `zone` that `dag_run` loads, or `date.min` and `date.max` for all days.

    A manual run takes them from its trigger form. Otherwise the day is the one that contains the midpoint of the data
    interval, which a daylight saving transition at midnight cannot move, or yesterday if there is no interval.

    Raises:
        InvalidInputError: If the form's `first_day` is after its `last_day`.
    """
    is_manual = dag_run.run_type not in ("scheduled", "backfill")
    if is_manual and (requested_days := get_requested_days(dag_run.conf or {})):
        return requested_days
    if dag_run.data_interval_start is None:
        day = dag_run.run_after.astimezone(zone).date() - ONE_DAY
    else:
        midpoint = (dag_run.data_interval_start.timestamp() + dag_run.data_interval_end.timestamp()) / 2
        day = datetime.fromtimestamp(midpoint, zone).date()
    return day, day


def get_requested_days(params: dict[str, Any]) -> tuple[date, date] | None:
    """Return the first and the last day that the trigger form's `params` ask for, or None if the form is empty.

    Raises:
        InvalidInputError: If a day is not a date, or `first_day` is after `last_day`.
    """
    if params.get("all_days"):
        return date.min, date.max
    try:
        days = [date.fromisoformat(params[key]) for key in ("first_day", "last_day") if params.get(key)]
    except ValueError as error:
        raise InvalidInputError(f"first_day and last_day must have the form YYYY-MM-DD: {error}") from None
    return require_ordered_days(days[0], days[-1]) if days else None


def require_ordered_days(first_day: date, last_day: date) -> tuple[date, date]:
    """Return `first_day` and `last_day`, or raise InvalidInputError if the first is after the last."""
    if first_day > last_day:
        raise InvalidInputError(f"The first day, {first_day}, is after the last, {last_day}.")
    return first_day, last_day


def compute_backfill_window(first_day: date, last_day: date, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """Return two instants between which exactly the days from `first_day` to `last_day` begin in `zone`.

    Both are at noon, which unlike midnight occurs exactly once on the day of a daylight saving transition.
    """
    return datetime.combine(first_day - ONE_DAY, NOON, zone), datetime.combine(last_day, NOON, zone)


def format_day_range(first_day: date, last_day: date) -> str:
    """Return "`first_day` to `last_day`", or one date if they are equal."""
    return str(first_day) if first_day == last_day else f"{first_day} to {last_day}"
