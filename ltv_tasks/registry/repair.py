"""Restoring a damaged or missing standing.json."""

from contextlib import suppress
from datetime import UTC, datetime

from pydantic import ValidationError

from ltv_ranker.artifacts.registry_state import STATE_FILE, DamagedStateError, RegistryEvent, RegistryState
from ltv_ranker.errors import InvalidInputError
from ltv_tasks.registry.registry import ArtifactRegistry


def repair_state(registry: ArtifactRegistry, version: str | None, author: str) -> RegistryState:
    """Replace the state of `registry` if it is damaged or missing, and return the state. An intact one is unchanged.

    The state is restored from its copy in records/. Without a usable copy, a new history starts with `version` as the
    champion, in the name of `author`.

    Raises:
        InvalidInputError: If there is no copy, and `version` is None, damaged, or has not passed its gate.
    """
    with registry.get_state_lock():
        content, etag = registry.store.read_state()
        if content is not None or not registry.list_versions():
            with suppress(DamagedStateError):
                return registry.read_state()
        try:
            state = RegistryState.model_validate_json(registry.state_copy_path.read_bytes())
        except FileNotFoundError, ValidationError:
            state = _create_state(registry, version, author)
        state.etag = etag
        registry.write_state(state)
        return state


def _create_state(registry: ArtifactRegistry, version: str | None, author: str) -> RegistryState:
    passed_versions = [
        name for name in registry.list_versions() if (result := registry.read_gate_result(name)) and result.passed
    ]
    if not passed_versions:
        return RegistryState(champion_stack=[], is_held=False, history=[])
    if version is None or version not in passed_versions:
        raise InvalidInputError(
            f"There is no copy of the {registry.kind} {STATE_FILE} in {registry.state_copy_path.parent}. Name the "
            f"champion with --to. These versions passed their gate: {', '.join(passed_versions)}."
        )
    registry.open_version(version)
    event = RegistryEvent(
        occurred_at=datetime.now(UTC),
        action="promoted",
        version=version,
        author=author,
        reason=f"It was chosen when {STATE_FILE} was repaired.",
    )
    # A later version may be one that was rolled back or rejected, so none is promoted until the hold is released.
    return RegistryState(champion_stack=[version], is_held=version != passed_versions[-1], history=[event])
