"""Reading a file of auctions to rank, with the settings and feature kinds of the impressions that trained the model."""

import logging
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from duckdb import DuckDBPyConnection

from ltv_ranker.column_names import find_column
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.schemas import IMPRESSIONS, REQUESTS
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.expressions import parse_column_expressions
from ltv_tasks.ingest.read_errors import translate_read_errors
from ltv_tasks.ingest.reader import TableReader, TypedRows
from ltv_tasks.registry.partition_index import PartitionIndex

log = logging.getLogger(__name__)


def read_requests(workspace: Workspace, path: Path) -> pa.Table:
    """Read the requests at `path` in their order. Columns that the ranker does not use keep their names and values.

    Raises:
        InvalidInputError: If the file is absent, empty or unreadable, or if any row is invalid, because dropping a
            row would change its auction.
    """
    if not path.is_file():
        raise InvalidInputError(f"There is no file {path}.")
    feature_kinds = PartitionIndex.read(workspace).feature_kinds.get("impressions", {})
    settings = workspace.settings.tables.impressions.model_copy(update={"where": None, "header": []})
    with (
        workspace.create_scratch_directory() as scratch_directory,
        workspace.connect_database() as database,
        translate_read_errors(path),
    ):
        database.execute("set preserve_insertion_order = true")
        reader = replace(TableReader.from_settings(database, REQUESTS, workspace.settings), settings=settings)
        source = reader.open_file(path, scratch_directory)
        if source is None:
            raise InvalidInputError("it is empty.")
        settings = settings.model_copy(update={"expressions": _select_expressions(settings, source.column_names)})
        rows = replace(reader, settings=settings).type_rows(source, feature_kinds)
        _require_valid_rows(database, rows)
        columns = rows.columns | _select_unmapped_columns(rows)
        select_list = ", ".join(f"{value} as {sql.quote_identifier(name)}" for name, value in columns.items())
        return database.sql(f"select {select_list} from {rows.table_sql}").to_arrow_table()


def _select_expressions(settings: TableSettings, names: list[str]) -> dict[str, str]:
    """Return the expressions of `settings` for the columns of a request that are not among `names`.

    A column under the pipeline's name is already computed, as it is for `Ranker.rank` and the server.
    """
    expressions = {}
    for column, expression in parse_column_expressions(settings).items():
        if column in IMPRESSIONS.columns and column not in REQUESTS.columns:
            continue
        if find_column(names, column) is None:
            expressions[column] = settings.expressions[column]
        elif find_column(list(expression.inputs), column) is not None:
            log.warning("The requests' %s is taken as the result of `%s`.", column, settings.expressions[column])
    return expressions


def _require_valid_rows(database: DuckDBPyConnection, rows: TypedRows) -> None:
    query = f"select _reason, {rows.landed_row_sql} from {rows.table_sql} where _reason is not null limit 1"
    if invalid_rows := rows.source.malformed_lines or database.execute(query).fetchall():
        reason, text = invalid_rows[0]
        raise InvalidInputError(f"{reason}, in {text[:500]}")


def _select_unmapped_columns(rows: TypedRows) -> dict[str, str]:
    """Return, by name, the SQL of each source column that is not loaded and has no loaded column's name."""
    names = rows.source.column_names
    used_names = {*rows.column_indices, *(names[index] for index in rows.column_indices.values())}
    return {name: f"c{index}" for index, name in enumerate(names) if name and name not in used_names}
