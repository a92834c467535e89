"""Removing the derived files and cached results that no landed file needs any more."""

from ltv_ranker.files import remove_path
from ltv_ranker.schemas import DAILY_TABLES, TABLES
from ltv_tasks.ingest.batches import BATCH_MANIFESTS_DIRECTORY, LOADED_ROWS_DIRECTORY
from ltv_tasks.ingest.parsed_files import PARSED_FILES_DIRECTORY
from ltv_tasks.ingest.rejected_rows import REJECTED_ROWS_DIRECTORY
from ltv_tasks.pipeline.reconciliation.cached_validator import get_day_suite, get_team_suite
from ltv_tasks.pipeline.reconciliation.context import IngestContext
from ltv_tasks.pipeline.reconciliation.cross_day_rows import LINKED_OUTCOMES_SUITE, SHARED_IDS_SUITE
from ltv_tasks.pipeline.reconciliation.day_validator import get_history_suite
from ltv_tasks.validation.days.profile import ProfileStore

# Each has one directory for each table, whose entries are named by a key or a fingerprint.
KEYED_DIRECTORIES = (
    BATCH_MANIFESTS_DIRECTORY,
    PARSED_FILES_DIRECTORY,
    REJECTED_ROWS_DIRECTORY,
    LOADED_ROWS_DIRECTORY,
    "profiles",
)
INGEST_SUITES = (
    *TABLES,
    SHARED_IDS_SUITE,
    LINKED_OUTCOMES_SUITE,
    *map(get_team_suite, TABLES),
    *map(get_day_suite, DAILY_TABLES),
    *map(get_history_suite, DAILY_TABLES),
)


def remove_unused_data(context: IngestContext) -> None:
    """Remove what neither the partition index nor a landed day outside the span refers to.

    Call it after `build_partition_index(context)`, which marks what the index uses.
    """
    _retain_landed_days(context)
    _remove_unused_files(context)
    context.cache.remove_unused_entries()
    context.cache.save_changes()
    for suite in INGEST_SUITES:
        for path in (context.workspace.reports_directory / "checks" / suite).glob("*"):
            if not context.validator.has_result(suite, path.stem):
                remove_path(path)


def _retain_landed_days(context: IngestContext) -> None:
    for table, files_by_day in context.loader.inventory.files_by_day.items():
        for day, files in files_by_day.items():
            # Finding a batch marks it as used.
            if batch := context.loader.batches.find_batch(table, context.loader.merger.compute_key(table, day, files)):
                context.validator.retain_result(batch)


def _remove_unused_files(context: IngestContext) -> None:
    profiles = ProfileStore(context.loader.batches)
    used_keys = set(context.loader.inventory.parse_keys)
    for batch in context.loader.batches.used_batches.values():
        used_keys |= {batch.key, batch.fingerprint, profiles.get_key(batch)}
    for directory in KEYED_DIRECTORIES:
        for path in (context.workspace.data_directory / directory).glob("*/*"):
            if path.stem not in used_keys:
                remove_path(path)
