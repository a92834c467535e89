"""Hive partitions: directories named column=value, whose column is not stored in the files below them."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from ltv_ranker.column_names import HOUR_COLUMNS, get_match_key, normalize_name
from ltv_ranker.schemas import FEATURE_PREFIXES, TableSchema
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.sources.landed_file import LandedFile
from ltv_tasks.sources.partition_columns import PartitionColumn

NULL_VALUES = ("__HIVE_DEFAULT_PARTITION__", "NULL", "")
DATE_PATTERN = r"\d{4}-\d\d-\d\d"
# A column has the first type that fits all its values. Leading zeros and long ids stay text, so that nothing is lost.
VALUE_PATTERNS = {
    "BIGINT": r"-?(0|[1-9]\d{0,14})",
    "DOUBLE": r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE]-?\d+)?",
    "BOOLEAN": "true|false",
    "DATE": DATE_PATTERN,
    "VARCHAR": "(?s).*",
}
CALENDAR_NAME_PATTERN = re.compile(r"(.*_)?(year|month|week|day|hour|hr|minute|date|time|dt|ds|ts)")


type PartitionFilter = Callable[[list[PartitionColumn]], list[PartitionColumn]]


def add_hive_partitions(files: list[LandedFile], home: Path, select_columns: PartitionFilter) -> list[LandedFile]:
    """Return `files` with the columns in their paths that `select_columns` keeps. The path of `home` has none."""
    values_by_file = [_parse_partition_values(file.path.removeprefix(f"{home}/")) for file in files]
    distinct_values: dict[str, set[str]] = defaultdict(set)
    for values in values_by_file:
        for name, value in values.items():
            distinct_values[name].update([value] if value else [])
    column_types = {name: _infer_column_type(values) for name, values in distinct_values.items()}
    partitioned_files = []
    for file, values in zip(files, values_by_file, strict=True):
        all_columns = [PartitionColumn(name, column_types[name], value) for name, value in values.items()]
        if columns := tuple(select_columns(all_columns)):
            # Another file can change a column's type, and with it the way in which this one is parsed.
            file = replace(file, partition_columns=columns, change_token=f"{file.change_token} {columns}")
        partitioned_files.append(file)
    return partitioned_files


def create_partition_filter(schema: TableSchema, settings: TableSettings) -> PartitionFilter:
    """Return a filter that keeps the partition columns that describe rows of `schema`, or that `settings` refers to.

    Any other, such as the date of an export, would make two copies of one row differ.
    """
    sql_words = re.findall(r"\w+", " ".join([settings.where or "", *settings.expressions.values()]))
    names = [*schema.columns, *settings.columns.values(), *settings.features, *settings.categories, *sql_words]
    used_keys = set(map(get_match_key, names))

    def is_selected(column: PartitionColumn) -> bool:
        name = normalize_name(column.name)
        if get_match_key(name) in used_keys or (schema.features == "prefixed" and name.startswith(FEATURE_PREFIXES)):
            return True
        is_calendar = CALENDAR_NAME_PATTERN.fullmatch(name) or re.match(DATE_PATTERN, column.value or "")
        # Every column of a catalog is a feature, and every column of counts tells its slices apart.
        return not is_calendar and (schema.features == "all" or schema.name == "counts")

    def select_columns(columns: list[PartitionColumn]) -> list[PartitionColumn]:
        # If the rows have their date from a directory, the parser adds the hour and the minute to it.
        timestamp_key = get_match_key(settings.columns.get("timestamp", "timestamp"))
        has_date = any(get_match_key(column.name) == timestamp_key for column in columns)
        clock_keys = set(map(get_match_key, [*HOUR_COLUMNS, "minute"])) if has_date else set()
        return [column for column in columns if is_selected(column) or get_match_key(column.name) in clock_keys]

    return select_columns


def _parse_partition_values(path: str) -> dict[str, str | None]:
    pairs = (directory.split("=", 1) for directory in path.split("/")[:-1] if "=" in directory)
    return {unquote(name): None if value in NULL_VALUES else unquote(value) for name, value in pairs if name}


def _infer_column_type(values: set[str]) -> str:
    return next(
        name for name, pattern in VALUE_PATTERNS.items() if all(re.fullmatch(pattern, value) for value in values)
    )
