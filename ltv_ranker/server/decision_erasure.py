"""Finding decision logs, and erasing users from them while servers write to them."""

import logging
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ltv_ranker.file_locks import hold_file_lock
from ltv_ranker.files import TEMPORARY_PREFIX, compute_fingerprint, write_text
from ltv_ranker.server.decision_directory import TABLE_FILE_GLOB, TABLE_NAMES, DecisionDirectory, write_parquet
from ltv_ranker.server.decision_journal import read_journal
from ltv_ranker.user_hashes import format_hashes, hash_user_id, read_hashes
from ltv_ranker.workspace import RankerWorkspace

log = logging.getLogger(__name__)

REGISTRATIONS_DIRECTORY = "records/decision_logs"  # in the workspace; each file holds the path of one log
FLUSH_TIMEOUT_SECONDS = 120  # above the 60 seconds for which an NFS client may cache a file's attributes
FLUSH_POLL_SECONDS = 0.05


def register_decision_directory(workspace: RankerWorkspace, directory: Path) -> None:
    """Record in `workspace` that the absolute path `directory` is a decision log, so that an erasure finds it."""
    try:
        write_text(workspace.home / REGISTRATIONS_DIRECTORY / compute_fingerprint(directory), str(directory))
    except OSError as error:  # a read-only workspace must not prevent serving
        log.info("The workspace is not writable (%s), so this server erases users from %s.", error.strerror, directory)


def find_decision_directories(workspace: RankerWorkspace, impression_paths: Iterable[str]) -> list[Path]:
    """List the decision logs on this host that are registered in `workspace`, or hold one of `impression_paths`."""
    registrations = (workspace.home / REGISTRATIONS_DIRECTORY).glob("[!.]*")
    directories = {Path(path.read_text(encoding="utf-8")) for path in registrations}
    directories |= {
        path.parents[2] for path in map(Path, impression_paths) if path.match(f"impressions/{TABLE_FILE_GLOB}")
    }
    landing_directory = workspace.home / "landing"  # the user's own copies, which are never written to
    existing_directories = {directory.resolve() for directory in directories if directory.is_dir()}
    return sorted(directory for directory in existing_directories if not directory.is_relative_to(landing_directory))


def erase_logged_users(directory: Path, user_hashes: set[str]) -> Counter[str]:
    """Remove the pages of the users with `user_hashes` from the decision log in `directory`, and log no later ones.

    It is idempotent, so a call that was killed is completed by the next.

    Returns:
        The number of impressions that were removed for each hash.

    Raises:
        OSError: If `directory` is not writable, or a running server does not flush its buffer in time.
    """
    decisions = DecisionDirectory(directory)
    with hold_file_lock(directory / ".erasure-lock", is_shared=False):
        hashes_by_impression = _find_buffered_impressions(decisions, user_hashes)
        _add_hashes(decisions.excluded_users_path, user_hashes)
        temporary_paths = [path for name in TABLE_NAMES for path in directory.glob(f"{name}/*/{TEMPORARY_PREFIX}*")]
        _wait_for_flushes(decisions)
        for path in temporary_paths:  # their writers have finished or died
            path.unlink(missing_ok=True)
        hashes_by_impression |= _erase_written_pages(decisions, user_hashes)
        _add_hashes(decisions.erased_users_path, user_hashes)
    return Counter(hashes_by_impression.values())


def _add_hashes(path: Path, user_hashes: set[str]) -> None:
    write_text(path, format_hashes(read_hashes(path) | user_hashes))


def _find_buffered_impressions(decisions: DecisionDirectory, user_hashes: set[str]) -> dict[str, str]:
    """Return the user's hash by impression id, for the journals' impressions of the users with `user_hashes`."""
    hashes_by_impression: dict[str, str] = {}
    for path in decisions.list_journals():
        with suppress(FileNotFoundError):  # it was just committed
            for entry in read_journal(path):
                if (user_hash := entry.user_hash) and user_hash in user_hashes:
                    hashes_by_impression |= {row["impression_id"]: user_hash for row in entry.impressions}
    return hashes_by_impression


def _wait_for_flushes(decisions: DecisionDirectory) -> None:
    """Wait until the present journals are committed. A server flushes as soon as the excluded users change."""
    journals = set(decisions.list_journals())
    deadline = time.monotonic() + FLUSH_TIMEOUT_SECONDS
    decisions.recover_journals()
    while journals.intersection(decisions.list_journals()):
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"A server that logs to {decisions.path} did not flush within {FLUSH_TIMEOUT_SECONDS} seconds. "
                "Check its /health or restart it, and erase again."
            )
        time.sleep(FLUSH_POLL_SECONDS)
        decisions.recover_journals()


def _erase_written_pages(decisions: DecisionDirectory, user_hashes: set[str]) -> dict[str, str]:
    """Rewrite the Parquet files without the users with `user_hashes`, and return their hash by impression id."""
    rows_by_file = {}
    for path in decisions.list_table_files("impressions"):
        user_ids = pq.read_table(path, columns=["user_id"])["user_id"].unique().drop_null().to_pylist()
        if erased_ids := [user_id for user_id in user_ids if hash_user_id(user_id) in user_hashes]:
            rows_by_file[path] = pq.read_table(path, filters=pc.field("user_id").isin(erased_ids)).to_pylist()
    rows = [row for file_rows in rows_by_file.values() for row in file_rows]
    if not rows:
        return {}
    # Impressions come last, since only they tell which pages are these users'.
    for path in [*decisions.list_table_files("candidates"), *decisions.list_table_files("explanations"), *rows_by_file]:
        key = "request_id" if "request_id" in pq.read_schema(path).names else "impression_id"  # as in release 0.1
        _remove_rows(path, key, pa.array([row.get(key) for row in rows], pa.string()).drop_null())
    return {row["impression_id"]: hash_user_id(row["user_id"]) for row in rows}


def _remove_rows(path: Path, key: str, values: pa.Array) -> None:
    """Remove the rows whose column `key` is among `values` from the file at `path`, or the file if none remains."""
    is_kept = pc.invert(pc.is_in(pq.read_table(path, columns=[key])[key], values))
    if not pc.any(is_kept).as_py():
        path.unlink()
    elif not pc.all(is_kept).as_py():
        write_parquet(pq.read_table(path).filter(is_kept), path)
