"""Opening an Iceberg table at its current metadata, by its name in a catalog or by its location."""

import io
import re
from pathlib import Path
from typing import Never, override

from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import FileIO, InputFile
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import Table

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.s3 import S3_SCHEME, S3Credentials, S3Prefix
from ltv_tasks.sources.table_storage import read_file

METADATA_SUFFIX = ".metadata.json"
METADATA_NAME_PATTERN = re.compile(r"v?(\d+)[-.].*metadata\.json")
VERSION_HINT_FILE = "version-hint.text"


class _ReadOnlyFile(InputFile):
    def __init__(self, location: str, credentials: S3Credentials | None) -> None:
        super().__init__(location)
        self._content = read_file(location, credentials)

    @override
    def __len__(self) -> int:
        return len(self._content)

    @override
    def exists(self) -> bool:
        return True

    @override
    def open(self, seekable: bool = True) -> io.BytesIO:
        return io.BytesIO(self._content)


class _ReadOnlyFileIO(FileIO):
    """Gives PyIceberg the workspace's S3 client, whose errors never quote the `credentials`."""

    def __init__(self, credentials: S3Credentials | None) -> None:
        super().__init__()
        self._credentials = credentials

    @override
    def new_input(self, location: str) -> InputFile:
        return _ReadOnlyFile(location, self._credentials)

    @override
    def new_output(self, location: str) -> Never:
        raise PermissionError(f"{location} is read-only.")

    @override
    def delete(self, location: object) -> Never:
        raise PermissionError(f"{location} is read-only.")


def open_catalog_table(name: str) -> Table:
    """Open the table `name`, which has the form catalog.namespace.table, with PyIceberg's own configuration.

    Raises:
        OSError: If the catalog cannot be reached.
        InvalidInputError: If it is not configured, refuses the request, or has no such table.
    """
    catalog_name, _, identifier = name.partition(".")
    try:
        return load_catalog(catalog_name).load_table(identifier)
    except Exception as error:  # each type of catalog has its own errors, whose messages may quote its credentials
        raise (OSError if isinstance(error, OSError) else InvalidInputError)(
            f"The Iceberg table {name} cannot be opened ({type(error).__name__}). Check `iceberg_table` in ltv.toml, "
            f"and the catalog {catalog_name!r} in .pyiceberg.yaml or in the PYICEBERG_CATALOG__* variables."
        ) from None


def open_table_directory(root: str, credentials: S3Credentials | None) -> Table:
    """Open the table in the directory `root`.

    Raises:
        InvalidInputError: If only a catalog can tell which metadata file in the directory is current.
    """
    file_io = _ReadOnlyFileIO(credentials)
    location = _find_current_metadata(f"{root}/metadata", credentials)
    metadata = FromInputFile.table_metadata(file_io.new_input(location))
    return Table((location,), metadata, location, file_io, NoopCatalog("none"))


def _find_current_metadata(directory: str, credentials: S3Credentials | None) -> str:
    if directory.startswith(S3_SCHEME):
        names = list(S3Prefix(directory, credentials).list_objects())
    else:
        names = [path.name for path in Path(directory).iterdir()]
    hint = (
        read_file(f"{directory}/{VERSION_HINT_FILE}", credentials).decode().strip()
        if VERSION_HINT_FILE in names
        else ""
    )
    # A hint with a number is not needed: that catalog commits by creating the next file, and updates the hint later.
    if hinted_names := {hint, hint + METADATA_SUFFIX}.intersection(names):
        return f"{directory}/{min(hinted_names)}"
    versions = {name: int(match[1]) for name in names if (match := METADATA_NAME_PATTERN.fullmatch(name))}
    first_version = min(versions.values(), default=0)
    last_version = max(versions.values(), default=0)
    last_names = [name for name, version in versions.items() if version == last_version]
    # A table that was dropped and created again shares the directory with its predecessor.
    table_ids = {
        FromInputFile.table_metadata(_ReadOnlyFile(f"{directory}/{name}", credentials)).table_uuid
        for name, version in versions.items()
        if version in (first_version, last_version)
    }
    if len(last_names) != 1 or len(table_ids) != 1:
        raise InvalidInputError(
            f"Several files in {directory} could be the Iceberg table's current metadata, and only its catalog knows "
            "which. Replace `path` in ltv.toml by `iceberg_table`."
        )
    return f"{directory}/{last_names[0]}"
