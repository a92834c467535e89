"""Parsing new files before the ingest lock is acquired, so that concurrent tasks divide the files among them."""

from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from duckdb import DuckDBPyConnection
from filelock import Timeout

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.file_locks import hold_file_lock
from ltv_ranker.schemas import TABLES
from ltv_tasks.infrastructure.database import map_concurrently
from ltv_tasks.infrastructure.progress import track_progress
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.parser import FileParser
from ltv_tasks.registry.records import read_erased_hashes
from ltv_tasks.sources.landed_file import LandedFile
from ltv_tasks.sources.landing import list_landed_files

TABLES_ERASED_BY_USER_ID = ("impressions", "users")  # the others are also erased by the ids of impressions


def parse_new_files(workspace: Workspace) -> None:
    """Parse and cache each new file of `workspace` that no other process is parsing.

    Invalid files are skipped, because `build_inventory` reports them.
    """
    with _hold_parser_lock(workspace, is_shared=True), workspace.connect_database() as database:
        erased_user_hashes = read_erased_hashes(workspace)
        for table, schema in TABLES.items():
            if getattr(workspace.settings.tables, table).query:
                continue  # listing its days is a scan of the warehouse, which `build_inventory` would repeat
            if erased_user_hashes and table not in TABLES_ERASED_BY_USER_ID:
                continue  # the rows to omit are known only after all impressions are parsed
            parser = FileParser(
                workspace, database, schema, {"user_id": erased_user_hashes} if erased_user_hashes else {}
            )
            new_files = [file for file in list_landed_files(workspace, table) if not parser.is_cached(file)]
            with map_concurrently(database, partial(_try_parse_file, parser), new_files) as results:
                list(track_progress(results, f"Reading {table}", len(new_files)))


def lock_out_parsers(workspace: Workspace) -> AbstractContextManager[None]:
    """Return a context in which no process runs `parse_new_files` on `workspace`.

    Cleanup needs it, so that it neither sees a half-written parsed file nor is followed by a stale one.
    """
    return _hold_parser_lock(workspace, is_shared=False)


def _try_parse_file(parser: FileParser, database: DuckDBPyConnection, file: LandedFile) -> None:
    with suppress(InvalidInputError, Timeout):
        replace(parser, database=database).parse_file(file, {}, blocking=False)


def _hold_parser_lock(workspace: Workspace, *, is_shared: bool) -> AbstractContextManager[None]:
    return hold_file_lock(Path(workspace.get_lock("reading").lock_file), is_shared=is_shared)
