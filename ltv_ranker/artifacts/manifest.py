"""The stored format of manifest.json, which describes one artifact version and proves that it is intact."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import compute_fingerprint
from ltv_ranker.stored_model import StoredModel

FORMAT_VERSION = 2  # format 2 adds the causal model and β, which a reader of format 1 would ignore
MANIFEST_FILE = "manifest.json"
# The fingerprint of all other keys as they are stored, so it does not depend on the fields of `Manifest`.
SEAL_KEY = "seal"
FORMAT_KEY = "format"

ArtifactKind = Literal["value", "bandit"]


class DamagedArtifactError(InvalidInputError):
    """The file `file_name` of the version at `location` is absent or does not match its checksum."""

    def __init__(self, location: Path | str, file_name: str) -> None:
        super().__init__(f"{location} is damaged: {file_name} does not match its checksum. Roll back, or train again.")


class Manifest(StoredModel):
    """The metadata of one artifact version.

    Attributes:
        data_through: The end of the newest data that the version learned from, in UTC.
        inputs: The fingerprint of that data and of the settings.
        settings: The settings that it was created with, under their keys in ltv.toml.
        summary: Headline figures, for display.
        checksums: The SHA-256 of each file. A file that is being replaced has several, separated by spaces.
    """

    format_version: int = Field(FORMAT_VERSION, alias=FORMAT_KEY)
    kind: ArtifactKind = Field(alias="kind")
    version: str = Field(alias="version")
    created: datetime = Field(alias="created")
    data_through: datetime = Field(alias="data_through")
    inputs: str = Field(alias="inputs")
    settings: dict[str, Any] = Field(alias="settings")
    summary: dict[str, Any] = Field(alias="summary")
    checksums: dict[str, str] = Field(alias="checksums")

    def replace_checksums(self, checksums: dict[str, str]) -> Self:
        """Return a copy in which the files that `checksums` names have those checksums."""
        return self.model_copy(update={"checksums": self.checksums | checksums})

    def serialize(self) -> str:
        """Return the text of manifest.json, with its seal."""
        document = json.loads(self.model_dump_json())
        return json.dumps(document | {SEAL_KEY: compute_fingerprint(document)}, indent=1)


def parse_manifest(content: bytes, location: Path | str) -> Manifest:
    """Parse and verify `content`, the manifest of the version at `location`.

    Raises:
        DamagedArtifactError: If it is not a manifest, or does not match its seal.
        InvalidInputError: If a later release wrote it in a newer format.
    """
    try:
        document = dict(json.loads(content))
        if document[FORMAT_KEY] > FORMAT_VERSION:
            raise InvalidInputError(
                f"{location} has format {document[FORMAT_KEY]}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade it."
            )
        if document.pop(SEAL_KEY) == compute_fingerprint(document):
            return Manifest.model_validate(document)
    except ValueError, KeyError, TypeError:
        raise DamagedArtifactError(location, MANIFEST_FILE) from None
    raise DamagedArtifactError(location, MANIFEST_FILE)


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest of the version in `directory`. It raises what `parse_manifest` does."""
    try:
        return parse_manifest((directory / MANIFEST_FILE).read_bytes(), directory)
    except FileNotFoundError:
        raise DamagedArtifactError(directory, MANIFEST_FILE) from None
