"""Merging parsed files into a batch: copies count once, the latest version wins, and conflicts are rejected."""

import logging
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from ltv_ranker.files import compute_fingerprint
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest.batches import Batch, BatchStore
from ltv_tasks.ingest.catalog_snapshots import read_catalog
from ltv_tasks.ingest.parsed_files import UNDATED, ParsedFile, get_parsed_directory
from ltv_tasks.ingest.row_identity import SLICE_COLUMN
from ltv_tasks.ingest.row_versions import RowVersions, scan_with_source
from ltv_tasks.ingest.split_counts import sum_all_rows, sum_split_rows

logger = logging.getLogger(__name__)

MERGER_VERSION = 2  # increment it when the same parsed files would give other rows


@dataclass(frozen=True)
class BatchMerger:
    """Computes batches, and caches them in `batches`.

    Attributes:
        is_absent_click_false: Whether an impression without a value of `clicked` was not clicked.
    """

    batches: BatchStore
    is_absent_click_false: bool = False

    def compute_key(self, table: str, day: date | None, files: list[ParsedFile]) -> str:
        """Return the key of the batch that `files` of `table` give for `day`."""
        settings = self._get_settings(table)
        rules = [MERGER_VERSION, settings.repeated_rows, settings.snapshots, self._fills_clicks(table)]
        return compute_fingerprint(day, [file.key for file in files], rules)

    def merge_files(self, table: str, day: date | None, files: list[ParsedFile]) -> Batch:
        """Return the batch of the rows that `files` of `table` have for `day`, which is None if it is not daily.

        Raises:
            InvalidInputError: If `table` is declared to be snapshots, and they have no dates.
        """
        key = self.compute_key(table, day, files)
        if cached_batch := self.batches.find_batch(table, key):
            return cached_batch
        batch = Batch(table=table, day=day, key=key, source_paths=[file.path for file in files])
        partition_key = str(day or UNDATED)
        workspace = self.batches.workspace
        for file in files:
            if not (partition := file.partitions.get(partition_key)):
                continue
            directory = get_parsed_directory(workspace, table, file.key).relative_to(workspace.home)
            batch.parsed_files |= {directory / name: file.path for name in partition.files}
            rejected_row_count = file.count_rejected_rows(partition_key)
            batch.landed_row_count += partition.row_count + rejected_row_count
            batch.add_rejected_rows(file.key, rejected_row_count)
        if batch.parsed_files:
            self._write_merged_rows(batch)
        batch.identity = batch.fingerprint
        return self._finish_batch(batch)

    def read_versions(self, *batches: Batch) -> RowVersions:
        """Return the parsed rows from which `batches`, which are of one table and have rows, were merged."""
        home = self.batches.workspace.home
        landed_paths = {home / path: landed for batch in batches for path, landed in batch.parsed_files.items()}
        return self._create_versions(batches[0].table, scan_with_source(landed_paths))

    def remove_superseded_rows(self, batch: Batch, other_batches: list[Batch]) -> Batch:
        """Return `batch` without the impressions or conversions that have a later version in `other_batches`."""
        key = compute_fingerprint("superseded", batch.key, [other.key for other in other_batches])
        if cached_batch := self.batches.find_batch(batch.table, key):
            return cached_batch
        remainder = batch.model_copy(update={"key": key}, deep=True)
        versions = self.read_versions(batch, *other_batches)
        if versions.order_terms:
            # An id that restarts each day does not make one impression a version of another.
            is_impressions = batch.table == "impressions"
            identities = ["row(impression_id, user_id, item_id)"] if is_impressions else versions.identities
            identity_sql = f"row({', '.join(identities)})"
            latest_sql = (
                f"select {identity_sql} as id from {versions.select_latest(identities)} where day = '{batch.day}'"
            )
            # The stored rows lack the columns that are null on their day.
            rows_sql = f"(from {self.batches.scan_rows(batch)} union all by name (from {versions.rows_sql} limit 0))"
            self.batches.write_rows(
                remainder,
                f"(from {rows_sql} semi join ({latest_sql}) latest on {identity_sql} is not distinct from id)",
            )
        self.batches.write_manifest(remainder)
        return remainder

    def remove_shared_ids(self, batch: Batch, other_batches: list[Batch]) -> Batch:
        """Return a copy of `batch` in which the impressions whose id also occurs in `other_batches` are rejected."""
        key = compute_fingerprint(batch.key, [other.fingerprint for other in other_batches])
        if cached_batch := self.batches.find_batch(batch.table, key):
            return cached_batch
        remainder = batch.model_copy(update={"key": key}, deep=True)
        rows_sql = self.batches.scan_rows(batch)
        other_rows_sql = sql.scan_parquet(map(self.batches.get_path, other_batches))
        is_shared = f"impression_id in (select impression_id from {other_rows_sql})"
        shared_query = (
            f"select {sql.quote_literal(', '.join(batch.source_paths))} as _file, * from {rows_sql} where {is_shared}"
        )
        self.batches.reject_conflicts(
            remainder, shared_query, "an impression of another day has the same impression_id"
        )
        self.batches.write_rows(remainder, f"(from {rows_sql} where not {is_shared})")
        return self._finish_batch(remainder)

    def _get_settings(self, table: str) -> TableSettings:
        return getattr(self.batches.workspace.settings.tables, table)

    def _fills_clicks(self, table: str) -> bool:
        return table == "impressions" and self.is_absent_click_false

    def _create_versions(self, table: str, rows_sql: str) -> RowVersions:
        return RowVersions(self.batches.database, table, rows_sql, self._get_settings(table).repeated_rows)

    def _finish_batch(self, batch: Batch) -> Batch:
        if description := batch.describe_merge():
            logger.warning("%s %s: %s", batch.table, batch.day or "table", description)
        self.batches.write_manifest(batch)
        return batch

    def _write_merged_rows(self, batch: Batch) -> None:
        database = self.batches.database
        versions = self.read_versions(batch)
        parsed_rows_sql = versions.rows_sql
        catalog = None
        if batch.table in ("items", "users"):
            snapshots = self._get_settings(batch.table).snapshots
            catalog = read_catalog(database, batch.table, parsed_rows_sql, snapshots=snapshots)
            versions = self._create_versions(batch.table, catalog.rows_sql)
        rejected_sql = self.batches.scan_rejected_rows(batch) if batch.rejected_row_count else None

        rows_sql = self._resolve_repeats(batch, versions) if versions.has_repeats() else versions.rows_sql
        if versions.has_deletions:
            rows_sql = f"(select * exclude (is_deleted) from {rows_sql} where is_deleted is not true)"
        if catalog and catalog.is_snapshots:
            batch.is_snapshots = True
            rows_sql = catalog.close_absent_rows(database, rows_sql, rejected_sql)
        if self._fills_clicks(batch.table):
            select_list = (
                "* exclude (clicked), coalesce(clicked, false)" if "clicked" in versions.columns else "*, false"
            )
            rows_sql = f"(select {select_list} as clicked from {rows_sql})"
        identical_file: Path | None = None
        if rows_sql == parsed_rows_sql and len(batch.parsed_files) == 1:
            identical_file = self.batches.workspace.home / next(iter(batch.parsed_files))
        self.batches.write_rows(batch, rows_sql, identical_file)
        if not batch.row_count and not batch.rejected_row_count:  # every order is deleted, which is a day without any
            batch.landed_row_count = 0
        database.execute("drop table if exists distinct_rows")

    def _resolve_repeats(self, batch: Batch, versions: RowVersions) -> str:
        """Reject the conflicts among the latest of `versions`, and return a table expression for the other rows."""
        columns = [sql.quote_identifier(column) for column in versions.columns if column != "updated_at"]
        rows_sql = f"(select _file, {', '.join(columns)} from {versions.select_latest()})"
        database = self.batches.database
        if versions.repeated_rows == "sum":
            rows_sql = sum_all_rows(rows_sql)
        elif batch.table == "counts":
            summed_sql = sum_split_rows(rows_sql)
            [(batch.summed_row_count,)] = database.execute(
                f"select (select count(*) from {rows_sql}) - (select count(*) from {summed_sql})"
            ).fetchall()
            rows_sql = summed_sql
        if versions.has_deletions:  # an export without the column must not conflict with one that has false
            rows_sql = f"(select * replace (nullif(is_deleted, false) as is_deleted) from {rows_sql})"
        if "valid_to" in versions.columns:  # a later export closes a row that an earlier one left open
            window_sql = f"partition by {', '.join(column for column in columns if column != '"valid_to"')}"
            valid_to_sql = f"coalesce(valid_to, max(valid_to) over ({window_sql}))"
            rows_sql = f"(select * replace ({valid_to_sql} as valid_to) from {rows_sql})"

        database.execute(
            f"create or replace temp table distinct_rows as select distinct * exclude (_file) from {rows_sql}"
        )
        key_columns = versions.key_columns
        conflicting_keys = f"select {', '.join(key_columns)} from distinct_rows group by all having count(*) > 1"
        # An optional column of the key can be null.
        has_same_key = " and ".join(f"landed.{name} is not distinct from conflicts.{name}" for name in key_columns)
        join_conflicts = f"join ({conflicting_keys}) conflicts on {has_same_key}"
        if database.execute(f"{conflicting_keys} limit 1").fetchall():
            key_names = " and ".join(column for column in key_columns if column != SLICE_COLUMN)
            reason = f"another row has the same {key_names} and different values"
            self.batches.reject_conflicts(batch, f"from {rows_sql} landed semi {join_conflicts}", reason)
        return f"(from distinct_rows landed anti {join_conflicts})"
