"""The write-ahead journal of the decision log, from which the buffered decisions of a killed server are recovered.

A journal is a file of JSON lines. Its server holds a lock on it, and deletes it once the decisions are in Parquet.
"""

import base64
import json
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

import pyarrow as pa

from ltv_ranker.file_locks import hold_file_lock
from ltv_ranker.files import generate_temporary_path
from ltv_ranker.server.decision_rows import DecisionLogEntry


class DecisionJournal:
    """A new journal at `path`, locked until `close`. The constructor and `append` raise OSError on a failed write."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        # It is locked before it gets its name, so that no other process takes it for abandoned.
        temporary_path = generate_temporary_path(path)
        with ExitStack() as resources:
            resources.enter_context(hold_file_lock(temporary_path, is_shared=False))
            self._file = resources.enter_context(temporary_path.open("ab", buffering=0))
            temporary_path.rename(path)
            self._resources = resources.pop_all()

    def append(self, entry: DecisionLogEntry) -> None:
        """Pass `entry` to the operating system, which keeps it if this process dies."""
        # The line break comes first, so that a write that a full disk truncated does not corrupt the next one.
        self._file.write(b"\n" + _serialize_entry(entry))

    def close(self) -> None:
        """Release the lock. Unless the file was deleted, any process may then recover it."""
        self._resources.close()


def read_journal(path: Path, substring: bytes = b"") -> Iterator[DecisionLogEntry]:
    """Yield the completely written entries of the journal at `path`, of the lines that contain `substring`."""
    with path.open("rb") as file:
        for line in file:
            if substring in line:
                with suppress(json.JSONDecodeError, UnicodeDecodeError):
                    yield _parse_entry(line)


def _serialize_entry(entry: DecisionLogEntry) -> bytes:
    candidates = None
    if entry.candidates:
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, entry.candidates.schema) as writer:
            writer.write_table(entry.candidates)
        candidates = base64.b64encode(stream.getvalue()).decode()
    return json.dumps({"impressions": entry.impressions, "candidates": candidates}, default=datetime.isoformat).encode()


def _parse_entry(line: bytes) -> DecisionLogEntry:
    document = json.loads(line)
    impressions = [row | {"timestamp": datetime.fromisoformat(row["timestamp"])} for row in document["impressions"]]
    candidates = document["candidates"] and pa.ipc.open_stream(base64.b64decode(document["candidates"])).read_all()
    return DecisionLogEntry(impressions, candidates)
