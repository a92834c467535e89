"""Which earlier days a scheduled load adds to its own, since Airflow creates no runs for the days of a downtime."""

from datetime import date, timedelta

from ltv_tasks.infrastructure.airflow.run_days import MAX_LIVE_LOG_AGE
from ltv_tasks.registry.span import Span


def find_catch_up_start(span: Span | None, day: date) -> date:
    """Return the first day that the scheduled run for `day` loads.

    That is the earliest day within MAX_LIVE_LOG_AGE that is after the start of `span` but not in it, or else `day`.
    """
    if span is None:
        return day
    recent_days = (day - timedelta(age) for age in range(MAX_LIVE_LOG_AGE.days, 0, -1))
    return next((earlier for earlier in recent_days if earlier > span.first_day and earlier not in span), day)
