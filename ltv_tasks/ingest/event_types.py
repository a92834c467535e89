"""Recognizing an event table, which holds the rows of several input tables and tells them apart by one column."""

import re
from collections.abc import Iterable

from duckdb import DuckDBPyConnection

from ltv_ranker.column_names import get_match_key, normalize_name
from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure import sql
from ltv_tasks.sources.source_table import SourceTable

EVENT_COLUMN_KEYS = ("eventtype", "eventname", "event", "actiontype", "action", "behaviortype", "behavior", "type")
# Each pattern matches a whole normalized name. A conversion is a completed order, and not a step towards one.
EVENT_PATTERNS = {
    "impressions": re.compile(
        r"((ad|item|product|promotion)_?)?(impression|imp|view|show|pv)(s|ed|n)?(_(item|product|promotion))?"
    ),
    "clicks": re.compile(r"((ad|item|product|promotion)_?)?click(s|ed)?|select_(item|promotion)"),
    "conversions": re.compile(
        r"(purchase|conversion|order|buy|transaction|sale|refund)(s|d|ed)?(_completed|_refunded)?"
    ),
    "candidates": re.compile(r"(bid|candidate)s?"),
}
MAX_EVENT_TYPES = 200


def find_event_column(names: list[str]) -> int | None:
    """Return the index of the one of `names` that is most likely the type of an event, or None."""
    keys = list(map(get_match_key, names))
    return next((keys.index(key) for key in EVENT_COLUMN_KEYS if key in keys), None)


def group_event_types(database: DuckDBPyConnection, source: SourceTable, index: int) -> dict[str, list[str]]:
    """Return, by input table, the values of the column of `source` at `index` that name that table's events."""
    query = f"select distinct c{index}::varchar from {source.table_sql} where c{index} is not null order by 1"
    event_types = [event_type for (event_type,) in database.execute(f"{query} limit {MAX_EVENT_TYPES}").fetchall()]
    groups = {
        table: [event_type for event_type in event_types if pattern.fullmatch(normalize_name(event_type))]
        for table, pattern in EVENT_PATTERNS.items()
    }
    return {table: group for table, group in groups.items() if group}


def build_event_condition(column_name: str, event_types: Iterable[str]) -> str:
    """Return the `where` that selects the rows whose column `column_name` is one of `event_types`."""
    literals = list(map(sql.quote_literal, event_types))
    column = column_name if re.fullmatch(r"\w+", column_name) else sql.quote_identifier(column_name)
    return f"{column} = {literals[0]}" if len(literals) == 1 else f"{column} in ({', '.join(literals)})"


def require_one_event_type(
    database: DuckDBPyConnection, source: SourceTable, unused_names: list[str], table: str
) -> None:
    """Raise InvalidInputError if `source` has the events of another table than `table`.

    `unused_names` has the name of each column of `source`, or "" for one that the settings account for.
    """
    index = find_event_column(unused_names)
    if index is None or table not in EVENT_PATTERNS:
        return
    name = source.column_names[index]
    groups = group_event_types(database, source, index)
    other_types = [event_type for other, group in groups.items() if other != table for event_type in group]
    # In a table of conversions, a column `type` with the values click and view is the kind of attribution.
    if other_types and (table in groups or get_match_key(name).startswith("event")):
        condition = build_event_condition(name, groups.get(table, ["..."]))
        raise InvalidInputError(
            f"its column {name!r} has the value {other_types[0]!r}, so not all of its rows are {table}. Select them "
            f'with where = "{condition}" under [tables.{table}] in ltv.toml, and give each other table the same `path` '
            f"and its own `where`. `ltv inspect` proposes these settings. "
            f"To load every row, list {name!r} under `ignore`."
        )
