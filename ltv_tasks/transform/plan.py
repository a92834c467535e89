"""Finds the stale days: those whose inputs have changed since they were last built."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cache

from ltv_ranker.files import compute_checksum, compute_fingerprint
from ltv_tasks.infrastructure.bundled import DBT_PROJECT_DIRECTORY
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.partition_index import PartitionIndex
from ltv_tasks.transform.calendar import Calendar, DaysByTable
from ltv_tasks.transform.snapshot import MartGroup, Snapshot, SnapshotManifest, get_build_settings


@dataclass(frozen=True)
class BuildPlan:
    """The work of one build.

    Attributes:
        calendar: The loaded days.
        manifest: The manifest of the resulting snapshot.
        stale_days: The days to rebuild, for each group of marts.
        input_days: The days that the build reads, for each table.
    """

    calendar: Calendar
    manifest: SnapshotManifest
    stale_days: dict[MartGroup, list[date]]
    input_days: dict[str, set[date]]


def plan_build(workspace: Workspace, partition_index: PartitionIndex, previous: SnapshotManifest | None) -> BuildPlan:
    """Plan the build that updates the snapshot `previous` to `partition_index`. Without one, all days are stale."""
    calendar = Calendar(partition_index, workspace.settings)
    settings = get_build_settings(workspace.settings)
    log_properties = [sorted(partition_index.days), calendar.matches_orders_by_user, calendar.can_attribute_anonymous]
    shared_inputs = [_compute_project_fingerprint(), settings, log_properties]
    groups: dict[MartGroup, tuple[list[date], Callable[[date], DaysByTable]]] = {
        "steps": (calendar.complete_days, calendar.get_step_dependencies),
        "counts": (calendar.counted_days, calendar.get_count_dependencies),
        "user_states": ([calendar.ranking_day] if calendar.ranking_day else [], calendar.get_history_dependencies),
    }
    manifest = SnapshotManifest(partition_index=partition_index, settings=settings)
    plan = BuildPlan(calendar, manifest, stale_days={}, input_days={})
    for group, (days, get_dependencies) in groups.items():
        manifest.days[group] = {}
        plan.stale_days[group] = []
        for day in days:
            inputs = _list_input_partitions(calendar, group, get_dependencies(day))
            fingerprint = compute_fingerprint(shared_inputs, inputs)
            manifest.days[group][day] = fingerprint
            if not previous or previous.days[group].get(day) != fingerprint:
                plan.stale_days[group].append(day)
                for table, input_day, *_ in inputs:
                    plan.input_days.setdefault(table, set()).add(input_day)
    return plan


def list_stale_days(workspace: Workspace) -> list[date]:
    """Return the loaded days of `workspace` whose steps or counts the next build will rebuild."""
    with Snapshot.pin_current(workspace) as snapshot:
        plan = plan_build(workspace, PartitionIndex.read(workspace), snapshot.manifest if snapshot else None)
    return sorted({*plan.stale_days["steps"], *plan.stale_days["counts"]})


def _list_input_partitions(
    calendar: Calendar, group: MartGroup, dependencies: DaysByTable
) -> list[tuple[str, date, str, str]]:
    """Return the table, day, state and fingerprint of each of the `dependencies` that `group` can read."""
    inputs: list[tuple[str, date, str, str]] = []
    for table, days in dependencies.items():
        for day in days:
            partition = calendar.get_partition(table, day)
            if partition.is_complete or (group == "counts" and calendar.is_countable(table, day)):
                inputs.append((table, day, partition.state, partition.fingerprint))
    return inputs


@cache
def _compute_project_fingerprint() -> str:
    paths = [path for name in ("macros", "models") for path in sorted((DBT_PROJECT_DIRECTORY / name).rglob("*.sql"))]
    return compute_fingerprint([compute_checksum(path) for path in paths])
