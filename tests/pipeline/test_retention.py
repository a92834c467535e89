import os
import time

import pytest
from support.artifacts import publish_empty_artifact

from ltv_ranker.files import write_text
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.retention import apply_retention
from ltv_tasks.registry import approvals
from ltv_tasks.registry.registry import ArtifactRegistry


def open_workspace(home, settings=""):
    (home / "ltv.toml").write_text(f"operations.keep_versions = 2\noperations.keep_events = 10\n{settings}")
    return Workspace.open(home)


def backdate_paths(*paths):
    forty_days_ago = time.time() - 40 * 86400
    for path in paths:
        os.utime(path, (forty_days_ago, forty_days_ago))


def create_file(path):
    write_text(path, "x")
    return path


@pytest.mark.parametrize("kind", ["value", "bandit"])
def test_versions_reports_and_history_stop_growing(tmp_path, kind):
    workspace = open_workspace(tmp_path)
    sizes = []
    for _ in range(25):
        publish_empty_artifact(workspace, kind)
        apply_retention(workspace)
        state = ArtifactRegistry(workspace, kind).read_state()
        sizes.append((len(list(tmp_path.rglob("*"))), len(state.history), len(state.champion_stack)))
    assert set(sizes[12:]) == {sizes[12]}
    assert ArtifactRegistry(workspace, kind).list_versions() == ["v000024", "v000025"]


def test_pinned_champion_and_pending_versions_are_kept_despite_newer_versions(tmp_path):
    workspace = open_workspace(tmp_path, 'experiment.version = "v000002"')
    registry = ArtifactRegistry(workspace, "value")
    _, pinned, _, target, champion = (publish_empty_artifact(workspace) for _ in range(5))
    pending = publish_empty_artifact(workspace, promote=False)
    approvals.request_approval(registry, pending)
    failed = [publish_empty_artifact(workspace, passes=False, promote=False) for _ in range(12)]

    apply_retention(workspace)

    expected = [pinned, target, champion, pending, *failed[-2:]]
    assert registry.list_versions() == expected
    assert sorted(path.stem for path in (workspace.reports_directory / "value").iterdir()) == expected
    assert all(registry.read_gate_result(version) for version in expected)
    assert registry.roll_back(None, "ann", "a test").version == target


def test_a_held_champion_can_still_be_rolled_back_after_its_history_is_trimmed(tmp_path):
    workspace = open_workspace(tmp_path)
    registry = ArtifactRegistry(workspace, "value")
    target, held, _ = (publish_empty_artifact(workspace) for _ in range(3))
    registry.roll_back(None, "ann", "a test")
    for _ in range(15):
        publish_empty_artifact(workspace)
        apply_retention(workspace)
    assert (registry.open_champion().version, registry.read_state().is_held) == (held, True)
    assert registry.roll_back(None, "ann", "further").version == target


def test_only_abandoned_scratch_directories_and_temporary_paths_are_removed(tmp_path):
    workspace = open_workspace(tmp_path, 'tables.items.path = "data/my items"')
    abandoned_name = ".tmp-" + "0" * 32
    active_name = ".tmp-" + "1" * 32
    abandoned = [
        create_file(workspace.data_directory / "scratch" / "abandoned" / "spill"),
        create_file(workspace.artifacts_directory / abandoned_name / "weights"),
    ]
    in_progress = create_file(workspace.artifacts_directory / active_name / "weights")
    user_files = [
        create_file(tmp_path / "landing" / "impressions" / abandoned_name),
        create_file(workspace.data_directory / "my items" / ".tmp-mine"),
    ]
    with workspace.create_scratch_directory() as in_use:
        backdate_paths(*abandoned, *user_files, *(path.parent for path in abandoned), in_progress.parent, in_use)
        apply_retention(workspace)
        assert all(path.exists() for path in (in_use, in_progress, *user_files))
    assert not any(path.parent.exists() for path in abandoned)


def test_old_airflow_logs_are_removed(tmp_path):
    create_file(tmp_path / "airflow" / "airflow.db")
    old_log = create_file(tmp_path / "airflow" / "logs" / "old" / "task.log")
    new_log = create_file(tmp_path / "airflow" / "logs" / "new" / "task.log")
    backdate_paths(old_log)
    apply_retention(open_workspace(tmp_path))
    assert (old_log.parent.exists(), new_log.exists()) == (False, True)
