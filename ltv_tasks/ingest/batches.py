"""Batches: the de-duplicated union of the rows that parsed files hold for one day, or for a whole table."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from duckdb import DuckDBPyConnection
from pydantic import Field

from ltv_ranker.files import compute_fingerprint, write_atomically, write_text
from ltv_ranker.schemas import TABLES
from ltv_ranker.stored_model import StoredModel
from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.rejected_rows import (
    REJECTED_ROWS_DIRECTORY,
    build_outcome_select_list,
    get_rejected_rows_path,
    write_rejected_rows,
)
from ltv_tasks.ingest.row_identity import SLICE_COLUMN
from ltv_tasks.ingest.row_versions import SOURCE_COLUMNS

BATCH_MANIFESTS_DIRECTORY = "batches"
LOADED_ROWS_DIRECTORY = "loaded"
UNSTORED_COLUMNS = (*SOURCE_COLUMNS, SLICE_COLUMN, "updated_at")  # they are needed only to merge rows


class Batch(StoredModel):
    """One day of an event table, the whole table of items or users, or one file of candidates.

    Attributes:
        key: The fingerprint of the inputs from which it was computed.
        source_paths: The landed files that its rows come from.
        parsed_files: The landed file of each parsed Parquet file, which is relative to the workspace.
        is_snapshots: Whether each valid_from of these items or users lists the whole table.
        fingerprint: The fingerprint of its rows, or "" if it has none.
        identity: The fingerprint before ids shared with other days were resolved. Decisions refer to those rows.
        value_counts: The number of non-null values in each column, in the stored order of the columns.
        landed_row_count: The number of rows before de-duplication and rejection.
        conflict_row_count: The rejected rows that contradict another row with the same key.
        summed_row_count: The counts that were added to another row of their key, without a setting that says so.
        rejected_row_keys: The keys of the files that hold its rejected rows.
    """

    table: str = Field(alias="table")
    day: date | None = Field(alias="day")
    key: str = Field(alias="key")
    source_paths: list[str] = Field([], alias="sources")
    parsed_files: dict[Path, str] = Field({}, alias="parsed_files")
    is_snapshots: bool = Field(False, alias="snapshots")
    fingerprint: str = Field("", alias="fingerprint")
    identity: str = Field("", alias="identity")
    row_count: int = Field(0, alias="rows")
    value_counts: dict[str, int] = Field({}, alias="values")
    landed_row_count: int = Field(0, alias="landed")
    rejected_row_count: int = Field(0, alias="set_aside")
    conflict_row_count: int = Field(0, alias="conflicts")
    summed_row_count: int = Field(0, alias="summed")
    rejected_row_keys: list[str] = Field([], alias="set_aside_keys")

    @property
    def file(self) -> Path | None:
        """The Parquet file of its rows, relative to the workspace, or None if it has no rows."""
        if not self.row_count:
            return None
        return Path("data", LOADED_ROWS_DIRECTORY, self.table, f"{self.fingerprint}.parquet")

    @property
    def anonymous_row_count(self) -> int:
        """The number of impressions without a user_id."""
        return self.count_nulls("user_id") if self.table == "impressions" else 0

    def count_nulls(self, column: str) -> int:
        """Return the number of rows in which `column` is null or absent."""
        return self.row_count - self.value_counts.get(column, 0)

    def describe_merge(self) -> str:
        """Return the rows that the merge dropped, added up or ended without blocking, or "" if there are none."""
        sentences = []
        if self.conflict_row_count:
            sentences.append(
                f"{self.conflict_row_count:,} rows share their key with a different row, and nothing says which is the "
                f"later version. They are not used, and are in data/{REJECTED_ROWS_DIRECTORY}/{self.table}."
            )
        if self.summed_row_count:
            sentences.append(
                f"{self.summed_row_count:,} rows were added to another row with the same item and time in their file, "
                "as parts of one count. If they are later versions instead, give the file an updated_at column."
            )
        if self.is_snapshots and (ended_row_count := self.value_counts.get("valid_to")):
            sentences.append(
                f"The rows are read as snapshots, so an id ends on the first date that lacks it. {ended_row_count:,} "
                f"rows have an end. If the files list only changes, set snapshots = false under [tables.{self.table}]."
            )
        return " ".join(sentences)

    def add_rejected_rows(self, key: str, row_count: int) -> None:
        """Count `row_count` more rejected rows, which are stored under `key`."""
        if row_count:
            self.rejected_row_count += row_count
            self.rejected_row_keys.append(key)


@dataclass(frozen=True)
class BatchStore:
    """Reads and writes the batches that are cached in the workspace by their keys.

    Attributes:
        used_batches: By key, every batch that this store has read or computed. Cleanup keeps only their files.
    """

    workspace: Workspace
    database: DuckDBPyConnection
    used_batches: dict[str, Batch] = field(default_factory=dict)

    def get_path(self, batch: Batch) -> Path:
        """Return the absolute path of the Parquet file of `batch`, which must have rows."""
        assert batch.file
        return self.workspace.home / batch.file

    def scan_rows(self, batch: Batch) -> str:
        """Return an SQL table expression for the rows of `batch`, which must have rows."""
        return sql.scan_parquet([self.get_path(batch)])

    def sample_rows(self, batch: Batch, clauses: str = "order by timestamp desc") -> list[dict[str, str]]:
        """Return, as text, the first five rows of `batch` that the SQL `clauses` select. They end in an `order by`."""
        tie_breaker = next(iter(batch.value_counts))
        query = f"from {self.scan_rows(batch)} {clauses}, {tie_breaker} limit 5"
        rows = self.database.execute(f"select left(columns(*)::varchar, 100) from ({query})").fetchall()
        return [dict(zip(batch.value_counts, row, strict=True)) for row in rows]

    def list_rejected_row_files(self, batch: Batch) -> list[Path]:
        """Return the files that hold the rejected rows of `batch`. They may hold those of other days too."""
        return [get_rejected_rows_path(self.workspace, batch.table, key) for key in batch.rejected_row_keys]

    def scan_rejected_rows(self, batch: Batch) -> str:
        """Return an SQL table expression for the rejected rows of `batch`, and those of its files without a day."""
        condition = f"day is null or day = '{batch.day}'" if batch.day else "true"
        return f"(from {sql.scan_parquet(self.list_rejected_row_files(batch))} where {condition})"

    def find_batch(self, table: str, key: str) -> Batch | None:
        """Return the cached batch of `table` that has `key`, or None if its manifest or its rows are absent."""
        if key not in self.used_batches and (manifest_path := self._get_manifest_path(table, key)).exists():
            batch = Batch.model_validate_json(manifest_path.read_bytes())
            if not batch.row_count or self.get_path(batch).exists():
                self.used_batches[key] = batch
        return self.used_batches.get(key)

    def compute_rows_fingerprint(self, rows_sql: str, value_counts: dict[str, int]) -> str:
        """Return the fingerprint of the columns in `value_counts` of the table expression `rows_sql`."""
        columns_sql = ", ".join(map(sql.quote_identifier, value_counts))
        hash_sum = self.database.execute(f"select sum(hash(hash({columns_sql}))) from {rows_sql}").fetchall()
        return compute_fingerprint(value_counts, hash_sum)

    def reject_conflicts(self, batch: Batch, query: str, reason: str) -> None:
        """Store the rows of `query`, whose column _file names their landed file, as conflicting rows of `batch`."""
        day_sql = f"date '{batch.day}'" if batch.day else "null::date"
        # In items and users, the other columns are features, whatever their names.
        columns = {name: name for name in self.database.sql(query).columns if name in TABLES[batch.table].columns}
        row_count = write_rejected_rows(
            self.database,
            f"select _file, {day_sql}, {sql.quote_literal(reason)}, null::varchar, "
            "to_json(struct_pack(*columns(* exclude _file)))::varchar, "
            f"{build_outcome_select_list(columns, columns)} from ({query})",
            get_rejected_rows_path(self.workspace, batch.table, batch.key),
        )
        batch.add_rejected_rows(batch.key, row_count)
        batch.conflict_row_count += row_count

    def write_rows(self, batch: Batch, rows_sql: str, identical_file: Path | None = None) -> None:
        """Store `rows_sql`, without all-null columns, under a fingerprint of the rows alone, and update `batch`.

        `identical_file` is a Parquet file with the same rows, which is hard-linked if its columns are the same too.
        """
        relation = self.database.sql(f"from {rows_sql}")
        [(row_count, *value_counts)] = relation.aggregate("count(*), count(columns(*))").fetchall()
        batch.row_count = row_count
        batch.value_counts = _select_stored_columns(batch.table, dict(zip(relation.columns, value_counts, strict=True)))
        if not row_count:
            batch.fingerprint = ""
            return
        columns_sql = ", ".join(map(sql.quote_identifier, batch.value_counts))
        batch.fingerprint = self.compute_rows_fingerprint(rows_sql, batch.value_counts)
        if self.get_path(batch).exists():
            return
        with write_atomically(self.get_path(batch)) as temporary_path:
            if identical_file and self.database.sql(f"from {sql.scan_parquet([identical_file])}").columns == list(
                batch.value_counts
            ):
                temporary_path.hardlink_to(identical_file)
            else:
                self.database.execute(
                    f"copy (select {columns_sql} from {rows_sql}) "
                    f"to {sql.quote_literal(temporary_path)} ({sql.PARQUET_OPTIONS})"
                )

    def write_manifest(self, batch: Batch) -> None:
        """Cache `batch` under its key, after its rows are written."""
        write_text(self._get_manifest_path(batch.table, batch.key), batch.model_dump_json())
        self.used_batches[batch.key] = batch

    def _get_manifest_path(self, table: str, key: str) -> Path:
        return self.workspace.data_directory / BATCH_MANIFESTS_DIRECTORY / table / f"{key}.json"


def _select_stored_columns(table: str, value_counts: dict[str, int]) -> dict[str, int]:
    """Return the `value_counts` of the columns to store, in an order that does not depend on the landed files."""
    schema = TABLES[table]
    columns = {column for column, count in value_counts.items() if count and column not in UNSTORED_COLUMNS}
    if columns and table == "impressions":
        columns.add("user_id")  # even if every impression is anonymous
    column_order = [*schema.key[:1], *schema.columns, *sorted(columns - {"day"}), "day"]
    return {column: value_counts[column] for column in column_order if column in columns}
