"""The digest by which a stored decision identifies the rows that its author saw.

It is part of the format of records/decisions.json, so it uses MD5 and not DuckDB's `hash()`, which may change between
versions of DuckDB. Caches use that faster function, since a change only costs them a rebuild.
"""

from duckdb import DuckDBPyConnection

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.schemas import TABLES
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest.batches import Batch, BatchStore

# One value of each loaded type, and its hash in the DuckDB of release 0.1.
PROBE_VALUES = (
    "'impression-1', timestamp '2025-01-01 12:00:00', date '2025-01-01', 0.1::double, true, 7::bigint, "
    "[0.5::float], null::varchar"
)
PROBE_HASH = 9222787698384987878


def compute_row_digest(batches: BatchStore, batch: Batch) -> str:
    """Return a digest of the rows of `batch` that ignores the order of rows and of columns, or "" if it has none."""
    return _compute_digest(batches.database, batch.table, batches.scan_rows(batch)) if batch.row_count else ""


def compute_digest_without_added_columns(batches: BatchStore, batch: Batch) -> str:
    """Return the digest that `batch` had before the added columns of its table were loaded."""
    if not batch.row_count:
        return ""
    return _compute_digest(batches.database, batch.table, _scan_without_added_columns(batches, batch))


def compute_release_0_1_fingerprint(batches: BatchStore, batch: Batch) -> str:
    """Return the `identity` that release 0.1 gave to the rows of `batch`."""
    if not batch.row_count:
        return ""
    rows_sql = _scan_without_added_columns(batches, batch)
    relation = batches.database.sql(f"from {rows_sql}")
    [value_counts] = relation.aggregate("count(columns(*))").fetchall()
    filled_counts = {column: count for column, count in zip(relation.columns, value_counts, strict=True) if count}
    return batches.compute_rows_fingerprint(rows_sql, filled_counts)


def require_release_0_1_hash(database: DuckDBPyConnection) -> None:
    """Raise InvalidInputError unless `hash()` still gives the values by which release 0.1 identified rows."""
    if database.execute(f"select hash(hash({PROBE_VALUES}))").fetchall() != [(PROBE_HASH,)]:
        raise InvalidInputError(
            "records/decisions.json was written by release 0.1, and this version of DuckDB cannot match its rows. "
            "Run `ltv build` once with duckdb==2.0.1, which migrates the file."
        )


def _compute_digest(database: DuckDBPyConnection, table: str, rows_sql: str) -> str:
    cells = ", ".join(
        f"{sql.quote_literal(column + '=')} || "
        f"coalesce({_select_as_release_0_1(table, column)}::varchar, {sql.quote_identifier(column)}::varchar)"
        for column in sorted(database.sql(f"from {rows_sql}").columns)
    )
    query = f"select sum(md5_number_lower(concat_ws(chr(31), {cells}))) from {rows_sql}"
    [(total,)] = database.execute(query).fetchall()
    return f"{total:x}"


def _scan_without_added_columns(batches: BatchStore, batch: Batch) -> str:
    schema = TABLES[batch.table]
    columns = [
        f"{_select_as_release_0_1(batch.table, column)} as {sql.quote_identifier(column)}"
        for column in batch.value_counts
        if column not in schema.added_columns
    ]
    # Rows that only an added column of the key distinguishes were duplicates.
    quantifier = "all" if set(schema.key).isdisjoint(schema.added_columns) else "distinct"
    # Anonymous impressions were rejected.
    condition = "user_id is not null" if batch.table == "impressions" and "user_id" in batch.value_counts else "true"
    return f"(select {quantifier} {', '.join(columns)} from {batches.scan_rows(batch)} where {condition})"


def _select_as_release_0_1(table: str, column: str) -> str:
    """Return SQL for `column` in the type that release 0.1 stored: a count is an integer, or null if not whole."""
    name = sql.quote_identifier(column)
    is_count = TABLES[table].columns.get(column) == "count"
    return f"(case when {name} = floor({name}) then {name}::bigint end)" if is_count else name
