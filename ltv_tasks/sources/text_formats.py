"""Opening a CSV or JSON file as a temporary table of VARCHAR columns.

DuckDB's type detection is never used, because it rounds long ids, drops leading zeros and guesses the date order.
"""

import io
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from ltv_tasks.infrastructure import sql
from ltv_tasks.sources.csv_format import MissingColumnCounter, create_unclosed_quote_error, load_csv
from ltv_tasks.sources.json_format import load_json
from ltv_tasks.sources.source_table import SourceTable, list_column_aliases

HEADER_SEARCH_LINES = 50


class TextOptions(NamedTuple):
    """How to read a text file.

    Attributes:
        encoding: Its character encoding.
        header: The column names of a CSV file that has no header.
        count_missing_columns: Returns how many required columns a candidate for the CSV header lacks.
        max_characters: If it is set, the lines after about this many characters are not read.
    """

    encoding: str
    header: Sequence[str]
    count_missing_columns: MissingColumnCounter
    max_characters: int | None = None


def open_text(
    database: DuckDBPyConnection, path: Path, scratch_directory: Path, options: TextOptions
) -> SourceTable | None:
    """Open the uncompressed text file at `path`. The parameters, result and errors are those of `open_source`."""
    utf8_path = scratch_directory / "text"
    is_truncated = _transcode_to_utf8(path, options, utf8_path)
    with utf8_path.open(encoding="utf-8") as file:
        first_lines = list(islice(file, HEADER_SEARCH_LINES))
    prefix = "".join(first_lines).lstrip()
    if prefix.strip() in ("", "[]"):
        return None
    if re.match(r"(\[\s*)?\{", prefix):
        source = load_json(database, utf8_path, is_array=prefix.startswith("["))
    else:
        source = load_csv(database, utf8_path, first_lines, options.header, options.count_missing_columns)
    if source.column_names:
        _delete_non_data_rows(database, source)
    return replace(source, is_truncated=is_truncated)


def require_closed_quotes(database: DuckDBPyConnection, source: SourceTable) -> None:
    """Raise InvalidInputError if a field of `source` contains what looks like a whole row.

    Two unbalanced quotes merge the rows between them into one field. Only free text has such fields legitimately.
    """
    if not source.is_textual:
        return
    column_count = len(source.column_names)
    row_pattern = sql.quote_literal(f"\n([^\n{source.delimiter}]*[{source.delimiter}]){{{column_count - 1}}}")
    for column in list_column_aliases(column_count):
        matches = database.execute(
            f"select {column} from {source.table_sql} "
            f"where contains({column}, chr(10)) and regexp_matches({column}, {row_pattern}) limit 1"
        ).fetchall()
        if matches:
            raise create_unclosed_quote_error(matches[0][0])


def _transcode_to_utf8(input_path: Path, options: TextOptions, output_path: Path) -> bool:
    """Copy the file without a byte-order mark and with LF line endings, and return whether lines were left out."""
    input_encoding = "utf-8-sig" if options.encoding == "utf-8" else options.encoding
    with input_path.open(encoding=input_encoding) as input_file, output_path.open("wb") as output_file:
        writer = io.TextIOWrapper(output_file, "utf-8")
        if options.max_characters:
            writer.write(input_file.read(options.max_characters) + input_file.readline())
        else:
            shutil.copyfileobj(input_file, writer)
        writer.flush()
        return bool(input_file.read(1))


def _delete_non_data_rows(database: DuckDBPyConnection, source: SourceTable) -> None:
    """Delete empty rows, and the copies of the header that concatenated exports contain."""
    columns = list_column_aliases(len(source.column_names))
    cells = ", ".join(f"nullif({column}, '')" for column in columns)
    is_header = " and ".join(
        f"coalesce({column}, '') = {sql.quote_literal(name.strip())}"
        for column, name in zip(columns, source.column_names, strict=True)
    )
    database.execute(f"delete from {source.table_sql} where coalesce({cells}) is null or ({is_header})")
