"""Matching stored decisions to the rows that are landed now."""

from datetime import date
from functools import partial

from ltv_tasks.ingest.batches import Batch
from ltv_tasks.ingest.row_digest import (
    compute_digest_without_added_columns,
    compute_release_0_1_fingerprint,
    compute_row_digest,
    require_release_0_1_hash,
)
from ltv_tasks.pipeline.reconciliation.batch_loader import BatchLoader
from ltv_tasks.pipeline.reconciliation.partition_states import Failures, PartitionResolution, resolve_state
from ltv_tasks.pipeline.reconciliation.result_cache import ResultCache
from ltv_tasks.registry.records import DayDecision, read_decisions, write_decisions

SUPERSEDED_DIGEST = "superseded"  # matches no rows


class DecisionResolver:
    """Applies the workspace's decisions to the batches of `loader`, and keeps row digests in `cache`.

    Construction migrates the decisions of release 0.1, and raises what `require_release_0_1_hash` does.

    Attributes:
        decisions: The latest decision for each table and day, unless it was undone.
    """

    def __init__(self, loader: BatchLoader, cache: ResultCache) -> None:
        self._loader = loader
        self._cache = cache
        stored_decisions = read_decisions(loader.workspace)
        self._migrate_decisions(stored_decisions)
        latest_decisions = {(decision.table, decision.day): decision for decision in stored_decisions}
        self.decisions = {key: latest for key, latest in latest_decisions.items() if latest.decision != "undo"}

    def resolve_partition(self, batch: Batch, failures: Failures) -> PartitionResolution:
        """Return the state of `batch`, given the `failures` of its checks and the latest decision on it."""
        decision = self.decisions.get((batch.table, batch.day))
        return resolve_state(
            batch,
            failures,
            decision,
            has_same_rows=decision is not None and self.has_same_rows(decision),
            provisional_reason=self._loader.get_provisional_reason(batch.table, batch.day),
        )

    def is_declared_lost(self, batch: Batch) -> bool:
        """Return whether `batch` is lost even if it passes its checks."""
        return self.resolve_partition(batch, []).partition.decision == "lost"

    def get_row_digest(self, table: str, day: date | None) -> str:
        """Return the digest of the rows that are landed now for `day` of `table`, or for all of it without a day."""
        batch = self._loader.load_batch(table, day)
        compute_digest = partial(compute_row_digest, self._loader.batches, batch)
        return self._cache.get_or_compute(f"row_digest/{table}/{day}", batch.identity, compute_digest)

    def has_same_rows(self, decision: DayDecision) -> bool:
        """Return whether the landed rows are still those that the author of `decision` saw.

        A decision that was recorded without the added columns of its table applies whatever values those have. One
        from a release that rejected anonymous impressions ignores those too.
        """
        if decision.row_digest == self.get_row_digest(decision.table, decision.day):
            return True
        batch = self._load_batch_as_landed(decision)
        if decision.anonymous_row_count not in (None, batch.anonymous_row_count):
            return False
        return decision.row_digest == self._get_digest_without_added_columns(batch)

    def _load_batch_as_landed(self, decision: DayDecision) -> Batch:
        return self._loader.load_batch(decision.table, decision.day, fills_clicks=False)

    def _get_digest_without_added_columns(self, batch: Batch) -> str:
        compute_digest = partial(compute_digest_without_added_columns, self._loader.batches, batch)
        entry_name = f"row_digest_without_added_columns/{batch.table}/{batch.day}"
        return self._cache.get_or_compute(entry_name, batch.identity, compute_digest)

    def _migrate_decisions(self, decisions: list[DayDecision]) -> None:
        """Give each decision of release 0.1 a row digest, once the rows that it refers to are landed and readable."""
        unmigrated = [decision for decision in decisions if decision.row_digest is None]
        if not unmigrated or self._loader.inventory.unreadable_files:
            return
        require_release_0_1_hash(self._loader.batches.database)
        for decision in unmigrated:
            batch = self._load_batch_as_landed(decision)
            if compute_release_0_1_fingerprint(self._loader.batches, batch) == decision.release_0_1_fingerprint:
                decision.row_digest = self._get_digest_without_added_columns(batch)
            elif batch.row_count:
                decision.row_digest = SUPERSEDED_DIGEST
        if any(decision.row_digest is not None for decision in unmigrated):
            write_decisions(self._loader.workspace, decisions)
