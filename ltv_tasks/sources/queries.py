"""A SQL query as a source. Each day of its rows is one file, whose version is a checksum that the database computes."""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from typing import override

import pyarrow as pa
import pyarrow.parquet as pq
from sqlalchemy import Connection

from ltv_ranker.column_names import get_match_key
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import compute_fingerprint, write_text
from ltv_ranker.schemas import TABLES
from ltv_ranker.settings.sources import SourceSettings
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.sources.connections import connect_to_warehouse, resolve_url
from ltv_tasks.sources.landed_file import FileSupersededError, ImmutableFile, LandedFile
from ltv_tasks.sources.query_values import convert_rows

CHECKSUMS_DIRECTORY = "queries"
DEFAULT_ROW_HASHES = {"postgresql": "hashtextextended(source_rows::text, 0)"}
FETCH_ROW_COUNT = 20_000
UNDATED = "rows without a date"
ALL_ROWS = "all rows"
ONE_DAY = timedelta(days=1)

type Checksum = tuple[int, int]  # the number of rows, and the sum of their hashes
type DayRange = tuple[date, date]  # inclusive


class QuerySource:
    """The `query` in `settings`, as the source of `table` of `workspace`.

    Raises:
        InvalidInputError: From any method, if the connection, the query or its day column is invalid.
        OSError: From any method, if the database is unavailable.
    """

    def __init__(self, workspace: Workspace, table: str, settings: SourceSettings) -> None:
        assert settings.query and settings.connection
        self.table = table
        self._url = resolve_url(workspace, settings.connection.get_secret_value())
        self._checksums_path = workspace.data_directory / CHECKSUMS_DIRECTORY / f"{table}.json"
        # The line break ends a comment in the query's last line.
        self._rows_sql = f"({settings.query.strip().removesuffix(';')}\n) source_rows"
        self._row_hash = settings.row_hash or DEFAULT_ROW_HASHES.get(self._url.get_backend_name())
        if not self._row_hash:
            raise InvalidInputError(
                f"Set `row_hash` under [tables.{table}] in ltv.toml to an integer hash of a row in the SQL of "
                f"{self._url.get_backend_name()}. It is how corrected rows are noticed."
            )
        with self._connect() as connection:
            self._column_names = list(connection.exec_driver_sql(f"select * from {self._rows_sql} where 1 = 0").keys())
            day_column = self._find_day_column(workspace, settings)
            self._day_sql = self._build_day_sql(connection, day_column) if day_column else None
        # The password is not part of it, since changing that changes no row.
        database = [self._url.host, self._url.port, self._url.database]
        self._fingerprint = compute_fingerprint(
            database, self._rows_sql, self._row_hash, self._column_names, day_column
        )

    def list_files(self) -> list[LandedFile]:
        """Return a file for each day that has rows. The database reads all rows, and sends only checksums."""
        return self._create_files(self._compute_checksums(None))

    def refresh_files(self, days: DayRange | None) -> list[LandedFile]:
        """Return `list_files()`, and store its checksums. If `days` is given, the other days keep their stored ones."""
        stored = json.loads(self._checksums_path.read_bytes()) if self._checksums_path.exists() else {}
        if days and self._day_sql and self._fingerprint in stored:
            # The database's day may start in another time zone than the workspace's.
            first_day = days[0] - ONE_DAY
            last_day = days[1] + ONE_DAY
            checksums = {
                partition: (row_count, hash_sum)
                for partition, (row_count, hash_sum) in stored[self._fingerprint].items()
                if not str(first_day) <= partition <= str(last_day)
            }
            checksums |= self._compute_checksums((first_day, last_day))
        else:
            checksums = self._compute_checksums(None)
        write_text(self._checksums_path, json.dumps({self._fingerprint: checksums}))
        return self._create_files(checksums)

    def fetch_file(self, partition: str) -> QueryFile:
        """Return the version of `partition` that the database has now, with its rows."""
        query = f"select source_rows.*, {self._row_hash} from {self._rows_sql} where {self._build_filter(partition)}"
        chunks = [convert_rows([], self._column_names)]
        hash_sum = 0
        with self._connect() as connection:
            result = connection.exec_driver_sql(query, execution_options={"stream_results": True})
            for records in result.partitions(FETCH_ROW_COUNT):
                hash_sum += sum(int(record[-1] or 0) for record in records)
                chunks.append(convert_rows(records, self._column_names))
        rows = pa.concat_tables(chunks, promote_options="permissive")
        return self._create_file(partition, (len(rows), hash_sum), rows)

    def _connect(self) -> AbstractContextManager[Connection]:
        return connect_to_warehouse(self._url, f"The query of [tables.{self.table}]")

    def _find_day_column(self, workspace: Workspace, settings: SourceSettings) -> str | None:
        """Return the name of the column by which the rows are divided, or None if they are read at once."""
        names_by_key = {get_match_key(name): name for name in self._column_names}
        if len(names_by_key) < len(self._column_names):
            raise InvalidInputError(f"The query of [tables.{self.table}] repeats a column: {self._column_names}.")
        if not settings.day_column and not TABLES[self.table].is_daily:
            return None
        column_mapping = getattr(workspace.settings.tables, self.table).columns
        name = settings.day_column or column_mapping.get("timestamp", "timestamp")
        if get_match_key(name) not in names_by_key:
            raise InvalidInputError(
                f"The query of [tables.{self.table}] has no column {name!r}. Set `day_column` to the one that holds "
                f"each row's date or time. Its columns are {', '.join(self._column_names)}."
            )
        return names_by_key[get_match_key(name)]

    def _compute_checksums(self, days: DayRange | None) -> dict[str, Checksum]:
        aggregates = f"count(*), sum({self._row_hash})"
        with self._connect() as connection:
            if not self._day_sql:
                [(row_count, hash_sum)] = connection.exec_driver_sql(f"select {aggregates} from {self._rows_sql}")
                return {ALL_ROWS: (row_count, int(hash_sum or 0))} if row_count else {}
            records = connection.exec_driver_sql(
                f"select date({self._day_sql}), {aggregates} from {self._rows_sql} "
                f"where {self._build_range_filter(days) if days else '1 = 1'} group by date({self._day_sql})"
            )
            return {str(day or UNDATED): (row_count, int(hash_sum or 0)) for day, row_count, hash_sum in records}

    def _build_day_sql(self, connection: Connection, day_column: str) -> str:
        """Return an expression for `day_column` that can be compared with dates."""
        column_sql = connection.dialect.identifier_preparer.quote(day_column)
        query = f"select {column_sql} from {self._rows_sql} where {column_sql} is not null limit 1"
        example = connection.exec_driver_sql(query).scalar()
        if not isinstance(example, date | str | None):
            raise InvalidInputError(
                f"The column {day_column!r} of the query of [tables.{self.table}] has values such as {example}. "
                "Select each row's date as a column of type date or timestamp, and name it in `day_column`."
            )
        # The order of text need not be that of its dates.
        return column_sql if isinstance(example, date) else f"date({column_sql})"

    def _build_filter(self, partition: str) -> str:
        if partition == ALL_ROWS:
            return "1 = 1"
        if partition == UNDATED:
            return f"{self._day_sql} is null"
        day = date.fromisoformat(partition)
        return self._build_range_filter((day, day))

    def _build_range_filter(self, days: DayRange) -> str:
        """Return a condition on the bare column, so that the database can use an index or skip partitions."""
        first_day, last_day = days
        upper_bound = f" and {self._day_sql} < '{last_day + ONE_DAY}'" if last_day < date.max else ""
        return f"{self._day_sql} >= '{first_day}'{upper_bound}"

    def _create_files(self, checksums: dict[str, Checksum]) -> list[LandedFile]:
        return [self._create_file(partition, checksum) for partition, checksum in sorted(checksums.items())]

    def _create_file(self, partition: str, checksum: Checksum, rows: pa.Table | None = None) -> QueryFile:
        change_token = compute_fingerprint(self._fingerprint, checksum)
        return QueryFile(
            f"the query of {self.table} ({partition})", change_token, source=self, partition=partition, rows=rows
        )


@dataclass(frozen=True, kw_only=True)
class QueryFile(ImmutableFile):
    """The rows of `source` in `partition`, which is an ISO day, UNDATED or ALL_ROWS. `rows` is None until fetched."""

    source: QuerySource = field(compare=False)
    partition: str
    rows: pa.Table | None = field(compare=False, repr=False)

    @property
    @override
    def is_null_partition(self) -> bool:
        return self.partition == UNDATED

    @override
    def get_local_path(self, scratch_directory: Path) -> Path:
        """Write the rows to a Parquet file. Raise FileSupersededError if they no longer have the listed checksum."""
        file = self.source.fetch_file(self.partition) if self.rows is None else self
        if file.change_token != self.change_token:
            raise FileSupersededError(file)
        output_path = scratch_directory / "rows.parquet"
        pq.write_table(file.rows, output_path, compression="none")
        return output_path
