"""Write access to the registry of one artifact kind: publishing, promotion, rollback and the history."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from ltv_ranker.artifacts.artifact import Artifact
from ltv_ranker.artifacts.manifest import MANIFEST_FILE, Manifest, read_manifest
from ltv_ranker.artifacts.reader import RegistryReader
from ltv_ranker.artifacts.registry_state import RegistryAction, RegistryEvent, RegistryState
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import compute_checksum, remove_path, write_atomically, write_text
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.validation_results import ValidationResult, read_validation_result

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ArtifactRegistry(RegistryReader):
    """The artifacts of one `kind` in `workspace`.

    A method that takes `author` and `reason` records them in an event of the history, and returns that event. Each is
    idempotent: a repetition, which `request_id` identifies where the arguments do not, returns the first call's event.
    """

    workspace: Workspace

    @property
    def directory(self) -> Path:
        """The local directory of the versions. With S3 it is the cache."""
        return self.store.directory

    @property
    def gate_suite(self) -> str:
        """The suite name under which the gate of this kind stores its validation results."""
        return f"{self.kind}_gate"

    @property
    def state_copy_path(self) -> Path:
        """The copy of the registry state, from which `ltv repair` restores it."""
        return self.workspace.records_directory / "registry" / f"{self.kind}.json"

    def open_champion_if_intact(self) -> Artifact | None:
        """Open the champion, or return None if there is none. A damaged one is logged, so it blocks no successor."""
        try:
            return self.open_champion()
        except InvalidInputError as error:
            log.warning("%s", error)
            return None

    def find_by_inputs(self, inputs: str) -> Artifact | None:
        """Return the newest version if it is intact and has the input fingerprint `inputs`, else None."""
        try:
            versions = self.list_versions()
            newest = self.open_version(versions[-1]) if versions else None
        except InvalidInputError:
            return None
        return newest if newest and newest.manifest.inputs == inputs else None

    def read_gate_result(self, version: str) -> ValidationResult | None:
        """Read the gate's validation result for `version`, or return None if the gate has not run."""
        return read_validation_result(self.workspace, self.gate_suite, version)

    def publish_version(
        self,
        write_files: Callable[[Path], object],
        *,
        data_through: datetime,
        inputs: str,
        settings: dict[str, Any],
        summary: dict[str, Any],
    ) -> Artifact:
        """Create the next version from the files that `write_files` puts in the directory that it is passed.

        `data_through`, `inputs`, `settings` and `summary` are stored in its `Manifest`.
        """
        with self._get_publish_lock():
            version = self._get_next_version()
            directory = self.directory / version
            remove_path(directory)  # left by a run that was killed before its upload
            with write_atomically(directory) as temporary_path:
                temporary_path.mkdir()
                write_files(temporary_path)
                manifest = Manifest(
                    kind=self.kind,
                    version=version,
                    created=datetime.now(UTC),
                    data_through=data_through,
                    inputs=inputs,
                    settings=settings,
                    summary=summary,
                    checksums={path.name: compute_checksum(path) for path in sorted(temporary_path.iterdir())},
                )
                (temporary_path / MANIFEST_FILE).write_text(manifest.serialize(), encoding="utf-8")
            self.store.upload_version(version)
        return Artifact(directory, read_manifest(directory))

    def remove_unpublished_version(self) -> None:
        """Delete the files that a `publish_version` left if it was killed during its upload."""
        with self._get_publish_lock():
            self.store.remove_version(self._get_next_version())

    def promote_version(
        self, version: str, author: str = "gate", reason: str = "It passed every check."
    ) -> RegistryEvent:
        """Make `version` the champion, or record "kept back" if a hold, a rejection or a newer champion prevents it.

        Raises:
            CheckFailedError: If it has not passed its gate. The history records it as "blocked".
            InvalidInputError: If it does not exist, or is damaged.
        """
        with self.get_state_lock():
            state = self.read_state()
            candidate = self.open_version(version)
            if version == state.champion and (promotion := state.find_event("promoted", version)):
                return promotion
            gate_result = self.read_gate_result(version)
            if not gate_result or not gate_result.passed:
                message = str(gate_result or f"{self.kind} {version} has not been through its gate")
                self._record_event(state, "blocked", version, "gate", message)
                raise CheckFailedError(message)
            if skip_reason := self.find_reason_to_skip(state, candidate):
                return self._record_event(state, "kept back", version, "registry", skip_reason)
            state.champion_stack.append(version)
            return self._record_event(state, "promoted", version, author, reason)

    def roll_back(self, version: str | None, author: str, reason: str, request_id: str | None = None) -> RegistryEvent:
        """Restore `version`, or the previous champion if it is None, and hold it until `release_hold`.

        Raises:
            InvalidInputError: If there is no such version, or it is damaged or was never the champion.
        """
        with self.get_state_lock():
            state = self.read_state()
            if event := state.find_request(request_id):
                return event
            version = version or state.rollback_target
            if not version:
                raise InvalidInputError(f"There is no earlier {self.kind} champion to roll back to.")
            self.open_version(version)
            if not state.has_event("promoted", version):
                raise InvalidInputError(f"{self.kind} {version} was never the champion. Only a passed gate promotes.")
            state.champion_stack = [*(earlier for earlier in state.champion_stack if earlier < version), version]
            state.is_held = True
            return self._record_event(state, "rolled back", version, author, reason, request_id)

    def release_hold(self, author: str, reason: str, request_id: str | None = None) -> RegistryEvent:
        """Allow promotions again after a rollback. Raise InvalidInputError if there is no hold."""
        with self.get_state_lock():
            state = self.read_state()
            if event := state.find_request(request_id):
                return event
            if not state.is_held:
                raise InvalidInputError(f"No {self.kind} version is being held.")
            state.is_held = False
            return self._record_event(state, "released", state.champion_stack[-1], author, reason, request_id)

    def reject_version(self, version: str, author: str, reason: str) -> RegistryEvent:
        """Prevent `version` from ever being promoted, even if it passed its gate."""
        with self.get_state_lock():
            state = self.read_state()
            rejection = state.find_event("rejected", version)
            return rejection or self._record_event(state, "rejected", version, author, reason)

    def trim_history(self, event_count: int) -> None:
        """Keep the last `event_count` events, and the promotions and rejections of versions that still exist."""
        with self.get_state_lock():
            state = self.read_state()
            stored_versions = set(self.list_versions())
            champion_stack = [
                version for version in state.champion_stack if version in stored_versions or version == state.champion
            ]
            required_events = [
                event
                for event in state.history[:-event_count]
                if event.action in ("promoted", "rejected") and event.version in stored_versions
            ]
            history = required_events + state.history[-event_count:]
            trimmed_state = state.model_copy(update={"champion_stack": champion_stack, "history": history})
            if trimmed_state != state:
                self.write_state(trimmed_state)

    def get_state_lock(self) -> FileLock:
        """Return the lock that a process holds to change the registry state, or to keep it from changing."""
        return self.workspace.get_lock(f"standing-{self.kind}")

    def find_reason_to_skip(self, state: RegistryState, candidate: Artifact) -> str | None:
        """Return why `state` prevents the promotion of `candidate`, which passed its gate, or None if it does not."""
        if state.has_event("rejected", candidate.version):
            return "A person rejected it."
        if state.champion is None:
            return None
        if state.is_held:
            return f"{state.champion} is held after a rollback. Release the hold to promote new versions."
        if candidate.version <= state.champion:
            return f"The champion {state.champion} is the same or a later version."
        if state.has_event("promoted", candidate.version):
            return "It was rolled back, and only another rollback restores it."
        try:
            champion_manifest = self.store.read_manifest(state.champion)
        except InvalidInputError, FileNotFoundError:
            return None
        if champion_manifest.data_through > candidate.manifest.data_through:
            return f"The champion {state.champion} learned from newer data."
        return None

    def write_state(self, state: RegistryState) -> None:
        """Store `state` and its copy. The caller must hold the state lock."""
        text = state.model_dump_json(indent=1)
        write_text(self.state_copy_path, text)  # first, so that a repair never undoes a rollback that took effect
        self.store.write_state(text, state.etag)

    def _record_event(
        self,
        state: RegistryState,
        action: RegistryAction,
        version: str,
        author: str,
        reason: str,
        request_id: str | None = None,
    ) -> RegistryEvent:
        """Write `state` with a new event, which is not appended if it repeats the last one."""
        event = RegistryEvent(
            occurred_at=datetime.now(UTC),
            action=action,
            version=version,
            author=author,
            reason=reason,
            request_id=request_id,
        )
        compared_fields = {"action", "version", "reason", "request_id"}
        last_values = state.history[-1].model_dump(include=compared_fields) if state.history else None
        if event.model_dump(include=compared_fields) != last_values:
            state.history.append(event)
        self.write_state(state)
        return event

    def _get_publish_lock(self) -> FileLock:
        return self.workspace.get_lock(f"publish-{self.kind}")

    def _get_next_version(self) -> str:
        used_versions = [*self.list_versions(), *(event.version for event in self.read_state().history)]
        last_number = max((int(name.removeprefix("v")) for name in used_versions), default=0)
        return f"v{last_number + 1:06}"
