"""Excluding users from ingestion, without invalidating the decisions on the days that contained them."""

from collections import Counter

import pyarrow as pa

from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.parsed_files import get_parsed_directory
from ltv_tasks.ingest.parser import FIELD_SEPARATOR_PATTERN
from ltv_tasks.ingest.rejected_rows import get_rejected_rows_path
from ltv_tasks.pipeline.erasure.findings import ErasureFindings
from ltv_tasks.pipeline.reconciliation.context import IngestContext, open_ingest_context
from ltv_tasks.registry.erasures import ErasureJournal
from ltv_tasks.registry.records import read_decisions, read_erased_hashes, write_decisions, write_erased_hashes


def exclude_from_ingestion(workspace: Workspace, user_hashes: set[str], findings: ErasureFindings) -> None:
    """Exclude `user_hashes` from all loads of `workspace`, together with the users of any interrupted call.

    Raises:
        CheckFailedError: If a landed file is unreadable. The next call completes the exclusion.
    """
    with workspace.get_lock("ingest"):
        journal = ErasureJournal.read(workspace)
        erased_hashes = set(read_erased_hashes(workspace))
        interrupted_hashes = journal.pending_hashes & erased_hashes
        new_hashes = (journal.pending_hashes | user_hashes) - erased_hashes
        journal.pending_hashes |= new_hashes
        journal.write(workspace)
        if interrupted_hashes:
            # That call may not have updated the decisions, so it is repeated from the start.
            write_erased_hashes(workspace, erased_hashes - interrupted_hashes)
            _exclude_users(workspace, interrupted_hashes, journal, findings)
        _exclude_users(workspace, new_hashes, journal, findings)


def _exclude_users(
    workspace: Workspace, user_hashes: set[str], journal: ErasureJournal, findings: ErasureFindings
) -> None:
    """A decision has the digest of the rows that its author saw, which must become that of the remaining rows."""
    with open_ingest_context(workspace) as context:
        context.loader.inventory.require_readable()
        decisions = read_decisions(workspace)
        current_decisions = [decision for decision in decisions if context.resolver.has_same_rows(decision)]
        rows_by_file = _count_rows_by_file(context)
        rows_by_user = _count_rows_by_user(context, user_hashes)
    write_erased_hashes(workspace, user_hashes.union(read_erased_hashes(workspace)))
    with open_ingest_context(workspace) as context:
        context.loader.inventory.require_readable()
        for decision in current_decisions:
            decision.row_digest = context.resolver.get_row_digest(decision.table, decision.day)
        for (table, _), row_count in (rows_by_file - _count_rows_by_file(context)).items():
            findings.row_counts[table] += row_count
        findings.matched_hashes.update(rows_by_user - _count_rows_by_user(context, user_hashes))
        for file in context.loader.inventory.files.get("impressions", []):
            journal.impression_hashes.update(file.erased_impression_hashes)
            journal.request_hashes.update(file.erased_request_hashes)
    if current_decisions:
        write_decisions(workspace, decisions)
    journal.unmatched_hashes |= user_hashes - findings.matched_hashes
    journal.pending_hashes -= user_hashes
    journal.write(workspace)


def _count_rows_by_file(context: IngestContext) -> Counter[tuple[str, str]]:
    """Count the usable and the rejected rows, by table and landed path."""
    row_counts: Counter[tuple[str, str]] = Counter()
    for table, files in context.loader.inventory.files.items():
        for file in files:
            row_counts[table, file.path] += sum(partition.landed_row_count for partition in file.partitions.values())
    return row_counts


def _count_rows_by_user(context: IngestContext, user_hashes: set[str]) -> Counter[str]:
    """Count by hash the usable rows of `user_hashes`, and the fields of rejected rows that equal one of those ids."""
    workspace = context.workspace
    usable_paths = []
    rejected_paths = []
    for table, files in context.loader.inventory.files.items():
        for file in files:
            if file.value_counts.get("user_id"):
                directory = get_parsed_directory(workspace, table, file.key)
                usable_paths += [directory / name for partition in file.partitions.values() for name in partition.files]
            if any(partition.rejected_row_count for partition in file.partitions.values()):
                rejected_paths.append(get_rejected_rows_path(workspace, table, file.key))
    database = context.loader.batches.database
    database.register("requested", pa.table({"hash": pa.array(list(user_hashes), pa.string())}))
    row_counts: Counter[str] = Counter()
    fields_sql = f"unnest(regexp_split_to_array(row, '{FIELD_SEPARATOR_PATTERN}'))"
    for id_sql, paths in (("user_id", usable_paths), (fields_sql, rejected_paths)):
        if paths and user_hashes:
            ids_sql = f"select {id_sql} as id from {sql.scan_parquet(paths)}"
            query = f"select sha256(id) as hash, count(*) from ({ids_sql}) where hash in (from requested) group by all"
            row_counts.update(dict(database.execute(query).fetchall()))
    return row_counts
