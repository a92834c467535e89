"""Listing the files of an input table, whatever its source: plain files, a lake table or a query."""

from datetime import date
from pathlib import Path

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.s3 import S3_SCHEME
from ltv_ranker.schemas import TABLES
from ltv_ranker.settings.sources import SourceSettings
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.sources.file_listing import FileListing, list_ancestors, list_local_pattern, list_s3_pattern
from ltv_tasks.sources.hive_partitions import PartitionFilter, add_hive_partitions, create_partition_filter
from ltv_tasks.sources.landed_file import LandedFile
from ltv_tasks.sources.table_storage import translate_table_errors

# The modules of lake tables and queries are imported on demand, because their libraries are slow to import.


def list_landed_files(
    workspace: Workspace, table: str, requested_days: tuple[date, date] | None = None
) -> list[LandedFile]:
    """Return the files of `table`, sorted by path, from the source in its settings or else its landing directory.

    Args:
        requested_days: The first and the last day that must be current. A query's other days may be as last listed.

    Raises:
        InvalidInputError: If a pattern matches nothing, or a lake table or a query is invalid.
        OSError: If the storage or the database is unavailable.
    """
    settings = getattr(workspace.settings.tables, table)
    if settings.query:
        from ltv_tasks.sources.queries import QuerySource

        return QuerySource(workspace, table, settings).refresh_files(requested_days)
    return _list_stored_files(workspace, table, settings, create_partition_filter(TABLES[table], settings))


def list_source_files(workspace: Workspace, table: str, source: SourceSettings) -> list[LandedFile]:
    """Return the files that `table` would have with `source`, with all their partition columns. It writes nothing."""
    if source.query:
        from ltv_tasks.sources.queries import QuerySource

        return QuerySource(workspace, table, source).list_files()
    return _list_stored_files(workspace, table, source, select_columns=list)


def _list_stored_files(
    workspace: Workspace, table: str, source: SourceSettings, select_columns: PartitionFilter
) -> list[LandedFile]:
    if source.iceberg_table:
        _refuse_file_order(workspace, table)
        return sorted(_list_iceberg_table(workspace, source.iceberg_table, is_catalog_name=True))
    patterns = [source.path] if isinstance(source.path, str) else source.path
    if patterns is None:
        landing_directory = workspace.get_landing_directory(table)
        patterns = [str(landing_directory)] if landing_directory.exists() else []
    plain_files: list[LandedFile] = []
    table_files: list[LandedFile] = []
    for pattern in patterns:
        is_remote = pattern.startswith(S3_SCHEME)
        listing = (
            list_s3_pattern(pattern, workspace.s3_credentials)
            if is_remote
            else list_local_pattern(workspace.home, pattern)
        )
        if not listing.matches:
            location = pattern if is_remote else workspace.home / Path(pattern).expanduser()
            raise InvalidInputError(f"There is nothing at {location}, the `path` of [tables.{table}] in ltv.toml.")
        plain_files += listing.files
        for root in listing.table_formats:
            table_files += _list_table_files(workspace, table, listing, root)
    files = [*add_hive_partitions(plain_files, workspace.home, select_columns), *table_files]
    return sorted({file.path: file for file in files}.values())


def _list_table_files(workspace: Workspace, table: str, listing: FileListing, root: str) -> list[LandedFile]:
    """Return the files of the lake table at `root`, or those below the matches of `listing` if these are inside it."""
    _refuse_file_order(workspace, table)
    table_format = listing.table_formats[root]
    if table_format == "Delta":
        from ltv_tasks.sources.delta_tables import DeltaSnapshot

        has_local_clock = getattr(workspace.settings.tables, table).clock_zone != "UTC"
        files = DeltaSnapshot(root, workspace.s3_credentials).list_files(has_local_clock=has_local_clock)
    elif table_format == "Iceberg":
        files = _list_iceberg_table(workspace, root, is_catalog_name=False)
    else:
        raise InvalidInputError(
            f"{root} is a {table_format} table, whose files include deleted and outdated rows. "
            f"Export its current rows, or set a `query` under [tables.{table}] in ltv.toml."
        )
    if not listing.matches.isdisjoint(list_ancestors(root)):
        return files
    matching_files = [file for file in files if not listing.matches.isdisjoint(list_ancestors(file.path))]
    if not matching_files:
        raise InvalidInputError(
            f"The `path` of [tables.{table}] in ltv.toml is inside the {table_format} table {root}, and matches no "
            "file of its current snapshot. Set it to the table's directory."
        )
    return matching_files


def _refuse_file_order(workspace: Workspace, table: str) -> None:
    if getattr(workspace.settings.tables, table).repeated_rows == "last_file":
        raise InvalidInputError(
            f'[tables.{table}] in ltv.toml sets repeated_rows = "last_file", but the files of a lake table have random '
            'names. Name the column that orders the versions of a row with columns = { updated_at = "..." }.'
        )


def _list_iceberg_table(workspace: Workspace, name: str, *, is_catalog_name: bool) -> list[LandedFile]:
    from ltv_tasks.sources.iceberg_metadata import open_catalog_table, open_table_directory
    from ltv_tasks.sources.iceberg_tables import ICEBERG_ERRORS, list_iceberg_files

    with translate_table_errors(f"The Iceberg table {name}", *ICEBERG_ERRORS):
        table = open_catalog_table(name) if is_catalog_name else open_table_directory(name, workspace.s3_credentials)
        return list_iceberg_files(table)
