from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import pytest
from support.artifacts import publish_empty_artifact

from ltv_ranker.artifacts.artifact import rewrite_file
from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.registry import ArtifactRegistry


@pytest.fixture
def registry(tmp_path):
    return ArtifactRegistry(Workspace.open(tmp_path), "value")


def test_only_a_passed_gate_promotes(registry):
    first = publish_empty_artifact(registry.workspace)
    failed = publish_empty_artifact(registry.workspace, passes=False, promote=False)
    unvalidated = registry.publish_version(
        lambda _: None, data_through=datetime.now(UTC), inputs="", settings={}, summary={}
    )
    for version in (failed, unvalidated.version):
        with pytest.raises(CheckFailedError):
            registry.promote_version(version)
        with pytest.raises(InvalidInputError, match="never the champion"):
            registry.roll_back(version, "on call", "It has not passed its gate.")
    assert registry.read_state().champion == first


@pytest.mark.parametrize("weights", ["1", "damaged"])
def test_a_model_of_older_data_never_displaces_one_of_newer_data(registry, weights):
    newer = publish_empty_artifact(registry.workspace, through=datetime(2025, 2, 1, tzinfo=UTC))
    (registry.directory / newer / "weights").write_text(weights)
    publish_empty_artifact(registry.workspace, through=datetime(2025, 1, 31, tzinfo=UTC))
    state = registry.read_state()
    assert (state.champion, state.history[-1].action) == (newer, "kept back")


def test_a_rollback_holds_until_it_is_released(registry):
    first = publish_empty_artifact(registry.workspace)
    second = publish_empty_artifact(registry.workspace)
    event = registry.roll_back(None, "on call", "Revenue fell.")
    assert (event.version, event.author, event.reason) == (first, "on call", "Revenue fell.")
    third = publish_empty_artifact(registry.workspace)
    assert registry.read_state().champion == first
    registry.release_hold("on call", "Fixed.")
    assert [registry.promote_version(version).action for version in (second, third)] == ["kept back", "promoted"]


def test_every_action_takes_effect_once_when_it_is_repeated(registry):
    _, second, third = (publish_empty_artifact(registry.workspace) for _ in range(3))
    rejected = publish_empty_artifact(registry.workspace, promote=False)
    actions = [
        lambda: registry.promote_version(third),
        lambda: registry.reject_version(rejected, "ann", "No."),
        lambda: registry.roll_back(None, "ann", "Revenue fell.", "run 1"),
        lambda: registry.release_hold("ann", "Fixed.", "run 2"),
    ]
    events = []
    for action in actions:
        events.append(action())
        assert action() == events[-1]
    assert [action() for action in actions[1:]] == events[1:], "a task can be cleared after later runs"
    state = registry.read_state()
    assert (state.champion, state.is_held, state.history[2:]) == (second, False, events)


def test_a_rollback_whose_write_succeeded_but_raised_is_not_repeated(registry, monkeypatch):
    _, second, _ = (publish_empty_artifact(registry.workspace) for _ in range(3))
    write_state = registry.store.write_state

    def write_and_lose_response(*arguments):
        write_state(*arguments)
        raise OSError("no response")

    monkeypatch.setattr(registry.store, "write_state", write_and_lose_response)
    with pytest.raises(OSError, match="no response"):
        registry.roll_back(None, "ann", "Revenue fell.", "run 1")
    assert registry.roll_back(None, "ann", "Revenue fell.", "run 1").version == second
    assert registry.read_state().champion == second


@pytest.mark.parametrize("name", ["weights", "manifest.json"])
def test_a_damaged_artifact_is_rejected_and_can_be_replaced(registry, name):
    path = registry.directory / publish_empty_artifact(registry.workspace) / name
    path.write_text(path.read_text().replace("2025", "2026") if name == "manifest.json" else "2")
    with pytest.raises(InvalidInputError, match=f"{name} does not match its checksum"):
        registry.open_champion()
    assert registry.open_champion_if_intact() is None
    assert publish_empty_artifact(registry.workspace) == registry.open_champion().version


def test_an_interrupted_erasure_leaves_the_artifact_intact(registry, monkeypatch):
    directory = registry.directory / publish_empty_artifact(registry.workspace)
    for rename_limit, content in ((0, "1"), (1, "1"), (2, "erased"), (3, "erased")):
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", limit_calls(Path.replace, rename_limit))
            try:
                with rewrite_file(directory, "weights") as temporary_path:
                    temporary_path.write_text("erased")
            except InterruptedError:
                assert rename_limit < 3
        assert (registry.open_champion().directory / "weights").read_text() == content


def limit_calls(function, call_limit):
    """Wrap `function` so that it raises InterruptedError after `call_limit` calls."""
    call_numbers = count(1)

    def call_or_interrupt(*arguments):
        if next(call_numbers) > call_limit:
            raise InterruptedError
        return function(*arguments)

    return call_or_interrupt
