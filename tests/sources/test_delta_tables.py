import json
import struct
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap64
from support.logs import write_settings
from support.sources import PARTITION_COLUMN, DeltaWriter, create_rows, load_rows

from ltv_ranker.errors import InvalidInputError

DELETION_VECTOR_MAGIC_NUMBER = 1681511377


def find_action(directory, name):
    """Return the latest action `name` in the log of the table in `directory`."""
    lines = [line for path in sorted(directory.glob("_delta_log/*.json")) for line in path.read_text().splitlines()]
    return [action[name] for action in map(json.loads, lines) if name in action][-1]


def commit_actions(directory, *actions):
    version = DeltaTable(directory).version() + 1
    (directory / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def write_deletion_vector(directory, row_indices):
    """Delete `row_indices` of the latest file as Spark does, which deltalake cannot: the file itself is unchanged."""
    bitmap = struct.pack("<I", DELETION_VECTOR_MAGIC_NUMBER) + BitMap64(row_indices).serialize()
    path = directory / f"deletion_vector_{len(row_indices)}.bin"
    path.write_bytes(b"\x01" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    vector = {"storageType": "p", "pathOrInlineDv": path.as_uri(), "offset": 1, "sizeInBytes": len(bitmap)}
    action = find_action(directory, "add")
    removal = {key: action.get(key) for key in ("path", "dataChange", "deletionVector")}
    vector["cardinality"] = len(row_indices)
    commit_actions(directory, {"remove": removal}, {"add": action | {"deletionVector": vector}})


def test_deletion_vectors_remove_rows_from_an_unchanged_file(tmp_path):
    writer = DeltaWriter(tmp_path / "a workspace")
    rows = create_rows(0, 6, **{PARTITION_COLUMN: "a b/%"})
    writer.append_rows(rows, configuration={"delta.enableDeletionVectors": "true"})
    for row_indices, expected_users in (([], "012345"), ([1], "02345"), ([1, 2, 5], "034")):
        if row_indices:
            write_deletion_vector(writer.directory, row_indices)
        loaded = load_rows(tmp_path / "a workspace")
        assert "".join(loaded.user_id.str[1]) == expected_users
        assert set(loaded[PARTITION_COLUMN]) == {"a b/%"}


def test_column_mapping_follows_renamed_and_dropped_columns(tmp_path):
    writer = DeltaWriter(tmp_path, '[tables.impressions]\nexpressions = { bid = "auction.bids[1].amount" }')
    rows = create_rows(0, 2, user_age=30, user_old=1, auction=[{"bids": [{"amount": 2.5}]}] * 2)
    writer.append_rows(rows, configuration={"delta.columnMapping.mode": "name"})
    assert list(load_rows(tmp_path).user_age) == [30, 30]

    metadata = find_action(writer.directory, "metaData")
    schema = json.loads(metadata["schemaString"].replace('"user_age"', '"user_years"'))
    schema["fields"] = [field for field in schema["fields"] if field["name"] != "user_old"]
    commit_actions(writer.directory, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    loaded = load_rows(tmp_path)
    assert list(loaded.filter(like="user_")) == ["user_id", "user_years"]
    assert loaded[["user_years", "bid", PARTITION_COLUMN]].to_numpy().tolist() == [[30, 2.5, 0], [30, 2.5, 1]]


def test_instants_that_spark_stores_without_a_zone_are_not_in_the_clock_zone(tmp_path):
    writer = DeltaWriter(tmp_path, '[tables.impressions]\nclock_zone = "Asia/Tokyo"')
    write_deltalake(writer.directory, pa.Table.from_pandas(create_rows(0, 1)))
    [path] = writer.directory.glob("*.parquet")
    pq.write_table(pq.read_table(path), path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert str(load_rows(tmp_path).timestamp[0]) == "2025-03-03 10:00:00"


@pytest.mark.parametrize(
    ("pattern", "expected_users"),
    [("", ["u0", "u2", "u3"]), ("impressions/**/*.parquet", ["u0", "u2", "u3"]), ("impressions/*=1", ["u3"])],
)
def test_a_path_above_or_inside_a_table_gives_only_current_rows(tmp_path, pattern, expected_users):
    writer = DeltaWriter(tmp_path, f'[tables.impressions]\npath = "landing/{pattern}"')
    writer.append_rows(create_rows(0))
    writer.delete_rows(["e0-1"])
    assert list(load_rows(tmp_path).user_id) == expected_users


def test_an_unknown_reader_feature_is_refused(tmp_path):
    writer = DeltaWriter(tmp_path)
    writer.append_rows(create_rows(0))
    features = {"readerFeatures": ["newDeletes"], "writerFeatures": ["newDeletes"]}
    commit_actions(writer.directory, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(InvalidInputError, match="newDeletes"):
        load_rows(tmp_path)


def test_an_added_column_is_null_in_the_earlier_files(tmp_path):
    writer = DeltaWriter(tmp_path, '[tables.impressions]\nexpressions = { bid = "bid_micros / 1e6" }')
    writer.append_rows(create_rows(0, 1))
    writer.append_rows(create_rows(1, 1, bid_micros=2_000_000), schema_mode="merge")
    assert list(load_rows(tmp_path).bid.fillna(-1)) == [-1, 2]


def test_a_damaged_table_is_reported_and_never_read_in_part(tmp_path):
    writer = DeltaWriter(tmp_path)
    writer.append_rows(create_rows(0))
    next(writer.directory.rglob("*.parquet")).unlink()
    with pytest.raises(InvalidInputError, match=r"\.parquet cannot be read"):
        load_rows(tmp_path)
    write_settings(tmp_path, '[tables.impressions]\npath = "landing/impressions/_delta_log"')
    with pytest.raises(InvalidInputError, match="matches no file of its current snapshot"):
        load_rows(tmp_path)
    (writer.directory / "_delta_log" / f"{1:020}.json").write_text('{"add": {"pa')
    with pytest.raises(InvalidInputError, match=r"The Delta table .* cannot be read"):
        load_rows(tmp_path)


def test_versions_are_not_ordered_by_the_random_names_of_data_files(tmp_path):
    DeltaWriter(tmp_path, 'tables.impressions.repeated_rows = "last_file"').append_rows(create_rows(0))
    with pytest.raises(InvalidInputError, match="random names"):
        load_rows(tmp_path)
