"""Reading a sample of a source into temporary tables."""

import itertools
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.progress import track_progress
from ltv_tasks.ingest.read_errors import translate_read_errors
from ltv_tasks.ingest.reader import TableReader
from ltv_tasks.sources.landed_file import FileSupersededError, LandedFile
from ltv_tasks.sources.source_table import SourceTable, list_column_aliases

MAX_FILE_COUNT = 60
MAX_ROW_COUNT = 500_000  # no further file is read after this many rows, and a larger file is sampled at random
MAX_TEXT_CHARACTERS = 2**28

_table_numbers = itertools.count()


@dataclass
class SourceSample:
    """Rows of a source, before any column is mapped.

    Attributes:
        tables: One table for each set of column names and types among the sampled files.
        errors: The message for each sampled file that cannot be read.
        is_complete: Whether it has all rows of the source.
    """

    file_count: int
    sampled_file_count: int = 0
    row_count: int = 0
    tables: list[SourceTable] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    is_complete: bool = True


def sample_files(reader: TableReader, files: list[LandedFile], scratch_directory: Path) -> SourceSample:
    """Open `files` with `reader`, spread evenly from the first to the last, until there are enough rows."""
    sample = SourceSample(len(files))
    for index in track_progress(_order_by_bisection(len(files))[:MAX_FILE_COUNT], "Sampling"):
        if sample.row_count >= MAX_ROW_COUNT and sample.sampled_file_count > 1:
            break
        sample.sampled_file_count += 1
        with TemporaryDirectory(dir=scratch_directory) as directory:
            try:
                _add_file(reader, files[index], Path(directory), sample)
            except InvalidInputError as error:
                sample.errors.append(str(error))
    sample.is_complete &= sample.sampled_file_count == sample.file_count
    return sample


def _order_by_bisection(count: int) -> list[int]:
    """Return the indices below `count`: the last, the first, the middle one, the quartiles, and so on."""
    fractions = (
        numerator / 2**depth for depth in range(count.bit_length() + 1) for numerator in range(2**depth, -1, -1)
    )
    return list(dict.fromkeys(round(fraction * (count - 1)) for fraction in fractions)) if count else []


def _add_file(reader: TableReader, file: LandedFile, directory: Path, sample: SourceSample) -> None:
    try:
        local_path = file.get_local_path(directory)
    except FileSupersededError as error:
        local_path = error.successor.get_local_path(directory)
    database = reader.database
    with translate_read_errors(file.path):
        source = reader.open_file(local_path, directory, file.partition_columns, MAX_TEXT_CHARACTERS)
        if source is None or not source.column_names:
            return
        rows_query = f"select {', '.join(list_column_aliases(len(source.column_names)))} from {source.table_sql}"
        table = next((table for table in sample.tables if _has_same_layout(table, source)), None)
        if table is None:
            table = replace(source, table_sql=f"sample{next(_table_numbers)}", malformed_lines=[])
            database.execute(f"create temp table {table.table_sql} as {rows_query} limit 0")
            sample.tables.append(table)
        [(row_count,)] = database.execute(
            f"insert into {table.table_sql} {rows_query} using sample reservoir({MAX_ROW_COUNT} rows) repeatable (0)"
        ).fetchall()
    table.malformed_lines.extend(source.malformed_lines)
    sample.row_count += row_count
    sample.is_complete &= row_count < MAX_ROW_COUNT and not source.is_truncated


def _has_same_layout(first: SourceTable, second: SourceTable) -> bool:
    layouts = [(table.column_names, table.column_types, table.is_textual, table.delimiter) for table in (first, second)]
    return layouts[0] == layouts[1]
