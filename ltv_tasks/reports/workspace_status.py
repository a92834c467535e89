"""Reading the status of a workspace."""

from datetime import UTC, date, datetime
from typing import get_args

from ltv_ranker.artifacts.manifest import ArtifactKind
from ltv_ranker.artifacts.registry_state import DamagedStateError
from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.approvals import get_pending_approval
from ltv_tasks.registry.partition_index import Partition, PartitionIndex
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import read_validation_result
from ltv_tasks.reports.problems import find_problems
from ltv_tasks.reports.status_model import ArtifactStatus, PartitionStatus, WorkspaceStatus
from ltv_tasks.transform.plan import list_stale_days


def get_status(workspace: Workspace, now: datetime | None = None) -> WorkspaceStatus:
    """Read the status of `workspace` at the time `now`. A damaged champion or registry state is a problem in it."""
    partition_index = PartitionIndex.read(workspace)
    stale_days = set(list_stale_days(workspace))

    def get_day_status(day: date, partition: Partition) -> PartitionStatus:
        status = _get_partition_status(partition)
        if day in stale_days and partition.is_complete:
            return status.model_copy(update={"state": "stale", "reason": _describe_stale_day(workspace, day)})
        return status

    status = WorkspaceStatus(
        read_at=now or datetime.now(UTC),
        timezone=workspace.settings.timezone,
        days={
            table: {day: get_day_status(day, partition) for day, partition in partitions.items()}
            for table, partitions in partition_index.days.items()
        },
        tables={table: _get_partition_status(partition) for table, partition in partition_index.tables.items()},
        artifacts={kind: _read_artifact_status(ArtifactRegistry(workspace, kind)) for kind in get_args(ArtifactKind)},
    )
    status.heavy_user_ids = _read_heavy_user_ids(workspace, status.champions["value"])
    status.problems = find_problems(workspace, partition_index, status)
    return status


def _get_partition_status(partition: Partition) -> PartitionStatus:
    return PartitionStatus(
        state=partition.state,
        row_count=partition.row_count,
        rejected_row_count=partition.rejected_row_count,
        reason=partition.reason,
        decision=partition.decision,
        allowed_decisions=partition.allowed_decisions,
        is_skipped=partition.is_skipped,
    )


def _describe_stale_day(workspace: Workspace, day: date) -> str:
    result = read_validation_result(workspace, "tuples", str(day))
    return str(result) if result and not result.passed else "Loaded or changed since the last build."


def _read_heavy_user_ids(workspace: Workspace, version: str | None) -> list[str]:
    result = ArtifactRegistry(workspace, "value").read_gate_result(version) if version else None
    checks = (check for check in (result.checks if result else []) if check.name == "heavy_users_are_a_minority")
    return [row["user_id"] for check in checks for row in check.sample]


def _read_artifact_status(registry: ArtifactRegistry) -> ArtifactStatus:
    try:
        state = registry.read_state()
    except DamagedStateError as error:
        return ArtifactStatus(integrity_error=str(error), versions=registry.list_versions())
    status = ArtifactStatus(
        champion=state.champion,
        is_held=state.is_held,
        rollback_target=state.rollback_target,
        awaiting_approval=get_pending_approval(registry),
        versions=registry.list_versions(),
        history=state.history,
    )
    try:
        if champion := registry.open_champion():
            status.data_through = champion.manifest.data_through
            status.summary = champion.manifest.summary
    except InvalidInputError as error:
        status.integrity_error = str(error)
    return status
