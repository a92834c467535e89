"""Partition columns: those that have one value in a whole file, and are stored in its path or its table's log."""

from collections.abc import Sequence
from typing import NamedTuple

from ltv_ranker.column_names import get_match_key
from ltv_tasks.infrastructure import sql
from ltv_tasks.sources.source_table import SourceTable


class PartitionColumn(NamedTuple):
    """The column `name`, whose `value` in every row of a file is text that casts to the DuckDB `column_type`."""

    name: str
    column_type: str
    value: str | None


def add_partition_columns(source: SourceTable, columns: Sequence[PartitionColumn]) -> SourceTable:
    """Return `source` with those of `columns` appended that the file does not contain itself."""
    file_keys = set(map(get_match_key, source.column_names))
    for column in columns:
        if file_keys and get_match_key(column.name) not in file_keys:
            column_type = "VARCHAR" if source.is_textual else column.column_type
            literal = "null" if column.value is None else sql.quote_literal(column.value)
            source = source.append_column(column.name, column_type, f"{literal}::{column_type}")
    return source
