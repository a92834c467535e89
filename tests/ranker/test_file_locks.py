import errno
import fcntl
import os
import shutil

import psutil
import pytest

from ltv_ranker.file_locks import hold_file_lock, remove_unless_locked


@pytest.fixture(autouse=True)
def nfs_rules(monkeypatch):
    """Enforce what NFS does: a lock needs the matching access mode, and an open file cannot be deleted."""
    flock = fcntl.flock
    rmtree = shutil.rmtree

    def flock_by_access_mode(descriptor, operation):
        access_mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        if access_mode == (os.O_WRONLY if operation & fcntl.LOCK_SH else os.O_RDONLY):
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(descriptor, operation)

    def rmtree_unless_open(directory, **options):
        if not any(file.path.startswith(f"{directory}/") for file in psutil.Process().open_files()):
            rmtree(directory, **options)

    monkeypatch.setattr(fcntl, "flock", flock_by_access_mode)
    monkeypatch.setattr(shutil, "rmtree", rmtree_unless_open)


def test_shared_locks_exclude_only_an_exclusive_one(tmp_path):
    path = tmp_path / "lock"
    with (
        hold_file_lock(path, is_shared=True),
        hold_file_lock(path, is_shared=True, is_blocking=False),
        pytest.raises(BlockingIOError),
        hold_file_lock(path, is_shared=False, is_blocking=False),
    ):
        pass


def test_a_directory_is_removed_completely_once_it_is_unlocked(tmp_path):
    directory = tmp_path / "snapshot"
    directory.mkdir()
    with hold_file_lock(directory / "manifest", is_shared=True):
        remove_unless_locked(directory, "manifest")
        assert list(tmp_path.iterdir()) == [directory]
    remove_unless_locked(directory, "manifest")
    assert list(tmp_path.iterdir()) == []
