"""The data files of the current snapshot of an Iceberg table, with their position and equality deletes."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import override

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.exceptions import ResolveError, ValidationError
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan
from pyiceberg.manifest import DataFile, DataFileContent, ManifestEntry
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask, ManifestGroupPlanner, Table

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import compute_fingerprint
from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.database import open_connection
from ltv_tasks.sources.landed_file import ImmutableFile, LandedFile
from ltv_tasks.sources.table_storage import normalize_location, translate_table_errors

# What PyIceberg raises for damaged metadata or data, and for a feature that it does not support.
ICEBERG_ERRORS = (ValueError, EOFError, NotImplementedError, ResolveError, ValidationError)


@dataclass(frozen=True, kw_only=True)
class IcebergFile(ImmutableFile):
    """The data file that `task` reads from `table`, without the rows that match the files `equality_deletes`."""

    table: Table = field(compare=False)
    task: FileScanTask = field(compare=False)
    equality_deletes: list[DataFile] = field(compare=False)

    @property
    @override
    def is_null_partition(self) -> bool:
        partition = self.task.file.partition
        return any(partition[index] is None for index in range(len(partition)))

    @override
    def get_local_path(self, scratch_directory: Path) -> Path:
        """Return a Parquet file of the live rows. Raise InvalidInputError if a file is absent or damaged."""
        with translate_table_errors(self.path, *ICEBERG_ERRORS):
            rows = self._scan_tasks([self.task], self.table.schema())
            tasks_by_key: dict[tuple[int, ...], list[FileScanTask]] = defaultdict(list)
            for delete_file in self.equality_deletes:
                tasks_by_key[tuple(delete_file.equality_ids)].append(FileScanTask(delete_file))
            for field_ids, delete_tasks in tasks_by_key.items():
                key_schema = self.table.schema().select(*map(self._get_column_name, field_ids))
                deleted_keys = self._scan_tasks(delete_tasks, key_schema)
                rows = _remove_matching_rows(rows, deleted_keys, scratch_directory)
        output_path = scratch_directory / "live.parquet"
        pq.write_table(rows, output_path, compression="none")
        return output_path

    def _scan_tasks(self, tasks: list[FileScanTask], schema: Schema) -> pa.Table:
        return ArrowScan(self.table.metadata, self.table.io, schema, AlwaysTrue()).to_table(tasks)

    def _get_column_name(self, field_id: int) -> str:
        for column in self.table.schema().columns:
            if column.field_id == field_id:
                return column.name
        raise InvalidInputError(
            f"{self.path} has equality deletes on the field {field_id}, which is nested or was dropped. "
            "Compact the table, which applies them."
        )


def list_iceberg_files(table: Table) -> list[LandedFile]:
    """Return the data files of the current snapshot of `table`. It reads the manifests, and no data."""
    if (snapshot := table.current_snapshot()) is None:
        return []
    sequence_numbers: dict[str, int] = {}
    delete_entries: list[ManifestEntry] = []

    def record_entry(entry: ManifestEntry) -> bool:
        """Return whether PyIceberg can plan `entry`. It refuses equality deletes, so they are collected here."""
        sequence_numbers[entry.data_file.file_path] = entry.sequence_number or 0
        is_equality_delete = entry.data_file.content == DataFileContent.EQUALITY_DELETES
        if is_equality_delete:
            delete_entries.append(entry)
        return not is_equality_delete

    def applies_to(delete_file: DataFile, data_file: DataFile) -> bool:
        is_global = table.specs()[delete_file.spec_id].is_unpartitioned()
        is_same_partition = (delete_file.spec_id, delete_file.partition) == (data_file.spec_id, data_file.partition)
        is_later = sequence_numbers[delete_file.file_path] > sequence_numbers[data_file.file_path]
        return is_later and (is_global or is_same_partition)

    table_version = [table.metadata.table_uuid, table.schema().model_dump_json()]
    files: list[LandedFile] = []
    for task in ManifestGroupPlanner(table.metadata, table.io).plan_files(snapshot.manifests(table.io), record_entry):
        equality_deletes = [entry.data_file for entry in delete_entries if applies_to(entry.data_file, task.file)]
        delete_paths = sorted(delete_file.file_path for delete_file in (*task.delete_files, *equality_deletes))
        change_token = compute_fingerprint(table_version, task.file.file_size_in_bytes, delete_paths)
        path = normalize_location(task.file.file_path)
        files.append(IcebergFile(path, change_token, table=table, task=task, equality_deletes=equality_deletes))
    return files


def _remove_matching_rows(rows: pa.Table, deleted_keys: pa.Table, scratch_directory: Path) -> pa.Table:
    """Return the `rows` that equal no row of `deleted_keys` in its columns. Null equals null."""
    names = map(sql.quote_identifier, deleted_keys.column_names)
    condition = " and ".join(f"stored.{name} is not distinct from deleted.{name}" for name in names)
    with open_connection(scratch_directory / "spill") as database:
        database.register("deleted", deleted_keys)
        database.register(
            "stored", rows.select(deleted_keys.column_names).append_column("_index", [np.arange(len(rows))])
        )
        live_rows = database.sql(f"select _index from stored anti join deleted on {condition} order by _index")
        return rows.take(live_rows.to_arrow_table()["_index"])
