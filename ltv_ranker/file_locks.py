"""Shared and exclusive locks between processes, which also work on NFS."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ltv_ranker.files import generate_temporary_path, remove_path


@contextmanager
def hold_file_lock(path: Path, *, is_shared: bool, is_blocking: bool = True) -> Iterator[None]:
    """Lock the file at `path`, which is created if necessary. The operating system unlocks it if the process dies.

    Raises:
        BlockingIOError: If `is_blocking` is false and a conflicting lock is held.
    """
    # NFS grants a shared lock only on a file that is open for reading, and an exclusive one only for writing.
    descriptor = os.open(path, os.O_CREAT | (os.O_RDONLY if is_shared else os.O_RDWR), 0o666)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | (0 if is_blocking else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def remove_unless_locked(directory: Path, lock_name: str) -> None:
    """Delete `directory`, unless a process holds a lock on its file `lock_name`."""
    # NFS cannot delete a directory with an open file, so it is renamed under the lock, and deleted after the release.
    temporary_path = generate_temporary_path(directory)
    try:
        with hold_file_lock(directory / lock_name, is_shared=False, is_blocking=False):
            directory.rename(temporary_path)
    except BlockingIOError:
        return
    remove_path(temporary_path)
