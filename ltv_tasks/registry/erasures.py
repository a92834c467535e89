"""The ids of an erasure request, and the stored format of records/erasure.json."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import Field

from ltv_ranker.files import write_text
from ltv_ranker.request_values import normalize_id
from ltv_ranker.stored_model import StoredModel
from ltv_ranker.user_hashes import hash_user_id
from ltv_tasks.infrastructure.workspace import Workspace

HASH_PREFIX = "ltv-hash:"  # marks an id that is already hashed, as in Airflow's runs
HASHED_ID_PATTERN = re.compile(rf"\s*{HASH_PREFIX}([0-9a-f]{{64}}(?:,[0-9a-f]{{64}})?)\s*")


def split_user_ids(text: str) -> list[str]:
    """Return the ids in `text`, which has one per line."""
    return [line for line in text.splitlines() if line.strip()]


def hash_requested_id(user_id: str) -> list[str]:
    """Return the hash of `user_id` as given and, if that differs, stripped of whitespace and normalized."""
    if match := HASHED_ID_PATTERN.fullmatch(user_id):
        return match[1].split(",")
    normalized_id = user_id.strip()
    with suppress(ValueError):
        normalized_id = normalize_id(normalized_id)
    return sorted({hash_user_id(user_id), hash_user_id(normalized_id)})


def encode_requested_id(user_id: str) -> str:
    """Return text that an erasure treats like `user_id`, and that contains only its hashes."""
    return HASH_PREFIX + ",".join(hash_requested_id(user_id))


class ErasureJournal(StoredModel):
    """What a repeated erasure needs to have the same effect and the same outcome as the first.

    Attributes:
        pending_hashes: The users whose exclusion from ingestion began, and did not end.
        unmatched_hashes: The excluded ids that no stored row had.
        impression_hashes: The impressions of the erased users. Their clicks, conversions and candidates stay excluded
            after those impressions are deleted from the landed files.
        request_hashes: The request_id of those impressions.
    """

    pending_hashes: set[str] = Field(set(), alias="pending")
    unmatched_hashes: set[str] = Field(set(), alias="unmatched")
    impression_hashes: set[str] = Field(set(), alias="impressions")
    request_hashes: set[str] = Field(set(), alias="requests")

    @classmethod
    def read(cls, workspace: Workspace) -> Self:
        """Read the journal of `workspace`, which is empty before the first erasure."""
        path = _get_journal_path(workspace)
        return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()

    def write(self, workspace: Workspace) -> None:
        """Replace the journal of `workspace` atomically."""
        write_text(_get_journal_path(workspace), self.model_dump_json())


def _get_journal_path(workspace: Workspace) -> Path:
    return workspace.records_directory / "erasure.json"
