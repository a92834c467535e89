"""Resolving the ids that occur on several days, and checking the outcomes that rejected impressions take away."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from functools import partial

from ltv_tasks.ingest.batches import Batch
from ltv_tasks.pipeline.reconciliation.context import IngestContext
from ltv_tasks.pipeline.reconciliation.partition_states import OUTCOME_TABLES, Failures
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.days.baseline import DayMeasurements
from ltv_tasks.validation.days.hash_sets import find_overlapping
from ltv_tasks.validation.days.profile import IdKey
from ltv_tasks.validation.days.rejections import RejectedRows

SHARED_IDS_SUITE = "impressions_ids"
LINKED_OUTCOMES_SUITE = "impressions_outcomes"
# The id under which a later version of a row can have another day.
VERSION_ID_COLUMNS: dict[str, IdKey] = {"impressions": "impression_id", "conversions": "conversion_id"}


def resolve_cross_day_rows(
    context: IngestContext, days: dict[str, dict[date, DayMeasurements]]
) -> dict[date, Failures]:
    """Remove superseded and conflicting rows from the batches of `days`, and return the impressions' failures."""
    loader = context.loader
    for table, id_column in VERSION_ID_COLUMNS.items():
        if loader.has_row_versions(table):
            for day, others in _find_shared_ids(context, "versions", days.get(table, {}).values(), id_column).items():
                day.batch = loader.merger.remove_superseded_rows(day.batch, others)

    impression_days = days.get("impressions", {}).values()
    shared_ids = _find_shared_ids(context, "shared", impression_days, "impression_id")
    failures: dict[date, Failures] = {}
    for day in impression_days:
        if day in shared_ids:
            day.batch = loader.merger.remove_shared_ids(day.batch, shared_ids[day])
        if day.batch.rejected_row_count and not loader.is_provisional("impressions", day.date):
            failures[day.date] = _validate_linked_outcomes(context, day.batch, days)
            if day in shared_ids:
                create_checks = partial(RejectedRows(loader.batches, day.batch).check_losses, "impression_ids_reused")
                failures[day.date] += context.validator.run_checks(
                    SHARED_IDS_SUITE, str(day.date), day.batch.key, create_checks
                )
    return failures


def _validate_linked_outcomes(
    context: IngestContext, impressions: Batch, days: dict[str, dict[date, DayMeasurements]]
) -> Failures:
    assert impressions.day
    window = [impressions.day + timedelta(age) for age in range(context.workspace.settings.attribution_days + 1)]
    outcome_batches = [
        batches
        for table in OUTCOME_TABLES
        if (
            batches := [
                days[table][day].batch
                for day in window
                if day in days.get(table, {}) and days[table][day].batch.row_count
            ]
        )
    ]
    if not outcome_batches or not impressions.row_count:
        return []

    def create_checks() -> Iterator[Check]:
        for batches in outcome_batches:
            yield from RejectedRows(context.loader.batches, impressions).check_linked_outcomes(batches)

    inputs = [impressions.key, [batch.fingerprint for batches in outcome_batches for batch in batches]]
    return context.validator.run_checks(LINKED_OUTCOMES_SUITE, str(impressions.day), inputs, create_checks)


def _find_shared_ids(
    context: IngestContext, cache_prefix: str, table_days: Iterable[DayMeasurements], id_column: IdKey
) -> dict[DayMeasurements, list[Batch]]:
    """Return, for each of `table_days` that shares a value of `id_column` with other days, the batches of those days.

    Days are compared only within the horizon and the attribution window, beyond which no step or conversion reaches.
    """
    settings = context.workspace.settings
    window_days = max(settings.horizon_days, settings.attribution_days)
    days = {
        day.date: day
        for day in table_days
        if id_column in day.batch.value_counts and not context.resolver.is_declared_lost(day.batch)
    }

    def find_overlapping_indices(day: DayMeasurements, earlier_days: list[DayMeasurements]) -> list[int]:
        earlier_hashes = [day.profiles.get_id_hashes(earlier.batch, id_column) for earlier in earlier_days]
        return find_overlapping(day.profiles.get_id_hashes(day.batch, id_column), earlier_hashes)

    other_batches: dict[DayMeasurements, list[Batch]] = defaultdict(list)
    for day in days.values():
        window = [day.date - timedelta(age) for age in range(window_days, 0, -1)]
        earlier_days = [days[earlier_date] for earlier_date in window if earlier_date in days]
        inputs = [day.batch.fingerprint, *(earlier.batch.fingerprint for earlier in earlier_days)]
        find_indices = partial(find_overlapping_indices, day, earlier_days)
        for index in context.cache.get_or_compute(f"{cache_prefix}/{id_column}/{day.date}", inputs, find_indices):
            other_batches[day].append(earlier_days[index].batch)
            other_batches[earlier_days[index]].append(day.batch)
    return other_batches
