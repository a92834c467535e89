"""Choosing the columns of one file that are loaded, and the name of each."""

from dataclasses import replace

from duckdb import DuckDBPyConnection

from ltv_ranker.column_names import find_column, map_columns
from ltv_ranker.schemas import TableSchema
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.ingest import values
from ltv_tasks.ingest.event_types import require_one_event_type
from ltv_tasks.ingest.sql_mapping import MappedSource

POSITION_COLUMN = "position"  # in counts, another name for slot
OUTCOME_COLUMNS = ("converted", "clicked")


def select_columns(
    database: DuckDBPyConnection, mapped: MappedSource, schema: TableSchema, settings: TableSettings
) -> dict[str, int]:
    """Return, by loaded name, the index of each column of `mapped.source` to load.

    Raises:
        InvalidInputError: As `map_columns` does, or if the rows are events of several tables and `where` is unset.
    """
    names = mapped.visible_names
    # Unless it is listed, none of these is a feature: a nested field, its object, and the input of a schema's column.
    nested_indices = mapped.source.parent_indices
    consumed_indices = {*nested_indices, *nested_indices.values()}.union(
        *(indices for column, indices in mapped.input_indices.items() if column in schema.columns)
    )
    listed_names = [*settings.features, *settings.categories, *settings.columns.values()]
    column_indices = {
        column: index
        for column, index in map_columns(schema, settings, names).items()
        if column in schema.columns
        or index not in consumed_indices
        or find_column(listed_names, names[index]) is not None
    }
    used_indices = {*column_indices.values()}.union(*mapped.input_indices.values())
    unused_names = [
        "" if index in used_indices or find_column(settings.ignore, name) is not None else name
        for index, name in enumerate(names)
    ]
    if schema.name == "counts" and "slot" not in column_indices:
        column_indices |= _find_position_column(database, mapped, unused_names)
    if not settings.where and column_indices.keys().isdisjoint(OUTCOME_COLUMNS):
        require_one_event_type(database, mapped.source, unused_names, schema.name)
    return column_indices


def add_required_columns(mapped: MappedSource, schema: TableSchema, settings: TableSettings) -> MappedSource:
    """Return `mapped`, which has no rows, with every column that `schema` requires.

    A JSON file without an event of some type also lacks the keys of that type.
    """
    source = mapped.source
    for column in [*schema.required, *(schema.alternatives[0] if schema.alternatives else ())]:
        if all(
            find_column(source.column_names, name) is None for name in (column, settings.columns.get(column, column))
        ):
            source = source.append_column(column, "VARCHAR", "null::varchar")
    return replace(mapped, source=source)


def _find_position_column(
    database: DuckDBPyConnection, mapped: MappedSource, unused_names: list[str]
) -> dict[str, int]:
    """Return the index of the column `position` under the key "slot", if it is unused and all its values are slots.

    Reports also use that name for an average position or a label, which must not make their rows invalid.
    """
    index = find_column(unused_names, POSITION_COLUMN)
    if index is None:
        return {}
    source = mapped.source
    raw_sql = values.normalize_nulls(source, index)
    is_valid = values.build_validity_condition(values.parse_number(raw_sql, source.column_types[index], None), "slot")
    return {} if source.has_rows(database, f"{raw_sql} is not null and ({is_valid}) is not true") else {"slot": index}
