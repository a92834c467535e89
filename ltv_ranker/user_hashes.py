"""Erased users are stored as hashes, one per line, so that no file keeps their ids."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

ERASED_USERS_FILE = "erased.txt"


def hash_user_id(user_id: str) -> str:
    """Return the SHA-256 of `user_id` in hexadecimal, which equals DuckDB's `sha256(user_id)`."""
    return hashlib.sha256(user_id.encode()).hexdigest()


def format_hashes(user_hashes: Iterable[str]) -> str:
    """Return the content of a file that holds `user_hashes`."""
    return "".join(f"{user_hash}\n" for user_hash in sorted(user_hashes))


def read_hashes(path: Path) -> set[str]:
    """Return the hashes in the file at `path`, or none if it does not exist."""
    return set(path.read_text(encoding="utf-8").split()) if path.exists() else set()
