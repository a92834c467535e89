"""Running every task in order, without a scheduler."""

import logging
from collections.abc import Callable
from datetime import UTC, date, datetime

from ltv_ranker.artifacts.manifest import ArtifactKind
from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.airflow.run_days import require_ordered_days
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.build import build_marts_with_runner
from ltv_tasks.pipeline.ingest import ingest_days
from ltv_tasks.pipeline.readout import write_readout
from ltv_tasks.pipeline.refresh import refresh_posteriors
from ltv_tasks.pipeline.retention import apply_retention
from ltv_tasks.pipeline.tracking import sync_mlflow
from ltv_tasks.pipeline.train import train_value_model
from ltv_tasks.registry.failed_runs import BUILD_DAG_ID, record_success
from ltv_tasks.registry.partition_index import PartitionIndex
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.reports.actions import DAG_ID_BY_KIND
from ltv_tasks.reports.stored_reports import label_stored_reports
from ltv_tasks.transform.dbt_runner import DbtRunner

log = logging.getLogger(__name__)

MAX_LISTED_DAYS = 5


def load_and_build(workspace: Workspace, first: date | None = None, last: date | None = None) -> None:
    """Load the landed days of `workspace` from `first` to `last`, and build the marts. None is an open bound.

    Raises:
        CheckFailedError: If a day or the built tuples fail validation.
        InvalidInputError: If `first` is after `last`, or if there is nothing to load.
    """
    if first and last:
        require_ordered_days(first, last)
    started_at = datetime.now(UTC)
    with DbtRunner.start(workspace) as dbt_runner:
        result = ingest_days(workspace, first, last)
        is_empty = not result.days and not result.block_messages
        if is_empty and (first or last or not PartitionIndex.read(workspace).days):
            raise InvalidInputError(
                f"There is nothing to load. Put your logs in {workspace.get_landing_directory('impressions')}, "
                "or set their `path` under [tables.impressions] in ltv.toml."
            )
        build_marts_with_runner(dbt_runner)
    record_success(workspace, BUILD_DAG_ID, started_at)
    _log_unknown_days(workspace)


def run_pipeline(workspace: Workspace, first: date | None = None, last: date | None = None) -> None:
    """Run `load_and_build(workspace, first, last)`, create and promote both artifacts, and run the remaining tasks.

    An error in `load_and_build`, such as a blocked day, stops the run. An error in one artifact does not.

    Raises:
        InvalidInputError: From `load_and_build`, or at the end with the messages of the artifacts that failed.
    """
    started_at = datetime.now(UTC)
    load_and_build(workspace, first, last)
    version_creators: dict[ArtifactKind, Callable[[Workspace], str | None]] = {}
    if "impressions" in PartitionIndex.read(workspace).days:
        version_creators["value"] = train_value_model
    version_creators["bandit"] = refresh_posteriors
    error_messages = []
    for kind, create_version in version_creators.items():
        try:
            if version := create_version(workspace):
                _promote_unless_approval_required(ArtifactRegistry(workspace, kind), version)
            record_success(workspace, DAG_ID_BY_KIND[kind], started_at)
        except InvalidInputError as error:
            error_messages.append(str(error))
    write_readout(workspace)
    sync_mlflow(workspace)
    apply_retention(workspace)
    label_stored_reports(workspace)
    if error_messages:
        raise InvalidInputError("\n".join(error_messages))


def _log_unknown_days(workspace: Workspace) -> None:
    for table, partitions in PartitionIndex.read(workspace).days.items():
        for state in ("missing", "blocked"):
            days = [str(day) for day, partition in partitions.items() if partition.state == state]
            if not days:
                continue
            day_list = ", ".join(days[:MAX_LISTED_DAYS])
            if len(days) > MAX_LISTED_DAYS:
                day_list += f" and {len(days) - MAX_LISTED_DAYS} more"
            log.info("These days of %s are %s, and count as unknown: %s. See `ltv status`.", table, state, day_list)


def _promote_unless_approval_required(registry: ArtifactRegistry, version: str) -> None:
    is_promotable = not registry.find_reason_to_skip(registry.read_state(), registry.open_version(version))
    if is_promotable and registry.kind in registry.workspace.settings.operations.approve:
        log.info("%s %s passed its gate. The DAG's next run will request approval.", registry.kind, version)
    else:
        event = registry.promote_version(version)
        log.info("%s %s %s: %s", registry.kind, version, event.action, event.reason)
