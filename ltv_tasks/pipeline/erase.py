"""Erasing users from all data that the product wrote. Cleaning the other landed files is up to their owner."""

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.server.decision_erasure import erase_logged_users, find_decision_directories
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.parallel_parsing import lock_out_parsers
from ltv_tasks.pipeline.build import build_marts
from ltv_tasks.pipeline.erasure.exclusion import exclude_from_ingestion
from ltv_tasks.pipeline.erasure.findings import ErasureFindings
from ltv_tasks.pipeline.erasure.versions import erase_from_versions
from ltv_tasks.pipeline.ingest import reconcile_partitions
from ltv_tasks.pipeline.reconciliation.context import open_ingest_context
from ltv_tasks.pipeline.retention import remove_abandoned_files
from ltv_tasks.registry.erasures import ErasureJournal, hash_requested_id
from ltv_tasks.registry.records import read_erased_hashes
from ltv_tasks.registry.registry import ArtifactRegistry

MAX_LISTED_POSITIONS = 20


def erase_users(workspace: Workspace, *user_ids: str) -> str:
    """Erase `user_ids` from `workspace`, exclude them from later loads, and return a summary that contains no id.

    Every file is parsed again without these users, and the days that contained them are rebuilt. It is idempotent, and
    also completes every earlier erasure.

    Raises:
        InvalidInputError: If no id or an empty id is given. After all other work is done: if an id matches no stored
            row, or if some place may still contain the users.
        CheckFailedError: If a landed file is unreadable.
    """
    if not user_ids or not all(user_id.strip() for user_id in user_ids):
        raise InvalidInputError("Give at least one user id to erase, and no empty id.")
    requests = [set(hash_requested_id(user_id)) for user_id in user_ids]
    findings = ErasureFindings()
    # A training that is in progress would publish the users again, and a refresh would keep its snapshot.
    with workspace.get_lock("train"), workspace.get_lock("refresh"), workspace.get_lock("build"):
        exclude_from_ingestion(workspace, set().union(*requests), findings)
        erased_hashes = set(read_erased_hashes(workspace))
        registry = ArtifactRegistry(workspace, "value")
        erase_from_versions(registry, erased_hashes, findings)
        _erase_from_decision_logs(workspace, erased_hashes, findings)
        registry.store.write_erased_hashes(erased_hashes)  # servers on other hosts then erase their own files
        journal = ErasureJournal.read(workspace)
        journal.unmatched_hashes -= findings.matched_hashes
        journal.write(workspace)
        _remove_drafts(workspace)
        _rebuild_days(workspace, findings)
    summary = _summarize_erasure(requests, journal.unmatched_hashes, findings)
    if findings.errors or any(hashes <= journal.unmatched_hashes for hashes in requests):
        raise InvalidInputError("\n".join([summary, *findings.errors]))
    return summary


def _erase_from_decision_logs(workspace: Workspace, user_hashes: set[str], findings: ErasureFindings) -> None:
    with open_ingest_context(workspace) as context:
        landed_paths = [file.path for file in context.loader.inventory.files.get("impressions", [])]
    for directory in find_decision_directories(workspace, landed_paths):
        try:
            findings.add_rows("decision logs", erase_logged_users(directory, user_hashes))
        except OSError as error:
            findings.errors.append(f"The decision log in {directory} may still contain the users. {error}")


def _remove_drafts(workspace: Workspace) -> None:
    """With the caller's locks, these exclude every writer of users' rows, so a temporary path of any age is a draft."""
    with (
        lock_out_parsers(workspace),
        workspace.get_lock("ingest"),
        ArtifactRegistry(workspace, "value").get_state_lock(),
        ArtifactRegistry(workspace, "bandit").get_state_lock(),
        workspace.get_lock("artifact-cache"),
    ):
        directories = [workspace.data_directory, workspace.artifacts_directory, workspace.reports_directory / "checks"]
        remove_abandoned_files(workspace, directories, min_age_seconds=0)


def _rebuild_days(workspace: Workspace, findings: ErasureFindings) -> None:
    # A blocked day whose rows changed counts as newly blocked once. The status reports it, and it is no failure here.
    reconcile_partitions(workspace)
    try:
        build_marts(workspace)
    except CheckFailedError as error:
        findings.errors.append(f"The built marts may still contain the users, since their rebuild failed. {error}")
    current_directory = (workspace.data_directory / "current").resolve()
    snapshot_files = (workspace.data_directory / "snapshots").glob("*/*/*.parquet")
    if any(path.parents[1].name != current_directory.name for path in snapshot_files):
        findings.errors.append(
            "An older snapshot is still being read, and contains the users' rows. Run this again when it is done."
        )


def _summarize_erasure(requests: list[set[str]], unmatched_hashes: set[str], findings: ErasureFindings) -> str:
    found_count = sum(not hashes.isdisjoint(findings.matched_hashes) for hashes in requests)
    unmatched_positions = [str(index + 1) for index, hashes in enumerate(requests) if hashes <= unmatched_hashes]
    lines = [f"Found {found_count:,} of {len(requests):,} ids. {findings.describe_removed_rows()}"]
    if earlier_count := len(requests) - found_count - len(unmatched_positions):
        lines.append(f"Ids that were erased before: {earlier_count:,}.")
    if unmatched_positions:
        ellipsis = ", …" if len(unmatched_positions) > MAX_LISTED_POSITIONS else ""
        lines.append(
            f"Ids that match no stored row: {len(unmatched_positions):,}, at position "
            f"{', '.join(unmatched_positions[:MAX_LISTED_POSITIONS])}{ellipsis} of the request. Check their spelling, "
            "and erase the corrected ids. Rows that arrive with these ids will not be loaded."
        )
    return "\n".join(lines)
