"""The index of loaded partitions: the interface between ingestion and everything that reads loaded days."""

from datetime import date
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from ltv_ranker.files import write_text
from ltv_ranker.schemas import FeatureKind
from ltv_ranker.stored_model import StoredModel
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.records import DecisionType

PARTITION_INDEX_FILE = "ledger.json"

PartitionState = Literal["complete", "provisional", "missing", "blocked", "lost"]


class Partition(StoredModel):
    """One day of an event table, or the whole of any other table.

    Attributes:
        file: The immutable Parquet file, relative to the workspace, or None if there are no rows.
        fingerprint: A value that changes if and only if the rows do.
        reason: Why the partition is in its `state`, as a message for the user.
        anonymous_row_count: The impressions without a user_id.
        unlinked_row_count: The conversions without an impression_id.
        decision: The decision that determined the state, if one did.
        allowed_decisions: The decisions that can be recorded on the partition, apart from "undo".
        is_skipped: Whether the partition is missing only because its day was never requested.
    """

    state: PartitionState = Field(alias="state")
    file: Path | None = Field(None, alias="file")
    fingerprint: str = Field("", alias="fingerprint")
    row_count: int = Field(0, alias="rows")
    rejected_row_count: int = Field(0, alias="set_aside")
    reason: str = Field("", alias="note")
    anonymous_row_count: int = Field(0, alias="anonymous")
    unlinked_row_count: int = Field(0, alias="unlinked")
    decision: DecisionType | None = Field(None, alias="decision")
    allowed_decisions: list[DecisionType] = Field([], alias="allowed_decisions")
    is_skipped: bool = Field(False, alias="skipped")

    @property
    def is_complete(self) -> bool:
        """Whether the state is "complete"."""
        return self.state == "complete"


class PartitionIndex(StoredModel):
    """All partitions of a workspace. A table that was never landed is absent.

    Attributes:
        days: The partitions of each event table, for every day of the span and in date order.
        tables: The partitions of items and users.
        candidate_files: The loaded candidates. They have no timestamp, so they are not partitioned by day.
        newly_blocked: The blocks that first appeared in the reconciliation that wrote this index.
        block_messages: The message of each current block, under a key that changes with its cause.
        feature_kinds: The kind of each feature, by table.
        input_fingerprint: The fingerprint of the files, settings and decisions from which the index was made.
    """

    days: dict[str, dict[date, Partition]] = Field({}, alias="days")
    tables: dict[str, Partition] = Field({}, alias="tables")
    candidate_files: list[Path] = Field([], alias="candidates")
    newly_blocked: list[str] = Field([], alias="newly_blocked")
    block_messages: dict[str, str] = Field({}, alias="blocks")
    feature_kinds: dict[str, dict[str, FeatureKind]] = Field({}, alias="features")
    input_fingerprint: str = Field("", alias="inputs")

    @property
    def files(self) -> list[Path]:
        """Every Parquet file that the index refers to, relative to the workspace."""
        partitions = list(self.tables.values())
        for partitions_by_day in self.days.values():
            partitions.extend(partitions_by_day.values())
        return [partition.file for partition in partitions if partition.file] + self.candidate_files

    @classmethod
    def read(cls, workspace: Workspace) -> Self:
        """Read the index of `workspace`, which is empty before the first reconciliation."""
        path = workspace.data_directory / PARTITION_INDEX_FILE
        return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()

    def write(self, workspace: Workspace) -> None:
        """Replace the index of `workspace` atomically."""
        write_text(workspace.data_directory / PARTITION_INDEX_FILE, self.model_dump_json())
