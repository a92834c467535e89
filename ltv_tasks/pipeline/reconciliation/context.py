"""The objects that ingestion and reconciliation share while they hold the ingest lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

from duckdb import DuckDBPyConnection, IOException

from ltv_ranker.files import compute_fingerprint
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.reconciliation.batch_loader import BatchLoader
from ltv_tasks.pipeline.reconciliation.cached_validator import CachedValidator
from ltv_tasks.pipeline.reconciliation.decisions import DecisionResolver
from ltv_tasks.pipeline.reconciliation.result_cache import ResultCache
from ltv_tasks.pipeline.reconciliation.span import list_span_days


class IngestContext:
    """One view of the landed files of `workspace`, queried in `database`. Create it with `open_ingest_context`.

    Attributes:
        loader: Turns the landed files into batches.
        cache: Keeps small results between runs.
        validator: Runs checks on batches.
        resolver: Turns a batch and its failed checks into a partition state, with the stored decisions.
    """

    def __init__(
        self, workspace: Workspace, database: DuckDBPyConnection, requested_days: tuple[date, date] | None = None
    ) -> None:
        self.workspace = workspace
        self.loader = BatchLoader(workspace, database, requested_days)
        self.cache = ResultCache(workspace)
        self.validator = CachedValidator(self.loader, self.cache)
        self.resolver = DecisionResolver(self.loader, self.cache)

    def compute_input_fingerprint(self) -> str:
        """Return a fingerprint of the files, span, settings and decisions on which the partition index depends."""
        inventory = self.loader.inventory
        settings = self.workspace.settings
        span = list_span_days(self.loader)
        provisional_partitions = [
            (table, day) for table in inventory.files_by_day for day in span if self.loader.is_provisional(table, day)
        ]
        decisions = list(self.resolver.decisions.values())
        rules = [self.validator.rules_fingerprint, settings.horizon_days, settings.attribution_days, decisions]
        merge_settings = [(table.repeated_rows, table.snapshots) for _, table in settings.tables]
        rules += [merge_settings, self.validator.team_suites, settings.credit_unattributed_orders]
        days = [span[:1], span[-1:], self.loader.skipped_days]
        return compute_fingerprint(sorted(inventory.parse_keys), days, provisional_partitions, rules)


@contextmanager
def open_ingest_context(
    workspace: Workspace, requested_days: tuple[date, date] | None = None
) -> Iterator[IngestContext]:
    """Hold the ingest lock of `workspace`, and save the result cache on success.

    One process loads at a time, so the processes that wait find most of their results cached. `requested_days` is
    passed to `build_inventory`.

    Raises:
        InvalidInputError: If the settings or the decisions do not match the landed files.
        OSError: If DuckDB cannot read or write, as on a full disk.
    """
    with workspace.get_lock("ingest"), workspace.connect_database() as database:
        try:
            context = IngestContext(workspace, database, requested_days)
            yield context
            context.cache.save_changes()
        except IOException as error:
            raise OSError(str(error)) from None
