"""Read access to the versions and the champion of one artifact kind."""

from dataclasses import dataclass
from functools import cached_property

from pydantic import ValidationError

from ltv_ranker.artifacts.artifact import Artifact
from ltv_ranker.artifacts.manifest import ArtifactKind
from ltv_ranker.artifacts.registry_state import DamagedStateError, RegistryState
from ltv_ranker.artifacts.stores import LocalArtifactStore, open_artifact_store
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.workspace import RankerWorkspace


@dataclass(frozen=True)
class RegistryReader:
    """The artifacts of one `kind` in the store that the settings of `workspace` name."""

    workspace: RankerWorkspace
    kind: ArtifactKind

    @cached_property
    def store(self) -> LocalArtifactStore:
        """The local or S3 store."""
        return open_artifact_store(self.workspace, self.kind)

    def read_state(self) -> RegistryState:
        """Read the champion, the hold and the history, which are empty before the first event.

        Raises:
            DamagedStateError: If the stored state is damaged.
        """
        content, etag = self.store.read_state()
        if content is None:
            return RegistryState(champion_stack=[], is_held=False, history=[])
        try:
            return RegistryState.model_validate_json(content).model_copy(update={"etag": etag})
        except ValidationError:
            raise DamagedStateError(self.kind) from None

    def list_versions(self) -> list[str]:
        """List the stored versions, oldest first."""
        return self.store.list_versions()

    def open_version(self, version: str) -> Artifact:
        """Open and verify `version`.

        Raises:
            InvalidInputError: If it does not exist, or is damaged.
        """
        versions = self.list_versions()
        if version not in versions:
            newest_versions = ", ".join(versions[-10:]) or "none"
            raise InvalidInputError(f"There is no {self.kind} version {version!r}. The newest are: {newest_versions}.")
        return self.store.open_version(version)

    def open_champion(self) -> Artifact | None:
        """Open and verify the champion, or return None if nothing was promoted.

        Raises:
            InvalidInputError: If it is damaged.
        """
        version = self.read_state().champion
        return self.store.open_version(version) if version else None
