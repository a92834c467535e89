"""The files of a decision log, which several servers and an erasure may use at the same time."""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ltv_ranker.file_locks import hold_file_lock
from ltv_ranker.files import write_atomically
from ltv_ranker.server.decision_journal import read_journal
from ltv_ranker.server.decision_rows import (
    DecisionLogEntry,
    build_candidates_table,
    build_explanations_table,
    build_impressions_table,
)
from ltv_ranker.user_hashes import read_hashes

TABLE_NAMES = ("impressions", "candidates", "explanations")
TABLE_FILE_GLOB = f"????-??-??/{'[0-9]' * 6}-{'[0-9a-f]' * 12}.parquet"


@dataclass(frozen=True)
class DecisionDirectory:
    """The directory `path`, with a subdirectory for each of `TABLE_NAMES` and one for the journals."""

    path: Path

    @property
    def journal_directory(self) -> Path:
        """The directory of the journals."""
        return self.path / ".journals"

    @property
    def excluded_users_path(self) -> Path:
        """The file with the hashes of the users whose decisions are no longer written."""
        return self.path / ".excluded-users"

    @property
    def erased_users_path(self) -> Path:
        """The file with the hashes of the excluded users whose earlier decisions have been removed too."""
        return self.path / ".erased-users"

    def generate_journal_path(self) -> Path:
        """Return the path for a new journal, whose name also determines those of its Parquet files."""
        return self.journal_directory / f"{datetime.now(UTC):%Y-%m-%d_%H%M%S}-{uuid.uuid4().hex[:12]}.jsonl"

    def list_journals(self) -> list[Path]:
        """List the journals of running and of killed servers, oldest first."""
        return sorted(self.journal_directory.glob("*.jsonl"))

    def list_table_files(self, table_name: str) -> list[Path]:
        """List the Parquet files that servers wrote for the table `table_name`."""
        return sorted((self.path / table_name).glob(TABLE_FILE_GLOB))

    def commit_journal(self, journal_path: Path, entries: Iterable[DecisionLogEntry]) -> None:
        """Write `entries` without the excluded users to Parquet, and delete their journal at `journal_path`.

        A repetition overwrites the same files, so a kill between the two steps duplicates no row.
        """
        excluded_hashes = read_hashes(self.excluded_users_path)
        entries = [entry for entry in entries if entry.user_hash not in excluded_hashes]
        file_name = f"{journal_path.stem.replace('_', '/')}.parquet"
        if entries:
            # Candidates are written first, because they are ignored until their impressions exist.
            if explanations := build_explanations_table(entries):
                write_parquet(explanations, self.path / "explanations" / file_name)
                if candidates := build_candidates_table(explanations):
                    write_parquet(candidates, self.path / "candidates" / file_name)
            write_parquet(build_impressions_table(entries), self.path / "impressions" / file_name)
        journal_path.unlink(missing_ok=True)

    def recover_journals(self) -> None:
        """Commit each journal whose server has died."""
        for path in self.list_journals():
            # The file is missing if another process committed it between the opening and the lock.
            with suppress(BlockingIOError, FileNotFoundError), hold_file_lock(path, is_shared=False, is_blocking=False):
                self.commit_journal(path, read_journal(path))


def write_parquet(table: pa.Table, path: Path) -> None:
    """Replace the file at `path` atomically with `table`."""
    with write_atomically(path) as temporary_path:
        pq.write_table(table, temporary_path, compression="zstd")
