"""Finding what needs an operator's attention, and the actions that settle it."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from itertools import groupby

from ltv_tasks.infrastructure.airflow.run_days import format_day_range
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.failed_runs import FailedRun, read_failed_runs
from ltv_tasks.registry.last_error import read_last_error
from ltv_tasks.registry.partition_index import PartitionIndex
from ltv_tasks.reports import actions
from ltv_tasks.reports.status_model import ArtifactStatus, PartitionStatus, Problem, WorkspaceStatus
from ltv_tasks.reports.stopped_feed import find_stopped_feed
from ltv_tasks.reports.training_problem import find_outdated_champion, find_training_delay
from ltv_tasks.settings import Settings


def find_problems(workspace: Workspace, partition_index: PartitionIndex, status: WorkspaceStatus) -> list[Problem]:
    """Return the problems of `workspace`, given its `partition_index` and the rest of its `status`.

    Consecutive days with the same state and reason are one problem, and so are the failed runs of one task.
    """
    stopped_feed = find_stopped_feed(status, workspace.settings)
    problems = [stopped_feed] if stopped_feed else []
    problems += _find_file_problems(workspace, partition_index)
    for table, partitions in status.days.items():
        problems += _find_day_problems(table, partitions)
    for table, partition in status.tables.items():
        if partition.state == "blocked":
            table_actions = partition.list_actions(table, None)
            problems.append(Problem(subject=table, state="blocked", reason=partition.reason, actions=table_actions))
    problems += _find_value_problems(workspace.settings, partition_index, status)
    problems += _find_artifact_problems("bandit", status.artifacts["bandit"])
    return [*problems, *_find_run_problems(read_failed_runs(workspace), problems)]


def find_paused_dags(status: WorkspaceStatus, paused_dag_ids: set[str]) -> list[Problem]:
    """Return a problem for each of `paused_dag_ids` that loads, builds, or renews a champion in `status`."""
    renewing_dag_ids = [actions.DAG_ID_BY_KIND[kind] for kind, champion in status.champions.items() if champion]
    reason = "None of its runs starts, so the champions are aging."
    return [
        Problem(subject=dag_id, state="paused", reason=reason, actions=[actions.create_unpause_action(dag_id)])
        for dag_id in ("ltv_ingest", "ltv_build", *renewing_dag_ids)
        if dag_id in paused_dag_ids
    ]


def _find_file_problems(workspace: Workspace, partition_index: PartitionIndex) -> Iterator[Problem]:
    """Yield the block messages and the last error, except those that a partition already has as its reason."""
    partitions = list(partition_index.tables.values())
    for day_partitions in partition_index.days.values():
        partitions.extend(day_partitions.values())
    messages = {*partition_index.block_messages.values(), read_last_error(workspace) or ""}
    for message in sorted(messages - {"", *(partition.reason for partition in partitions)}):
        build_action = actions.create_build_action("blocked")
        yield Problem(subject="a landed file", state="blocked", reason=message, actions=[build_action])


def _find_day_problems(table: str, partitions: dict[date, PartitionStatus]) -> Iterator[Problem]:
    for (state, reason), group in groupby(partitions, lambda day: (partitions[day].state, partitions[day].reason)):
        if state in ("missing", "blocked", "stale"):
            days = list(group)
            yield Problem(
                subject=f"{table} {format_day_range(days[0], days[-1])}",
                state=state,
                reason=reason,
                day=days[0],
                actions=partitions[days[0]].list_actions(table, days[0], days[-1]),
                page=("days", str(days[0])),
            )


def _find_value_problems(settings: Settings, partition_index: PartitionIndex, status: WorkspaceStatus) -> list[Problem]:
    """Return the problems of training and of the value registry. Any of them explains an outdated champion."""
    problems = list(_find_artifact_problems("value", status.artifacts["value"]))
    if settings.ranking.mode == "off":
        return problems
    if delay := find_training_delay(partition_index, status, settings):
        return [delay, *problems]
    if not problems and (outdated_champion := find_outdated_champion(status, settings)):
        return [outdated_champion]
    return problems


def _find_artifact_problems(kind: str, artifact: ArtifactStatus) -> Iterator[Problem]:
    champion_subject = f"{kind} {artifact.champion or 'registry'}"
    if artifact.integrity_error:
        remedies = [actions.create_refresh_action(kind)] if artifact.champion else []
        if artifact.rollback_target:
            remedies.insert(0, actions.create_rollback_action(kind, artifact.rollback_target))
        yield Problem(subject=champion_subject, state="damaged", reason=artifact.integrity_error, actions=remedies)
    if artifact.is_held:
        reason = "Nothing is promoted until the hold is released."
        release_action = actions.create_release_action(kind)
        yield Problem(subject=champion_subject, state="held", reason=reason, actions=[release_action])
    if version := artifact.awaiting_approval:
        yield Problem(
            subject=f"{kind} {version}",
            state="awaiting approval",
            reason="It passed its gate. Read its report, and approve or reject it.",
            actions=[actions.create_approval_action(kind)],
            page=("reports", kind, version),
        )
    if artifact.history and (last_event := artifact.history[-1]).action == "blocked":
        yield Problem(
            subject=f"{kind} {last_event.version}",
            state="blocked",
            reason=last_event.reason,
            actions=[actions.create_refresh_action(kind)],
            page=("reports", kind, last_event.version),
        )


def _find_run_problems(failed_runs: list[FailedRun], known_problems: list[Problem]) -> Iterator[Problem]:
    """Yield the newest of each task's `failed_runs`, leaving out runs that failed on one of `known_problems`."""
    known_reasons = [_collapse_whitespace(problem.reason) for problem in known_problems if problem.reason]
    runs_by_task = defaultdict(list)
    for run in failed_runs:
        if not any(reason in _collapse_whitespace(run.message) for reason in known_reasons):
            runs_by_task[run.dag_id, run.task_id].append(run)
    for *earlier_runs, run in runs_by_task.values():
        reason = f"Its task {run.task_id} failed at {run.failed_at:%Y-%m-%d %H:%M %Z}: {run.message}"
        if earlier_runs:
            reason += f"\nThat task has failed in {len(earlier_runs) + 1} runs since "
            reason += f"{earlier_runs[0].failed_at:%Y-%m-%d %H:%M %Z}."
        yield Problem(
            subject=f"the run of {run.dag_id}",
            state="failed",
            reason=reason,
            actions=[
                actions.create_retry_action(run.dag_id, run.run_id),
                actions.create_dismiss_action(run.dag_id, run.run_id),
            ],
            page=("runs", run.dag_id, run.run_id),
        )


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
