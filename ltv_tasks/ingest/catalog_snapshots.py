"""Reading `items` or `users` as snapshots, each of which lists the whole table on its date."""

from dataclasses import dataclass
from statistics import median

from duckdb import DuckDBPyConnection

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.schemas import TABLES
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest.row_versions import SOURCE_COLUMNS

EPOCH_SQL = "timestamp '1970-01-01'"
# The share of the previous date's ids that a snapshot lists again, if most of their rows are unchanged or changed.
MIN_UNCHANGED_COVERAGE = 0.5
MIN_CHANGED_COVERAGE = 0.8


@dataclass(frozen=True)
class Catalog:
    """The parsed rows of `table`, which is items or users, as the table expression `rows_sql`.

    Attributes:
        is_snapshots: Whether each valid_from lists the whole table.
    """

    table: str
    rows_sql: str
    is_snapshots: bool = False

    def close_absent_rows(self, database: DuckDBPyConnection, rows_sql: str, rejected_sql: str | None) -> str:
        """Return the merged `rows_sql`, with a valid_to on each row whose id the next snapshot lacks.

        An id is not absent from a snapshot in which its row is in conflict, or among the rows `rejected_sql`.
        """
        id_column = TABLES[self.table].key[0]
        listed_sql = f"select {id_column} as id, valid_from from {self.rows_sql}"
        if rejected_sql:
            date_sql = f"coalesce(typed_valid_from, {_build_path_date('file')})"
            listed_sql += f" union all select typed_{id_column}, {date_sql} from {rejected_sql}"
        columns = database.sql(f"from {rows_sql}").columns
        select_list = "* exclude (valid_to), least(valid_to, _end)" if "valid_to" in columns else "*, _end"
        return f"""(
            with listed as ({listed_sql}),
            dates as (
                select valid_from, lead(valid_from) over (order by valid_from) as next_date
                from (select distinct valid_from from {self.rows_sql})
            ),
            ends as (
                select present.id as {id_column}, present.valid_from, dates.next_date as _end
                from (select distinct * from listed) present join dates using (valid_from)
                anti join listed later on later.id = present.id and later.valid_from = dates.next_date
            ),
            joined as (
                select merged.*, ends._end from {rows_sql} merged left join ends using ({id_column}, valid_from)
            )
            select * exclude (_end) from (select {select_list} as valid_to from joined)
        )"""


def read_catalog(database: DuckDBPyConnection, table: str, rows_sql: str, *, snapshots: bool | None) -> Catalog:
    """Return the catalog of the parsed rows `rows_sql` of `table`, whose setting `snapshots` may be unset.

    Snapshots without valid_from take it from the date in their path, and the first one applies to all earlier days.

    Raises:
        InvalidInputError: If `snapshots` is true, and neither the rows nor the paths have dates.
    """
    columns = database.sql(f"from {rows_sql}").columns

    def has_values(column_sql: str) -> bool:
        return bool(database.execute(f"from {rows_sql} where {column_sql} is not null limit 1").fetchall())

    dated_sql = None
    if "valid_from" in columns and has_values("valid_from"):
        rows_sql = dated_sql = f"(select * replace (coalesce(valid_from, {EPOCH_SQL}) as valid_from) from {rows_sql})"
    elif not has_values(f"if({_build_path_date('_file')} is null, true, null)"):
        date_sql = _build_path_date("_file")
        first_date_sql = f"(select min({date_sql}) from {rows_sql})"
        select_list = "* exclude (valid_from)" if "valid_from" in columns else "*"
        valid_from_sql = f"if({date_sql} = {first_date_sql}, {EPOCH_SQL}, {date_sql})"
        dated_sql = f"(select {select_list}, {valid_from_sql} as valid_from from {rows_sql})"
    if snapshots and not dated_sql:
        raise InvalidInputError(
            f"[tables.{table}] sets snapshots = true, but the snapshots have no dates. Name their date column with "
            'columns = { valid_from = "..." }, or give each file a path that contains its date as YYYY-MM-DD.'
        )
    # A table of users often lists only those who were active on each day, so it is never detected.
    if dated_sql and snapshots is None and table == "items":
        snapshots = not ("valid_to" in columns and has_values("valid_to")) and _detect_snapshots(database, dated_sql)
    return Catalog(table, dated_sql, is_snapshots=True) if dated_sql and snapshots else Catalog(table, rows_sql)


def _build_path_date(path_sql: str) -> str:
    return rf"try_cast(regexp_extract_all({path_sql}, '\d{{4}}-\d\d-\d\d')[-1] as timestamp)"


def _detect_snapshots(database: DuckDBPyConnection, rows_sql: str) -> bool:
    """Return whether each date of the items `rows_sql` lists most items again. A log of changes lists only a few."""
    ignored_columns = (*SOURCE_COLUMNS, "valid_from", "updated_at")
    columns = [column for column in database.sql(f"from {rows_sql}").columns if column not in ignored_columns]
    dates = database.execute(f"""
        with versions as (
            select item_id, dense_rank() over (order by valid_from) as date_index,
                min(hash({", ".join(map(sql.quote_identifier, columns))})) as content
            from {rows_sql} group by item_id, valid_from
        )
        select count(*), count(earlier.item_id), count(*) filter (earlier.content = later.content)
        from versions later
        left join versions earlier on earlier.item_id = later.item_id and earlier.date_index = later.date_index - 1
        group by later.date_index order by later.date_index
    """).fetchall()
    sizes, relisted_counts, unchanged_counts = zip(*dates, strict=True)
    if len(sizes) < 2 or median(sizes[1:]) < sizes[0] / 2:
        return False
    coverage = median(count / size for count, size in zip(relisted_counts[1:], sizes, strict=False))
    if sum(unchanged_counts) > sum(relisted_counts) / 2:
        return bool(coverage >= MIN_UNCHANGED_COVERAGE)
    return len(sizes) > 2 and coverage >= MIN_CHANGED_COVERAGE
