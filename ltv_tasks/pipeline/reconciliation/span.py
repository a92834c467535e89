"""Extending the span, which is the range of days that the partition index covers."""

import logging
from datetime import date, timedelta

from ltv_tasks.pipeline.reconciliation.batch_loader import BatchLoader
from ltv_tasks.registry.span import Span, write_span

logger = logging.getLogger(__name__)


def compute_extended_span(loader: BatchLoader, days: list[date]) -> Span:
    """Return the span of `loader` with `days`, which must not be empty."""
    landed_days = loader.list_data_days(None, None)
    if loader.span:
        return loader.span.add_days(days, landed_days)
    # A backup of release 0.1 has artifacts and no span. They must not be replaced by a fit on the requested days alone.
    if any(loader.workspace.artifacts_directory.glob("*/*")):
        days = days + landed_days
    return Span(first_day=min(days), last_day=max(days))


def extend_span(loader: BatchLoader, days: list[date]) -> None:
    """Add `days` to the span of `loader`, store it, and log the landed days that it newly skips."""
    if not days or (span := compute_extended_span(loader, days)) == loader.span:
        return
    write_span(loader.workspace, span)
    if skipped_days := sorted(set(span.skipped_days).difference(loader.span.skipped_days if loader.span else [])):
        logger.warning(
            "%d landed days were not requested, and are not loaded. To load them: ltv build --from %s --to %s",
            len(skipped_days),
            skipped_days[0],
            skipped_days[-1],
        )
    loader.span = span


def list_span_days(loader: BatchLoader) -> list[date]:
    """Return every day from the first to the last day within the span of `loader` that has rows."""
    data_days = loader.list_data_days(loader.span.first_day, loader.span.last_day) if loader.span else []
    if not data_days:
        return []
    day_count = (data_days[-1] - data_days[0]).days + 1
    return [data_days[0] + timedelta(offset) for offset in range(day_count)]
