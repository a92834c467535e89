"""The only reader of users' files. It gives each row typed values and, if the row is invalid, the reason."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, cast

from duckdb import DuckDBPyConnection

from ltv_ranker.column_names import find_missing_columns
from ltv_ranker.schemas import DECISION_LOG_COLUMN, ColumnType, FeatureKind, TableSchema
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest import values
from ltv_tasks.ingest.column_selection import add_required_columns, select_columns
from ltv_tasks.ingest.rejection_rules import (
    RejectionRule,
    add_rejection_columns,
    build_alternatives_rule,
    build_column_rules,
)
from ltv_tasks.ingest.row_identity import SLICE_COLUMN, build_generated_id, build_slice
from ltv_tasks.ingest.sql_mapping import apply_mapping, list_computable_columns
from ltv_tasks.ingest.time_columns import TimeColumn, complete_event_time, parse_time_column
from ltv_tasks.ingest.type_inference import infer_column_types
from ltv_tasks.settings import Settings
from ltv_tasks.sources.file_formats import open_source
from ltv_tasks.sources.partition_columns import PartitionColumn, add_partition_columns
from ltv_tasks.sources.source_table import SourceTable
from ltv_tasks.sources.text_formats import TextOptions, require_closed_quotes

TEXT_TYPES = ("id", "text", "category")


@dataclass(frozen=True)
class TypedRows:
    """The rows of one file, as SQL that has not been run yet.

    Attributes:
        table_sql: A table expression. It has the columns of `source`, those to which `columns` refers, and _reason
            and _value, which say why a row is invalid. _reason is null in a valid row.
        columns: By loaded name, the expression that selects the typed column from `table_sql`.
        column_indices: By loaded name, the index of the column in `source`.
        feature_kinds: By loaded name, the kind of each feature column.
        is_date_only_sql: Whether the row's `timestamp` was landed without a time of day.
    """

    source: SourceTable
    table_sql: str
    columns: dict[str, str]
    column_indices: dict[str, int]
    feature_kinds: dict[str, FeatureKind]
    is_date_only_sql: str

    @property
    def select_list(self) -> str:
        """The SQL select list of `columns`, under their loaded names."""
        return ", ".join(f"{value} as {sql.quote_identifier(column)}" for column, value in self.columns.items())

    @property
    def landed_row_sql(self) -> str:
        """An SQL expression for the row as it was landed, as a JSON object."""
        names = self.source.column_names
        pairs = ", ".join(f"{sql.quote_literal(name)}, c{index}::varchar" for index, name in enumerate(names))
        return f"json_object({pairs})::varchar"


@dataclass(frozen=True)
class TableReader:
    """Reads files as rows of `schema`. What it returns is valid in `database` until the next file is read in it.

    Its methods raise InvalidInputError if a required column is absent, or a file's format is invalid or ambiguous.
    `translate_read_errors` adds the path, and converts the errors of DuckDB and of the codecs.

    Attributes:
        settings: The table's column mapping and formats.
        timezone: The time zone of dates without a time of day.
        anonymous_ids: The values of user_id that are read as null, if `schema` allows that.
    """

    database: DuckDBPyConnection
    schema: TableSchema
    settings: TableSettings
    timezone: str
    anonymous_ids: Sequence[str]

    @classmethod
    def from_settings(cls, database: DuckDBPyConnection, schema: TableSchema, settings: Settings) -> Self:
        """Return the reader that `settings` configure for `schema`. Requests share the settings of impressions."""
        table_settings = getattr(settings.tables, "impressions" if schema.name == "requests" else schema.name)
        return cls(database, schema, table_settings, settings.timezone, settings.tables.impressions.anonymous_ids)

    def open_file(
        self,
        path: Path,
        scratch_directory: Path,
        partition_columns: Sequence[PartitionColumn] = (),
        max_characters: int | None = None,
    ) -> SourceTable | None:
        """Open the file at `path` with its `partition_columns`, or return None if it is empty.

        `scratch_directory` receives copies of the file, and must outlive the result. `max_characters` is that of
        `TextOptions`.
        """

        def count_missing_columns(names: list[str]) -> int:
            names = [*names, *(column.name for column in partition_columns)]
            names += list_computable_columns(self.settings, names)
            return len(find_missing_columns(self.schema, self.settings, names))

        options = TextOptions(self.settings.encoding, self.settings.header, count_missing_columns, max_characters)
        source = open_source(self.database, path, scratch_directory, options)
        if source is None:
            return None
        if self.schema.name != "items":  # their descriptions may have several lines
            require_closed_quotes(self.database, source)
        return add_partition_columns(source, partition_columns)

    def type_rows(self, source: SourceTable, kind_overrides: Mapping[str, FeatureKind]) -> TypedRows:
        """Map and type the rows of `source`. `kind_overrides` has the features whose kind is not to be inferred."""
        database = self.database
        schema = self.schema
        settings = self.settings
        if DECISION_LOG_COLUMN in source.column_names:
            settings = settings.model_copy(update={"where": None, "expressions": {}})
        mapped = apply_mapping(database, source, settings)
        if settings.where and not mapped.source.has_rows(database):
            mapped = add_required_columns(mapped, schema, settings)
        source = mapped.source
        indices = select_columns(database, mapped, schema, settings)
        column_types, decimal_mark = infer_column_types(database, source, indices, schema, settings, kind_overrides)

        # The source column c<index> becomes raw<index> with its nulls normalized, and then typed<index>.
        raw_columns = []
        typed_columns = []
        columns = {}
        is_date_only_sql = "false"
        rules = [
            RejectionRule(condition, f"{label} in ltv.toml fails on this row")
            for label, condition in mapped.failure_conditions.items()
        ]
        for column, index in indices.items():
            column_type = column_types[column]
            if column == "timestamp" and column_type == "time":
                typed_sql, is_date_only_sql = self._parse_event_time(source, index)
            elif column_type in ("time", "date"):
                typed_sql, _ = parse_time_column(database, source, index, settings, self.timezone)
            else:
                typed_sql = values.parse_value(f"raw{index}", source.column_types[index], column_type, decimal_mark)
            raw_columns.append(f"{self._select_raw_value(source, index, column, column_type)} as raw{index}")
            typed_columns.append(f"{typed_sql} as typed{index}")
            columns[column] = values.convert_for_storage(f"typed{index}", column_type)
            rules += build_column_rules(database, source, index, schema, column, column_type)

        if schema.alternatives:
            rules.append(build_alternatives_rule(schema, source, indices))
        if "is_date_only" in schema.derived:
            columns["is_date_only"] = f"case when {is_date_only_sql} then true end"
        if schema.name == "counts":
            rules.append(
                RejectionRule(f"{columns['successes']} > {columns['impressions']}", "successes exceed impressions")
            )
            columns[SLICE_COLUMN] = build_slice(mapped, indices, settings)
        raw_query = f"select *, {', '.join(raw_columns)} from {source.table_sql}"
        table_sql = add_rejection_columns(f"select *, {', '.join(typed_columns)} from ({raw_query})", rules)
        feature_kinds = {
            column: cast(FeatureKind, column_types[column]) for column in indices if column not in schema.columns
        }
        rows = TypedRows(source, table_sql, columns, indices, feature_kinds, is_date_only_sql)
        return self._generate_missing_ids(rows) if schema.name == "impressions" else rows

    def _select_raw_value(self, source: SourceTable, index: int, column: str, column_type: ColumnType) -> str:
        """Return SQL for the column at `index`, with null for every value that stands for none."""
        value = values.normalize_nulls(source, index, is_text=column_type in TEXT_TYPES)
        if column == "valid_to":  # Postgres ends an open period at infinity
            return f"case when lower({value}::varchar) <> 'infinity' then {value} end"
        if column == "user_id" and column in self.schema.nullable and self.anonymous_ids:
            user_id = values.parse_value(value, source.column_types[index], "id", None)
            placeholders = ", ".join(map(sql.quote_literal, self.anonymous_ids))
            return f"case when ({user_id} in ({placeholders})) is not true then {value} end"
        return value

    def _parse_event_time(self, source: SourceTable, index: int) -> TimeColumn:
        column = parse_time_column(self.database, source, index, self.settings, self.timezone)
        if self.schema.name == "counts":  # an hour only divides the counts of its date
            return column
        may_be_date_only = "is_date_only" in self.schema.derived
        return complete_event_time(self.database, source, index, column, self.settings, self.timezone, may_be_date_only)

    def _generate_missing_ids(self, rows: TypedRows) -> TypedRows:
        columns = dict(rows.columns)
        landed_id = columns.pop("impression_id", "null")
        id_indices = [index for column, index in rows.column_indices.items() if column in ("impression_id", "user_id")]
        has_no_id = " and ".join(f"raw{index} is null" for index in id_indices)
        anonymous_rows = self.database.execute(f"select 1 from {rows.table_sql} where {has_no_id} limit 1").fetchall()
        generated_id = build_generated_id(rows.source, rows.column_indices, columns, bool(anonymous_rows))
        table_sql = f"(select *, coalesce({landed_id}, {generated_id}) as _impression_id from {rows.table_sql})"
        return replace(rows, table_sql=table_sql, columns={"impression_id": "_impression_id", **columns})
