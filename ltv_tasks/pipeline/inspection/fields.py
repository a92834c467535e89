"""The columns and nested fields that have values in a sample."""

from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.ingest import values
from ltv_tasks.ingest.nested_fields import add_nested_fields
from ltv_tasks.ingest.sql_mapping import apply_mapping
from ltv_tasks.sources.source_table import SourceTable

MAX_DEPTH = 3
MAX_KEYS_PER_OBJECT = 100  # with more, the keys are data
MAX_EXAMINED_ROW_COUNT = 10_000


@dataclass(frozen=True)
class SampleField:
    """A column or a nested field, with its lowest number and, if nearly all its values are 0 or 1, `is_flag`."""

    name: str
    minimum: float | None
    is_flag: bool


def expand_objects(database: DuckDBPyConnection, source: SourceTable) -> SourceTable:
    """Return `source` with a column for each field of its structs and JSON objects."""
    first_index = 0
    for _ in range(MAX_DEPTH):
        indices = range(first_index, len(source.column_names))
        first_index = len(source.column_names)
        names = [
            f"{source.column_names[index]}.{key}" for index in indices for key in _list_keys(database, source, index)
        ]
        source = add_nested_fields(database, source, names)
    return source


def list_fields(database: DuckDBPyConnection, tables: list[SourceTable], where: str | None = None) -> list[SampleField]:
    """Return the columns that have a value in the rows of `tables` that `where` selects, except expanded objects."""
    fields: dict[str, SampleField] = {}
    for table in tables:
        source = apply_mapping(database, table, TableSettings(where=where)).source
        nested_names = [source.column_names[index] for index in source.parent_indices]
        for index, name in enumerate(source.column_names):
            value = values.normalize_nulls(source, index)
            number = values.parse_number(f"{value}::varchar", "VARCHAR", None)
            [(value_count, minimum, is_flag)] = database.execute(
                f"select count(*), min(number), count_if(number in (0, 1)) > 0.9 * count(*) "
                f"from (select {number} as number from {source.table_sql} where {value} is not null "
                f"limit {MAX_EXAMINED_ROW_COUNT})"
            ).fetchall()
            if value_count and not any(other.startswith(f"{name}.") for other in nested_names):
                fields.setdefault(name, SampleField(name, minimum, is_flag))
    return list(fields.values())


def _list_keys(database: DuckDBPyConnection, source: SourceTable, index: int) -> list[str]:
    column_type = source.column_types[index]
    if column_type.endswith("]") or not column_type.startswith(("STRUCT", "MAP", "JSON", "VARCHAR")):
        return []
    text = f"c{index}::varchar" if column_type in ("JSON", "VARCHAR") else f"to_json(c{index})::varchar"
    objects = f"(select {text} as text from {source.table_sql} where text[1] = '{{' limit {MAX_EXAMINED_ROW_COUNT})"
    keys = database.execute(f"select distinct unnest(try(json_keys(text))) from {objects} order by 1").fetchall()
    return [key for (key,) in keys if "." not in key] if len(keys) <= MAX_KEYS_PER_OBJECT else []
