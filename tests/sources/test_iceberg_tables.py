import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pyiceberg.catalog
import pytest
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record
from pyiceberg.utils.config import Config
from support.logs import write_settings
from support.sources import PARTITION_COLUMN, IcebergWriter, create_rows, load_rows

from ltv_ranker.errors import InvalidInputError


class DeleteManifestWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def commit_delete_file(table, rows, content, **fields):
    """Commit `rows` as a delete file of the partition 0, as Flink and Spark do. PyIceberg only rewrites data files."""
    prefix = f"{table.location()}/metadata/{uuid.uuid4()}"
    pq.write_table(rows, f"{prefix}.parquet".removeprefix("file://"))
    parent = table.current_snapshot()
    snapshot_id = table.metadata.new_snapshot_id()
    sequence_number = table.metadata.next_sequence_number()
    delete_file = DataFile.from_args(
        content=content,
        file_path=f"{prefix}.parquet",
        file_format=FileFormat.PARQUET,
        partition=Record(0),
        record_count=len(rows),
        file_size_in_bytes=1,
        **fields,
    )
    manifest_output = table.io.new_output(f"{prefix}.avro")
    with DeleteManifestWriter(table.spec(), table.schema(), manifest_output, snapshot_id, "null") as manifest:
        manifest.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=delete_file))
    list_output = table.io.new_output(f"{prefix}-list.avro")
    with write_manifest_list(2, list_output, snapshot_id, parent.snapshot_id, sequence_number, "null") as manifest_list:
        manifest_list.add_manifests([manifest.to_manifest_file(), *parent.manifests(table.io)])
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        sequence_number=sequence_number,
        manifest_list=list_output.location,
        summary=parent.summary,
    )
    reference = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot_id)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), reference))
    table.refresh()


def test_position_and_equality_deletes_apply_to_earlier_rows_of_their_partition(tmp_path):
    writer = IcebergWriter(tmp_path)
    writer.append_rows(create_rows(0, 6))  # the even users are in the partition 0
    assert len(load_rows(tmp_path)) == 6
    [task] = writer.table.scan(f"{PARTITION_COLUMN} = 0").plan_files()
    positions = pa.table({"file_path": [task.file.file_path], "pos": [1]})
    commit_delete_file(writer.table, positions, DataFileContent.POSITION_DELETES)
    assert list(load_rows(tmp_path).impression_id) == ["e0-0", "e0-1", "e0-3", "e0-4", "e0-5"]

    field_id = writer.table.schema().find_field("user_id").field_id
    key_schema = pa.schema([pa.field("user_id", pa.string(), metadata={"PARQUET:field_id": str(field_id)})])
    keys = pa.table([["u0", "u1"]], schema=key_schema)
    commit_delete_file(writer.table, keys, DataFileContent.EQUALITY_DELETES, equality_ids=[field_id])
    writer.append_rows(create_rows(1, 1))
    assert list(load_rows(tmp_path).impression_id) == ["e0-1", "e0-3", "e0-4", "e0-5", "e1-0"]


def test_a_renamed_column_and_a_rollback_take_effect(tmp_path):
    writer = IcebergWriter(tmp_path)
    assert load_rows(tmp_path).empty
    writer.append_rows(create_rows(0))
    snapshot_id = writer.table.current_snapshot().snapshot_id
    writer.append_rows(create_rows(1))
    assert len(load_rows(tmp_path)) == 8
    writer.table.manage_snapshots().rollback_to_snapshot(snapshot_id).commit()
    writer.table.update_schema().rename_column("price", "bid").commit()
    loaded = load_rows(tmp_path)
    assert list(loaded.bid) == [0.5] * 4
    assert "price" not in loaded


def test_a_recreated_table_needs_its_catalog(tmp_path, monkeypatch):
    dropped_writer = IcebergWriter(tmp_path)
    dropped_writer.append_rows(create_rows(0))
    dropped_writer.append_rows(create_rows(1))
    dropped_writer.catalog.drop_table("ads.impressions")
    IcebergWriter(tmp_path).append_rows(create_rows(2, 1))
    with pytest.raises(InvalidInputError, match="only its catalog knows"):
        load_rows(tmp_path)

    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", f"sqlite:///{tmp_path}/catalog.db")
    monkeypatch.setattr(pyiceberg.catalog, "_ENV_CONFIG", Config())  # it is read once, at import
    write_settings(tmp_path, '[tables.impressions]\niceberg_table = "lake.ads.impressions"')
    assert list(load_rows(tmp_path).impression_id) == ["e2-0"]
    write_settings(tmp_path, '[tables.impressions]\niceberg_table = "lake.ads.views"')
    with pytest.raises(InvalidInputError, match=r"lake.ads.views cannot be opened \(NoSuchTableError\)"):
        load_rows(tmp_path)
