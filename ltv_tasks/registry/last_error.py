"""The error that prevents the validation of all days, such as an unreadable file.

The partition index cannot hold it, because a failed reconciliation leaves the index unchanged.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import remove_path, write_text
from ltv_tasks.infrastructure.workspace import Workspace


@contextmanager
def record_last_error(workspace: Workspace) -> Iterator[None]:
    """Store an InvalidInputError from the block in `workspace` and re-raise it. A successful block clears it."""
    try:
        yield
    except InvalidInputError as error:
        write_text(_get_error_path(workspace), str(error))
        raise
    remove_path(_get_error_path(workspace))


def read_last_error(workspace: Workspace) -> str | None:
    """Return the message that `record_last_error` stored in `workspace`, or None if there is none."""
    path = _get_error_path(workspace)
    return path.read_text(encoding="utf-8") if path.exists() else None


def _get_error_path(workspace: Workspace) -> Path:
    return workspace.data_directory / "standstill.txt"
