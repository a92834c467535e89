"""The storage of one artifact kind's versions and registry state: a local directory, or S3."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import override

from ltv_ranker.artifacts.artifact import Artifact
from ltv_ranker.artifacts.manifest import MANIFEST_FILE, ArtifactKind, Manifest, parse_manifest, read_manifest
from ltv_ranker.artifacts.registry_state import STATE_FILE
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import (
    compute_fingerprint,
    generate_temporary_path,
    get_file_stamp,
    remove_path,
    write_atomically,
    write_text,
)
from ltv_ranker.s3 import S3Prefix
from ltv_ranker.user_hashes import ERASED_USERS_FILE, format_hashes, read_hashes
from ltv_ranker.workspace import RankerWorkspace


class LocalArtifactStore:
    """A `directory` that holds the registry state and one subdirectory per version."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def read_state(self) -> tuple[bytes | None, str | None]:
        """Return the stored registry state, or None if there is none, and the ETag that `write_state` takes."""
        path = self.directory / STATE_FILE
        content = path.read_bytes() if path.exists() else None
        return content, None

    def write_state(self, text: str, etag: str | None) -> None:
        """Replace the registry state with `text`. Only S3 uses `etag`, the value that `read_state` returned."""
        write_text(self.directory / STATE_FILE, text)

    def read_erased_hashes(self) -> set[str]:
        """Return the hashes of the erased users, which servers on any host remove from their decision logs."""
        return read_hashes(self.directory / ERASED_USERS_FILE)

    def write_erased_hashes(self, user_hashes: Iterable[str]) -> None:
        """Replace the hashes of the erased users with `user_hashes`, once no stored version contains these users."""
        write_text(self.directory / ERASED_USERS_FILE, format_hashes(user_hashes))

    def list_versions(self) -> list[str]:
        """List the stored versions, oldest first."""
        return sorted(path.name for path in self.directory.glob("v*"))

    def open_version(self, version: str) -> Artifact:
        """Open `version`, and raise DamagedArtifactError unless every file matches its checksum."""
        return Artifact.open(self.directory / version)

    def read_manifest(self, version: str) -> Manifest:
        """Read the manifest of `version`, without reading or verifying its other files."""
        return read_manifest(self.directory / version)

    def upload_version(self, version: str) -> None:
        """Persist the files that were written to the directory of `version`. A local store has nothing to do."""

    def remove_version(self, version: str) -> None:
        """Delete `version`, if it exists."""
        # Renamed first, so that a kill leaves a temporary path, which retention deletes, and not a damaged version.
        directory = self.directory / version
        with suppress(FileNotFoundError):
            remove_path(directory.rename(generate_temporary_path(directory)))

    def remove_old_object_versions(self) -> None:
        """Delete what a versioned bucket keeps of rewritten and removed versions. A local store keeps nothing."""

    def evict_outdated_versions(self) -> None:
        """Delete the cached versions that were since rewritten or removed. A local store has no cache."""

    def get_change_token(self) -> object:
        """Return a value that changes with the registry state and with any manifest, as when a user is erased."""
        manifest_paths = sorted(self.directory.glob(f"v*/{MANIFEST_FILE}"))
        return [get_file_stamp(path) for path in (self.directory / STATE_FILE, *manifest_paths)]


class S3ArtifactStore(LocalArtifactStore):
    """The same layout under `url`, with `directory` as a cache in the data directory of `workspace`.

    A version exists once its manifest does, which is written last. The registry state changes by a conditional write,
    which raises ObjectChangedError if another process wrote first. Any method may raise OSError.
    """

    def __init__(self, workspace: RankerWorkspace, url: str) -> None:
        super().__init__(workspace.data_directory / "artifacts" / compute_fingerprint(url))
        self._bucket = S3Prefix(url, workspace.s3_credentials)
        self._cache_lock = workspace.get_lock("artifact-cache")

    @override
    def read_state(self) -> tuple[bytes | None, str | None]:
        try:
            return self._bucket.read_object(STATE_FILE)
        except FileNotFoundError:
            return None, None

    @override
    def write_state(self, text: str, etag: str | None) -> None:
        self._bucket.put_object_if_unchanged(STATE_FILE, text.encode(), etag)

    @override
    def read_erased_hashes(self) -> set[str]:
        try:
            content, _ = self._bucket.read_object(ERASED_USERS_FILE)
        except FileNotFoundError:
            return set()
        return set(content.decode().split())

    @override
    def write_erased_hashes(self, user_hashes: Iterable[str]) -> None:
        self._bucket.put_object(ERASED_USERS_FILE, format_hashes(user_hashes).encode())

    @override
    def list_versions(self) -> list[str]:
        return sorted(key.partition("/")[0] for key in self._bucket.list_objects() if key.endswith(f"/{MANIFEST_FILE}"))

    @override
    def open_version(self, version: str) -> Artifact:
        with self._cache_lock:
            manifest_content, _ = self._bucket.read_object(f"{version}/{MANIFEST_FILE}")
            if self._read_cached_manifest(version) == manifest_content:
                with suppress(InvalidInputError):
                    return super().open_version(version)
            self._evict_from_cache(version)
            with write_atomically(self.directory / version) as temporary_path:
                temporary_path.mkdir()
                (temporary_path / MANIFEST_FILE).write_bytes(manifest_content)
                # The verification below reports a missing or damaged file, under the name of the version.
                with suppress(InvalidInputError, FileNotFoundError):
                    for name in (Path(name).name for name in read_manifest(temporary_path).checksums):
                        self._bucket.download_object(f"{version}/{name}", temporary_path / name)
            return super().open_version(version)

    @override
    def read_manifest(self, version: str) -> Manifest:
        content, _ = self._bucket.read_object(f"{version}/{MANIFEST_FILE}")
        return parse_manifest(content, f"{self._bucket.url}/{version}")

    @override
    def upload_version(self, version: str) -> None:
        directory = self.directory / version
        manifest_key = f"{version}/{MANIFEST_FILE}"
        manifest = read_manifest(directory)
        stored_checksums: dict[str, str] = {}
        with suppress(FileNotFoundError):
            stored_checksums = self.read_manifest(version).checksums
            if stored_checksums == manifest.checksums:
                return
            # Until the files are replaced, the manifest must accept the old checksums too.
            both_checksums = {
                name: f"{stored_checksums[name]} {checksum}" for name, checksum in manifest.checksums.items()
            }
            self._bucket.put_object(manifest_key, manifest.replace_checksums(both_checksums).serialize().encode())
        for name, checksum in manifest.checksums.items():
            if stored_checksums.get(name) != checksum:
                self._bucket.put_object(f"{version}/{name}", directory / name)
        self._bucket.put_object(manifest_key, directory / MANIFEST_FILE)

    @override
    def remove_version(self, version: str) -> None:
        """Delete `version`, and the objects that a killed upload or removal left of any older version."""
        self._bucket.delete_object(f"{version}/{MANIFEST_FILE}")
        objects = self._bucket.list_objects()
        for key in objects:
            key_version = key.partition("/")[0]
            if "v" < key_version <= version and f"{key_version}/{MANIFEST_FILE}" not in objects:
                self._bucket.delete_object(key)
        with self._cache_lock:
            self._evict_from_cache(version)

    @override
    def remove_old_object_versions(self) -> None:
        # Only a versioned bucket needs the permissions to list and delete object versions.
        with suppress(FileNotFoundError):
            if self._bucket.is_versioned(STATE_FILE):
                self._bucket.delete_noncurrent_versions("v")

    @override
    def evict_outdated_versions(self) -> None:
        with self._cache_lock:
            rewritten_versions = [
                version
                for version in set(super().list_versions()).intersection(self.list_versions())
                if self._read_cached_manifest(version) != self._bucket.read_object(f"{version}/{MANIFEST_FILE}")[0]
            ]
            self._evict_from_cache(*rewritten_versions)

    @override
    def get_change_token(self) -> object:
        return self._bucket.list_objects()

    def _read_cached_manifest(self, version: str) -> bytes | None:
        path = self.directory / version / MANIFEST_FILE
        return path.read_bytes() if path.exists() else None

    def _evict_from_cache(self, *stale_versions: str) -> None:
        """Evict `stale_versions` and the versions that the bucket no longer has. A newer one may still be uploading."""
        stored_versions = self.list_versions()
        for version in super().list_versions():
            is_removed = bool(stored_versions) and version < stored_versions[-1] and version not in stored_versions
            if version in stale_versions or is_removed:
                super().remove_version(version)


def open_artifact_store(workspace: RankerWorkspace, kind: ArtifactKind) -> LocalArtifactStore:
    """Return the store of `kind`: S3 if `workspace` sets storage.artifacts, else its artifacts directory.

    Raises:
        InvalidInputError: If storage.artifacts is set, and local versions exist or credentials are missing.
    """
    local_store = LocalArtifactStore(workspace.artifacts_directory / kind)
    url = workspace.settings.storage.artifacts
    if url and local_store.list_versions():
        raise InvalidInputError(
            f"storage.artifacts is set, but {workspace.artifacts_directory} has versions. Move what it holds to {url}."
        )
    return S3ArtifactStore(workspace, f"{url.rstrip('/')}/{kind}") if url else local_store
