"""Recording and revoking an operator's decision on a blocked or missing partition."""

import logging
from datetime import UTC, date, datetime
from typing import get_args

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.schemas import DAILY_TABLES
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.reconciliation.batch_loader import BatchLoader
from ltv_tasks.pipeline.reconciliation.context import IngestContext, open_ingest_context
from ltv_tasks.pipeline.reconciliation.index_builder import build_partition_index
from ltv_tasks.pipeline.reconciliation.partition_states import PartitionResolution
from ltv_tasks.pipeline.reconciliation.span import compute_extended_span, extend_span
from ltv_tasks.registry.partition_index import PartitionIndex
from ltv_tasks.registry.records import DayDecision, DecisionType, read_decisions, write_decisions

logger = logging.getLogger(__name__)

UNDATED_TABLES = ("items", "users")
PRECONDITIONS = {
    "accept": "Only a blocked day with usable rows can be accepted.",
    "quiet": "Only a day that is empty, or blocked for having too few rows, can be declared quiet.",
    "lost": "Only a day that has ended, and is blocked or empty, can be declared lost.",
}
FORCE_ADVICE = "If its rows are wrong although they passed the checks, add --force, or set `force` in ltv_decide."


def record_decision(
    workspace: Workspace,
    table: str,
    day: date | None,
    decision: DecisionType,
    author: str,
    reason: str,
    *,
    force: bool = False,
    request_id: str | None = None,
) -> None:
    """Store `decision` on `day` of `table`, with its `author` and `reason`. The next build applies it.

    "undo" revokes all earlier decisions on the day. Repeating the decision that is in force changes nothing.
    `day` is ignored for items and users, which can only be accepted as a whole. `force` allows "lost" on a day whose
    rows passed their checks. A `request_id` that is already recorded changes nothing, even after later decisions.

    Raises:
        InvalidInputError: If an argument is invalid, or the decision does not fit the state of the day.
        CheckFailedError: If a landed file is unreadable, unless `decision` is "undo".
    """
    if decision not in get_args(DecisionType):
        raise InvalidInputError(f"The decision must be accept, lost, quiet or undo, not {decision!r}.")
    if not author.strip() or not reason.strip():
        raise InvalidInputError("A decision needs an author (`who`) and a reason (`why`) that are not empty.")
    if table in UNDATED_TABLES:
        if decision not in ("accept", "undo"):
            raise InvalidInputError(f"The only decisions on the table {table} are accept and undo, not {decision!r}.")
        day = None
    elif day is None:
        raise InvalidInputError(f"A decision on {table!r} needs a day. Daily tables are {', '.join(DAILY_TABLES)}.")

    record = DayDecision(
        decided_at=datetime.now(UTC),
        table=table,
        day=day,
        decision=decision,
        row_digest="",
        author=author,
        reason=reason,
        request_id=request_id,
    )
    if request_id and any(earlier.request_id == request_id for earlier in read_decisions(workspace)):
        logger.info("The decision of %s is already recorded.", request_id)
    elif decision == "undo":
        _revoke_decision(workspace, record)
    else:
        _store_decision(workspace, record, force=force)


def find_table_to_decide(workspace: Workspace, day: date | None) -> str:
    """Return the only table of `workspace` that is blocked or missing on `day`, or else that has a decision on it.

    Raises:
        InvalidInputError: If several tables qualify, or none of the tables without days does.
    """
    index = PartitionIndex.read(workspace)
    partitions = {table: days[day] for table, days in index.days.items() if day in days} if day else index.tables
    tables = {table for table, partition in partitions.items() if partition.state in ("blocked", "missing")}
    tables = tables or {decision.table for decision in read_decisions(workspace) if decision.day == day}
    if len(tables) > 1:
        raise InvalidInputError(f"Choose the table: the decision could be on {' or '.join(sorted(tables))}.")
    if not tables:
        subject = f"on {day}" if day else "without a day"
        raise InvalidInputError(f"No table {subject} is blocked or missing. Check the day, or choose the table.")
    return tables.pop()


def _revoke_decision(workspace: Workspace, undo: DayDecision) -> None:
    subject = _describe_subject(undo)
    with workspace.get_lock("ingest"):
        decisions = read_decisions(workspace)
        earlier_decisions = [other for other in decisions if (other.table, other.day) == (undo.table, undo.day)]
        if not earlier_decisions:
            raise InvalidInputError(f"There is no decision on {subject} to undo. `ltv status` shows each day's state.")
        if earlier_decisions[-1].decision != "undo":
            write_decisions(workspace, [*decisions, undo])
    logger.info("%s has no decision from the next `ltv build` on.", subject)


def _store_decision(workspace: Workspace, record: DayDecision, *, force: bool) -> None:
    key = (record.table, record.day)
    with open_ingest_context(workspace) as context:
        context.loader.inventory.require_readable()
        _require_landed_subject(context.loader, record)
        record.row_digest = context.resolver.get_row_digest(*key)
        record.anonymous_row_count = context.loader.load_batch(*key).anonymous_row_count
        previous = context.resolver.decisions.pop(key, None)
        undecided = _resolve_subject(context, record)
        is_repeated = previous and (previous.decision, previous.row_digest) == (record.decision, record.row_digest)
        if not is_repeated:
            _require_allowed_decision(record, undecided, force=force)
            write_decisions(workspace, [*read_decisions(workspace), record])
        if record.day:
            extend_span(context.loader, context.loader.list_data_days(record.day, record.day))
        context.resolver.decisions[key] = record
        partition = context.resolver.resolve_partition(undecided.batch, undecided.failures).partition
    logger.info("%s is %s from the next `ltv build` on.", _describe_subject(record), partition.state)


def _require_landed_subject(loader: BatchLoader, record: DayDecision) -> None:
    tables = [name for name in loader.inventory.files if name != "candidates"]
    if record.table not in tables:
        raise InvalidInputError(
            f"There is no table {record.table!r} to decide on. These are landed: {', '.join(tables) or 'none'}."
        )
    days = loader.list_data_days(None, None)
    if record.day and not (days and days[0] <= record.day <= days[-1]):
        extent = f"runs from {days[0]} to {days[-1]}" if days else "has no days"
        raise InvalidInputError(f"{record.day} is outside the log, which {extent}. Check the date.")


def _resolve_subject(context: IngestContext, record: DayDecision) -> PartitionResolution:
    """Return the state of the partition of `record` once it is loaded. The span stays as it is."""
    loader = context.loader
    stored_span = loader.span
    if record.day:
        # A day without rows is in the index only if it lies between two days with rows.
        nearest_days = [loader.list_data_days(None, record.day)[-1], loader.list_data_days(record.day, None)[0]]
        loader.span = compute_extended_span(loader, [record.day, *nearest_days])
    _, resolutions = build_partition_index(context)
    loader.span = stored_span
    return resolutions[record.table, record.day]


def _require_allowed_decision(record: DayDecision, undecided: PartitionResolution, *, force: bool) -> None:
    partition = undecided.partition
    is_forcible = record.decision == "lost" and partition.is_complete
    if record.decision in partition.allowed_decisions or (force and is_forcible):
        return
    detail = partition.reason if undecided.block_id else f"{_describe_subject(record)} is {partition.state}."
    raise InvalidInputError(f"{PRECONDITIONS[record.decision]} {detail} {FORCE_ADVICE if is_forcible else ''}".strip())


def _describe_subject(record: DayDecision) -> str:
    return f"{record.table} {record.day or 'table'}"
