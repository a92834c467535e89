"""The stored format of records/: the operators' decisions on days, and the erased users."""

from datetime import date, datetime
from typing import Literal

from pydantic import Field, TypeAdapter

from ltv_ranker.files import write_text
from ltv_ranker.stored_model import StoredModel
from ltv_ranker.user_hashes import ERASED_USERS_FILE, format_hashes, read_hashes
from ltv_tasks.infrastructure.workspace import Workspace

DECISIONS_FILE = "decisions.json"

DecisionType = Literal["accept", "lost", "quiet", "undo"]


class DayDecision(StoredModel):
    """An operator's `decision` on one partition of `table`.

    Attributes:
        day: The partition's day, or None for items and users.
        row_digest: The digest of the rows that the author saw. It is None until a decision of release 0.1 is migrated.
        release_0_1_fingerprint: The fingerprint of those rows by DuckDB's `hash()`, as release 0.1 stored it.
        request_id: The DAG run that made the decision, if one did.
        anonymous_row_count: The anonymous impressions that the author saw, or None if that release rejected them.
    """

    decided_at: datetime = Field(alias="at")
    table: str = Field(alias="table")
    day: date | None = Field(alias="day")
    decision: DecisionType = Field(alias="decision")
    row_digest: str | None = Field(None, alias="digest")
    release_0_1_fingerprint: str | None = Field(None, alias="fingerprint")
    author: str = Field(alias="who")
    reason: str = Field(alias="why")
    request_id: str | None = Field(None, alias="request")
    anonymous_row_count: int | None = Field(None, alias="anonymous")


_DECISIONS_ADAPTER = TypeAdapter(list[DayDecision])


def read_decisions(workspace: Workspace) -> list[DayDecision]:
    """Read the decisions of `workspace`, oldest first. Of several decisions on one day, the last applies."""
    path = workspace.records_directory / DECISIONS_FILE
    return _DECISIONS_ADAPTER.validate_json(path.read_bytes()) if path.exists() else []


def write_decisions(workspace: Workspace, decisions: list[DayDecision]) -> None:
    """Replace the decisions of `workspace` atomically with `decisions`."""
    text = _DECISIONS_ADAPTER.dump_json(decisions, indent=1).decode()
    write_text(workspace.records_directory / DECISIONS_FILE, text)


def read_erased_hashes(workspace: Workspace) -> list[str]:
    """Return the sorted hashes of the user ids that were erased from `workspace`."""
    return sorted(read_hashes(workspace.records_directory / ERASED_USERS_FILE))


def write_erased_hashes(workspace: Workspace, user_hashes: set[str]) -> None:
    """Replace the hashes of the erased users of `workspace` atomically with `user_hashes`."""
    write_text(workspace.records_directory / ERASED_USERS_FILE, format_hashes(user_hashes))
