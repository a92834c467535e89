"""A landed file as a DuckDB table, before any column is mapped or typed."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from duckdb import DuckDBPyConnection


class MalformedLine(NamedTuple):
    """A line of a text file that cannot be split into columns, with the `reason` and the line's `text`."""

    reason: str
    text: str


@dataclass(frozen=True)
class SourceTable:
    """The rows of one file, in columns that are named by their index: c0, c1, ...

    Attributes:
        table_sql: An SQL table expression.
        column_names: The name that each column has in the file.
        column_types: The DuckDB type of each column.
        is_textual: Whether the file declares no types, so that every landed column is VARCHAR.
        delimiter: The field delimiter of a CSV file.
        malformed_lines: The lines that are not in the table.
        parent_indices: By the index of each column that is a nested field, that of the column which contains it.
        is_truncated: Whether only the start of the file was read.
    """

    table_sql: str
    column_names: list[str]
    column_types: list[str]
    is_textual: bool = True
    delimiter: str = ","
    malformed_lines: list[MalformedLine] = field(default_factory=list)
    parent_indices: dict[int, int] = field(default_factory=dict)
    is_truncated: bool = False

    def append_column(self, name: str, column_type: str, value_sql: str) -> Self:
        """Return this table with the further column `name`, whose `value_sql` has the DuckDB `column_type`."""
        return replace(
            self,
            table_sql=f"(select *, {value_sql} as c{len(self.column_names)} from {self.table_sql})",
            column_names=[*self.column_names, name],
            column_types=[*self.column_types, column_type],
        )

    def has_rows(self, database: DuckDBPyConnection, condition_sql: str = "true") -> bool:
        """Return whether any row satisfies `condition_sql`."""
        return bool(database.execute(f"select 1 from {self.table_sql} where {condition_sql} limit 1").fetchall())


def list_column_aliases(column_count: int) -> list[str]:
    """Return the SQL names of the columns of a `SourceTable` with `column_count` columns."""
    return [f"c{index}" for index in range(column_count)]
