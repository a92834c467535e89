"""Reading a sample as an input table, exactly as a load would."""

from collections import Counter
from dataclasses import dataclass, field

from ltv_ranker.column_names import find_column
from ltv_ranker.schemas import FeatureKind
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest import values
from ltv_tasks.ingest.expressions import list_expression_inputs
from ltv_tasks.ingest.reader import TableReader, TypedRows
from ltv_tasks.pipeline.inspection.sampling import SourceSample

UNREAD_PREFIX = "unread "  # before the name of a landed column that is not loaded


@dataclass
class TypedSample:
    """The description of a temporary table with the valid rows of a sample, which is named like its input table.

    Besides the loaded columns, that table has _is_date_only and, as text, the `unread_columns` after UNREAD_PREFIX.

    Attributes:
        landed_names: By loaded column that has a value, its name in the source.
        unread_columns: The landed columns that have a value, and that no setting uses.
        rejection_counts: The number of rejected rows by reason.
        rejection_examples: An invalid value by reason.
    """

    row_count: int = 0
    landed_names: dict[str, str] = field(default_factory=dict)
    feature_kinds: dict[str, FeatureKind] = field(default_factory=dict)
    unread_columns: list[str] = field(default_factory=list)
    rejection_counts: Counter[str] = field(default_factory=Counter)
    rejection_examples: dict[str, str] = field(default_factory=dict)


def type_sample(reader: TableReader, sample: SourceSample) -> TypedSample:
    """Read `sample` into a temporary table that is named like `reader.schema`. It raises what `reader` does."""
    database = reader.database
    table = reader.schema.name
    typed = TypedSample()
    unread_names: dict[str, None] = {}
    for number, source in enumerate(sample.tables):
        rows = reader.type_rows(source, typed.feature_kinds)
        unread_columns = _select_unread_columns(reader, rows)
        select_list = "".join(
            f", {value} as {sql.quote_identifier(UNREAD_PREFIX + name)}" for name, value in unread_columns.items()
        )
        database.execute(
            f"create or replace temp table typed{number} as select {rows.select_list}{select_list}, "
            f"{rows.is_date_only_sql} as _is_date_only, _reason, _value from {rows.table_sql}"
        )
        unread_names |= dict.fromkeys(unread_columns)
        typed.landed_names |= {column: rows.source.column_names[index] for column, index in rows.column_indices.items()}
        typed.feature_kinds |= rows.feature_kinds
        typed.rejection_counts.update(line.reason for line in source.malformed_lines)
    all_rows = " union all by name ".join(f"from typed{number}" for number in range(len(sample.tables)))
    for reason, row_count, example in database.execute(
        f"select _reason, count(*), left(min(_value), 60) from ({all_rows}) "
        "where _reason is not null group by 1 order by 1"
    ).fetchall():
        typed.rejection_counts[reason] = row_count
        typed.rejection_examples[reason] = example
    database.execute(f"create or replace temp table {table} as from ({all_rows}) where _reason is null")

    relation = database.sql(all_rows)
    [value_counts] = relation.aggregate("count(columns(*))").fetchall()
    filled_columns = {column for column, count in zip(relation.columns, value_counts, strict=True) if count}
    typed.row_count = database.table(table).shape[0]
    typed.landed_names = {column: name for column, name in typed.landed_names.items() if column in filled_columns}
    typed.unread_columns = [name for name in unread_names if UNREAD_PREFIX + name in filled_columns]
    return typed


def _select_unread_columns(reader: TableReader, rows: TypedRows) -> dict[str, str]:
    source = rows.source
    used_indices = {*rows.column_indices.values(), *source.parent_indices.values()}
    input_names = list_expression_inputs(reader.settings)
    return {
        name: f"{values.normalize_nulls(source, index)}::varchar"
        for index, name in enumerate(source.column_names)
        if name and index not in used_indices and find_column(input_names, name) is None
    }
