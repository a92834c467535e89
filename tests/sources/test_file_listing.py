from dataclasses import replace

import pytest
from support.logs import land_file, write_settings

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.s3 import S3Credentials, S3Prefix
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.sources.landing import list_landed_files


def test_files_that_exporters_write_beside_the_data_are_skipped(tmp_path):
    data_names = ["0a1b.csv", "metadata.csv", "shipping_manifest.csv"]
    query_id = "0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f"
    other_names = ["0a1b.csv.metadata", f"{query_id}-manifest.csv", "part_manifest", "0a1b.csv.sha1"]
    for name in data_names + other_names:
        land_file(tmp_path, f"impressions/{name}", b"\n\x1b\xff")
    files = list_landed_files(Workspace.open(tmp_path), "impressions")
    assert [file.path.rpartition("/")[2] for file in files] == data_names


@pytest.mark.parametrize("pattern", ["logs", "logs/*", "logs/*/*.csv"])
def test_a_key_with_repeated_slashes_matches_as_a_path_would_and_keeps_its_key(tmp_path, monkeypatch, pattern):
    # SeaweedFS normalizes such keys, unlike Amazon S3.
    objects_by_url = {"s3://team/logs": {"/a//0.csv": ("1", 0), "/a//_SUCCESS": ("2", 0), "b/1.csv": ("3", 0)}}
    monkeypatch.setattr(S3Prefix, "list_objects", lambda prefix: objects_by_url.get(prefix.url, {}))
    write_settings(tmp_path, f'[tables.impressions]\npath = "s3://team/{pattern}"')
    workspace = replace(Workspace.open(tmp_path), s3_credentials=S3Credentials("key", "secret"))
    files = list_landed_files(workspace, "impressions")
    assert [(file.key, file.has_success_marker) for file in files] == [("/a//0.csv", True), ("b/1.csv", False)]


def test_a_hudi_table_is_not_read_as_plain_files(tmp_path):
    land_file(tmp_path, "impressions/.hoodie/hoodie.properties", "hoodie.table.name=impressions")
    land_file(tmp_path, "impressions/0.parquet", b"")
    with pytest.raises(InvalidInputError, match="is a Hudi table"):
        list_landed_files(Workspace.open(tmp_path), "impressions")
