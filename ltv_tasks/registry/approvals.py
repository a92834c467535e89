"""The version that awaits approval, which the status shows and retention keeps."""

from pathlib import Path

from ltv_ranker.files import remove_path, write_text
from ltv_tasks.registry.registry import ArtifactRegistry


def request_approval(registry: ArtifactRegistry, version: str) -> None:
    """Record that `version` in `registry` awaits a person's approval."""
    write_text(_get_marker_path(registry), version)


def withdraw_approval_request(registry: ArtifactRegistry) -> None:
    """Record that no version in `registry` awaits approval, since the request was answered or has expired."""
    remove_path(_get_marker_path(registry))


def get_pending_approval(registry: ArtifactRegistry) -> str | None:
    """Return the version that awaits approval in `registry`, or None once it or a later version has been decided."""
    path = _get_marker_path(registry)
    if not path.exists():
        return None
    version = path.read_text(encoding="utf-8")
    history = registry.read_state().history
    is_decided = any(event.version >= version for event in history if event.action in ("promoted", "rejected"))
    return None if is_decided else version


def _get_marker_path(registry: ArtifactRegistry) -> Path:
    return registry.directory / "awaiting"
