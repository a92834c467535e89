"""The unit in which every source is read and cached: one version of a file."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Self, override

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.s3 import ObjectChangedError, S3Prefix
from ltv_tasks.sources.partition_columns import PartitionColumn

SUCCESS_MARKER = "_SUCCESS"


@dataclass(frozen=True)
class LandedFile:
    """One version of a local file. Subclasses stand for objects, files of lake tables, and days of a query.

    Attributes:
        path: Its path on disk, its S3 URL, or a description if it is not stored as a file.
        change_token: A value that changes whenever the content does.
        changed_at: When it was last written, in seconds since the Unix epoch, or 0 if that is unknown.
        has_success_marker: Whether its directory contains a _SUCCESS file, or a transaction has committed it.
        partition_columns: The columns that its rows have besides those in the file.
    """

    path: str
    change_token: str
    changed_at: float = field(default=0, compare=False)
    has_success_marker: bool = field(default=True, compare=False)
    partition_columns: tuple[PartitionColumn, ...] = field(default=(), compare=False)

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Describe the current version of the local file at `path`."""
        return cls(str(path), _get_change_token(path), path.stat().st_ctime, (path.parent / SUCCESS_MARKER).exists())

    @property
    def is_null_partition(self) -> bool:
        """Whether its source put the rows in this file because they are null in a column."""
        return any(column.value is None for column in self.partition_columns)

    def __lt__(self, other: LandedFile) -> bool:
        return self.path < other.path

    def get_local_path(self, scratch_directory: Path) -> Path:
        """Return a local path of the content. Only a subclass needs `scratch_directory`.

        Raises:
            FileSupersededError: If only a newer version of the content could be read.
        """
        return Path(self.path)

    def has_changed(self) -> bool:
        """Return whether the content at `get_local_path` may differ from the version that was listed."""
        # The token ends in the Hive partition columns, if there are any.
        return not self.change_token.startswith(_get_change_token(Path(self.path)))


class ImmutableFile(LandedFile):
    """A file whose `get_local_path` either gives the listed version or fails."""

    @override
    def has_changed(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class LandedObject(ImmutableFile):
    """The object `key` under `prefix` in S3, in the version that has `etag`."""

    prefix: S3Prefix = field(compare=False)
    key: str
    etag: str

    @override
    def get_local_path(self, scratch_directory: Path) -> Path:
        """Download the object to `scratch_directory`. Raise InvalidInputError if it changed since it was listed."""
        local_path = scratch_directory / f"object{PurePosixPath(self.key).suffix}"
        try:
            self.prefix.download_object(self.key, local_path, self.etag)
        except ObjectChangedError, FileNotFoundError:
            raise InvalidInputError(f"{self.path} changed while it was read. Run again.") from None
        return local_path


class FileSupersededError(InvalidInputError):
    """The listed version of a file no longer exists. Its `successor` was read instead, and can be parsed."""

    def __init__(self, successor: LandedFile) -> None:
        super().__init__(f"{successor.path} changed while it was read. Run again.")
        self.successor = successor


def _get_change_token(path: Path) -> str:
    status = path.stat()
    # ctime also changes when a copy rewrites the file and preserves its modification time.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
