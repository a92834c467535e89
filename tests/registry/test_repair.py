import pytest
from support.artifacts import publish_empty_artifact
from typer.testing import CliRunner

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.cli.operate import app
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.repair import repair_state


@pytest.fixture
def registry(tmp_path):
    workspace = Workspace.open(tmp_path)
    for _ in range(2):
        publish_empty_artifact(workspace)
    publish_empty_artifact(workspace, passes=False, promote=False)
    return ArtifactRegistry(workspace, "value")


def truncate_state(registry, byte_count):
    path = registry.directory / "standing.json"
    path.write_bytes(path.read_bytes()[:byte_count])


@pytest.mark.parametrize("byte_count", [0, 60])
def test_a_truncated_state_names_the_command_that_restores_it_whole(registry, byte_count):
    registry.roll_back(None, "ann", "Revenue fell.")
    expected = registry.read_state()
    truncate_state(registry, byte_count)
    with pytest.raises(InvalidInputError, match="Run `ltv repair value`"):
        registry.read_state()
    for _ in range(2):
        result = CliRunner().invoke(app, ["repair", "value", "--home", str(registry.workspace.home)])
        assert "The champion is v000001, and is held" in result.output
        assert registry.read_state() == expected


def test_a_deleted_state_is_restored_with_its_hold(registry):
    registry.roll_back(None, "ann", "Revenue fell.")
    (registry.directory / "standing.json").unlink()
    repair_state(registry, None, "ann")
    assert (registry.read_state().champion, registry.read_state().is_held) == ("v000001", True)


@pytest.mark.parametrize(("version", "is_held"), [("v000001", True), ("v000002", False)])
def test_without_a_copy_a_person_names_a_champion_that_passed_its_gate(registry, version, is_held):
    registry.state_copy_path.unlink()
    truncate_state(registry, 60)
    for invalid_version in (None, "v000003"):
        with pytest.raises(InvalidInputError, match=r"passed their gate: v000001, v000002\.$"):
            repair_state(registry, invalid_version, "ann")
    repair_state(registry, version, "ann")
    assert (registry.open_champion().version, registry.read_state().is_held) == (version, is_held)
