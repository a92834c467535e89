"""Reading a field of a JSON object, a struct or a map as a column, by a name with dots such as properties.item_id."""

from collections.abc import Iterable
from dataclasses import replace

import duckdb

from ltv_ranker.column_names import find_column
from ltv_tasks.infrastructure import sql
from ltv_tasks.sources.json_format import build_json_pointer
from ltv_tasks.sources.source_table import SourceTable

JSON_SOURCE_TYPES = ("VARCHAR", "JSON")


def add_nested_fields(database: duckdb.DuckDBPyConnection, source: SourceTable, names: Iterable[str]) -> SourceTable:
    """Return `source` with a column for each of `names` that is no column, but a field that one of its columns has."""
    for name in names:
        parent_name, *keys = name.split(".")
        parent_index = find_column(source.column_names, parent_name)
        if not keys or parent_index is None or find_column(source.column_names, name) is not None:
            continue
        if field := _select_field(database, source, f"c{parent_index}", source.column_types[parent_index], keys):
            parent_indices = source.parent_indices | {len(source.column_names): parent_index}
            source = replace(source.append_column(name, *field), parent_indices=parent_indices)
    return source


def _select_field(
    database: duckdb.DuckDBPyConnection, source: SourceTable, value_sql: str, value_type: str, keys: list[str]
) -> tuple[str, str] | None:
    """Return the type and the SQL of the field of `value_sql` at `keys`, or None if no row of `source` has it."""
    if not keys:
        return value_type, value_sql
    if value_type in JSON_SOURCE_TYPES:
        pointer = sql.quote_literal(build_json_pointer(keys))
        is_present = source.has_rows(database, f"try(json_exists({value_sql}, {pointer}))")
        return ("VARCHAR", f"trim(try(json_extract_string({value_sql}, {pointer})))") if is_present else None
    field_sql = f"({value_sql}).{sql.quote_identifier(keys[0])}"
    try:
        [field_type] = database.sql(f"select {field_sql} from {source.table_sql}").types
    except duckdb.BinderException:
        return None
    return _select_field(database, source, field_sql, str(field_type), keys[1:])
