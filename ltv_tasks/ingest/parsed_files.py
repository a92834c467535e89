"""The stored format of a parsed file: a directory of typed Parquet files, and a manifest that describes them."""

from pathlib import Path

from pydantic import Field

from ltv_ranker.schemas import FeatureKind
from ltv_ranker.stored_model import StoredModel
from ltv_tasks.infrastructure.workspace import Workspace

PARSED_FILES_DIRECTORY = "pieces"
PARSED_MANIFEST_FILE = "parsed.json"
UNDATED = "undated"  # the partition key of rows without a day


class FilePartition(StoredModel):
    """The rows of one landed file that belong to one day, or to none.

    Attributes:
        files: The Parquet files of the usable rows, relative to `get_parsed_directory`.
    """

    files: list[str] = Field([], alias="files")
    row_count: int = Field(0, alias="rows")
    rejected_row_count: int = Field(0, alias="set_aside")

    @property
    def landed_row_count(self) -> int:
        """The number of usable and rejected rows."""
        return self.row_count + self.rejected_row_count


class ParsedFile(StoredModel):
    """The manifest of one parsed file.

    Attributes:
        key: The fingerprint of the file's version and of the rules by which it was parsed.
        path: The path or URL of the landed file.
        partitions: By ISO day, or UNDATED.
        landed_columns: The match key of each column name in the file.
        value_counts: The number of non-null values in each loaded column.
        feature_kinds: The kind as which each feature column was parsed.
        erased_impression_hashes: The SHA-256 of the id of each impression of an erased user.
        erased_request_hashes: The SHA-256 of the request_id of those impressions.
    """

    key: str = Field(alias="key")
    path: str = Field(alias="path")
    partitions: dict[str, FilePartition] = Field({}, alias="pieces")
    landed_columns: list[str] = Field([], alias="landed_columns")
    value_counts: dict[str, int] = Field({}, alias="values")
    feature_kinds: dict[str, FeatureKind] = Field({}, alias="kinds")
    erased_impression_hashes: list[str] = Field([], alias="erased_impressions")
    erased_request_hashes: list[str] = Field([], alias="erased_requests")

    @property
    def row_count(self) -> int:
        """The number of usable rows."""
        return sum(partition.row_count for partition in self.partitions.values())

    @property
    def is_undated(self) -> bool:
        """Whether the file has rows, and none of them has a day."""
        return self.partitions.keys() == {UNDATED}

    def count_rejected_rows(self, partition_key: str) -> int:
        """Return the number of rejected rows that count against the partition `partition_key`.

        Rejected rows without a day are distributed over the file's days in proportion to their rows, rounded up.
        """
        partition = self.partitions[partition_key]
        if partition_key == UNDATED or UNDATED not in self.partitions:
            return partition.rejected_row_count
        undated_count = self.partitions[UNDATED].rejected_row_count
        dated_count = sum(other.landed_row_count for other in self.partitions.values()) - undated_count
        undated_share = (undated_count * partition.landed_row_count + dated_count - 1) // dated_count
        return partition.rejected_row_count + undated_share


def get_parsed_directory(workspace: Workspace, table: str, key: str) -> Path:
    """Return the directory of the parsed file of `table` that has `key`."""
    return workspace.data_directory / PARSED_FILES_DIRECTORY / table / key
