"""Loading a CSV file into a temporary table of VARCHAR columns."""

import csv
import glob
import mmap
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure import sql
from ltv_tasks.sources.source_table import MalformedLine, SourceTable, list_column_aliases

TEXT_TABLE = "landed"
DELIMITERS = ",;\t|\x01"  # the last is Hive's
MAX_HEADER_CHARACTERS = 100_000  # below the field size limit of the csv module
MAX_LINE_BYTES = 8 * 2**20
VALUE_PATTERN = re.compile(r"-?[\d.]+|\d+[-/.]\d+[-/.]\d+\b.*")  # a number or a time, which is rarely a column's name

type MissingColumnCounter = Callable[[list[str]], int]


class _CsvHeader(NamedTuple):
    """The `column_names` of a file, which are on the line at `line_index`, or -1 if the file has no header."""

    line_index: int
    delimiter: str
    column_names: list[str]


def load_csv(
    database: DuckDBPyConnection,
    path: Path,
    first_lines: list[str],
    default_names: Sequence[str],
    count_missing_columns: MissingColumnCounter,
) -> SourceTable:
    """Load the UTF-8 file at `path`, which starts with `first_lines`. Without a header, it has `default_names`.

    Raises:
        InvalidInputError: If the file has no names for its columns, is truncated or has an unclosed quote.
    """
    header = _find_header(first_lines, count_missing_columns)
    names = header.column_names
    looks_like_data = any(VALUE_PATTERN.fullmatch(name.strip()) for name in names)
    if default_names and (count_missing_columns(names) or looks_like_data):
        header = _apply_default_names(first_lines, list(default_names))
    elif count_missing_columns(names) and looks_like_data:
        raise InvalidInputError(
            f"it has no header row. List the names of its {len(names)} columns under `header` for this table in "
            "ltv.toml, in the order of the file."
        )
    header_index, delimiter, names = header
    with path.open("r+b") as file:  # a quote in a title above the header must not open a field
        file.write("".join(first_lines[: max(header_index, 0)]).replace('"', " ").encode())

    rejected_lines = _load_with_best_escape(database, path, header)
    for line in rejected_lines:
        if "\n" in line:
            raise create_unclosed_quote_error(line)
    reason = f"the line does not split into the header's {len(names)} fields"
    malformed_lines = [MalformedLine(reason, line) for line in rejected_lines]
    if not count_missing_columns(names):
        require_complete_last_line(path, malformed_lines)
    return SourceTable(
        TEXT_TABLE, names, ["VARCHAR"] * len(names), delimiter=delimiter, malformed_lines=malformed_lines
    )


def scan_csv(path: Path, columns: list[str], delimiter: str, skipped_line_count: int, options: str) -> str:
    """Return a table expression that reads the file at `path` as the VARCHAR `columns`, with no detection."""
    column_types = ", ".join(f"{column}: 'VARCHAR'" for column in columns)
    return (
        f"read_csv({sql.quote_literal(glob.escape(str(path)))}, auto_detect = false, header = false, "
        f"hive_partitioning = false, columns = {{{column_types}}}, delim = {sql.quote_literal(delimiter)}, "
        f"skip = {skipped_line_count}, new_line = '\\n', max_line_size = {MAX_LINE_BYTES}, "
        f"buffer_size = {2 * MAX_LINE_BYTES}, {options})"
    )


def require_complete_last_line(path: Path, malformed_lines: list[MalformedLine]) -> None:
    """Raise InvalidInputError if the file at `path` ends in one of `malformed_lines`, without a line ending."""
    if not malformed_lines:
        return
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - MAX_LINE_BYTES))
        last_line = file.read().rpartition(b"\n")[2].decode(errors="ignore")
    # Several JSON objects may share the last line.
    if any(
        last_line == line.text or (line.text.startswith("{") and last_line.endswith(line.text))
        for line in malformed_lines
    ):
        raise InvalidInputError(
            "it ends in the middle of a row. If it is still being copied, run again once it is complete."
        )


def create_unclosed_quote_error(field_text: str) -> InvalidInputError:
    """Return the error for `field_text`, a field that contains the rows after its own."""
    excerpt = field_text.splitlines()[0][-30:]
    return InvalidInputError(f"an unclosed quote at {excerpt!r} merges the following rows into one field.")


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True), [])


def _find_header(lines: list[str], count_missing_columns: MissingColumnCounter) -> _CsvHeader:
    """Return the first line that names the required columns, which skips titles and determines the delimiter."""

    def get_sort_key(header: _CsvHeader) -> tuple[int, bool, int, int]:
        column_count = len(header.column_names)
        return count_missing_columns(header.column_names), column_count < 2, header.line_index, -column_count

    candidates = [
        _CsvHeader(line_index, delimiter, _split_line(line, delimiter))
        for line_index, line in enumerate(lines)
        for delimiter in DELIMITERS
    ]
    return min(candidates, key=get_sort_key)


def _apply_default_names(lines: list[str], names: list[str]) -> _CsvHeader:
    """Return `names` with the delimiter that splits the most `lines` into as many fields."""
    field_counts = {delimiter: [len(_split_line(line, delimiter)) for line in lines] for delimiter in DELIMITERS}
    delimiter = max(DELIMITERS, key=lambda delimiter: field_counts[delimiter].count(len(names)))
    if len(names) not in field_counts[delimiter]:
        field_count = max(counts[0] for counts in field_counts.values())
        raise InvalidInputError(
            f"its first line has {field_count} fields, and `header` in ltv.toml has {len(names)} names."
        )
    return _CsvHeader(-1, delimiter, names)


def _load_with_best_escape(database: DuckDBPyConnection, path: Path, header: _CsvHeader) -> list[str]:
    """Load the rows below `header`, and return the lines that do not split into its fields.

    Most programs double a quote inside a field. Spark and MySQL put a backslash before it.
    """

    def load_rows(escape: str) -> list[str]:
        options = f"quote = '\"', escape = '{escape}', store_rejects = true"
        columns = list_column_aliases(len(header.column_names))
        scan_sql = scan_csv(path, columns, header.delimiter, header.line_index + 1, options)
        database.execute("drop table if exists reject_errors; drop table if exists reject_scans")
        database.execute(f"create or replace temp table {TEXT_TABLE} as select trim(columns(*)) from {scan_sql}")
        errors = database.execute("select any_value(csv_line) from reject_errors group by line order by line")
        return [line.strip("\n") for (line,) in errors.fetchall() if line.strip(f"{header.delimiter} \t\n")]

    def count_loaded_rows(escape: str) -> int:
        load_rows(escape)
        return database.table(TEXT_TABLE).shape[0]

    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        has_backslash_quote = content.find(b'\\"') >= 0
    return load_rows(max('"\\', key=count_loaded_rows) if has_backslash_quote else '"')
