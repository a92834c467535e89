"""Inferring the kinds of a file's feature columns, and its decimal mark."""

import re
from collections.abc import Mapping
from typing import NamedTuple, get_args

from duckdb import DuckDBPyConnection

from ltv_ranker.column_names import get_match_key
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.schemas import ColumnType, FeatureKind, NumericType, TableSchema
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest.values import find_usual_length, normalize_nulls, parse_embedding, parse_number
from ltv_tasks.sources.source_table import SourceTable

NUMERIC_SCHEMA_TYPES = get_args(NumericType)
NUMERIC_SOURCE_TYPE_PATTERN = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)|BOOLEAN")
# Numbers with a currency or percent sign, and the negative numbers of accounting.
FORMATTED_NUMBER_PATTERN = r"-?[$€£¥] ?\d[\d.,]*|-?\d[\d.,]* ?[$€£¥%]|\(\d+\.\d+\)|\d+\.\d+-"
DECIMAL_COMMA_PATTERN = r"[+-]?[\d. ]*[,]\d+([eE][+-]?\d+)?"
DECIMAL_POINT_PATTERN = r"[+-]?[\d, ]*[.]\d+([eE][+-]?\d+)?"
AMBIGUOUS_NUMBER_PATTERN = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
# A column of integers with a larger share of text is a category. Otherwise the rows with text are invalid.
MAX_TEXT_SHARE = 0.05


class _NumberCandidate(NamedTuple):
    """A text column that may hold numbers. If `is_comma_numeric`, a value such as 3,14 cannot be a list of codes."""

    name: str
    value_sql: str
    is_comma_numeric: bool


def infer_column_types(
    database: DuckDBPyConnection,
    source: SourceTable,
    column_indices: dict[str, int],
    schema: TableSchema,
    settings: TableSettings,
    kind_overrides: Mapping[str, FeatureKind],
) -> tuple[dict[str, ColumnType], str | None]:
    """Return the type of each column of `source` in `column_indices`, and the decimal mark if one is needed.

    The first of these that gives a type applies: `schema`, the `categories` of `settings`, `kind_overrides`, the
    type that the file declares, and the values.

    Raises:
        InvalidInputError: If the decimal mark is ambiguous, and `settings` does not give it.
    """
    category_keys = {get_match_key(prefix + name) for name in settings.categories for prefix in ("", "context_")}

    def find_declared_type(column: str, index: int) -> ColumnType | None:
        if column in schema.columns:
            return schema.columns[column]
        if {get_match_key(column), get_match_key(source.column_names[index])} & category_keys:
            return "category"
        if column in kind_overrides:
            return kind_overrides[column]
        if source.is_textual and source.column_types[index] == "VARCHAR":
            return None
        return _map_source_type(source.column_types[index])

    declared_types = {column: find_declared_type(column, index) for column, index in column_indices.items()}
    candidates = [
        _NumberCandidate(
            name=source.column_names[index],
            value_sql=normalize_nulls(source, index),
            is_comma_numeric=source.delimiter != "," or declared_types[column] in NUMERIC_SCHEMA_TYPES,
        )
        for column, index in column_indices.items()
        if declared_types[column] in (*NUMERIC_SCHEMA_TYPES, "number", None) and source.column_types[index] == "VARCHAR"
    ]
    decimal_mark = settings.decimal or _infer_decimal_mark(database, source.table_sql, candidates)
    column_types = {
        column: declared_types[column] or _infer_feature_kind(database, source, index, decimal_mark)
        for column, index in column_indices.items()
    }
    for column, index in column_indices.items():
        is_inferred = column not in schema.columns and column not in kind_overrides and "embedding" not in column
        if is_inferred and column_types[column] == "embedding" and _holds_lists_of_codes(database, source, index):
            column_types[column] = "category"
    return column_types, decimal_mark


def _holds_lists_of_codes(database: DuckDBPyConnection, source: SourceTable, index: int) -> bool:
    """Return whether the lists at `index` differ in length and hold only integers, as the ids of tags do."""
    numbers = parse_embedding(normalize_nulls(source, index), source.column_types[index])
    if source.has_rows(database, f"list_bool_or([number <> floor(number) for number in {numbers}])"):
        return False
    _, usual_length_share = find_usual_length(database, source, index)
    return usual_length_share < 1 - MAX_TEXT_SHARE


def _map_source_type(source_type: str) -> FeatureKind:
    if NUMERIC_SOURCE_TYPE_PATTERN.fullmatch(source_type):
        return "number"
    element_type = re.sub(r"\[\d*\]$", "", source_type)
    return "embedding" if NUMERIC_SOURCE_TYPE_PATTERN.fullmatch(element_type) else "category"


def _infer_feature_kind(
    database: DuckDBPyConnection, source: SourceTable, index: int, decimal_mark: str | None
) -> FeatureKind:
    """Return the kind of a text column. A value with leading zeros, or more digits than a float holds, is a code.

    Formatted amounts count as numbers, so that their rows are rejected with a reason and form no category.
    """
    value_counts_query = (
        f"select {normalize_nulls(source, index)} as value, count(*) as row_count from {source.table_sql} group by all"
    )
    is_number = "number is not null and not regexp_matches(value, '^(0\\d+|\\d{16,})$')"
    is_formatted_number = f"regexp_full_match(value, {sql.quote_literal(FORMATTED_NUMBER_PATTERN)})"
    [(number_share, has_fractions, list_share)] = database.execute(
        f"select sum(row_count * ({is_number} or {is_formatted_number})::int) / sum(row_count), "
        "bool_or(number <> floor(number)), "
        "sum(row_count * coalesce(2 * list_count(numbers) > len(numbers), false)::int) / sum(row_count) "
        f"from (select *, {parse_number('value', 'VARCHAR', decimal_mark)} as number, "
        f"case when value[1] in ('[', '{{') then {parse_embedding('value', 'VARCHAR')} end as numbers "
        f"from ({value_counts_query}) where value is not null)"
    ).fetchall()
    min_number_share = 0.5 if has_fractions else 1 - MAX_TEXT_SHARE
    if (number_share or 0) > min_number_share:
        return "number"
    return "embedding" if (list_share or 0) > 0.5 else "category"


def _infer_decimal_mark(database: DuckDBPyConnection, table_sql: str, columns: list[_NumberCandidate]) -> str | None:
    """Return the decimal mark that the unambiguous values of `columns` use, or None if no value needs one.

    1,234 is ambiguous, and so is 3,14 in a feature of a comma-separated file, where it may be two codes.
    """
    contains_comma = " or ".join(f"contains({column.value_sql}, ',')" for column in columns) or "false"
    if not database.execute(f"select 1 from {table_sql} where {contains_comma} limit 1").fetchall():
        return None
    is_ambiguous = f"regexp_full_match(value, '{AMBIGUOUS_NUMBER_PATTERN}')"
    has_comma = f"regexp_full_match(value, '{DECIMAL_COMMA_PATTERN}')"
    has_point = f"regexp_full_match(value, '{DECIMAL_POINT_PATTERN}')"
    comma_count = 0
    point_count = 0
    comma_examples: list[tuple[str, str]] = []
    for column in columns:
        statistics = database.execute(
            f"select count_if({has_comma} and not {is_ambiguous}), count_if({has_point} and not {is_ambiguous}), "
            f"min(value) filter ({has_comma}) "
            f"from (select {column.value_sql} as value from {table_sql}) where value is not null "
            f"having avg(({has_comma} or {has_point} or try_cast(value as double) is not null)::int) > 0.5"
        ).fetchall()
        if not statistics:  # most of its values are not numbers
            continue
        [(column_comma_count, column_point_count, example)] = statistics
        if column.is_comma_numeric:
            comma_count += column_comma_count
        point_count += column_point_count
        if example:
            comma_examples.append((column.name, example))
    if comma_examples and not comma_count and not point_count:
        name, example = comma_examples[0]
        raise InvalidInputError(
            f"its column {name!r} has values such as {example!r}, where the comma may mark decimals or thousands. "
            'For this table in ltv.toml, set `decimal` to "," or ".", or list the column under `categories`.'
        )
    if comma_count > point_count:
        return ","
    return "." if point_count else None
