"""The directory that holds all state, and the subdirectory of each kind of state."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from filelock import FileLock

from ltv_ranker.files import remove_path
from ltv_ranker.workspace import RankerWorkspace
from ltv_tasks.settings import Settings

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# Locked while its scratch directory is in use, so that retention removes only abandoned ones.
SCRATCH_LOCK_FILE = ".in-use"


@dataclass(frozen=True)
class Workspace(RankerWorkspace):
    """The directory `home` as the pipeline uses it, with all `settings` that its ltv.toml had when it was opened."""

    settings_class: ClassVar[type[Settings]] = Settings

    settings: Settings

    def get_landing_directory(self, table: str) -> Path:
        """Return the default directory of the input files of `table`. The pipeline never writes to them."""
        return self.home / "landing" / table

    @property
    def reports_directory(self) -> Path:
        """The directory of the HTML reports and the validation results."""
        return self.home / "reports"

    @property
    def records_directory(self) -> Path:
        """The directory of what cannot be derived from the logs, such as the span, decisions and erasures."""
        return self.home / "records"

    @property
    def embedding_cache_directory(self) -> Path:
        """The directory of the cached text embeddings."""
        return self.data_directory / "embeddings"

    @contextmanager
    def create_scratch_directory(self) -> Iterator[Path]:
        """Yield a new directory on the workspace's file system, and remove it afterwards."""
        directory = self.data_directory / "scratch" / uuid.uuid4().hex
        directory.mkdir(parents=True)
        try:
            with FileLock(directory / SCRATCH_LOCK_FILE):
                yield directory
        finally:
            remove_path(directory)

    @contextmanager
    def connect_database(self) -> Iterator[DuckDBPyConnection]:
        """Yield a connection to a new in-memory DuckDB database that spills into a scratch directory."""
        from ltv_tasks.infrastructure.database import open_connection

        with self.create_scratch_directory() as directory, open_connection(directory / "spill") as connection:
            yield connection
