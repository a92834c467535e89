"""Listing files and lake tables in S3, against SeaweedFS."""

import os
import traceback
from dataclasses import replace

import pytest
from support.logs import write_settings
from support.sources import PARTITION_COLUMN, DeltaWriter, IcebergWriter, create_rows, load_rows

from ltv_ranker.s3 import S3Credentials
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.sources.delta_tables import DeltaSnapshot
from ltv_tasks.sources.landing import list_landed_files


def write_path(home, url):
    write_settings(home, f'[tables.impressions]\npath = "{url}"')


def test_directory_markers_do_not_block_a_load(bucket, tmp_path):
    write_path(tmp_path, f"{bucket.url}/logs")
    bucket.put_object("logs/", b"")
    assert load_rows(tmp_path).empty
    bucket.put_object("logs/context_site=7/", b"")
    bucket.put_object("logs/empty/", b"")
    bucket.put_object("logs/context_site=7/0.parquet", create_rows(0).drop(columns=PARTITION_COLUMN).to_parquet())
    assert list(load_rows(tmp_path)[PARTITION_COLUMN]) == [7] * 4


@pytest.mark.parametrize("table_format", ["Delta", "Iceberg"])
def test_a_lake_table_is_read_at_its_snapshot_with_the_workspace_credentials(
    bucket, tmp_path, monkeypatch, table_format
):
    url = f"{bucket.url}/lake/views"
    credentials = S3Credentials(*map(os.environ.get, ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")))
    credentials = replace(credentials, endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    if table_format == "Delta":
        writer = DeltaWriter(tmp_path)
    else:
        properties = {"s3.endpoint": credentials.endpoint_url, "s3.region": "us-east-1"}
        properties |= {
            "s3.access-key-id": credentials.access_key_id,
            "s3.secret-access-key": credentials.secret_access_key,
        }
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        writer = IcebergWriter(tmp_path, location=url, **properties)
    writer.append_rows(create_rows(0))
    writer.delete_rows(["e0-1"])
    for path in filter(os.path.isfile, writer.directory.rglob("*")):
        bucket.put_object(f"lake/views/{path.relative_to(writer.directory)}", path)

    for pattern in (url, f"{bucket.url}/*"):
        write_path(tmp_path, pattern)
        assert list(load_rows(tmp_path).user_id) == ["u0", "u2", "u3"]
    write_path(tmp_path, f"{url}/{'data/' if table_format == 'Iceberg' else ''}{PARTITION_COLUMN}=1")
    assert list(load_rows(tmp_path).user_id) == ["u3"]

    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert len(list_landed_files(replace(Workspace.open(tmp_path), s3_credentials=credentials), "impressions")) == 1


def test_a_refused_request_for_a_delta_log_does_not_quote_the_key(bucket):
    credentials = S3Credentials("UNKN0WN-K3Y", "secret")
    with pytest.raises(OSError, match="403 Forbidden") as error:
        DeltaSnapshot(bucket.url, credentials)
    assert credentials.access_key_id not in "".join(traceback.format_exception(error.value))
