"""Landing directories and artifacts on a real S3-compatible server."""

import gzip
import json
import os
import shutil
import tempfile
import threading
import traceback
from collections import Counter
from datetime import UTC, datetime

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal
from support.artifacts import publish_empty_artifact
from support.logs import (
    create_small_day,
    get_date,
    get_day_states,
    land_file,
    load_days,
    read_loaded_rows,
    write_settings,
)
from support.released import extract_format_1

from ltv_ranker.artifacts.artifact import rewrite_file
from ltv_ranker.artifacts.value_format import USER_STATES_FILE
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.s3 import ObjectChangedError, S3Prefix
from ltv_ranker.server.service import RankingService
from ltv_ranker.server.watcher import WorkspaceWatcher
from ltv_ranker.user_hashes import hash_user_id
from ltv_tasks import Ranker
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.orchestration.credentials import open_workspace
from ltv_tasks.pipeline.erase import erase_users
from ltv_tasks.pipeline.erasure.findings import ErasureFindings
from ltv_tasks.pipeline.erasure.versions import erase_from_versions
from ltv_tasks.pipeline.retention import apply_retention
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.sources.landing import list_landed_files

pytestmark = pytest.mark.xdist_group("s3")


def create_s3_workspace(home, bucket, settings=""):
    home.mkdir(exist_ok=True)
    write_settings(home, f'{settings}\n[storage]\nartifacts = "{bucket.url}"\n')
    return Workspace.open(home)


def upload_directory(directory, bucket):
    for path in directory.rglob("*"):
        if path.is_file():
            bucket.put_object(str(path.relative_to(directory)), path)


def test_files_in_a_bucket_load_like_files_on_disk_through_corrections(bucket, tmp_path):
    local_home = tmp_path / "disk"
    remote_home = tmp_path / "remote"
    remote_home.mkdir()
    write_settings(remote_home, f'[tables.impressions]\npath = "{bucket.url}/logs"\n')
    files = {
        "day=0/part 1.parquet": create_small_day(0).to_parquet(),
        "it's [1] 100%.csv.gz": gzip.compress(create_small_day(1).to_csv(index=False, sep=";").encode()),
        "_temporary/3.csv": create_small_day(3).to_csv(index=False),
        "README.md": "Our logs",
    }
    bucket.put_object("logs-old/4.parquet", create_small_day(4).to_parquet())
    for change, expected_row_count in ((files, 8), ({"day=0/part 1.parquet": create_small_day(0, 6).to_parquet()}, 10)):
        for name, content in change.items():
            bucket.put_object(f"logs/{name}", land_file(local_home, f"impressions/{name}", content))
        loaded = read_loaded_rows(remote_home, load_days(remote_home))
        assert_frame_equal(loaded, read_loaded_rows(local_home, load_days(local_home)))
        assert len(loaded) == expected_row_count
    bucket.delete_object("logs/day=0/part 1.parquet")
    assert list(load_days(remote_home).days["impressions"]) == [get_date(1)]


def test_a_path_matches_objects_prefixes_and_patterns_and_respects_markers(bucket, tmp_path):
    for name in ("a/0.parquet", "a/0.csv", "b/1.parquet"):
        bucket.put_object(name, create_small_day(int(name[2])).to_parquet())

    def list_matching_keys(path):
        write_settings(tmp_path, f'[tables.impressions]\npath = "{bucket.url}/{path}"\nsuccess_marker = true\n')
        files = list_landed_files(Workspace.open(tmp_path), "impressions")
        return [file.path.removeprefix(f"{bucket.url}/") for file in files]

    assert list_matching_keys("a/0.csv") == ["a/0.csv"]
    assert list_matching_keys("a/") == list_matching_keys("a*") == ["a/0.csv", "a/0.parquet"]
    with pytest.raises(InvalidInputError, match="There is nothing at"):
        list_matching_keys("c")
    assert list_matching_keys("*/*.parquet") == ["a/0.parquet", "b/1.parquet"]
    bucket.put_object("a/_SUCCESS", b"")
    assert get_day_states(load_days(tmp_path)) == ["complete", "provisional"]


def test_a_listing_omits_directory_markers_but_no_empty_file(bucket):
    for key in ("empty/", "logs/", "logs_$folder$", "logs/_SUCCESS"):
        bucket.put_object(key, b"")
    assert list(bucket.list_objects()) == ["logs/_SUCCESS"]
    assert S3Prefix(f"{bucket.url}/empty").has_directory_marker()
    assert not S3Prefix(f"{bucket.url}/absent").has_directory_marker()


def test_a_server_reuses_its_client_and_keeps_its_champions_when_the_bucket_answers_404(bucket, tmp_path, monkeypatch):
    upload_directory(extract_format_1(tmp_path) / "workspace" / "artifacts", bucket)
    watcher = WorkspaceWatcher(create_s3_workspace(tmp_path / "ranker", bucket))
    versions = watcher.state.versions
    assert all(versions.values())
    monkeypatch.setattr(boto3, "Session", None)
    for kind in versions:
        bucket.delete_object(f"{kind}/standing.json")
    for url, expected_problem in ((bucket.url, "stays in use"), ("s3://absent/ltv", "NoSuchBucket")):
        write_settings(watcher.workspace.home, f'storage.artifacts = "{url}"')
        watcher.poll()
        watcher.poll()
        assert watcher.state.versions == versions
        assert all(expected_problem in watcher.state.problems[kind] for kind in versions)


def test_an_erasure_evicts_the_outdated_versions_that_a_remote_server_has_cached(bucket, tmp_path):
    workspace = create_s3_workspace(tmp_path / "pipeline", bucket)
    service = RankingService(create_s3_workspace(tmp_path / "ranker", bucket), None)
    remote_registry = ArtifactRegistry(service.watcher.workspace, "value")
    for _ in range(3):
        remote_registry.open_version(publish_empty_artifact(workspace))
    store = ArtifactRegistry(workspace, "value").store
    store.remove_version("v000001")
    with rewrite_file(store.directory / "v000002", "weights") as path:
        path.write_text("without the user")
    store.upload_version("v000002")
    store.write_erased_hashes(["0123"])
    service.apply_erasures()
    assert [path.name for path in remote_registry.directory.iterdir()] == ["v000003"]


def test_a_reader_of_the_same_cache_does_not_undo_an_erasure(bucket, tmp_path, monkeypatch):
    registry = ArtifactRegistry(create_s3_workspace(tmp_path, bucket), "value")
    version = registry.publish_version(
        lambda directory: pq.write_table(pa.table({"user_id": ["ann", "bob"]}), directory / USER_STATES_FILE),
        data_through=datetime.now(UTC),
        inputs="",
        settings={},
        summary={},
    ).version
    reader = threading.Thread(target=ArtifactRegistry(registry.workspace, "value").open_version, args=[version])
    upload_version = registry.store.upload_version

    def upload_after_a_read(version):
        reader.start()
        reader.join(timeout=1)
        upload_version(version)

    monkeypatch.setattr(registry.store, "upload_version", upload_after_a_read)
    erase_from_versions(registry, {hash_user_id("ann")}, ErasureFindings())
    reader.join()
    content, _ = bucket.read_object(f"value/{version}/{USER_STATES_FILE}")
    assert pq.read_table(pa.BufferReader(content))["user_id"].to_pylist() == ["bob"]


@pytest.mark.slow  # SeaweedFS takes long to allocate the volumes of a second bucket
def test_a_versioned_bucket_keeps_no_rewritten_or_removed_file(bucket, tmp_path):
    client = boto3.client("s3", region_name="us-east-1")
    client.create_bucket(Bucket="versioned")
    client.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    workspace = create_s3_workspace(tmp_path, S3Prefix("s3://versioned/ltv"))
    for _ in range(2):
        publish_empty_artifact(workspace)
    store = ArtifactRegistry(workspace, "value").store
    store.remove_version("v000001")
    with rewrite_file(store.directory / "v000002", "weights") as path:
        path.write_text("without the user")
    store.upload_version("v000002")
    store.remove_old_object_versions()
    keys = Counter(entry["Key"] for entry in client.list_object_versions(Bucket="versioned")["Versions"])
    assert keys == {f"ltv/value/{key}": 1 for key in ("v000002/manifest.json", "v000002/weights")} | {
        "ltv/value/standing.json": 2
    }
    assert (store.open_version("v000002").directory / "weights").read_text() == "without the user"


def test_another_machine_sees_promotions_rollbacks_and_retention(bucket, tmp_path):
    writer_workspace = create_s3_workspace(tmp_path / "here", bucket, "operations.keep_versions = 2")
    reader_registry = ArtifactRegistry(create_s3_workspace(tmp_path / "there", bucket), "value")
    for _ in range(4):
        assert publish_empty_artifact(writer_workspace) == reader_registry.open_champion().version
    ArtifactRegistry(writer_workspace, "value").roll_back(None, "ann", "A test")
    assert (reader_registry.open_champion().directory / "weights").read_text() == "1"
    assert reader_registry.open_champion().version == "v000003"
    apply_retention(writer_workspace)
    assert {key.partition("/")[2][:7] for key in bucket.list_objects()} == {"v000002", "v000003", "v000004", "standin"}
    assert not writer_workspace.artifacts_directory.exists()

    bucket.put_object("value/v000003/weights", b"2")
    with pytest.raises(InvalidInputError, match="v000003 is damaged: weights"):
        ArtifactRegistry(create_s3_workspace(tmp_path / "new", bucket), "value").open_champion()


def test_an_interrupted_upload_or_a_stale_write_does_not_change_the_champion(bucket, tmp_path, monkeypatch):
    workspace = create_s3_workspace(tmp_path, bucket)
    registry = ArtifactRegistry(workspace, "value")
    first = publish_empty_artifact(workspace)
    put_object = S3Prefix.put_object

    def fail_on_manifest(prefix, key, content):
        if "manifest" in key:
            raise InterruptedError
        put_object(prefix, key, content)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(S3Prefix, "put_object", fail_on_manifest)
        publish_empty_artifact(workspace)
    assert registry.list_versions() == [first] == [registry.open_champion().version]

    stale_state = registry.read_state()
    second = publish_empty_artifact(workspace)
    for etag in (stale_state.etag, None):
        with pytest.raises(ObjectChangedError):
            registry.store.write_state(stale_state.model_dump_json(), etag)
    assert registry.open_champion().version == second


def test_a_moved_registry_ranks_on_another_host_whose_cache_drops_an_erased_user(
    bucket, home_copy, tmp_path, monkeypatch
):
    requests = pq.read_table(home_copy / "requests.parquet")[:50]
    settings = (home_copy / "ltv.toml").read_text()
    expected = Ranker.load(home_copy, seed=0).rank(requests)
    workspace = create_s3_workspace(home_copy, bucket, settings)
    with pytest.raises(InvalidInputError, match="Move what it holds"):
        Ranker.load(home_copy)
    upload_directory(workspace.artifacts_directory, bucket)
    shutil.rmtree(workspace.artifacts_directory)

    serving_workspace = create_s3_workspace(tmp_path / "ranker", bucket)
    watcher = WorkspaceWatcher(serving_workspace)
    assert Ranker.load(serving_workspace.home, seed=0).rank(requests) == expected

    def read_cached_user_ids():
        [cached] = serving_workspace.data_directory.rglob(USER_STATES_FILE)
        return pq.read_table(cached)["user_id"].to_pylist()

    user_id = read_cached_user_ids()[0]
    erase_users(workspace, user_id)
    watcher.poll()
    assert user_id not in read_cached_user_ids() and not watcher.state.problems

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "revoked")
    watcher.poll()
    assert watcher.state.versions["value"] == "v000001" and "cannot be used" in watcher.state.problems["value"]


def test_a_host_without_a_workspace_ranks_from_the_url_and_keeps_no_file(bucket, tmp_path, monkeypatch):
    home = extract_format_1(tmp_path) / "workspace"
    requests = pq.read_table(home / "requests.parquet")
    local_ranker = Ranker.load(home, seed=0)
    upload_directory(home / "artifacts", bucket)
    host_directory = tmp_path / "host"
    host_directory.mkdir()
    monkeypatch.chdir(host_directory)
    monkeypatch.setattr(tempfile, "tempdir", str(host_directory))
    monkeypatch.delenv("LTV_HOME", raising=False)

    ranker = Ranker.load(bucket.url, seed=0)
    assert list(host_directory.iterdir()) == []
    assert ranker.rank(requests) == local_ranker.rank(requests)
    assert ranker.recall(10) == local_ranker.recall(10)
    with pytest.raises(InvalidInputError, match=f"no promoted artifact at {bucket.url}/value"):
        Ranker.load(f"{bucket.url}/value")


def test_credentials_appear_in_no_message_and_can_come_from_a_connection(bucket, tmp_path, monkeypatch):
    key = os.environ["AWS_ACCESS_KEY_ID"]
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{secret}-mistyped")
    with pytest.raises(PermissionError, match="403 Forbidden") as forbidden_error:
        S3Prefix(bucket.url).list_objects()
    write_settings(tmp_path, f'storage.artifacts = "s3://{key}:{secret}@team/ltv"')
    with pytest.raises(InvalidInputError, match="belong in the environment") as url_error:
        Workspace.open(tmp_path)
    tracebacks = "".join(
        traceback.format_exception(forbidden_error.value) + traceback.format_exception(url_error.value)
    )
    assert key not in tracebacks and secret not in tracebacks

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(InvalidInputError, match="needs credentials"):
        S3Prefix(bucket.url)
    connection = {"conn_type": "aws", "login": key, "password": secret, "extra": {"endpoint_url": endpoint}}
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", json.dumps(connection))
    monkeypatch.setenv("LTV_HOME", str(tmp_path))
    write_settings(tmp_path, f'storage = {{ artifacts = "{bucket.url}", connection = "lake" }}')
    environment = dict(os.environ)
    assert f"value/{publish_empty_artifact(open_workspace())}/weights" in bucket.list_objects()
    assert os.environ == environment
    stored_bytes = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert key.encode() not in stored_bytes and secret.encode() not in stored_bytes
