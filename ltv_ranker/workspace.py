"""The part of a workspace that a serving host reads: ltv.toml and the artifacts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar, Self

from filelock import FileLock

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import write_text
from ltv_ranker.s3 import S3Credentials
from ltv_ranker.settings import SETTINGS_FILE, RankerSettings, require_settings_file
from ltv_ranker.settings.storage import StorageSettings, validate_location

DEFAULT_HOME = Path("workspace")
SETTINGS_MARKER_FILE = "records/settings_in_use"  # while it exists, a missing or empty ltv.toml is an error


def find_home(home: Path | str | None = None) -> Path:
    """Return the absolute path of the workspace: `home`, else the variable LTV_HOME, else ./workspace."""
    return Path(home or os.environ.get("LTV_HOME") or DEFAULT_HOME).expanduser().resolve()


@dataclass(frozen=True)
class RankerWorkspace:
    """The directory `home`, with the `settings` that its ltv.toml had when it was opened.

    Attributes:
        s3_credentials: The credentials of storage.connection, or None to use those of the environment.
    """

    settings_class: ClassVar[type[RankerSettings]] = RankerSettings

    home: Path
    settings: RankerSettings
    s3_credentials: S3Credentials | None = None

    @classmethod
    def open(cls, home: Path | str | None = None) -> Self:
        """Open the workspace that `find_home(home)` names.

        Raises:
            InvalidInputError: If it is not a directory, or its settings are invalid or were lost.
        """
        path = find_home(home)
        if not path.is_dir():
            raise InvalidInputError(
                f"There is no workspace at {path}. Create one with `ltv init`, or point --home at yours."
            )
        if (path / SETTINGS_MARKER_FILE).exists():
            require_settings_file(path / SETTINGS_FILE)
        return cls(path, cls.settings_class.read_file(path / SETTINGS_FILE))

    def record_settings_in_use(self) -> None:
        """Record whether `settings` differ from the defaults, so that `open` can detect the loss of ltv.toml."""
        marker_path = self.home / SETTINGS_MARKER_FILE
        with suppress(OSError):  # a read-only workspace must not prevent serving
            if self.settings == self.settings_class():
                marker_path.unlink(missing_ok=True)
            elif not marker_path.exists():
                write_text(marker_path, "")

    @property
    def data_directory(self) -> Path:
        """The directory of all that can be derived again, such as the cache of versions from S3."""
        return self.home / "data"

    @property
    def artifacts_directory(self) -> Path:
        """The directory of the versions, unless storage.artifacts is set."""
        return self.home / "artifacts"

    def get_lock(self, name: str) -> FileLock:
        """Return the inter-process lock `name`. The operating system releases it when its holder dies."""
        (self.home / ".locks").mkdir(exist_ok=True)
        return FileLock(self.home / ".locks" / name, is_singleton=True)

    def require_outside_landing(self, output_path: Path) -> None:
        """Raise InvalidInputError if `output_path` is under landing/, which is read-only."""
        if output_path.resolve().is_relative_to(self.home / "landing"):
            raise InvalidInputError(
                f"{output_path} is among your landed files, which are never written to. Choose another path."
            )


@contextmanager
def open_temporary_workspace(artifacts_url: str) -> Iterator[RankerWorkspace]:
    """Yield a workspace with default settings and `artifacts_url` as storage.artifacts, and delete it afterwards.

    Raises:
        InvalidInputError: If `artifacts_url` does not have the form s3://bucket/prefix.
    """
    try:
        validate_location(artifacts_url)
    except ValueError as error:
        # The message omits the URL, because a malformed one may contain credentials.
        raise InvalidInputError(f"The URL of the artifacts is invalid: {error}.") from None
    settings = RankerSettings(storage=StorageSettings(artifacts=artifacts_url))
    with TemporaryDirectory(prefix="ltv-ranker-") as directory:
        yield RankerWorkspace(Path(directory), settings)
