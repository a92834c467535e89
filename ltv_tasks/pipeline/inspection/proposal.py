"""Sampling each source that the user names, and proposing the input tables that it feeds."""

import re
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.schemas import TABLES
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.event_types import build_event_condition, find_event_column, group_event_types
from ltv_tasks.ingest.reader import TableReader
from ltv_tasks.pipeline.inspection.fields import expand_objects, list_fields
from ltv_tasks.pipeline.inspection.roles import find_field, guess_table, propose_mapping
from ltv_tasks.pipeline.inspection.sampling import MAX_ROW_COUNT, SourceSample, sample_files
from ltv_tasks.sources.landing import list_source_files
from ltv_tasks.sources.source_table import SourceTable

QUERY_PATTERN = re.compile(r"\s*(select|with)\s", re.IGNORECASE)
ICEBERG_PREFIX = "iceberg:"
PROBE_ROW_COUNT = 1000


@dataclass(frozen=True)
class TableProposal:
    """The `settings` that read `sample`, which is of the source `source_text`, as the input table `table`."""

    table: str
    source_text: str
    sample: SourceSample
    settings: TableSettings


@dataclass(frozen=True)
class SourceExplorer:
    """Samples sources into `database`. It reads the settings of `workspace`, and writes only to `scratch_directory`.

    Attributes:
        query_settings: The `connection`, `day_column` and `row_hash` of every query.
    """

    workspace: Workspace
    database: DuckDBPyConnection
    scratch_directory: Path
    query_settings: dict[str, str]

    def sample_configured_table(self, table: str) -> TableProposal:
        """Return `table` with the source and the settings that the workspace gives it."""
        settings = getattr(self.workspace.settings.tables, table)
        return TableProposal(table, f"[tables.{table}]", self._read_sample(table, settings), settings)

    def propose_tables(self, source_text: str, table: str | None) -> list[TableProposal]:
        """Return the tables that the path, URL or query `source_text` feeds: only `table`, unless that is None.

        Raises:
            InvalidInputError: If the source does not exist or has no readable row.
        """
        location = self._parse_location(source_text)
        if location.query:
            location, sample = self._sample_query(location, table)
        else:
            sample = self._read_sample(table or "impressions", location)
        if not sample.tables:
            raise InvalidInputError("\n".join(sample.errors) or f"{source_text} has no rows.")
        expanded_tables = [expand_objects(self.database, source) for source in sample.tables]
        conditions = self._split_events(expanded_tables)
        if table or not conditions:
            table = table or guess_table(list_fields(self.database, expanded_tables), source_text)
            conditions = {table: conditions.get(table)}
        proposals = []
        for name, where in conditions.items():
            columns, expressions = propose_mapping(list_fields(self.database, expanded_tables, where), name)
            settings = location.model_copy(update={"where": where, "columns": columns, "expressions": expressions})
            proposals.append(TableProposal(name, source_text, sample, settings))
        return proposals

    def _parse_location(self, source_text: str) -> TableSettings:
        if QUERY_PATTERN.match(source_text):
            if "connection" not in self.query_settings:
                raise InvalidInputError("A query needs --connection.")
            return TableSettings.model_validate({"query": source_text, **self.query_settings})
        if source_text.startswith(ICEBERG_PREFIX):
            return TableSettings(iceberg_table=source_text.removeprefix(ICEBERG_PREFIX))
        if "://" in source_text:
            return TableSettings(path=source_text)
        path = Path(source_text).expanduser().absolute()
        if "*" not in source_text and not path.exists():
            raise InvalidInputError(f"There is nothing at {path}.")
        is_in_workspace = path.is_relative_to(self.workspace.home)
        return TableSettings(path=str(path.relative_to(self.workspace.home) if is_in_workspace else path))

    def _read_sample(self, table: str, settings: TableSettings) -> SourceSample:
        reader = TableReader(self.database, TABLES[table], settings, self.workspace.settings.timezone, [])
        return sample_files(reader, list_source_files(self.workspace, table, settings), self.scratch_directory)

    def _sample_query(self, location: TableSettings, table: str | None) -> tuple[TableSettings, SourceSample]:
        """Sample the days of a query of events, or the first rows of another, and return its settings with it."""
        assert location.query
        query = location.query.strip().removesuffix(";")

        def read_first_rows(row_count: int) -> SourceSample:
            limited_query = f"select * from ({query}\n) sampled_rows limit {row_count}"
            sample = self._read_sample(
                "items", location.model_copy(update={"query": limited_query, "day_column": None})
            )
            sample.is_complete &= sample.row_count < row_count
            return sample

        fields = list_fields(self.database, read_first_rows(PROBE_ROW_COUNT).tables)
        table = table or guess_table(fields, query)
        time_field = find_field(fields, table, "timestamp") if TABLES[table].is_daily else None
        if not time_field:
            return location.model_copy(update={"day_column": None}), read_first_rows(MAX_ROW_COUNT)
        daily_location = location.model_copy(update={"day_column": location.day_column or time_field.name})
        return location, self._read_sample(table, daily_location)

    def _split_events(self, sources: list[SourceTable]) -> dict[str, str | None]:
        """Return, by input table, the `where` that selects its rows from an event table, or {} if it is none."""
        column_name = ""
        event_types: dict[str, set[str]] = {}
        for source in sources:
            if (index := find_event_column(source.column_names)) is not None:
                column_name = source.column_names[index]
                for table, group in group_event_types(self.database, source, index).items():
                    event_types.setdefault(table, set()).update(group)
        if len(event_types) < 2 and not column_name.lower().startswith("event"):
            return {}
        return {table: build_event_condition(column_name, sorted(group)) for table, group in event_types.items()}
