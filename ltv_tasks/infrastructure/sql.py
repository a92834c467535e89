"""SQL fragments, quoted so that users' column names and paths cannot inject SQL."""

import glob
from collections.abc import Iterable
from pathlib import Path

# Ids have too many distinct values for dictionary encoding. Abandoning it early saves a third of the write time.
PARQUET_OPTIONS = "format parquet, dictionary_size_limit 1024, write_bloom_filter false, row_group_size_bytes '32MB'"


def quote_identifier(name: str) -> str:
    """Return `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def quote_literal(value: object) -> str:
    """Return `str(value)` as a SQL string literal."""
    return "'" + str(value).replace("'", "''") + "'"


def scan_parquet(paths: Iterable[Path]) -> str:
    """Return a table expression over the Parquet files `paths`, whose columns are united by name."""
    path_literals = ", ".join(quote_literal(glob.escape(str(path))) for path in paths)
    return f"read_parquet([{path_literals}], union_by_name = true, hive_partitioning = false)"
