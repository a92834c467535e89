"""The result of a build, as a directory of hard links. The symlink `data/current` switches to it atomically."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from ltv_ranker.file_locks import hold_file_lock, remove_unless_locked
from ltv_ranker.files import compute_fingerprint, write_atomically
from ltv_ranker.stored_model import StoredModel
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.partition_index import PartitionIndex
from ltv_tasks.settings import Settings

SNAPSHOT_MANIFEST_FILE = "contents.json"

# The marts of a group have the same inputs, so they become stale together.
type MartGroup = Literal["steps", "counts", "user_states"]

STEP_MARTS = ("tuples", "open_steps")
MART_GROUPS: dict[str, MartGroup] = {
    "tuples": "steps",
    "open_steps": "steps",
    "anonymous_impressions": "steps",
    "order_attribution": "steps",
    "item_counts": "counts",
    "item_slot_counts": "counts",
    "conversion_delays": "counts",
    "user_states": "user_states",
}


class SnapshotManifest(StoredModel):
    """The inputs of a snapshot.

    Attributes:
        partition_index: The partitions that were loaded at the time of the build.
        settings: The result of `get_build_settings`.
        days: The fingerprint of each day's inputs, for each group of marts.
        conversions_seen_until: For each counted day, the time in naive UTC up to which conversions are counted.
    """

    partition_index: PartitionIndex = Field(alias="ledger")
    settings: dict[str, Any] = Field(alias="settings")
    days: dict[MartGroup, dict[date, str]] = Field({}, alias="days")
    conversions_seen_until: dict[date, datetime] = Field({}, alias="conversions_seen_until")

    @property
    def training_input_fingerprint(self) -> str | None:
        """The fingerprint of all data that training reads, or None if no steps are built."""
        if not self.days["steps"]:
            return None
        partitions = self.partition_index.tables
        tables = {name: partition.fingerprint for name, partition in partitions.items() if partition.is_complete}
        return compute_fingerprint(list(self.days["steps"].items()), tables, self.partition_index.candidate_files)


def get_build_settings(settings: Settings) -> dict[str, Any]:
    """Return those `settings` that affect the marts. dbt receives them as variables."""
    required = settings.model_dump(include={"horizon_days", "attribution_days", "history_lag_days", "timezone"})
    # A snapshot of release 0.1 lacks this key, which means its default.
    return required | settings.model_dump(include={"credit_unattributed_orders"}, exclude_defaults=True)


@dataclass(frozen=True)
class Snapshot:
    """An immutable `directory` with one subdirectory of Parquet files for each mart and table, and its `manifest`."""

    directory: Path
    manifest: SnapshotManifest

    @classmethod
    @contextmanager
    def pin_current(cls, workspace: Workspace) -> Iterator[Self | None]:
        """Yield the current snapshot of `workspace`, or None. Builds proceed meanwhile, but do not remove it."""
        link = workspace.data_directory / "current"
        while link.exists():
            directory = link.resolve()
            manifest_path = directory / SNAPSHOT_MANIFEST_FILE
            with ExitStack() as stack:
                # A build can replace and remove the snapshot before it is locked.
                with suppress(FileNotFoundError):
                    stack.enter_context(hold_file_lock(manifest_path, is_shared=True))
                if link.resolve() == directory:
                    yield cls(directory, SnapshotManifest.model_validate_json(manifest_path.read_bytes()))
                    return
        yield None

    @property
    def partition_index(self) -> PartitionIndex:
        """The partitions that were loaded at the time of the build."""
        return self.manifest.partition_index

    def is_built_with(self, settings: Settings) -> bool:
        """Return whether the build used the same horizon, attribution, history lag and zone as `settings`."""
        return self.manifest.settings == get_build_settings(settings)

    def list_files(self, mart: str, days: Iterable[date] | None = None) -> list[Path]:
        """Return the files of `mart` for `days`, or for all days, in date order."""
        files = sorted((self.directory / mart).glob("*"))
        if days is None:
            return files
        prefixes = {str(day) for day in days}
        return [file for file in files if file.name.partition("_")[0] in prefixes]

    def list_step_files(self, days: Iterable[date] | None = None) -> list[Path]:
        """Return the files of the closed and the open steps for `days`, or for all days."""
        days = None if days is None else list(days)
        return [file for mart in STEP_MARTS for file in self.list_files(mart, days)]

    def get_mart_fingerprint(self, mart: str) -> str:
        """Return a fingerprint that changes whenever the inputs of `mart` do."""
        return compute_fingerprint(list(self.manifest.days[MART_GROUPS[mart]].items()))

    def get_table_file(self, name: str) -> Path | None:
        """Return the file of the table `name`, "items" or "users", or None if it is not loaded."""
        return next(iter(self.list_files(name)), None)

    def get_table_fingerprint(self, name: str) -> str:
        """Return the fingerprint of the table `name`, or an empty string if it is not loaded."""
        return self.partition_index.tables[name].fingerprint if self.get_table_file(name) else ""


def publish_snapshot(
    workspace: Workspace, manifest: SnapshotManifest, previous: Snapshot | None, build_directory: Path
) -> None:
    """Create the snapshot `manifest` from the days in `build_directory` and the unchanged days of `previous`.

    It becomes the current snapshot of `workspace`.
    """
    directory = workspace.data_directory / "snapshots" / uuid.uuid4().hex
    partition_index = manifest.partition_index
    with write_atomically(directory) as temporary_path:
        for mart in MART_GROUPS:
            _link_files(temporary_path / mart, _collect_mart_files(mart, manifest, previous, build_directory))
        for name, table in partition_index.tables.items():
            if table.is_complete and table.file:
                _link_files(temporary_path / name, {f"{table.fingerprint}.parquet": workspace.home / table.file})
        candidate_files = {
            f"{compute_fingerprint(file)}.parquet": workspace.home / file for file in partition_index.candidate_files
        }
        _link_files(temporary_path / "candidates", candidate_files)
        (temporary_path / SNAPSHOT_MANIFEST_FILE).write_text(manifest.model_dump_json(), encoding="utf-8")
    with write_atomically(workspace.data_directory / "current") as link:
        link.symlink_to(directory.relative_to(workspace.data_directory))


def remove_unused_snapshots(workspace: Workspace) -> None:
    """Remove the snapshots of `workspace` that are neither current nor pinned. The caller must hold the build lock."""
    current_directory = (workspace.data_directory / "current").resolve()
    for directory in (workspace.data_directory / "snapshots").glob("*"):
        if directory.resolve() != current_directory:
            remove_unless_locked(directory, SNAPSHOT_MANIFEST_FILE)


def _collect_mart_files(
    mart: str, manifest: SnapshotManifest, previous: Snapshot | None, build_directory: Path
) -> dict[str, Path]:
    """Return the unchanged and the rebuilt files of `mart`, by their names in the new snapshot."""
    fingerprints = manifest.days[MART_GROUPS[mart]]
    files = {}
    if previous:
        previous_fingerprints = previous.manifest.days[MART_GROUPS[mart]]
        unchanged_days = [day for day in fingerprints if previous_fingerprints.get(day) == fingerprints[day]]
        files = {file.name: file for file in previous.list_files(mart, unchanged_days)}
    for day_directory in (build_directory / mart).glob("*=*"):
        day = date.fromisoformat(day_directory.name.partition("=")[2])
        # A name is never reused for other rows, so a query that overlaps a switch cannot mix two builds.
        files |= {f"{day}_{fingerprints[day]}_{file.name}": file for file in day_directory.glob("*.parquet")}
    return files


def _link_files(directory: Path, files: dict[str, Path]) -> None:
    directory.mkdir(parents=True)
    for name, file in files.items():
        (directory / name).hardlink_to(file)
