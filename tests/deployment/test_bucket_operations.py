"""Erasure and repair of artifacts on a real S3-compatible server."""

import io

import pyarrow.parquet as pq
import pytest
from support.actions import erase_user, open_registry, promote_placeholder
from support.logs import write_settings

from ltv_ranker.artifacts.value_format import USER_STATES_FILE
from ltv_tasks.registry.repair import repair_state

pytestmark = pytest.mark.xdist_group("s3")


@pytest.fixture
def home(bucket, tmp_path):
    write_settings(tmp_path, f'storage.artifacts = "{bucket.url}"')
    for name in ("first", "second"):
        promote_placeholder(tmp_path, name, ["erased", "kept"])
    return tmp_path


def test_an_erasure_rewrites_every_version_and_deletes_an_interrupted_upload(bucket, home):
    promote_placeholder(home, "third", ["erased"])
    registry = open_registry(home)
    state = registry.read_state()
    registry.write_state(state.model_copy(update={"champion_stack": ["v000002"], "history": state.history[:2]}))
    bucket.delete_object("value/v000003/manifest.json")  # the object that an upload writes last

    assert erase_user(home, "erased", uses_dbt=False) == "Found 1 of 1 ids. Removed rows: 2 from value versions."
    keys = [key for key in bucket.list_objects() if key.endswith(USER_STATES_FILE)]
    files = [io.BytesIO(bucket.read_object(key)[0]) for key in keys] + list(home.rglob(USER_STATES_FILE))
    assert [pq.read_table(file)["user_id"].to_pylist() for file in files] == [["kept"]] * 4
    assert registry.open_champion().version == "v000002"


def test_a_truncated_state_in_the_bucket_is_repaired(bucket, home):
    bucket.put_object("value/standing.json", b'{"line": ["v0')
    repair_state(open_registry(home), None, "ann")
    assert open_registry(home).read_state().champion_stack == ["v000001", "v000002"]
