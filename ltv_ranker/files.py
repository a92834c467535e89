"""Atomic writes, which a reader sees completely or not at all even if the writer is killed, and file digests."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_PREFIX = ".tmp-"


def generate_temporary_path(sibling: Path) -> Path:
    """Return an unused path in the directory of `sibling`. Loading ignores it, and retention deletes it."""
    return sibling.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}")


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file, link or directory, which is renamed to `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = generate_temporary_path(target)
    try:
        yield temporary_path
        if not temporary_path.is_symlink():
            for path in [temporary_path, *temporary_path.rglob("*")]:
                _sync_to_disk(path)
        temporary_path.replace(target)
        _sync_to_disk(target.parent)
    finally:
        remove_path(temporary_path)


def write_text(target: Path, text: str) -> None:
    """Replace the file `target` atomically with `text` in UTF-8."""
    with write_atomically(target) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def remove_path(path: Path) -> None:
    """Delete the file, link or directory tree at `path`, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def compute_fingerprint(*parts: object) -> str:
    """Return 20 hexadecimal digits that are equal whenever the JSON-like values `parts` are."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_file_stamp(path: Path) -> tuple[int, ...]:
    """Return a value that changes whenever the file at `path` does, or () if it is not accessible."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
