"""The approval task, with a stub of the context that Airflow passes. tests/dags answers approvals in a real Airflow."""

from unittest.mock import MagicMock

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from support.artifacts import publish_empty_artifact
from support.logs import write_settings

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.orchestration.promotion import ApprovalOperator
from ltv_tasks.registry.approvals import get_pending_approval, request_approval
from ltv_tasks.registry.registry import ArtifactRegistry


@pytest.fixture
def registry(tmp_path, monkeypatch):
    write_settings(tmp_path, 'operations.approve = ["value"]')
    monkeypatch.setenv("LTV_HOME", str(tmp_path))
    context = {"ti": MagicMock(), "dag_run": MagicMock(note=None)}
    monkeypatch.setattr("ltv_tasks.orchestration.task_context.get_current_context", lambda: context)
    workspace = Workspace.open(tmp_path)
    publish_empty_artifact(workspace)
    return ArtifactRegistry(workspace, "value")


def test_a_timeout_skips_without_a_retry_and_withdraws_the_request(registry):
    version = publish_empty_artifact(registry.workspace, promote=False)
    request_approval(registry, version)
    operator = ApprovalOperator(task_id="approval", kind="value", version=version)
    with pytest.raises(AirflowSkipException, match=f"approve value {version} expired"):
        operator.execute_complete({}, {"error": "The timeout has passed.", "error_type": "timeout"})
    assert get_pending_approval(registry) is None


def test_deleting_the_settings_does_not_waive_the_approval(registry):
    operator = ApprovalOperator(task_id="approval", kind="value", version="v000001")
    with pytest.raises(AirflowSkipException):
        operator.execute({})
    (registry.workspace.home / "ltv.toml").unlink()
    with pytest.raises(AirflowFailException, match="is missing or empty"):
        operator.execute({})


def test_no_approval_is_requested_for_a_version_that_was_rolled_back(registry):
    version = publish_empty_artifact(registry.workspace)
    registry.roll_back(None, "ann", "Revenue fell.")
    registry.release_hold("ann", "Fixed.")
    with pytest.raises(AirflowSkipException, match="It was rolled back"):
        ApprovalOperator(task_id="approval", kind="value", version=version).execute({})
    assert get_pending_approval(registry) is None


def test_a_version_that_a_hold_kept_back_can_await_approval_after_the_release(registry):
    publish_empty_artifact(registry.workspace)
    registry.roll_back(None, "ann", "Revenue fell.")
    version = publish_empty_artifact(registry.workspace)
    registry.release_hold("ann", "Fixed.")
    request_approval(registry, version)
    assert get_pending_approval(registry) == version
