"""The build task: from loaded days to a snapshot of validated tuples and counts."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial

from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.progress import show_spinner, track_progress
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.ingest import reconcile_partitions
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.transform.analyst_project import remove_analyst_project_after_erasure
from ltv_tasks.transform.dbt_runner import DbtRunner
from ltv_tasks.transform.dbt_sources import compute_conversions_seen_until
from ltv_tasks.transform.plan import BuildPlan, plan_build
from ltv_tasks.transform.snapshot import Snapshot, publish_snapshot, remove_unused_snapshots
from ltv_tasks.validation.suite import run_suite
from ltv_tasks.validation.tuples import check_attribution, check_steps, describe_attribution

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuildResult:
    """The outcome of a build.

    Attributes:
        has_new_snapshot: Whether it published a new snapshot.
        has_new_tuples: Whether the inputs of training changed.
    """

    has_new_snapshot: bool
    has_new_tuples: bool


def build_marts(workspace: Workspace) -> BuildResult:
    """Start dbt for `workspace`, and run `build_marts_with_runner`."""
    with DbtRunner.start(workspace) as runner:
        return build_marts_with_runner(runner)


def build_marts_with_runner(runner: DbtRunner) -> BuildResult:
    """Reconcile the loaded days, rebuild the stale ones with `runner`, validate them and publish the snapshot.

    Raises:
        CheckFailedError: If a dbt test or the tuples suite fails, in which case nothing is published. It is also
            raised after publishing if the reconciliation blocked a new day.
        OSError: If dbt fails.
    """
    workspace = runner.workspace
    with workspace.get_lock("build"):
        partition_index = reconcile_partitions(workspace)
        remove_analyst_project_after_erasure(workspace)
        with Snapshot.pin_current(workspace) as previous:
            previous_manifest = previous.manifest if previous else None
            plan = plan_build(workspace, partition_index.model_copy(update={"newly_blocked": []}), previous_manifest)
            plan.manifest.conversions_seen_until = compute_conversions_seen_until(workspace.home, plan.calendar)
            if any(plan.stale_days.values()):
                _build_stale_days(runner, plan)
            else:
                logger.info("Nothing new to build with dbt.")
            is_changed = plan.manifest != previous_manifest
            if is_changed:
                publish_snapshot(workspace, plan.manifest, previous, runner.directory)
        remove_unused_snapshots(workspace)
    if partition_index.newly_blocked:
        raise CheckFailedError("\n".join(partition_index.newly_blocked))
    previous_inputs = previous_manifest.training_input_fingerprint if previous_manifest else None
    return BuildResult(
        has_new_snapshot=is_changed, has_new_tuples=plan.manifest.training_input_fingerprint != previous_inputs
    )


def _build_stale_days(runner: DbtRunner, plan: BuildPlan) -> None:
    days = plan.stale_days["steps"]
    calendar = plan.calendar
    with show_spinner(f"Building {len(days)} days with dbt"):
        audits = {audit["day"]: audit for audit in runner.run_build(plan)}
    order_counts = {day: Counter(runner.count_orders(day)) for day in days}

    def measure_checks(day: date) -> Iterator[Check]:
        yield from check_steps(audits.get(day, {}), calendar.count_steps(day))
        is_accepted = calendar.get_partition("conversions", day).decision == "accept"
        yield from check_attribution(order_counts[day], 1 if is_accepted else calendar.settings.max_unattributed_share)

    nonempty_days = [day for day in days if calendar.get_partition("impressions", day).row_count]
    results = [
        run_suite(runner.workspace, "tuples", str(day), partial(measure_checks, day))
        for day in track_progress(nonempty_days, "Checking tuples")
    ]
    if failures := [str(result) for result in results if not result.passed]:
        raise CheckFailedError("\n".join(failures))
    logger.info(
        "Built %s steps of %d days, and the item counts of %d.",
        f"{sum(map(calendar.count_steps, days)):,}",
        len(days),
        len(plan.stale_days["counts"]),
    )
    if total_counts := sum(order_counts.values(), Counter()):
        logger.info("%s", describe_attribution(total_counts))
