"""Loading JSON objects into a temporary table of VARCHAR columns, one for each top-level key."""

import glob
from pathlib import Path

import duckdb

from ltv_tasks.infrastructure import sql
from ltv_tasks.sources.csv_format import MAX_LINE_BYTES, TEXT_TABLE, require_complete_last_line, scan_csv
from ltv_tasks.sources.source_table import MalformedLine, SourceTable

UNUSED_DELIMITER = "\x01"  # JSON cannot contain it, so the CSV reader returns whole lines
IS_OBJECT_SQL = "coalesce(try(json_type(text)) = 'OBJECT', false)"


def load_json(database: duckdb.DuckDBPyConnection, path: Path, is_array: bool) -> SourceTable:
    """Load the objects in the UTF-8 file at `path`: one array if `is_array`, or else any sequence of objects.

    They may be one per line, indented, or joined without a separator, as Amazon Data Firehose writes them.

    Raises:
        InvalidInputError: If the last object is truncated.
        duckdb.InvalidInputException: If an array is malformed.
    """
    try:
        database.execute(
            "create or replace temp table json_texts as select json::varchar as text "
            f"from read_json_objects({sql.quote_literal(glob.escape(str(path)))}, hive_partitioning = false, "
            f"format = '{'array' if is_array else 'unstructured'}', maximum_object_size = {MAX_LINE_BYTES})"
        )
    except duckdb.InvalidInputException:
        if is_array:
            raise
        _split_lines(database, path)
    invalid_texts = database.execute(f"select text from json_texts where not {IS_OBJECT_SQL}").fetchall()
    malformed_lines = [MalformedLine("the line is not a JSON object", text) for (text,) in invalid_texts]
    require_complete_last_line(path, malformed_lines)

    objects_sql = f"(from json_texts where {IS_OBJECT_SQL})"
    keys = database.execute(f"select distinct unnest(json_keys(text)) from {objects_sql} order by 1").fetchall()
    names = [key for (key,) in keys]
    pointers = ", ".join(sql.quote_literal(build_json_pointer([name])) for name in names or [""])
    columns = ", ".join(f"trim(fields[{index + 1}]) as c{index}" for index in range(len(names)))
    database.execute(
        f"create or replace temp table {TEXT_TABLE} as select {columns or 'null'} "
        f"from (select json_extract_string(text, [{pointers}]) as fields from {objects_sql}); drop table json_texts"
    )
    return SourceTable(TEXT_TABLE, names, ["VARCHAR"] * len(names), malformed_lines=malformed_lines)


def build_json_pointer(keys: list[str]) -> str:
    """Return the JSON Pointer of the value that is nested under `keys`."""
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def _split_lines(database: duckdb.DuckDBPyConnection, path: Path) -> None:
    """Fill the table json_texts with the lines of a file that has a syntax error, so that only that object is lost."""
    lines_sql = scan_csv(path, ["text"], UNUSED_DELIMITER, skipped_line_count=0, options="quote = ''")
    joined_objects = r"string_split(regexp_replace(text, '\}\s*\{', '}' || chr(10) || '{', 'g'), chr(10))"
    database.execute(
        "create or replace temp table json_texts as "
        f"select unnest(case when {IS_OBJECT_SQL} then [text] else {joined_objects} end) as text "
        f"from {lines_sql} where trim(text) <> ''"
    )
