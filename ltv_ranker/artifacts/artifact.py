"""One version of an artifact: a directory whose files match its manifest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ltv_ranker.artifacts.manifest import MANIFEST_FILE, DamagedArtifactError, Manifest, read_manifest
from ltv_ranker.files import compute_checksum, write_atomically, write_text


@dataclass(frozen=True)
class Artifact:
    """A verified version, in a local `directory`."""

    directory: Path
    manifest: Manifest

    @property
    def version(self) -> str:
        """The version's name, such as v000012."""
        return self.manifest.version

    @classmethod
    def open(cls, directory: Path) -> Self:
        """Verify every file of the version in `directory`.

        Raises:
            DamagedArtifactError: If a file is absent or does not match its checksum.
        """
        manifest = read_manifest(directory)
        for name, accepted_checksums in manifest.checksums.items():
            path = directory / name
            if not path.is_file() or compute_checksum(path) not in accepted_checksums.split():
                raise DamagedArtifactError(directory, name)
        return cls(directory, manifest)


@contextmanager
def rewrite_file(directory: Path, name: str) -> Iterator[Path]:
    """Yield a temporary path whose content then replaces the file `name` of the version in `directory`.

    Only the erasure of a user may do this. The manifest accepts both checksums while the file is replaced, so the
    version is intact whenever the process is killed.
    """
    manifest = Artifact.open(directory).manifest

    def accept_checksums(*checksums: str) -> None:
        write_text(directory / MANIFEST_FILE, manifest.replace_checksums({name: " ".join(checksums)}).serialize())

    with write_atomically(directory / name) as temporary_path:
        yield temporary_path
        new_checksum = compute_checksum(temporary_path)
        accept_checksums(compute_checksum(directory / name), new_checksum)
    accept_checksums(new_checksum)
