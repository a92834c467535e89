"""Loading landed days, and reconciling the partition index with them."""

import logging
import time
from contextlib import closing
from dataclasses import dataclass
from datetime import date, timedelta

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.parallel_parsing import lock_out_parsers, parse_new_files
from ltv_tasks.ingest.parsed_files import ParsedFile
from ltv_tasks.ingest.rejected_rows import REJECTED_ROWS_DIRECTORY
from ltv_tasks.pipeline.reconciliation.cached_validator import get_day_suite
from ltv_tasks.pipeline.reconciliation.cleanup import remove_unused_data
from ltv_tasks.pipeline.reconciliation.context import IngestContext, open_ingest_context
from ltv_tasks.pipeline.reconciliation.index_builder import build_partition_index
from ltv_tasks.pipeline.reconciliation.partition_states import OUTCOME_TABLES
from ltv_tasks.pipeline.reconciliation.span import extend_span
from ltv_tasks.registry.last_error import record_last_error
from ltv_tasks.registry.partition_index import PartitionIndex
from ltv_tasks.validation.days.baseline import DAYS_PER_WEEK

logger = logging.getLogger(__name__)

MAX_PREVALIDATED_DAYS = 60
COPY_TIMEOUT_SECONDS = 600  # an unreadable file that has not changed for longer is not being copied
MIN_REGULAR_DAILY_OUTCOMES = 12  # a feed with this many per day has no empty day by chance


@dataclass(frozen=True)
class IngestResult:
    """What `ingest_days` loaded.

    Attributes:
        days: The requested days that have rows.
        block_messages: A message for each batch that failed its checks and has no decision, or else for each
            unreadable file.
        is_index_stale: Whether the partition index is out of date, so that `reconcile_partitions` has work to do.
    """

    days: list[date]
    block_messages: list[str]
    is_index_stale: bool


def is_day_landed(workspace: Workspace, day: date) -> bool:
    """Return whether to stop waiting for the files of `day` in `workspace`.

    That is also the case if a file is still unreadable after COPY_TIMEOUT_SECONDS, so that `ingest_days` reports it.
    """
    with open_ingest_context(workspace, (day, day)) as context:
        loader = context.loader
        if loader.inventory.unreadable_files:
            file, message = next(iter(loader.inventory.unreadable_files.items()))
            logger.info("%s", message)
            return time.time() - file.changed_at > COPY_TIMEOUT_SECONDS
        for table, files_by_day in loader.inventory.files_by_day.items():
            if day in files_by_day:
                if day < loader.today and loader.is_provisional(table, day):
                    return False
            elif (table, day) not in context.resolver.decisions and _are_rows_expected(table, files_by_day, day):
                return False
        return bool(loader.inventory.files_by_day)


def ingest_days(workspace: Workspace, first_day: date | None = None, last_day: date | None = None) -> IngestResult:
    """Load the days from `first_day` to `last_day` inclusive, validate each by itself, and extend the span to them.

    None means no bound. It raises what `open_ingest_context` does.
    """
    parse_new_files(workspace)
    with open_ingest_context(workspace, (first_day, last_day) if first_day and last_day else None) as context:
        inventory = context.loader.inventory
        days = context.loader.list_data_days(first_day, last_day)
        if inventory.unreadable_files:
            extend_span(context.loader, days)
            return IngestResult(days, list(inventory.unreadable_files.values()), is_index_stale=False)

        block_messages = []
        row_count = 0
        rejected_row_count = inventory.undated_row_count
        with closing(context.loader.load_daily_batches(days)) as batches:
            for batch in batches:
                row_count += batch.row_count
                rejected_row_count += batch.rejected_row_count
                resolution = context.resolver.resolve_partition(batch, context.validator.validate_batch(batch))
                if resolution.block_id:
                    block_messages.append(resolution.partition.reason)
        if days and context.cache.has_unsaved_changes:
            _prevalidate_nearby_days(context, days[0])
        extend_span(context.loader, days)

        if days:
            logger.info("Loaded %s rows of %s to %s.", f"{row_count:,}", days[0], days[-1])
        else:
            logger.info("No rows are landed%s.", " for these days" if first_day or last_day else "")
        if rejected_row_count:
            directory = workspace.data_directory / REJECTED_ROWS_DIRECTORY
            logger.info(
                "Rejected rows: %s. They are in %s, with file and reason.", f"{rejected_row_count:,}", directory
            )
        is_index_stale = context.compute_input_fingerprint() != PartitionIndex.read(workspace).input_fingerprint
        return IngestResult(days, block_messages, is_index_stale=is_index_stale)


def reconcile_partitions(workspace: Workspace) -> PartitionIndex:
    """Validate the whole span of `workspace` as it is landed now, and write and return its partition index.

    Raises:
        CheckFailedError: If a landed file is unreadable. The index is then unchanged.
    """
    with (
        workspace.get_lock("build"),
        lock_out_parsers(workspace),
        record_last_error(workspace),
        open_ingest_context(workspace) as context,
    ):
        context.loader.inventory.require_readable()
        previous_index = PartitionIndex.read(workspace)
        if _is_up_to_date(context, previous_index):
            index = previous_index.model_copy(update={"newly_blocked": []})
            if previous_index.newly_blocked:
                index.write(workspace)
            return index
        index, _ = build_partition_index(context)
        index.newly_blocked = [
            message
            for block_id, message in index.block_messages.items()
            if block_id not in previous_index.block_messages
        ]
        # The input fingerprint marks the work as done, so it is written last, and not at all if a check crashed.
        index.model_copy(update={"input_fingerprint": ""}).write(workspace)
        remove_unused_data(context)
        if not context.validator.has_crashed:
            index.write(workspace)
        return index


def _are_rows_expected(table: str, files_by_day: dict[date, list[ParsedFile]], day: date) -> bool:
    """A day may have no outcomes, so they are expected only from a regular feed that has not passed `day` yet."""
    if table not in OUTCOME_TABLES:
        return True
    week = [day - timedelta(age) for age in range(1, DAYS_PER_WEEK + 1)]
    week_row_count = sum(
        file.partitions[str(earlier)].row_count for earlier in week for file in files_by_day.get(earlier, [])
    )
    return week_row_count >= DAYS_PER_WEEK * MIN_REGULAR_DAILY_OUTCOMES and max(files_by_day) < day


def _prevalidate_nearby_days(context: IngestContext, center_day: date) -> None:
    """Validate the days around `center_day` that a backfill will request, while Great Expectations is imported.

    The import takes seconds, which each of those tasks then saves.
    """
    unvalidated_days = {
        day
        for table, files_by_day in context.loader.inventory.files_by_day.items()
        for day in files_by_day
        if not context.validator.has_result(get_day_suite(table), str(day))
        and not context.loader.is_provisional(table, day)
    }
    nearest_days = sorted(unvalidated_days, key=lambda day: (abs(day - center_day), day))[:MAX_PREVALIDATED_DAYS]
    with closing(context.loader.load_daily_batches(nearest_days)) as batches:
        for batch in batches:
            context.validator.validate_batch(batch)


def _is_up_to_date(context: IngestContext, index: PartitionIndex) -> bool:
    if index.input_fingerprint != context.compute_input_fingerprint():
        return False
    return all((context.workspace.home / file).exists() for file in index.files)
