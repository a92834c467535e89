"""Detecting the compression and the format of a file from its content, and opening it as a table."""

import bz2
import gzip
import lzma
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure import sql
from ltv_tasks.sources.source_table import SourceTable, list_column_aliases
from ltv_tasks.sources.text_formats import TextOptions, open_text

MAGIC_NUMBER_BYTES = 8
PARQUET_MAGIC_NUMBER = b"PAR1"
ZIP_MAGIC_NUMBER = b"PK\x03\x04"
DECOMPRESSORS_BY_MAGIC_NUMBER: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, compression="zstd"),
}


def open_source(
    database: DuckDBPyConnection, path: Path, scratch_directory: Path, text_options: TextOptions
) -> SourceTable | None:
    """Open the Parquet, CSV or JSON file at `path`, which may be compressed. Return None if it is empty.

    Args:
        database: The connection in which the table is valid, until the next file is opened in it.
        scratch_directory: Receives decompressed and transcoded copies, and must outlive the table.
        text_options: How to read a file that is not Parquet.

    Raises:
        InvalidInputError: If the format is not supported, or the file is truncated or has an unclosed quote.
    """
    with path.open("rb") as file:
        prefix = file.read(MAGIC_NUMBER_BYTES)
    for magic_number, open_compressed in DECOMPRESSORS_BY_MAGIC_NUMBER.items():
        if prefix.startswith(magic_number):
            # `path` is itself the decompressed copy if the file was compressed twice, so that is replaced last.
            temporary_path = scratch_directory / "decompressing"
            with open_compressed(path) as input_file, temporary_path.open("wb") as output_file:
                shutil.copyfileobj(input_file, output_file)
            decompressed_path = temporary_path.replace(scratch_directory / "decompressed")
            return open_source(database, decompressed_path, scratch_directory, text_options)
    if prefix.startswith(PARQUET_MAGIC_NUMBER) or path.suffix == ".parquet":
        return _open_parquet(database, path)
    if prefix.startswith(ZIP_MAGIC_NUMBER):
        raise InvalidInputError("it is a zip archive or a workbook. Land it as CSV, Parquet or JSON Lines.")
    return open_text(database, path, scratch_directory, text_options)


def _open_parquet(database: DuckDBPyConnection, path: Path) -> SourceTable:
    scan_sql = sql.scan_parquet([path])
    columns = database.execute(f"describe from {scan_sql}").fetchall()
    return SourceTable(
        table_sql=f"{scan_sql} landed({', '.join(list_column_aliases(len(columns)))})",
        column_names=[name for name, *_ in columns],
        column_types=[column_type for _, column_type, *_ in columns],
        is_textual=False,
    )
