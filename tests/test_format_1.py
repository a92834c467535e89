"""A workspace that the release of storage format 1 wrote still opens, ranks, rolls back and trains."""

import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest
from support.released import extract_format_1

from ltv_tasks import Ranker
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.export import export_mart
from ltv_tasks.pipeline.run import load_and_build, run_pipeline
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.reports.workspace_status import get_status

ACCEPTED_DAY = "2025-01-10"
# Users' decisions.json files hold such digests. If this value changes, their decisions no longer match their rows.
ACCEPTED_DAY_DIGEST = "dcb83d2fe4f8b853c3"


@pytest.fixture
def fixture_directory(tmp_path):
    return extract_format_1(tmp_path)


@pytest.fixture
def workspace(fixture_directory):
    return Workspace.open(fixture_directory / "workspace")


def assert_ranks_as_released(fixture_directory, version):
    expected = pd.read_parquet(fixture_directory / "expected" / f"ranked_{version}.parquet")
    requests = pq.read_table(fixture_directory / "workspace" / "requests.parquet")
    ranked = Ranker.load(fixture_directory / "workspace", seed=0).rank(requests).to_pandas()
    columns = ["item_id", "q", "score", "won", "slot", "price", "propensity", "model_version"]
    pd.testing.assert_frame_equal(ranked[columns], expected[columns], rtol=1e-5)


def get_day_status(workspace, day):
    return get_status(workspace).model_dump(mode="json")["days"]["impressions"][day]


def test_champions_hold_and_history_are_read(fixture_directory, workspace):
    expected = json.loads((fixture_directory / "expected" / "status.json").read_text())
    actual = get_status(workspace).model_dump(mode="json")
    assert actual["artifacts"] == expected["artifacts"]
    assert actual["champions"] == {"value": "v000001", "bandit": "v000002"}
    assert actual["artifacts"]["value"]["held"]
    assert actual["tables"] == expected["tables"]
    assert get_day_status(workspace, ACCEPTED_DAY)["set_aside"] == 40


def test_ranking_and_recall_equal_those_of_the_release(fixture_directory):
    assert_ranks_as_released(fixture_directory, "v000001")
    assert (
        Ranker.load(fixture_directory / "workspace", seed=0).recall(10)
        == (fixture_directory / "expected" / "recall.txt").read_text().split()
    )


def test_both_artifacts_roll_back(fixture_directory, workspace):
    ArtifactRegistry(workspace, "value").roll_back("v000002", "on call", "A test.")
    assert_ranks_as_released(fixture_directory, "v000002")
    ArtifactRegistry(workspace, "bandit").roll_back(None, "on call", "A test.")
    assert Ranker.load(workspace.home).posteriors.version == "v000001"


def test_a_rebuild_from_the_records_migrates_the_decision_and_keeps_the_erasure(fixture_directory, workspace):
    shutil.rmtree(workspace.data_directory)
    load_and_build(workspace)
    assert get_day_status(workspace, ACCEPTED_DAY)["state"] == "complete"
    [decision] = json.loads((workspace.records_directory / "decisions.json").read_text())
    assert decision["digest"] == ACCEPTED_DAY_DIGEST
    export_mart(workspace, "tuples", fixture_directory / "tuples.parquet")
    tuples = pd.read_parquet(fixture_directory / "tuples.parquet")
    pd.testing.assert_frame_equal(tuples, pd.read_parquet(fixture_directory / "expected" / "tuples.parquet"))
    assert (fixture_directory / "expected" / "erased_user.txt").read_text() not in set(tuples.user_id)


def test_training_continues_from_the_released_champion(fixture_directory, workspace):
    shutil.copytree(fixture_directory / "next_day", workspace.home / "landing", dirs_exist_ok=True)
    run_pipeline(workspace)
    registry = ArtifactRegistry(workspace, "value")
    assert get_status(workspace).champions == {"value": "v000001", "bandit": "v000003"}
    assert registry.open_version("v000003").manifest.summary["started_from"] == "v000001"
    assert get_day_status(workspace, ACCEPTED_DAY)["state"] == "complete"
    registry.release_hold("on call", "A test.")
    assert registry.promote_version("v000003").action == "promoted"
