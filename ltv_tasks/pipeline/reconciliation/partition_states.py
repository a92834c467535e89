"""The rules that give a batch its partition state, from its failed checks and an operator's decision."""

from dataclasses import dataclass

from ltv_ranker.files import compute_fingerprint
from ltv_tasks.ingest.batches import Batch
from ltv_tasks.registry.partition_index import Partition, PartitionState
from ltv_tasks.registry.records import DayDecision, DecisionType

OUTCOME_TABLES = ("conversions", "clicks")  # their rows refer to impressions, and a day may have none
CRASH_CHECK = "checks_ran"  # fails if another check raises an exception
# The only checks that a day may fail if it is to be declared quiet.
LOW_VOLUME_CHECKS = {
    "volume",
    "hours_covered",
    "conversions_feed",
    "conversions_volume",
    "clicks_feed",
    "clicks_volume",
}
# The checks whose failure cannot be accepted.
MANDATORY_CHECKS = {"has_rows", "embedding_length", CRASH_CHECK}
MAX_LISTED_FILES = 3
SKIPPED_PARTITION = Partition(
    state="missing",
    reason="Rows are landed, but the day was never requested. Load it with a backfill of the DAG ltv_ingest, or with "
    "`ltv build --from DAY --to DAY`.",
    is_skipped=True,
)

type Failures = list[tuple[str, str]]  # the name and the message of each failed check


@dataclass(frozen=True)
class PartitionResolution:
    """A partition, and the `batch` and the `failures` that determined its state.

    Attributes:
        block_id: If a check failed and no decision applies, an id that changes with the rows and the failed checks.
            Otherwise "".
    """

    partition: Partition
    batch: Batch
    failures: Failures
    block_id: str = ""


def resolve_state(
    batch: Batch, failures: Failures, decision: DayDecision | None, *, has_same_rows: bool, provisional_reason: str
) -> PartitionResolution:
    """Return the state of `batch`, whose checks gave `failures`.

    Args:
        decision: The latest decision on the batch. "accept" covers only the rows that its author saw, and "lost"
            ends when other rows that pass their checks replace them.
        has_same_rows: Whether the batch has the rows that the author of `decision` saw.
        provisional_reason: Why more rows may still arrive, or "".
    """
    failed_checks = {name for name, _ in failures}
    allowed_decisions = [] if provisional_reason else _list_allowed_decisions(batch, failed_checks)

    def create_resolution(
        state: PartitionState, reason: str, applied_decision: DecisionType | None = None, block_id: str = ""
    ) -> PartitionResolution:
        partition = _create_partition(batch, state, reason)
        partition.decision = applied_decision
        partition.allowed_decisions = allowed_decisions
        return PartitionResolution(partition, batch, failures, block_id)

    if provisional_reason and failures:
        # The bandit reads provisional rows, and what is left of these is biased.
        lines = [f"{provisional_reason} Its rows are not used while they fail these checks:", *_list_messages(failures)]
        withheld = Partition(state="provisional", reason="\n".join(lines), rejected_row_count=batch.rejected_row_count)
        return PartitionResolution(withheld, batch, failures)
    if provisional_reason:
        return create_resolution("provisional", provisional_reason)
    is_empty = not batch.landed_row_count
    is_missing = is_empty and batch.table not in OUTCOME_TABLES
    if decision:
        attribution = f"by {decision.author}: {decision.reason}"
        match decision.decision:
            case "lost" if has_same_rows or failed_checks or is_missing:
                return create_resolution("lost", f"Declared lost {attribution}", "lost")
            # Release 0.1 could also accept a day without conversions.
            case "accept" if has_same_rows and failed_checks and not failed_checks & MANDATORY_CHECKS:
                return create_resolution(
                    "complete", f"Accepted {attribution}\n{batch.describe_merge()}".strip(), "accept"
                )
            case "quiet" if "quiet" in allowed_decisions:
                return create_resolution("complete", f"Declared quiet {attribution}", "quiet")
    if failed_checks:
        state: PartitionState = "missing" if is_empty else "blocked"
        block_id = compute_fingerprint(batch.table, batch.day, batch.identity, sorted(failed_checks))
        return create_resolution(state, _describe_failures(batch, state, failures), block_id=block_id)
    if is_missing:
        return create_resolution(
            "missing",
            f"No {batch.table} are landed. Land them, and run `ltv build` or the DAG ltv_build. If there are none, "
            "declare the day lost or quiet with `ltv decide` or the DAG ltv_decide.",
        )
    return create_resolution("complete", batch.describe_merge())


def _list_allowed_decisions(batch: Batch, failed_checks: set[str]) -> list[DecisionType]:
    decisions: list[DecisionType] = []
    if failed_checks and batch.row_count and not failed_checks & MANDATORY_CHECKS:
        decisions.append("accept")
    if batch.day and (failed_checks or not batch.landed_row_count):
        decisions.append("lost")
        if failed_checks <= LOW_VOLUME_CHECKS:
            decisions.append("quiet")
    return decisions


def _create_partition(batch: Batch, state: PartitionState, reason: str) -> Partition:
    return Partition(
        state=state,
        reason=reason,
        file=batch.file,
        fingerprint=batch.fingerprint,
        row_count=batch.row_count,
        rejected_row_count=batch.rejected_row_count,
        anonymous_row_count=batch.anonymous_row_count,
        unlinked_row_count=batch.count_nulls("impression_id") if batch.table == "conversions" else 0,
    )


def _list_messages(failures: Failures) -> list[str]:
    return [f"  {message}" for _, message in failures]


def _describe_failures(batch: Batch, state: PartitionState, failures: Failures) -> str:
    subject = batch.day or ("file" if batch.table == "candidates" else "table")
    lines = [f"{batch.table} {subject} is {state}:", *_list_messages(failures)]
    if batch.source_paths:
        suffix = " and more" if len(batch.source_paths) > MAX_LISTED_FILES else ""
        lines.append(f"  Its rows come from {', '.join(batch.source_paths[:MAX_LISTED_FILES])}{suffix}.")
    return "\n".join(lines)
