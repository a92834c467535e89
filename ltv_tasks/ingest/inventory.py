"""The inventory of all files that are landed now, parsed so that each feature has one kind in all files."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date

from duckdb import DuckDBPyConnection

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.schemas import DAILY_TABLES, TABLES, FeatureKind, TableSchema
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.progress import track_progress
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.configured_columns import require_configured_columns
from ltv_tasks.ingest.parsed_files import UNDATED, ParsedFile
from ltv_tasks.ingest.parser import FileParser
from ltv_tasks.ingest.rejected_rows import describe_main_reason, get_rejected_rows_path, sample_rejected_rows
from ltv_tasks.registry.erasures import ErasureJournal
from ltv_tasks.registry.records import read_erased_hashes
from ltv_tasks.sources.landed_file import FileSupersededError, LandedFile
from ltv_tasks.sources.landing import list_landed_files


@dataclass
class FileInventory:
    """The parsed files of a workspace.

    Attributes:
        files: By table. A table that is not in use is absent.
        files_by_day: By event table and day, the files that have rows of that day.
        feature_kinds: By table and column.
        unreadable_files: The error message of each file that cannot be parsed.
        unmarked_paths: The files whose directory has no _SUCCESS marker.
        parse_keys: The key of every parsed file that was needed to build the inventory.
        has_converted_column: Whether any impression has a value in the column `converted`.
    """

    files: dict[str, list[ParsedFile]] = field(default_factory=dict)
    files_by_day: dict[str, dict[date, list[ParsedFile]]] = field(default_factory=dict)
    feature_kinds: dict[str, dict[str, FeatureKind]] = field(default_factory=dict)
    unreadable_files: dict[LandedFile, str] = field(default_factory=dict)
    unmarked_paths: set[str] = field(default_factory=set)
    parse_keys: set[str] = field(default_factory=set)
    has_converted_column: bool = False

    @property
    def data_days(self) -> list[date]:
        """The days on which any event table has rows, in order."""
        return sorted({day for days in self.files_by_day.values() for day in days})

    @property
    def undated_row_count(self) -> int:
        """The number of rejected rows in event files in which no row has a day. They count against no batch."""
        event_files = [file for table in self.files_by_day for file in self.files[table]]
        return sum(file.partitions[UNDATED].rejected_row_count for file in event_files if file.is_undated)

    def require_readable(self) -> None:
        """Raise CheckFailedError if a file is unreadable. It may hold rows of any day, so no day is known complete."""
        if self.unreadable_files:
            raise CheckFailedError("\n".join(self.unreadable_files.values()))


def build_inventory(
    workspace: Workspace, database: DuckDBPyConnection, requested_days: tuple[date, date] | None = None
) -> FileInventory:
    """List the landed files of `workspace`, and parse in `database` those that are not cached.

    `requested_days` is that of `list_landed_files`.

    Raises:
        InvalidInputError: If ltv.toml names a path or column that does not exist, or outcomes have two sources.
    """
    inventory = FileInventory()
    for table, schema in TABLES.items():
        erased_hashes = _collect_erased_hashes(workspace, schema, inventory.files.get("impressions", []))
        settings = getattr(workspace.settings.tables, table)
        landed_files = list_landed_files(workspace, table, requested_days)
        _parse_table(FileParser(workspace, database, schema, erased_hashes), landed_files, inventory)
        files = inventory.files.get(table, [])
        if files and not inventory.unreadable_files:
            require_configured_columns(table, settings, files)
        if table == "impressions":
            inventory.has_converted_column = any(file.value_counts.get("converted") for file in files)
        # A conversions table without rows is still the source of outcomes, unless the impressions have their own.
        may_be_empty = table == "conversions" and not inventory.has_converted_column
        if not may_be_empty and not any(file.partitions for file in files):
            inventory.files.pop(table, None)
    if "conversions" in inventory.files and inventory.has_converted_column:
        raise InvalidInputError(
            "Outcomes are landed twice: in the impressions' column `converted`, and as a conversions table. Remove "
            'the table, or keep it and set ignore = ["converted"] under [tables.impressions] in ltv.toml.'
        )
    for table in DAILY_TABLES:
        if table in inventory.files:
            inventory.files_by_day[table] = _group_files_by_day(inventory.files[table])
    return inventory


def _collect_erased_hashes(
    workspace: Workspace, schema: TableSchema, impression_files: list[ParsedFile]
) -> dict[str, list[str]]:
    """Return, by id column of `schema`, the hashes of the erased users, and of their impressions and requests."""
    hashes = {"user_id": read_erased_hashes(workspace)}
    if schema.name != "impressions":
        journal = ErasureJournal.read(workspace)  # it has the impressions that are no longer landed
        impression_hashes = journal.impression_hashes.union(
            *(file.erased_impression_hashes for file in impression_files)
        )
        request_hashes = journal.request_hashes.union(*(file.erased_request_hashes for file in impression_files))
        hashes |= {"impression_id": sorted(impression_hashes), "request_id": sorted(request_hashes)}
    return {column: id_hashes for column, id_hashes in hashes.items() if id_hashes and column in schema.columns}


def _group_files_by_day(files: list[ParsedFile]) -> dict[date, list[ParsedFile]]:
    files_by_day: dict[date, list[ParsedFile]] = {}
    for file in files:
        for partition_key in file.partitions.keys() - {UNDATED}:
            files_by_day.setdefault(date.fromisoformat(partition_key), []).append(file)
    return files_by_day


def _parse_table(parser: FileParser, landed_files: list[LandedFile], inventory: FileInventory) -> None:
    """Add the `landed_files` of one table to `inventory`.

    A feature has the kind that most of its values have. Files that gave it another kind are parsed again.
    """
    table = parser.schema.name
    parsed_files: dict[LandedFile, ParsedFile] = {}

    def add_file(file: LandedFile, kind_overrides: dict[str, FeatureKind]) -> None:
        try:
            parsed_files[file] = parser.parse_file(file, kind_overrides)
            inventory.parse_keys.add(parsed_files[file].key)
        except FileSupersededError as error:
            parsed_files.pop(file, None)
            add_file(error.successor, kind_overrides)
        except InvalidInputError as error:
            inventory.unreadable_files[file] = str(error)
            parsed_files.pop(file, None)

    inventory.unmarked_paths |= {file.path for file in landed_files if not file.has_success_marker}
    for file in track_progress(landed_files, f"Reading {table}"):
        add_file(file, {})
    if parser.schema.is_daily:
        for file, message in _find_undated_files(parser, parsed_files).items():
            inventory.unreadable_files[file] = message
            del parsed_files[file]
    kind_counts = _count_values_by_kind(parsed_files.values())
    majority_kinds = _choose_feature_kinds(parser, kind_counts, sum(file.row_count for file in parsed_files.values()))
    for file, parsed_file in list(parsed_files.items()):
        kind_overrides = {
            column: majority_kinds[column]
            for column, kind in parsed_file.feature_kinds.items()
            if kind != majority_kinds[column]
        }
        if kind_overrides:
            add_file(file, kind_overrides)
    if parsed_files:
        inventory.files[table] = list(parsed_files.values())
        inventory.feature_kinds[table] = {
            column: kind for column, kind in sorted(majority_kinds.items()) if kind_counts[column].total()
        }


def _count_values_by_kind(files: Iterable[ParsedFile]) -> dict[str, Counter[FeatureKind]]:
    kind_counts: dict[str, Counter[FeatureKind]] = defaultdict(Counter)
    for file in files:
        for column, kind in file.feature_kinds.items():
            kind_counts[column][kind] += file.value_counts.get(column, 0)
    return kind_counts


def _choose_feature_kinds(
    parser: FileParser, kind_counts: dict[str, Counter[FeatureKind]], row_count: int
) -> dict[str, FeatureKind]:
    """Return the kind of each column of a table with `row_count` rows, from the `kind_counts` of its values."""
    # Sorting makes a tie independent of the order of the files.
    kinds = {column: max(sorted(counts), key=counts.__getitem__) for column, counts in kind_counts.items()}
    if parser.schema.name == "impressions":
        max_stray_count = min(parser.workspace.settings.checks.set_aside_rows, (row_count - 1) // 2)
        for column, kind in kinds.items():
            # So few lists are no embedding, and their lengths may differ.
            if kind == "embedding" and kind_counts[column].total() <= max_stray_count:
                kinds[column] = "category"
    return kinds


def _find_undated_files(parser: FileParser, files: dict[LandedFile, ParsedFile]) -> dict[LandedFile, str]:
    """Return an error message for each of the daily `files` in which no row has a day, unless those rows are few.

    Rows without a day count against the days of their file. If it has none, the incomplete days are unknown. A null
    partition collects such rows from all days, so it is compared with the whole table.
    """
    checks = parser.workspace.settings.checks
    undated_counts = {
        file: parsed.partitions[UNDATED].rejected_row_count for file, parsed in files.items() if parsed.is_undated
    }
    null_row_count = sum(row_count for file, row_count in undated_counts.items() if file.is_null_partition)
    has_few_nulls = null_row_count <= checks.set_aside_share * sum(parsed.row_count for parsed in files.values())
    messages = {}
    for file, row_count in undated_counts.items():
        if row_count > checks.set_aside_rows and not (file.is_null_partition and has_few_nulls):
            rejected_rows_path = get_rejected_rows_path(parser.workspace, parser.schema.name, files[file].key)
            example = sample_rejected_rows(parser.database, [rejected_rows_path], None)[0]
            messages[file] = f"{file.path} cannot be read: no row has a day. {describe_main_reason(example)}"
    return messages
