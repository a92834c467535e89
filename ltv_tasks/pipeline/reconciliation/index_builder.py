"""Building the partition index from the batches of the whole span."""

from datetime import date
from functools import partial

from ltv_ranker.schemas import TABLES
from ltv_tasks.ingest.batches import Batch
from ltv_tasks.pipeline.reconciliation.context import IngestContext
from ltv_tasks.pipeline.reconciliation.cross_day_rows import resolve_cross_day_rows
from ltv_tasks.pipeline.reconciliation.day_validator import DayValidator
from ltv_tasks.pipeline.reconciliation.partition_states import SKIPPED_PARTITION, PartitionResolution
from ltv_tasks.pipeline.reconciliation.span import list_span_days
from ltv_tasks.registry.partition_index import PartitionIndex
from ltv_tasks.validation.days.baseline import DayMeasurements
from ltv_tasks.validation.days.batch import check_ids_match
from ltv_tasks.validation.days.profile import ProfileStore

MIN_ID_MATCH_ROWS = 30  # with fewer rows, two tables may share no id by chance

# By table, and by day, by the batch key of a file of candidates, or by None for items and users.
type Resolutions = dict[tuple[str, date | str | None], PartitionResolution]


def build_partition_index(context: IngestContext) -> tuple[PartitionIndex, Resolutions]:
    """Validate every batch in the span of `context`. Return the index, unwritten, and the resolutions behind it."""
    loader = context.loader
    index = PartitionIndex(
        input_fingerprint=context.compute_input_fingerprint(),
        feature_kinds={table: kinds for table, kinds in loader.inventory.feature_kinds.items() if kinds},
    )
    resolutions: Resolutions = {}
    span = list_span_days(loader)
    for table, day_resolutions in _resolve_days(context, sorted(set(span).difference(loader.skipped_days))).items():
        index.days[table] = dict.fromkeys(span, SKIPPED_PARTITION)
        index.days[table] |= {day: resolution.partition for day, resolution in day_resolutions.items()}
        resolutions |= {(table, day): resolution for day, resolution in day_resolutions.items()}

    reference_batches = _load_reference_impressions(context, index)
    for table in ("items", "users"):
        batch = loader.load_batch(table, None)
        if batch.landed_row_count:
            resolution = _resolve_entity_table(context, batch, reference_batches)
            resolutions[table, None] = resolution
            index.tables[table] = resolution.partition

    candidate_files = set()
    for file in loader.inventory.files.get("candidates", []):
        batch = loader.merger.merge_files("candidates", None, [file])
        # Only its rejected rows or the team's suites can make a file of candidates fail a check.
        may_fail = batch.rejected_row_count or context.validator.team_suites["candidates"]
        failures = context.validator.validate_batch(batch) if may_fail else []
        resolution = context.resolver.resolve_partition(batch, failures)
        resolutions["candidates", batch.key] = resolution
        if batch.file and resolution.partition.is_complete:
            candidate_files.add(batch.file)
    index.candidate_files = sorted(candidate_files)
    index.block_messages = {
        resolution.block_id: resolution.partition.reason for resolution in resolutions.values() if resolution.block_id
    }
    return index, resolutions


def _load_reference_impressions(context: IngestContext, index: PartitionIndex) -> list[Batch]:
    """Return the first and the last complete day of impressions that have enough rows to match ids against."""
    days = [
        day
        for day, partition in index.days.get("impressions", {}).items()
        if partition.is_complete and partition.row_count >= MIN_ID_MATCH_ROWS
    ]
    return [context.loader.load_batch("impressions", day) for day in days[:1] + days[-1:]]


def _resolve_entity_table(context: IngestContext, batch: Batch, reference_batches: list[Batch]) -> PartitionResolution:
    failures = context.validator.validate_batch(batch)
    id_column = TABLES[batch.table].key[0]
    reference_batches = [reference for reference in reference_batches if reference.value_counts[id_column]]
    if reference_batches and batch.row_count >= MIN_ID_MATCH_ROWS:
        inputs = [batch.fingerprint, *(reference.fingerprint for reference in reference_batches)]
        create_checks = partial(check_ids_match, context.loader.batches, batch, reference_batches)
        failures += context.validator.run_checks(batch.table, "ids", inputs, create_checks)
    return context.resolver.resolve_partition(batch, failures)


def _resolve_days(context: IngestContext, span: list[date]) -> dict[str, dict[date, PartitionResolution]]:
    loader = context.loader
    if not span:
        return {}
    profiles = ProfileStore(loader.batches)
    days_by_table = {
        table: {day: DayMeasurements(day, loader.load_batch(table, day), profiles) for day in span}
        for table in loader.inventory.files_by_day
    }
    failures = {
        table: {day.date: context.validator.validate_batch(day.batch) for day in days.values()}
        for table, days in days_by_table.items()
    }
    for day, cross_day_failures in resolve_cross_day_rows(context, days_by_table).items():
        failures["impressions"][day] += cross_day_failures
    validator = DayValidator(context, profiles, days_by_table)
    return {table: validator.resolve_days(table, failures[table]) for table in days_by_table}
