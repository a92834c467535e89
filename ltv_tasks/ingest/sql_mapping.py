"""Applying a table's `where` and `expressions` to the rows of one file."""

import itertools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import duckdb

from ltv_ranker.column_names import find_column, get_match_key
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest import times, values
from ltv_tasks.ingest.expressions import Expression, list_expression_inputs, parse_column_expressions, parse_where
from ltv_tasks.ingest.nested_fields import add_nested_fields
from ltv_tasks.sources.source_table import SourceTable

MAPPED_TABLE = "mapped"
TEXT_TYPE = "VARCHAR"


@dataclass(frozen=True)
class MappedSource:
    """The selected rows of a file, with its nested fields and computed columns appended.

    Attributes:
        input_indices: By computed column, the indices of the columns of `source` that its expression reads.
        replaced_indices: The indices of the landed columns that have the name of a computed column.
        failure_conditions: By the label of an expression, an SQL condition for the rows on which it raised an error.
    """

    source: SourceTable
    input_indices: dict[str, set[int]] = field(default_factory=dict)
    replaced_indices: set[int] = field(default_factory=set)
    failure_conditions: dict[str, str] = field(default_factory=dict)

    @property
    def visible_names(self) -> list[str]:
        """The name of each column of `source`, or "" if it is replaced."""
        return ["" if index in self.replaced_indices else name for index, name in enumerate(self.source.column_names)]


class _InputChoice(NamedTuple):
    """One way to read an input. The `cast_suffix` is applied inside the expression, where it may fail for one row."""

    value_sql: str
    cast_suffix: str = ""


def list_computable_columns(settings: TableSettings, names: list[str]) -> list[str]:
    """Return the keys of `settings.expressions` that are constant, or read at least one of the columns `names`."""
    keys = set(map(get_match_key, names))
    return [
        column
        for column, expression in parse_column_expressions(settings).items()
        if not expression.inputs or keys.intersection(map(get_match_key, expression.inputs))
    ]


def apply_mapping(database: duckdb.DuckDBPyConnection, source: SourceTable, settings: TableSettings) -> MappedSource:
    """Select the rows of `source` by `settings.where`, and append the nested fields and expressions of `settings`.

    Expressions read only landed columns, and a column that `source` lacks is null. An expression is skipped if
    `source` lacks all of its columns. A row on which `where` fails is kept, so that it can be rejected.

    Raises:
        InvalidInputError: If an expression is invalid, or does not fit the types of the columns.
    """
    listed_names = [*settings.columns.values(), *settings.features, *settings.categories]
    source = add_nested_fields(database, source, [*listed_names, *list_expression_inputs(settings)])
    landed_names = source.column_names
    failure_conditions = {}
    if where := parse_where(settings):
        source, result, _ = _evaluate(database, source, landed_names, where, settings, "selected")
        is_selected = f"try_cast({result}[1] as boolean)"
        failure_conditions[where.label] = f"({result} is null or ({result}[1] is not null and {is_selected} is null))"
        condition = f"{is_selected} or {failure_conditions[where.label]}"
        source = replace(source, table_sql=f"(from {source.table_sql} where {condition})")

    expressions = parse_column_expressions(settings)
    input_indices = {}
    for number, column in enumerate(list_computable_columns(settings, landed_names)):
        expression = expressions[column]
        source, result, result_type = _evaluate(
            database, source, landed_names, expression, settings, f"computed{number}"
        )
        if result_type == "JSON":
            source = source.append_column(column, TEXT_TYPE, f"json_extract_string({result}[1], '$')")
        else:
            source = source.append_column(column, result_type, f"{result}[1]")
        failure_conditions[expression.label] = f"{result} is null"
        indices = (find_column(landed_names, name) for name in expression.inputs)
        input_indices[column] = {index for index in indices if index is not None}

    if source.is_textual and (where or input_indices):  # type inference scans a text file once for each column
        database.execute(f"create or replace temp table {MAPPED_TABLE} as from {source.table_sql}")
        source = replace(source, table_sql=MAPPED_TABLE)
    computed_keys = set(map(get_match_key, input_indices))
    replaced_indices = {index for index, name in enumerate(landed_names) if get_match_key(name) in computed_keys}
    return MappedSource(source, input_indices, replaced_indices, failure_conditions)


def _evaluate(
    database: duckdb.DuckDBPyConnection,
    source: SourceTable,
    landed_names: list[str],
    expression: Expression,
    settings: TableSettings,
    result: str,
) -> tuple[SourceTable, str, str]:
    """Return `source` with the further SQL column `result`, that name, and the type of the value of `expression`.

    The column is a list of that one value, or null where evaluating it raised an error.
    """
    aliases = [f"{result}_input{number}" for number in range(len(expression.inputs))]
    inputs = [
        _select_input(database, source, find_column(landed_names, name), name in expression.compared_inputs, settings)
        for name in expression.inputs
    ]
    first_error = None
    for choices in itertools.product(*inputs):
        select_list = "".join(f", {value} as {alias}" for alias, (value, _) in zip(aliases, choices, strict=True))
        value_sql = expression.render(
            [f"({alias}{cast_suffix})" for alias, (_, cast_suffix) in zip(aliases, choices, strict=True)]
        )
        table_sql = f"(select *, try([{value_sql}]) as {result} from (select *{select_list} from {source.table_sql}))"
        try:
            [result_type] = database.sql(f"select {result}[1] from {table_sql}").types
        except (duckdb.BinderException, duckdb.CatalogException, duckdb.ConversionException) as error:
            first_error = first_error or str(error).splitlines()[0]
        else:
            return replace(source, table_sql=table_sql), result, str(result_type)
    raise InvalidInputError(f"{expression.label} in ltv.toml does not fit its columns. {first_error}")


def _select_input(
    database: duckdb.DuckDBPyConnection,
    source: SourceTable,
    index: int | None,
    is_compared: bool,
    settings: TableSettings,
) -> list[_InputChoice]:
    """Return the ways to read the column at `index`, the preferred one first.

    Text stays text wherever the expression accepts that, so that ids keep their digits, unless it `is_compared`.
    """
    if index is None:
        return [_InputChoice("null")]
    if source.column_types[index] != TEXT_TYPE:
        return [_InputChoice(f"c{index}")]
    value = values.normalize_nulls(source, index)
    typed_choices = [_read_as_number(database, source, value, settings.decimal), _read_as_time(database, source, value)]
    preferred = [choice for choice, share in typed_choices if is_compared and share is not None and share > 0.5]
    possible = [choice for choice, share in typed_choices if share != 0]
    text = values.normalize_nulls(source, index, is_text=True) if source.is_textual else f"c{index}"
    return list(dict.fromkeys([*preferred, _InputChoice(text), *possible]))


def _read_as_number(
    database: duckdb.DuckDBPyConnection, source: SourceTable, value: str, decimal_mark: str | None
) -> tuple[_InputChoice, float | None]:
    """Return how to read the text `value` as a number, and the share of its values that are numbers, if it has any."""
    number = values.parse_number(value, TEXT_TYPE, decimal_mark) if decimal_mark else f"try_cast({value} as double)"
    [(share, has_fractions)] = database.execute(
        f"select count(number) / nullif(count({value}), 0), bool_or(number <> floor(number) or abs(number) > 9e18) "
        f"from (select *, {number} as number from {source.table_sql})"
    ).fetchall()
    text = f"coalesce({number}::varchar, {value})" if decimal_mark else value
    return _InputChoice(text, "::double" if has_fractions else "::bigint"), share


def _read_as_time(
    database: duckdb.DuckDBPyConnection, source: SourceTable, value: str
) -> tuple[_InputChoice, float | None]:
    """Return how to read the text `value` as an ISO time, and the share of its values that are such, if it has any."""
    is_time = f"regexp_matches({value}, '^\\d{{4}}-') and try_cast({value} as timestamp) is not null"
    [(share, is_date, has_offset)] = database.execute(
        f"select count_if({is_time}) / nullif(count({value}), 0), bool_and(strlen({value}) = 10) filter ({is_time}), "
        f"bool_or(regexp_matches({value}, {sql.quote_literal(times.UTC_OFFSET_PATTERN)})) from {source.table_sql}"
    ).fetchall()
    return _InputChoice(value, "::timestamptz" if has_offset else "::date" if is_date else "::timestamp"), share
