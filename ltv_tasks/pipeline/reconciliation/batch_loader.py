"""Loading the batches of the files that are landed at one moment."""

from collections.abc import Generator
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import cached_property

from duckdb import DuckDBPyConnection

from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.database import map_concurrently
from ltv_tasks.infrastructure.progress import track_progress
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.batch_merger import BatchMerger
from ltv_tasks.ingest.batches import Batch, BatchStore
from ltv_tasks.ingest.inventory import build_inventory
from ltv_tasks.ingest.parsed_files import get_parsed_directory
from ltv_tasks.registry.span import Span, migrate_span, read_span
from ltv_tasks.sources.landed_file import SUCCESS_MARKER
from ltv_tasks.validation.days.profile import ProfileStore

# Rows dated later are not loaded yet, so that a wrong clock does not extend the span.
MAX_FUTURE_DAYS = 7


class BatchLoader:
    """Loads batches in `database` from the files that are landed in `workspace` when it is constructed.

    `requested_days` is passed to `build_inventory`.

    Attributes:
        today: The date in the workspace's time zone.
        inventory: The parsed files. Construction raises what `build_inventory` does.
    """

    def __init__(
        self, workspace: Workspace, database: DuckDBPyConnection, requested_days: tuple[date, date] | None = None
    ) -> None:
        self.workspace = workspace
        # Read before the files are listed, so that a listing from before midnight never counts as the whole day.
        self.today = datetime.now(workspace.settings.zone).date()
        self.inventory = build_inventory(workspace, database, requested_days)
        self.batches = BatchStore(workspace, database)
        self.merger = BatchMerger(self.batches, is_absent_click_false=self._has_only_true_clicks())

    @cached_property
    def span(self) -> Span | None:
        """The days that were requested for loading, or None before the first request."""
        migrate_span(self.workspace)
        return read_span(self.workspace)

    @property
    def skipped_days(self) -> list[date]:
        """The landed days within the span that were never requested, and so are not loaded."""
        return self.span.skipped_days if self.span else []

    def list_data_days(self, first_day: date | None, last_day: date | None) -> list[date]:
        """Return the days that have rows, from `first_day` to `last_day` inclusive. None means no bound."""
        first_day = first_day or date.min
        last_day = min(last_day or date.max, self.today + timedelta(MAX_FUTURE_DAYS))
        return [day for day in self.inventory.data_days if first_day <= day <= last_day]

    def load_batch(self, table: str, day: date | None, *, fills_clicks: bool = True) -> Batch:
        """Return the batch of `day` of an event table, or of all of `table` if `day` is None. It may be empty.

        Without `fills_clicks`, an absent `clicked` stays null, as in release 0.1.
        """
        files = self.inventory.files_by_day.get(table, {}).get(day) if day else self.inventory.files.get(table)
        merger = self.merger if fills_clicks else BatchMerger(self.batches)
        return merger.merge_files(table, day, files) if files else Batch(table=table, day=day, key="")

    def load_daily_batches(self, days: list[date]) -> Generator[Batch]:
        """Yield the batch of each event table for each of `days`, the cached ones first.

        Background threads compute and profile the others while the caller validates. Close the generator to stop them.
        """
        uncached_partitions = []
        for day in days:
            for table, files_by_day in self.inventory.files_by_day.items():
                files = files_by_day.get(day)
                if files and not self.batches.find_batch(table, self.merger.compute_key(table, day, files)):
                    uncached_partitions.append((table, day))
                else:
                    yield self.load_batch(table, day)
        with map_concurrently(self.batches.database, self._compute_batch, uncached_partitions) as batches:
            yield from track_progress(batches, "Loading days", len(uncached_partitions))

    def get_provisional_reason(self, table: str, day: date | None) -> str:
        """Return why more rows of `table` may still arrive for `day`, or "" if none are expected or `day` is None."""
        if day is None:
            return ""
        if day >= self.today:
            return "The day has not ended."
        if getattr(self.workspace.settings.tables, table).success_marker:
            for file in self.inventory.files_by_day[table].get(day, []):
                if file.path in self.inventory.unmarked_paths:
                    return f"There is no {SUCCESS_MARKER} marker in {file.path.rpartition('/')[0]} yet."
        return ""

    def is_provisional(self, table: str, day: date | None) -> bool:
        """Return whether more rows of `table` may still arrive for `day`."""
        return bool(self.get_provisional_reason(table, day))

    def has_column(self, table: str, column: str) -> bool:
        """Return whether any landed row of `table` has a value in `column`."""
        return any(file.value_counts.get(column) for file in self.inventory.files.get(table, []))

    def has_row_versions(self, table: str) -> bool:
        """Return whether a column or a setting says which of two rows of `table` is the later version."""
        repeated_rows = getattr(self.workspace.settings.tables, table).repeated_rows
        return repeated_rows != "auto" or self.has_column(table, "updated_at")

    def _has_only_true_clicks(self) -> bool:
        """Return whether the impressions have `clicked` only where it is true. Parquet's statistics answer that."""
        files = [file for file in self.inventory.files.get("impressions", []) if file.value_counts.get("clicked")]
        for file in files:
            directory = get_parsed_directory(self.workspace, "impressions", file.key)
            paths = [directory / name for partition in file.partitions.values() for name in partition.files]
            if self.batches.database.execute(
                f"select 1 from {sql.scan_parquet(paths)} where not clicked limit 1"
            ).fetchall():
                return False
        return bool(files)

    def _compute_batch(self, database: DuckDBPyConnection, partition: tuple[str, date]) -> Batch:
        table, day = partition
        batches = replace(self.batches, database=database)
        batch = replace(self.merger, batches=batches).merge_files(table, day, self.inventory.files_by_day[table][day])
        if batch.row_count:
            ProfileStore(batches).precompute(batch)
        return batch
