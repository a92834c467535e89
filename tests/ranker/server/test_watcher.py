import shutil

import pytest

from ltv_ranker import Ranker
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.server.watcher import WorkspaceWatcher
from ltv_ranker.user_hashes import hash_user_id
from ltv_ranker.workspace import RankerWorkspace
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.erasure.findings import ErasureFindings
from ltv_tasks.pipeline.erasure.versions import erase_from_versions


def poll_until_stable(watcher):
    watcher.poll()
    watcher.poll()
    return watcher.state


def test_a_damaged_champion_keeps_the_previous_one_loaded_and_settings_still_apply(deployment):
    watcher = WorkspaceWatcher(Workspace.open(deployment.home))
    deployment.promote_copy(is_damaged=True)
    deployment.promote_copy("bandit", is_damaged=True)
    deployment.write_settings("[ranking]\nreserve = 2")
    state = poll_until_stable(watcher)
    assert state.versions == {"value": "v000001", "bandit": "v000001"}
    assert (set(state.problems), state.settings.ranking.reserve) == ({"value", "bandit"}, 2)
    bidders = state.model.bidders
    deployment.write_settings('[ranking]\nmode = "off"')
    deployment.promote_copy("bandit")
    state = poll_until_stable(watcher)
    assert (state.versions, set(state.problems)) == ({"value": None, "bandit": "v000003"}, {"bidders"})
    assert state.bidders is bidders


def test_a_rolled_back_version_is_not_kept_as_the_fallback(deployment):
    deployment.promote_copy()
    watcher = WorkspaceWatcher(Workspace.open(deployment.home))
    deployment.open_registry().roll_back(None, "test", "")
    (deployment.open_registry().directory / "v000001" / "network.onnx").write_text("junk")
    state = poll_until_stable(watcher)
    assert state.model is None and "damaged" in state.problems["value"]


def test_a_half_written_settings_file_is_not_applied(deployment):
    deployment.write_settings('[ranking]\nmode = "off"')
    watcher = WorkspaceWatcher(Workspace.open(deployment.home))
    (deployment.home / "ltv.toml").write_text("")
    watcher.poll()
    assert watcher.state.settings.ranking.mode == "off"


@pytest.mark.parametrize("content", [None, "", " \n# a comment\n"])
def test_a_deleted_or_emptied_settings_file_keeps_the_settings_and_is_a_problem(tmp_path, content):
    path = tmp_path / "ltv.toml"
    path.write_text('[ranking]\nmode = "shadow"\nreserve = 2')
    watcher = WorkspaceWatcher(RankerWorkspace.open(tmp_path))
    path.unlink()
    if content is not None:
        path.write_text(content)
    state = poll_until_stable(watcher)
    assert (state.settings.ranking.mode, state.settings.ranking.reserve) == ("shadow", 2)
    assert "is missing or empty" in state.problems["settings"]
    with pytest.raises(InvalidInputError, match="is missing or empty"):
        RankerWorkspace.open(tmp_path)  # as a restart does
    path.write_text("[ranking]")
    state = poll_until_stable(watcher)
    assert state.settings.ranking.mode == "live" and "settings" not in state.problems
    path.unlink()
    assert RankerWorkspace.open(tmp_path).settings.ranking.mode == "live"


def test_a_workspace_that_never_had_settings_has_no_settings_problem(tmp_path):
    assert "settings" not in poll_until_stable(WorkspaceWatcher(RankerWorkspace.open(tmp_path))).problems


def test_the_champions_stay_loaded_while_the_artifacts_are_missing(deployment):
    watcher = WorkspaceWatcher(Workspace.open(deployment.home))
    shutil.move(deployment.home / "artifacts", deployment.home / "moved")
    state = poll_until_stable(watcher)
    assert state.versions == {"value": "v000001", "bandit": "v000001"}
    assert all("v000001 stays in use" in state.problems[kind] for kind in ("value", "bandit"))
    shutil.move(deployment.home / "moved", deployment.home / "artifacts")
    assert poll_until_stable(watcher).problems == {}


def test_a_model_is_loaded_again_only_when_it_changed(deployment, auctions):
    watcher = WorkspaceWatcher(Workspace.open(deployment.home))
    model = watcher.state.model
    deployment.promote_copy("bandit")
    deployment.write_settings("[ranking]\nexplore = 0.1")
    assert poll_until_stable(watcher).model is model
    erase_from_versions(deployment.open_registry(), {hash_user_id(auctions[0]["user_id"])}, ErasureFindings())
    assert poll_until_stable(watcher).model is not model and watcher.state.versions["value"] == "v000001"


def test_a_version_that_is_not_the_champion_is_loaded_by_name(deployment, request_table):
    deployment.promote_copy()
    assert Ranker.load(deployment.home).model.version == "v000002"
    ranked = Ranker.load(deployment.home, version="v000001").rank(request_table)
    assert set(ranked["model_version"].to_pylist()) == {"v000001"}
    with pytest.raises(InvalidInputError, match="no value version 'v9'"):
        Ranker.load(deployment.home, version="v9")
    deployment.write_settings('[ranking]\nmode = "off"')
    with pytest.raises(InvalidInputError, match='mode is "off"'):
        Ranker.load(deployment.home, version="v000001")
