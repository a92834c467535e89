import logging

import pyarrow.parquet as pq
from mlflow import MlflowClient
from support.artifacts import publish_empty_artifact
from support.logs import write_settings
from support.programs import find_free_ports

from ltv_ranker.artifacts.value_format import USER_STATES_FILE
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.tracking import sync_mlflow
from ltv_tasks.registry.registry import ArtifactRegistry


def test_each_version_is_one_run_whose_tags_follow_the_champion(home_copy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ltv_tasks.pipeline.tracking.PAGE_SIZE", 1)
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    write_settings(home_copy, f'mlflow.uri = "{uri}"')
    workspace = Workspace.open(home_copy)
    client = MlflowClient(uri)
    registry = ArtifactRegistry(workspace, "value")

    def sync_and_read_runs():
        sync_mlflow(workspace)
        runs = client.search_runs([client.get_experiment_by_name("ltv").experiment_id])
        assert len(runs) == len({run.info.run_name for run in runs})
        return {run.info.run_name: run.data for run in runs}

    def get_champion_tags():
        return [sync_and_read_runs()[f"value {version}"].tags["ltv.champion"] for version in ("v000001", "v000002")]

    value_run = sync_and_read_runs()["value v000001"]
    bandit_run = sync_and_read_runs()["bandit v000001"]
    assert value_run.metrics["alpha"] == registry.open_champion().manifest.summary["alpha"]
    assert value_run.params["value.updates"] == "400"
    assert 0.8 < value_run.metrics["gate.q_is_calibrated"] < 1.2
    assert value_run.tags["ltv.champion"] == bandit_run.tags["ltv.champion"] == "true"

    publish_empty_artifact(workspace, through=registry.open_champion().manifest.data_through)
    assert get_champion_tags() == ["false", "true"]
    registry.roll_back(None, "ann", "A test")
    assert get_champion_tags() == ["true", "false"]

    user_id = pq.read_table(registry.directory / "v000001" / USER_STATES_FILE)["user_id"][0].as_py()
    assert user_id not in repr(sync_and_read_runs()), "MLflow holds nothing that an erasure would have to remove"
    runs = client.search_runs([client.get_experiment_by_name("ltv").experiment_id])
    assert [client.list_artifacts(run.info.run_id) for run in runs] == [[]] * 3


def test_an_unreachable_server_only_logs_a_warning_without_the_password(tmp_path, caplog):
    write_settings(tmp_path, f'mlflow.uri = "http://ann:5ECRET@127.0.0.1:{find_free_ports(1)[0]}"')
    with caplog.at_level(logging.INFO):
        sync_mlflow(Workspace.open(tmp_path))
    assert "MLflow was not updated" in caplog.text
    assert "5ECRET" not in caplog.text
