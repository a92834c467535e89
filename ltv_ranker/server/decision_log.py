"""The decision log: a buffer in memory with a journal on disk, which a background thread flushes to Parquet files."""

import logging
import threading
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile

from ltv_ranker.files import get_file_stamp
from ltv_ranker.server.decision import AuctionDecision
from ltv_ranker.server.decision_directory import TABLE_NAMES, DecisionDirectory
from ltv_ranker.server.decision_journal import DecisionJournal
from ltv_ranker.server.decision_rows import DecisionLogEntry
from ltv_ranker.user_hashes import read_hashes

log = logging.getLogger(__name__)

FLUSH_THRESHOLD_BYTES = 128 * 2**20  # a buffer of this size is flushed before serving.flush_seconds have passed
MAX_BUFFER_BYTES = 4 * FLUSH_THRESHOLD_BYTES  # above it, as on a full disk, ranking continues and decisions are dropped


@dataclass
class _Batch:
    """The `entries` that become one file of each table. `journal` is None until it could be created."""

    journal_path: Path
    journal: DecisionJournal | None = None
    entries: list[DecisionLogEntry] = field(default_factory=list)


class DecisionLogWriter:
    """Writes decisions to the directories `TABLE_NAMES` under `path`, and recovers those of killed servers.

    Attributes:
        buffered_count: The number of impressions that are not in Parquet files yet.
        written_count: The number of impressions flushed.
        dropped_count: The number of impressions lost because the buffer was full.
        problem: The error message of the last failed write, until a flush succeeds.

    Raises:
        OSError: From the constructor, if `path` is not writable.
    """

    def __init__(self, path: Path) -> None:
        self.directory = DecisionDirectory(path)
        for subdirectory in (self.directory.journal_directory, *(path / name for name in TABLE_NAMES)):
            subdirectory.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=subdirectory).close()  # fail at start-up, and not at the first flush
        self.buffered_count = 0
        self.written_count = 0
        self.dropped_count = 0
        self.problem: str | None = None
        self._open_batch: _Batch | None = None
        self._closed_batch: _Batch | None = None
        self._buffered_bytes = 0
        self._excluded_hashes: set[str] = set()
        self._excluded_users_stamp: object = None
        self._lock = threading.Lock()
        self.flush()

    @property
    def is_flush_due(self) -> bool:
        """Whether the buffer has reached `FLUSH_THRESHOLD_BYTES`, or an erasure is waiting for it."""
        has_new_erasure = get_file_stamp(self.directory.excluded_users_path) != self._excluded_users_stamp
        return has_new_erasure or self._buffered_bytes >= FLUSH_THRESHOLD_BYTES

    def add_decision(self, decision: AuctionDecision, has_candidates: bool) -> None:
        """Buffer `decision` if it has a winner and its user is not erased, with its candidates if `has_candidates`."""
        if not decision.reply.winners:
            return
        entry = DecisionLogEntry.from_decision(decision, has_candidates)
        with self._lock:
            if entry.user_hash in self._excluded_hashes:
                return
            if self._buffered_bytes >= MAX_BUFFER_BYTES:
                self.dropped_count += len(entry.impressions)
                return
            self._open_batch = batch = self._open_batch or _Batch(self.directory.generate_journal_path())
            batch.entries.append(entry)
            self._buffered_bytes += entry.size_bytes
            self.buffered_count += len(entry.impressions)
            try:
                batch.journal = batch.journal or DecisionJournal(batch.journal_path)
                batch.journal.append(entry)
            except OSError as error:  # the entry is still in memory
                self.problem = self._describe_write_error(error)

    def flush(self) -> None:
        """Write all buffered decisions. If that fails, set `problem` and keep them for the next flush."""
        try:
            self._commit_closed_batch()  # that of a failed flush
            self._excluded_users_stamp = get_file_stamp(self.directory.excluded_users_path)
            self._excluded_hashes = read_hashes(self.directory.excluded_users_path)
            with self._lock:
                self._closed_batch = self._open_batch
                self._open_batch = None
            self._commit_closed_batch()
            self.directory.recover_journals()
        except OSError as error:
            self.problem = self._describe_write_error(error)
            log.warning("%s %d impressions remain buffered.", self.problem, self.buffered_count)
        else:
            self.problem = None

    def _commit_closed_batch(self) -> None:
        if not (batch := self._closed_batch):
            return
        self.directory.commit_journal(batch.journal_path, batch.entries)
        self._closed_batch = None
        impression_count = sum(len(entry.impressions) for entry in batch.entries)
        size_bytes = sum(entry.size_bytes for entry in batch.entries)
        with self._lock:
            self._buffered_bytes -= size_bytes
            self.buffered_count -= impression_count
            self.written_count += impression_count
        if batch.journal:
            batch.journal.close()

    def _describe_write_error(self, error: OSError) -> str:
        return f"Decisions cannot be written to {self.directory.path}: {error.strerror}."
