"""The data files of the current snapshot of a Delta table."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import override
from urllib.parse import unquote

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from ltv_ranker.files import compute_fingerprint
from ltv_ranker.s3 import S3_SCHEME, S3Credentials, resolve_credentials
from ltv_tasks.sources.landed_file import ImmutableFile, LandedFile
from ltv_tasks.sources.partition_columns import PartitionColumn
from ltv_tasks.sources.table_storage import locate_object, normalize_location, translate_table_errors

PHYSICAL_NAME_KEY = b"delta.columnMapping.physicalName"
ACTION_COLUMNS = ("path", "size_bytes", "modification_time", "partition", "deletion_vector")


class DeltaSnapshot:
    """The current version of the Delta table at the path or URL `root`.

    Raises:
        InvalidInputError: If its log is damaged, or uses a feature that deltalake cannot read.
        OSError: If a request to S3 fails.
    """

    def __init__(self, root: str, credentials: S3Credentials | None) -> None:
        self.root = root
        self.credentials = credentials
        with self._translate_errors():
            storage_options = _build_storage_options(root, credentials) if root.startswith(S3_SCHEME) else None
            self._table = DeltaTable(root, storage_options=storage_options)
            self._actions = pa.table(self._table.get_add_actions())
        metadata = self._table.metadata()
        schema = pa.schema(self._table.schema().to_arrow())
        self._table_id = metadata.id
        self._has_column_mapping = metadata.configuration.get("delta.columnMapping.mode", "none") != "none"
        self._partition_fields = [schema.field(name) for name in metadata.partition_columns]
        self._row_type = pa.struct([column for column in schema if column.name not in metadata.partition_columns])

    def list_files(self, *, has_local_clock: bool) -> list[LandedFile]:
        """Return the data files. `has_local_clock` says that times without a UTC offset are not read as UTC."""
        # Spark stores instants without a zone, and only the table's schema says that they are in UTC.
        needs_schema = self._has_column_mapping or has_local_clock
        schema_json = self._table.schema().to_json() if needs_schema else None
        partition_types = self._list_partition_types()
        files: list[LandedFile] = []
        for action in self._actions.select(
            [name for name in ACTION_COLUMNS if name in self._actions.schema.names]
        ).to_pylist():
            path = normalize_location(unquote(action["path"]))
            is_absolute = path.startswith(("/", S3_SCHEME))  # as in a shallow clone
            values = [action["partition"][name] for name in partition_types]
            partition_columns = tuple(
                PartitionColumn(name, column_type, None if value is None else str(value))
                for (name, column_type), value in zip(partition_types.items(), values, strict=True)
            )
            files.append(
                DeltaFile(
                    path=path if is_absolute else f"{self.root}/{path}",
                    change_token=compute_fingerprint(self._table_id, action, schema_json),
                    changed_at=action["modification_time"] / 1000,
                    partition_columns=partition_columns,
                    snapshot=self,
                    needs_schema=needs_schema,
                    has_deleted_rows=bool(action.get("deletion_vector")),
                )
            )
        return files

    def apply_schema(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return `batch` of a data file with the names and the types that the table's columns have now."""
        stored_type = _convert_type(self._row_type, use_physical_names=self._has_column_mapping)
        rows = batch.to_struct_array().cast(stored_type)
        return pa.RecordBatch.from_struct_array(rows.view(_convert_type(self._row_type, use_physical_names=False)))

    def get_live_row_mask(self, path: str, row_count: int) -> np.ndarray:
        """Return whether each of the `row_count` rows of the file at `path` is not in its deletion vector."""
        [mask] = (mask for url, mask in self._selection_vectors.items() if url.endswith(path.removeprefix(self.root)))
        return np.pad(mask.to_numpy(zero_copy_only=False), (0, row_count - len(mask)), constant_values=True)

    @cached_property
    def _selection_vectors(self) -> dict[str, pa.BooleanArray]:
        with self._translate_errors():
            vectors = pa.table(self._table.deletion_vectors())
        urls = vectors["filepath"].to_pylist()
        return {unquote(url): mask.values for url, mask in zip(urls, vectors["selection_vector"], strict=True)}

    def _list_partition_types(self) -> dict[str, str]:
        """Return the DuckDB type of each partition column."""
        if not self._partition_fields:
            return {}
        with duckdb.connect() as database:
            relation = database.from_arrow(pa.schema(self._partition_fields).empty_table())
            return dict(zip(relation.columns, map(str, relation.types), strict=True))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        with translate_table_errors(f"The Delta table {self.root}", DeltaError):
            try:
                yield
            except (DeltaError, OSError) as error:
                if not re.search("S3 error|Error performing|non-2xx", str(error)):
                    raise
                # The response of a failed request can quote the access key.
                status = re.search(r"\b[45]\d\d [A-Z][a-z]+( [A-Z][a-z]+)*", str(error))
                raise OSError(
                    f"The log of {self.root} cannot be read ({status[0] if status else 'no response'})."
                ) from None


@dataclass(frozen=True, kw_only=True)
class DeltaFile(ImmutableFile):
    """A data file of `snapshot`. It is parsed as it is stored, unless it `needs_schema` or `has_deleted_rows`."""

    snapshot: DeltaSnapshot = field(compare=False)
    needs_schema: bool
    has_deleted_rows: bool

    @override
    def get_local_path(self, scratch_directory: Path) -> Path:
        """Return a Parquet file of the live rows. Raise InvalidInputError if the data file is absent or damaged."""
        with translate_table_errors(self.path, pa.ArrowInvalid):
            stored_path = Path(self.path)
            if bucket_and_key := locate_object(self.path, self.snapshot.credentials):
                bucket, key = bucket_and_key
                stored_path = scratch_directory / "object.parquet"
                bucket.download_object(key, stored_path)
            if not (self.needs_schema or self.has_deleted_rows):
                return stored_path
            output_path = scratch_directory / "live.parquet"
            self._write_live_rows(stored_path, output_path)
            return output_path

    def _write_live_rows(self, stored_path: Path, output_path: Path) -> None:
        with pq.ParquetFile(stored_path, coerce_int96_timestamp_unit="us") as file:
            row_count = file.metadata.num_rows
            is_live = self.snapshot.get_live_row_mask(self.path, row_count) if self.has_deleted_rows else None
            schema = self.snapshot.apply_schema(pa.RecordBatch.from_pylist([], file.schema_arrow)).schema
            with pq.ParquetWriter(output_path, schema, compression="none") as writer:
                offset = 0
                for batch in map(self.snapshot.apply_schema, file.iter_batches()):
                    writer.write(batch if is_live is None else batch.filter(is_live[offset : offset + len(batch)]))
                    offset += len(batch)


def _convert_type(data_type: pa.DataType, *, use_physical_names: bool) -> pa.DataType:
    """Return `data_type` with all its fields nullable, under their logical names or those of the data files."""

    def convert(child_type: pa.DataType) -> pa.DataType:
        return _convert_type(child_type, use_physical_names=use_physical_names)

    if pa.types.is_struct(data_type):
        names = [
            child.metadata[PHYSICAL_NAME_KEY].decode() if use_physical_names else child.name for child in data_type
        ]
        return pa.struct(zip(names, (convert(child.type) for child in data_type), strict=True))
    if pa.types.is_map(data_type):
        return pa.map_(convert(data_type.key_type), convert(data_type.item_type))
    return pa.list_(convert(data_type.value_type)) if pa.types.is_list(data_type) else data_type


def _build_storage_options(root: str, credentials: S3Credentials | None) -> dict[str, str]:
    credentials = resolve_credentials(root, credentials)
    options = {
        "aws_region": "us-east-1",  # without a region, deltalake would query the instance metadata service
        "aws_allow_http": str((credentials.endpoint_url or "").startswith("http://")).lower(),
    }
    return options | {f"aws_{name}": value for name, value in vars(credentials).items() if value}
