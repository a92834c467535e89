"""The stored format of rejected rows, and samples that explain why they were rejected."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path

from duckdb import DuckDBPyConnection

from ltv_ranker.files import write_atomically
from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.workspace import Workspace

REJECTED_ROWS_DIRECTORY = "set_aside"
# The typed values that a rejected row keeps, so that checks can measure what its rejection takes away.
TYPED_COLUMNS = {
    "impression_id": "varchar",
    "user_id": "varchar",
    "item_id": "varchar",
    "valid_from": "timestamp",
    "clicked": "boolean",
    "converted": "boolean",
    "value": "double",
    "impressions": "double",
    "successes": "double",
}


def get_rejected_rows_path(workspace: Workspace, table: str, key: str) -> Path:
    """Return the Parquet file of the rejected rows of the parsed file or the batch of `table` that has `key`."""
    return workspace.data_directory / REJECTED_ROWS_DIRECTORY / table / f"{key}.parquet"


def build_outcome_select_list(typed: Mapping[str, str], raw: Mapping[str, str]) -> str:
    """Return the SQL select list of `is_parsed`, and of `typed_<column>` for each of `TYPED_COLUMNS`.

    A flag that is not empty and cannot be parsed counts as true, since it may be another spelling of true.

    Args:
        typed: By loaded name, SQL for the typed value of each column of the row. Empty for a malformed line.
        raw: By loaded name, SQL for the landed value, which is null where it is empty.
    """
    expressions = [f"{bool(typed)} as is_parsed"]
    for column, column_type in TYPED_COLUMNS.items():
        value_sql = typed.get(column, "null")
        if column_type == "boolean" and column in typed:
            value_sql = f"coalesce({value_sql}, {raw[column]} is not null)"
        expressions.append(f"try_cast({value_sql} as {column_type}) as typed_{column}")
    return ", ".join(expressions)


def write_rejected_rows(database: DuckDBPyConnection, query: str, path: Path) -> int:
    """Write the rows of `query` to `path` atomically, and return their number.

    The query selects, in this order: the landed file, the day, the reason, the invalid value, the row as text,
    and the columns of `build_outcome_select_list`.
    """
    with write_atomically(path) as temporary_path:
        [(row_count,)] = database.execute(
            f"copy (from ({query}) rejected(file, day, reason, value, row)) "
            f"to {sql.quote_literal(temporary_path)} (format parquet)"
        ).fetchall()
    return row_count


def sample_rejected_rows(database: DuckDBPyConnection, files: list[Path], day: date | None) -> list[dict[str, str]]:
    """Return up to five rows of `files` that belong to `day` or have no day, the most frequent reason first."""
    rows = database.execute(
        "select file, reason, left(value, 60), left(row, 500) "
        f"from {sql.scan_parquet(files)} where day is null or day = ? "
        "order by count(*) over (partition by file, reason) desc, file, reason, row limit 5",
        [day],
    ).fetchall()
    return [dict(zip(("file", "reason", "value", "row"), row, strict=True)) for row in rows]


def describe_main_reason(example: dict[str, str]) -> str:
    """Return a sentence with the file, reason and value of `example`, the first row of `sample_rejected_rows`.

    It omits the row itself, because messages reach logs, from which no user can be erased.
    """
    value_clause = f", such as {example['value']!r}" if example["value"] else ""
    return f"Most are in {example['file']}, where {example['reason']}{value_clause}."
