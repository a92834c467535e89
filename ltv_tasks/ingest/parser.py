"""Parsing each version of a landed file once, into typed partitions by day and a file of rejected rows."""

import glob
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from duckdb import DuckDBPyConnection

from ltv_ranker.column_names import get_match_key
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import compute_fingerprint, remove_path, write_atomically
from ltv_ranker.schemas import FeatureKind, TableSchema
from ltv_ranker.settings.sources import SourceSettings
from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.configured_columns import require_valid_expressions
from ltv_tasks.ingest.parsed_files import PARSED_MANIFEST_FILE, UNDATED, FilePartition, ParsedFile, get_parsed_directory
from ltv_tasks.ingest.read_errors import translate_read_errors
from ltv_tasks.ingest.reader import TableReader, TypedRows
from ltv_tasks.ingest.rejected_rows import build_outcome_select_list, get_rejected_rows_path, write_rejected_rows
from ltv_tasks.ingest.times import convert_to_zone
from ltv_tasks.sources.landing import LandedFile

PARSER_VERSION = 7  # increment it when the same file would be parsed differently
BATCH_SETTINGS = ("repeated_rows", "snapshots", "suites")  # they apply to rows that are already parsed
# What separates the fields of a CSV or JSON line, whatever its dialect.
FIELD_SEPARATOR_PATTERN = r'\s*[,;\t|\x01"{}]\s*|":\s*'


@dataclass(frozen=True)
class FileParser:
    """Parses the files of the table that `schema` describes, and caches the results in the workspace.

    Attributes:
        erased_hashes: By id column, the SHA-256 of the ids whose rows are omitted. No list is empty.
    """

    workspace: Workspace
    database: DuckDBPyConnection
    schema: TableSchema
    erased_hashes: dict[str, list[str]]

    def __post_init__(self) -> None:
        require_valid_expressions(self.schema.name, self._reader.settings)  # one error, and not one for each file

    def is_cached(self, file: LandedFile) -> bool:
        """Return whether `file` has already been parsed without kind overrides."""
        return (self._get_output_directory(file, {}) / PARSED_MANIFEST_FILE).exists()

    def parse_file(
        self, file: LandedFile, kind_overrides: Mapping[str, FeatureKind], *, blocking: bool = True
    ) -> ParsedFile:
        """Return the manifest of `file`, which is parsed first unless it is cached.

        Args:
            kind_overrides: The features whose kind is not to be inferred from this file.
            blocking: Whether to wait while another process holds the file's lock.

        Raises:
            InvalidInputError: If the file cannot be read, or changes while it is read.
            filelock.Timeout: If `blocking` is false and the lock is held.
        """
        output_directory = self._get_output_directory(file, kind_overrides)
        manifest_path = output_directory / PARSED_MANIFEST_FILE
        if not manifest_path.exists():
            # All files share 256 locks, so that the number of lock files is bounded.
            with self.workspace.get_lock(f"file-{output_directory.name[:2]}").acquire(blocking=blocking):
                if not manifest_path.exists():
                    self._write_parsed_file(file, kind_overrides, output_directory)
        return ParsedFile.model_validate_json(manifest_path.read_bytes())

    @cached_property
    def _reader(self) -> TableReader:
        return TableReader.from_settings(self.database, self.schema, self.workspace.settings)

    @cached_property
    def _parse_settings(self) -> list[object]:
        table_settings = self._reader.settings.model_dump(exclude={*SourceSettings.model_fields, *BATCH_SETTINGS})
        return [table_settings, self._reader.timezone, self._reader.anonymous_ids]

    def _get_output_directory(self, file: LandedFile, kind_overrides: Mapping[str, FeatureKind]) -> Path:
        key = compute_fingerprint(
            PARSER_VERSION, file.path, file.change_token, self._parse_settings, kind_overrides, self.erased_hashes
        )
        return get_parsed_directory(self.workspace, self.schema.name, key)

    def _write_parsed_file(
        self, file: LandedFile, kind_overrides: Mapping[str, FeatureKind], output_directory: Path
    ) -> None:
        remove_path(output_directory)
        parsed_file = ParsedFile(key=output_directory.name, path=file.path)
        with (
            self.workspace.create_scratch_directory() as scratch_directory,
            write_atomically(output_directory) as temporary_directory,
        ):
            temporary_directory.mkdir()
            local_path = file.get_local_path(scratch_directory)
            with translate_read_errors(file.path):
                if source := self._reader.open_file(local_path, scratch_directory, file.partition_columns):
                    self._write_rows(self._reader.type_rows(source, kind_overrides), parsed_file, temporary_directory)
                if file.has_changed():
                    raise InvalidInputError("it changed while it was read. Run again once it is complete.")
            (temporary_directory / PARSED_MANIFEST_FILE).write_text(parsed_file.model_dump_json(), encoding="utf-8")

    def _write_rows(self, rows: TypedRows, parsed_file: ParsedFile, directory: Path) -> None:
        """Write the usable `rows` to `directory` and the others to the rejected rows, and fill in `parsed_file`."""
        parsed_file.feature_kinds = rows.feature_kinds
        parsed_file.landed_columns = [get_match_key(name) for name in rows.source.column_names]
        is_erased = self._build_erasure_condition(rows)
        if self.erased_hashes and self.schema.name == "impressions":
            parsed_file.erased_impression_hashes = self._hash_ids(rows, "impression_id", is_erased)
            parsed_file.erased_request_hashes = self._hash_ids(rows, "request_id", is_erased)

        self._write_partitions(rows, is_erased, directory)
        self._count_partition_rows(directory, parsed_file)
        [(source_row_count,)] = self.database.execute(f"select count(*) from {rows.source.table_sql}").fetchall()
        if source_row_count > parsed_file.row_count or rows.source.malformed_lines:
            self._write_rejected_rows(rows, is_erased, parsed_file)

    def _build_erasure_condition(self, rows: TypedRows) -> str:
        """Register the table erased_<column> for each id column, and return SQL for whether a row has such an id."""
        conditions = ["false"]
        for column, id_hashes in self.erased_hashes.items():
            self.database.register(f"erased_{column}", pa.table({"hash": id_hashes}))
            if column in rows.columns:
                ids = [rows.columns[column]]
                if column == "user_id":  # release 0.1 erased the id 100 as 100.0 if a file wrote it so
                    ids += [f"c{rows.column_indices[column]}::varchar", f"{rows.columns[column]} || '.0'"]
                conditions += [f"sha256({id_sql}) in (from erased_{column})" for id_sql in ids]
        return f"coalesce({' or '.join(conditions)}, false)"

    def _hash_ids(self, rows: TypedRows, column: str, condition: str) -> list[str]:
        """Return the sorted SHA-256 of the ids in `column` of the `rows` that satisfy the SQL `condition`."""
        if column not in rows.columns:
            return []
        query = f"select distinct sha256({rows.columns[column]}) from {rows.table_sql} where {condition}"
        return sorted(id_hash for (id_hash,) in self.database.execute(query).fetchall() if id_hash)

    def _build_day_sql(self, rows: TypedRows) -> str:
        return f"try({convert_to_zone(rows.columns['timestamp'], self.workspace.settings.timezone)}::date)"

    def _write_partitions(self, rows: TypedRows, is_erased: str, directory: Path) -> None:
        select_list = rows.select_list
        options = sql.PARQUET_OPTIONS
        output_path = directory / "rows.parquet"
        if self.schema.is_daily:
            day_sql = self._build_day_sql(rows)
            select_list += f", {day_sql} as day"
            [(first_day, last_day)] = self.database.execute(
                f"select min({day_sql}), max({day_sql}) from {rows.table_sql}"
            ).fetchall()
            if isinstance(first_day, date) and first_day == last_day:  # partition_by doubles the cost of writing
                output_path = directory / "rows" / f"day={first_day}" / "0.parquet"
                output_path.parent.mkdir(parents=True)
            else:
                output_path = directory / "rows"
                options += ", partition_by (day), write_partition_columns true"
        self.database.execute(
            f"copy (select {select_list} from {rows.table_sql} where _reason is null and not {is_erased}) "
            f"to {sql.quote_literal(output_path)} ({options})"
        )

    def _count_partition_rows(self, directory: Path, parsed_file: ParsedFile) -> None:
        """Add the Parquet files in `directory` to `parsed_file`, with the counts that their metadata holds."""
        for path in sorted(directory.rglob("*.parquet")):
            column_statistics = self.database.execute(
                "select split_part(path_in_schema, ', list, ', 1), sum(row_group_num_rows), "
                "sum(num_values - coalesce(stats_null_count, 0)) from parquet_metadata(?) group by all",
                [glob.escape(str(path))],
            ).fetchall()
            row_count = column_statistics[0][1] if column_statistics else 0
            if not row_count:
                continue
            partition_key = path.parent.name.removeprefix("day=") if self.schema.is_daily else UNDATED
            partition = parsed_file.partitions.setdefault(partition_key, FilePartition())
            partition.files.append(str(path.relative_to(directory)))
            partition.row_count += row_count
            for column, _, value_count in column_statistics:
                parsed_file.value_counts[column] = parsed_file.value_counts.get(column, 0) + value_count

    def _write_rejected_rows(self, rows: TypedRows, is_erased: str, parsed_file: ParsedFile) -> None:
        """Write the invalid rows and the malformed lines, and count them in the partitions of `parsed_file`."""
        day_sql = "null::date"
        if self.schema.is_daily:
            is_valid_time = f"year({rows.columns['timestamp']}) between 2000 and 2099"
            day_sql = f"case when {is_valid_time} then {self._build_day_sql(rows)} end"
        raw_columns = {column: f"raw{index}" for column, index in rows.column_indices.items()}
        invalid_rows_query = (
            f"select {day_sql}, _reason, _value, {rows.landed_row_sql}, "
            f"{build_outcome_select_list(rows.columns, raw_columns)} "
            f"from {rows.table_sql} where _reason is not null and not {is_erased}"
        )
        reasons = pa.array([line.reason for line in rows.source.malformed_lines], pa.string())
        lines = pa.array([line.text for line in rows.source.malformed_lines], pa.string())
        self.database.register("malformed", pa.table({"reason": reasons, "line": lines}))
        malformed_lines_query = f"select null, reason, null, line, {build_outcome_select_list({}, {})} from malformed"
        if self.erased_hashes:  # a line that cannot be split may still contain an erased id
            fields_query = (
                f"select line, unnest(regexp_split_to_array(line, '{FIELD_SEPARATOR_PATTERN}')) as field from malformed"
            )
            has_erased_id = " or ".join(f"sha256(field) in (from erased_{column})" for column in self.erased_hashes)
            malformed_lines_query += f" where line not in (select line from ({fields_query}) where {has_erased_id})"
        path = get_rejected_rows_path(self.workspace, self.schema.name, parsed_file.key)
        write_rejected_rows(
            self.database,
            f"select {sql.quote_literal(parsed_file.path)}, * "
            f"from ({invalid_rows_query} union all {malformed_lines_query})",
            path,
        )
        day_counts = self.database.execute(f"select day, count(*) from {sql.scan_parquet([path])} group by day")
        for day, row_count in day_counts.fetchall():
            parsed_file.partitions.setdefault(str(day or UNDATED), FilePartition()).rejected_row_count = row_count
