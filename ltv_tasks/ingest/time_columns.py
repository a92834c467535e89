"""Reading a column of times, with what only the whole column or another column can tell."""

from typing import NamedTuple

from duckdb import DuckDBPyConnection

from ltv_ranker.column_names import HOUR_COLUMNS, find_column
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest import times, values
from ltv_tasks.sources.source_table import SourceTable

TIME_OF_DAY_COLUMNS = ("time", "time_of_day", "event_time", "hour")
# With fewer rows, times that are all at midnight may be a coincidence, so they are not moved to another zone.
MIN_MIDNIGHT_ROW_COUNT = 5


class TimeColumn(NamedTuple):
    """SQL over the column raw<index>: its naive UTC timestamp, and whether it was landed without a time of day."""

    timestamp_sql: str
    is_date_only_sql: str


def parse_time_column(
    database: DuckDBPyConnection, source: SourceTable, index: int, settings: TableSettings, timezone: str
) -> TimeColumn:
    """Parse the column of `source` at `index`. A date without a time of day is the start of that day in `timezone`.

    Raises:
        InvalidInputError: If the order of day and month is ambiguous, and `settings` does not give it.
    """
    source_type = source.column_types[index]
    is_inferred = not settings.time_format and not source_type.startswith(("TIMESTAMP", "DATE"))
    is_day_first = settings.day_first
    if is_inferred and is_day_first is None and source_type == "VARCHAR":
        is_day_first = _infer_day_first(database, source, index)
    time_format = times.TimeFormat(
        pattern=settings.time_format,
        clock_zone=settings.clock_zone,
        date_zone=timezone,
        is_day_first=is_day_first,
        has_compact_hours=is_inferred and _has_compact_hours(database, source, index),
    )
    return TimeColumn(
        times.parse_time(f"raw{index}", source_type, time_format),
        times.build_date_only_condition(f"raw{index}", source_type, settings.time_format),
    )


def complete_event_time(
    database: DuckDBPyConnection,
    source: SourceTable,
    index: int,
    column: TimeColumn,
    settings: TableSettings,
    timezone: str,
    may_be_date_only: bool,
) -> TimeColumn:
    """Return `column`, which is at `index`, read as dates if all of its times are at midnight.

    A date gets the time of day that other columns of `source` hold. Without those, times at midnight count as dates
    only if `may_be_date_only`: warehouses and data frames export a date as such a time.
    """
    time_of_day = _find_time_of_day(database, source, index, settings)
    if not time_of_day and not may_be_date_only:
        return column
    raw_table_sql = f"(select {values.normalize_nulls(source, index)} as raw{index} from {source.table_sql})"
    times_sql = f"(select {column.timestamp_sql} as time from {raw_table_sql})"

    def has_times(clause: str) -> bool:
        return bool(database.execute(f"from {times_sql} {clause} limit 1").fetchall())

    may_move_times = time_of_day or has_times(f"offset {MIN_MIDNIGHT_ROW_COUNT - 1}")
    for zone in dict.fromkeys((timezone, settings.clock_zone, "UTC") if may_move_times else (timezone,)):
        local_time = times.convert_to_zone("time", zone)
        if has_times(f"where {local_time} <> date_trunc('day', {local_time})"):
            continue
        midnight = times.convert_to_zone(column.timestamp_sql, zone)
        start_of_day = times.convert_to_utc(midnight, sql.quote_literal(timezone))
        if not time_of_day:
            return TimeColumn(start_of_day, "true")
        is_missing, interval = time_of_day
        exact_time = times.convert_to_utc(f"({midnight} + {interval})", sql.quote_literal(settings.clock_zone))
        return TimeColumn(f"case when {is_missing} then {start_of_day} else {exact_time} end", is_missing)
    return column


def _find_time_of_day(
    database: DuckDBPyConnection, source: SourceTable, date_index: int, settings: TableSettings
) -> tuple[str, str] | None:
    """Return SQL for whether a row lacks its time of day, and for that as an interval, or None if no column has it."""

    def select_column(name: str) -> str | None:
        index = find_column(source.column_names, name)
        if index in (None, date_index) or find_column(settings.ignore, name) is not None:
            return None
        return values.normalize_nulls(source, index)

    def parse_whole_number(value: str, limit: int) -> str:
        return f"case when try_cast({value} as double) in {tuple(range(limit))} then try_cast({value} as int) end"

    candidates = []
    for value in filter(None, map(select_column, TIME_OF_DAY_COLUMNS)):
        clock = f"try_strptime({value}::varchar, {list(map(str.strip, times.TIME_OF_DAY_FORMATS[1:]))})"
        candidates.append((value, f"({clock} - date_trunc('day', {clock}))"))
    for value in filter(None, map(select_column, HOUR_COLUMNS)):
        interval = f"to_hours({parse_whole_number(value, 24)})"
        for unit in ("minute", "second"):
            if part := select_column(unit):
                part_or_zero = f"coalesce({part}::varchar, '0')"
                interval += f" + to_{unit}s({parse_whole_number(part_or_zero, 60)})"
        candidates.append((value, f"({interval})"))
    for value, interval in candidates:
        query = f"select 2 * count({interval}) > count({value}) from {source.table_sql}"
        if database.execute(query).fetchall() == [(True,)]:
            return f"({value} is null)", interval
    return None


def _infer_day_first(database: DuckDBPyConnection, source: SourceTable, index: int) -> bool | None:
    """Return whether the dates that end in the year start with the day, or None if there are none."""
    pattern = sql.quote_literal(times.YEAR_LAST_PATTERN)
    first_number = f"regexp_extract(c{index}, {pattern}, 1)::int"
    second_number = f"regexp_extract(c{index}, {pattern}, 2)::int"
    [(is_day_first, is_month_first, example)] = database.execute(
        f"select bool_or({first_number} > 12), bool_or({second_number} > 12), "
        f"min(c{index}) filter ({first_number} <> {second_number}) "
        f"from {source.table_sql} where regexp_matches(c{index}, {pattern})"
    ).fetchall()
    if example and is_day_first == is_month_first:
        raise InvalidInputError(
            f"its column {source.column_names[index]!r} has dates such as {example!r}, and the order of day and month "
            "is ambiguous. Set `day_first` to true or false for this table in ltv.toml."
        )
    return is_day_first


def _has_compact_hours(database: DuckDBPyConnection, source: SourceTable, index: int) -> bool:
    """Return whether numbers such as 2025030110 are hours. Fewer than a quarter of consecutive epoch seconds are."""
    number = f"try_cast(c{index} as double)"
    query = (
        f"select 2 * count(try_strptime({number}::bigint::varchar, '%Y%m%d%H')) > count(*) "
        f"from {source.table_sql} where {number} between 2000e6 and 2100e6"
    )
    return database.execute(query).fetchall() == [(True,)]
