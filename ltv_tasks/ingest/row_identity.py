"""The hashes that identify rows without a key: the generated id of an impression, and the slice of a count.

They depend neither on the order of the columns nor on the file's format.
"""

from ltv_ranker import column_names
from ltv_ranker.schemas import COUNTS, GENERATED_ID_PREFIX, IMPRESSIONS, TableSchema
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.infrastructure import sql
from ltv_tasks.ingest import values
from ltv_tasks.ingest.sql_mapping import MappedSource
from ltv_tasks.sources.source_table import SourceTable

SLICE_COLUMN = "_slice"  # in counts, a hash of slot and of the landed columns that are not loaded
RESTATED_COUNT_COLUMNS = ("impressions", "successes", "updated_at")  # they differ between two versions of a count


def build_generated_id(
    source: SourceTable, column_indices: dict[str, int], columns: dict[str, str], has_anonymous_rows: bool
) -> str:
    """Return SQL for the id of an impression that has none, from its loaded `columns` and the other landed ones.

    Identical rows get one id, and so count once. The exception are the anonymous rows of a file whose times are in
    whole seconds: two visitors can see one item in the same second. If `has_anonymous_rows`, the SQL has a window.
    """
    # Release 0.1 did not load the added columns, so they are hashed as landed ones.
    cells = {
        column: f"({value})::varchar" for column, value in columns.items() if column not in IMPRESSIONS.added_columns
    }
    row_hash = _build_row_hash(source, _list_typed_indices(IMPRESSIONS, column_indices), cells)
    generated_id = f"{sql.quote_literal(GENERATED_ID_PREFIX)} || {row_hash}"
    if not has_anonymous_rows:
        return generated_id
    may_repeat = (
        f"{columns['user_id']} is null and {columns['timestamp']} = date_trunc('second', {columns['timestamp']})"
    )
    return (
        f"{generated_id} || case when {may_repeat} then '-' || row_number() over (partition by {row_hash}) else '' end"
    )


def build_slice(mapped: MappedSource, column_indices: dict[str, int], settings: TableSettings) -> str:
    """Return SQL for the hash of what distinguishes two counts of one item and time, such as a slot or a country."""
    skipped_indices = _list_typed_indices(COUNTS, column_indices) | {
        index
        for index, name in enumerate(mapped.source.column_names)
        if column_names.is_sync_column(name) or column_names.find_column(settings.ignore, name) is not None
    }
    for column in column_indices.keys() & RESTATED_COUNT_COLUMNS:
        skipped_indices |= {column_indices[column], *mapped.input_indices.get(column, ())}
    return _build_row_hash(mapped.source, skipped_indices, {})


def _list_typed_indices(schema: TableSchema, column_indices: dict[str, int]) -> set[int]:
    return {index for column, index in column_indices.items() if column not in schema.added_columns}


def _build_row_hash(source: SourceTable, skipped_indices: set[int], loaded_cells: dict[str, str]) -> str:
    """Return SQL for a hash of `loaded_cells`, and of the columns of `source` that are not at `skipped_indices`."""
    cells = dict(loaded_cells)
    for index, name in enumerate(source.column_names):
        is_row_number = column_names.INDEX_COLUMN_PATTERN.fullmatch(column_names.normalize_name(name))
        if index not in skipped_indices and not is_row_number:
            value = values.normalize_nulls(source, index, is_text=True)
            label = "landed " + column_names.get_match_key(name)
            cells[label] = values.parse_category(value, source.column_types[index])
    labeled_cells = [f"{sql.quote_literal(label + '=')} || {cell}" for label, cell in sorted(cells.items())]
    return f"md5(concat_ws(chr(31), '', {', '.join(labeled_cells) or 'null'}))"
