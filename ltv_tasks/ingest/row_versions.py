"""Which rows of a table are versions of one another, and which of those versions is the latest."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from duckdb import DuckDBPyConnection

from ltv_ranker.schemas import GENERATED_ID_PREFIX, TABLES
from ltv_tasks.infrastructure import sql

# What a later version of an impression changes, even if it has no id.
UPDATED_COLUMNS = ("clicked", "converted", "price", "updated_at")
SOURCE_COLUMNS = ("_file", "_file_order")


def scan_with_source(landed_paths: Mapping[Path, str]) -> str:
    """Return a table expression for the parsed files that are the keys of `landed_paths`, with `SOURCE_COLUMNS`.

    `_file` is the landed path. `_file_order` sorts the paths so that sync-9 precedes sync-10.
    """
    queries = []
    for parquet_path, landed_path in landed_paths.items():
        sort_key = re.sub(r"\d+", lambda number: number[0].zfill(20), landed_path)
        queries.append(
            f"select {sql.quote_literal(landed_path)} as _file, {sql.quote_literal(sort_key)} as _file_order, * "
            f"from {sql.scan_parquet([parquet_path])}"
        )
    return f"({' union all by name '.join(queries)})"


@dataclass(frozen=True)
class RowVersions:
    """The rows `rows_sql` of `table`, which have `SOURCE_COLUMNS`, under the table's setting `repeated_rows`."""

    database: DuckDBPyConnection
    table: str
    rows_sql: str
    repeated_rows: str

    @cached_property
    def columns(self) -> list[str]:
        """The names of the parsed columns."""
        return [name for name in self.database.sql(f"from {self.rows_sql}").columns if name not in SOURCE_COLUMNS]

    @property
    def key_columns(self) -> list[str]:
        """The columns of the table's unique key that the rows have."""
        return self._select_present(TABLES[self.table].key)

    @property
    def has_deletions(self) -> bool:
        """Whether a version can delete its row. In a table without that column, `is_deleted` is a feature."""
        return "is_deleted" in self.columns and "is_deleted" in TABLES[self.table].columns

    @cached_property
    def order_terms(self) -> list[str]:
        """The SQL expressions by which a version is later, most significant first. Empty if nothing orders them."""
        if self.repeated_rows == "sum":
            return []
        terms = self._select_present(["updated_at"])
        if self.repeated_rows == "last_file":
            terms.insert(0, "_file_order")
        if self.repeated_rows == "with_outcome":
            terms[:0] = [f"coalesce({flag}, false)" for flag in self._select_present(["converted", "clicked"])]
        if "valid_from" in self.columns and "valid_to" in self.columns:
            terms.insert(0, "coalesce(valid_to > valid_from, true)")  # a row that ended as it began never applied
        return terms

    @cached_property
    def identities(self) -> list[str]:
        """SQL expressions. Two rows are versions of one another if any of them is equal."""
        if self.order_terms and self.table == "impressions":
            return [self._build_impression_identity()]
        if self.order_terms and self.table == "conversions":
            return self._list_conversion_identities()
        return [f"row({', '.join(self.key_columns)})"]

    def has_repeats(self) -> bool:
        """Return whether any row has several versions or copies."""
        conditions = " or ".join(f"count(*) > count(distinct hash({identity}))" for identity in self.identities)
        return bool(self.database.execute(f"select {conditions} from {self.rows_sql}").fetchall()[0][0])

    def select_latest(self, identities: list[str] | None = None) -> str:
        """Return a table expression for the latest versions by `identities`, or by that attribute. Ties all stay."""
        if not self.order_terms:
            return self.rows_sql
        order_sql = ", ".join(f"{term} desc nulls last" for term in self.order_terms)
        is_latest = " and ".join(
            f"rank() over (partition by {identity} order by {order_sql}) = 1"
            for identity in identities or self.identities
        )
        return f"(from {self.rows_sql} qualify {is_latest})"

    def _select_present(self, columns: Iterable[str]) -> list[str]:
        return [column for column in columns if column in self.columns]

    def _build_impression_identity(self) -> str:
        """A generated id is a hash of the whole row, so the versions of such a row are found by its event."""
        has_generated_id = f"starts_with(impression_id, {sql.quote_literal(GENERATED_ID_PREFIX)})"
        query = f"from {self.rows_sql} where {has_generated_id} and timestamp != date_trunc('hour', timestamp) limit 1"
        if not self.database.execute(query).fetchall():  # a user can see an item twice in one hour
            return "impression_id"
        event_sql = ", ".join(self._select_present(["user_id", "item_id", "timestamp", "request_id", "slot"]))
        fixed_columns = [column for column in self.columns if column not in ("impression_id", *UPDATED_COLUMNS)]
        anonymous_event_sql = ", ".join(map(sql.quote_identifier, fixed_columns))
        return (
            f"case when not {has_generated_id} then impression_id "
            f"when user_id is null then hash({anonymous_event_sql})::varchar else hash({event_sql})::varchar end"
        )

    def _list_conversion_identities(self) -> list[str]:
        """An order with a conversion_id can change its time, and either its user or its impression.

        An order can have several refunds, so a refund can change none of these.
        """
        conversion_id, impression_id, user_id, item_id, value = (
            column if column in self.columns else "null"
            for column in ("conversion_id", "impression_id", "user_id", "item_id", "value")
        )
        is_refund = f"coalesce({value} < 0, false)"
        is_identified = f"{conversion_id} is not null and not {is_refund}"
        shared_terms = f"{conversion_id}, {item_id}, {is_refund}, if({is_identified}, null, timestamp)"
        has_impression = f"{is_identified} and {impression_id} is not null"
        has_user_and_item = f"{is_identified} and {user_id} is not null and {item_id} is not null"
        return [
            f"row({shared_terms}, {impression_id}, if({has_impression}, null, {user_id}))",
            f"row({shared_terms}, {user_id}, if({has_user_and_item}, null, {impression_id}))",
        ]
