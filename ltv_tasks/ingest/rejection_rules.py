"""The rules by which a single row is invalid, as SQL over the columns c<index>, raw<index> and typed<index>."""

from typing import NamedTuple

from duckdb import DuckDBPyConnection

from ltv_ranker.schemas import ColumnType, TableSchema
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest import values
from ltv_tasks.sources.source_table import SourceTable

# Optional columns that a file must fill in every row or in none, because null is neither true nor false.
NON_NULL_FLAGS = ("converted", "eligible")
MIN_USUAL_LENGTH_SHARE = 0.9  # with less agreement, the day's check reports the column and no row is rejected


class RejectionRule(NamedTuple):
    """Rejects the rows that satisfy `condition_sql` for `reason`. `value_sql` selects the invalid value."""

    condition_sql: str
    reason: str
    value_sql: str = "null"


def build_column_rules(
    database: DuckDBPyConnection,
    source: SourceTable,
    index: int,
    schema: TableSchema,
    column: str,
    column_type: ColumnType,
) -> list[RejectionRule]:
    """Return the rules for the column of `source` at `index`, which is loaded as `column` of `schema`."""
    name = source.column_names[index]
    # A file may have an unrelated column with the name of an added one.
    advice = (
        " (if it has another meaning, list it under `ignore` in ltv.toml)" if column in schema.added_columns else ""
    )
    raw_sql = values.normalize_nulls(source, index)
    rules = []
    is_required = column in schema.required and column not in schema.nullable
    if is_required or (column in NON_NULL_FLAGS and source.has_rows(database, f"{raw_sql} is not null")):
        rules.append(RejectionRule(f"raw{index} is null", f"column {name} is empty{advice}"))
    if column_type in values.TYPE_DESCRIPTIONS:
        is_valid = values.build_validity_condition(f"typed{index}", column_type)
        reason = f"column {name} is not {values.TYPE_DESCRIPTIONS[column_type]}{advice}"
        rules.append(RejectionRule(f"raw{index} is not null and ({is_valid}) is not true", reason, f"c{index}"))
    if column_type == "embedding" and schema.is_daily:
        length, share = values.find_usual_length(database, source, index)
        if MIN_USUAL_LENGTH_SHARE <= share < 1:
            reason = f"column {name} is not a list of {length} numbers, as in the other rows"
            rules.append(RejectionRule(f"len(typed{index}) <> {length}", reason, f"c{index}"))
    return rules


def build_alternatives_rule(schema: TableSchema, source: SourceTable, column_indices: dict[str, int]) -> RejectionRule:
    """Return the rule that a row has the values of one group of `schema.alternatives`."""
    groups = [
        [column_indices[column] for column in group if column not in schema.nullable]
        for group in schema.alternatives
        if column_indices.keys() >= set(group)
    ]
    names = " and ".join("column " + " or ".join(source.column_names[index] for index in group) for group in groups)
    condition = " and ".join("(" + " or ".join(f"raw{index} is null" for index in group) + ")" for group in groups)
    return RejectionRule(condition, f"{names} {'is' if len(groups) == 1 else 'are'} empty")


def add_rejection_columns(query: str, rules: list[RejectionRule]) -> str:
    """Return a table expression for `query` with the _reason and _value of the first of `rules` that applies."""
    reason_cases = " ".join(f"when {rule.condition_sql} then {sql.quote_literal(rule.reason)}" for rule in rules)
    value_cases = " ".join(f"when {rule.condition_sql} then {rule.value_sql}::varchar" for rule in rules)
    return f"(select *, case {reason_cases} end as _reason, case {value_cases} end as _value from ({query}))"
