"""Running a validation suite only if its inputs or its rules have changed."""

from collections.abc import Callable, Iterable
from functools import partial

from ltv_ranker.files import compute_fingerprint
from ltv_ranker.schemas import TABLES
from ltv_tasks.ingest.batches import Batch
from ltv_tasks.pipeline.reconciliation.batch_loader import BatchLoader
from ltv_tasks.pipeline.reconciliation.partition_states import CRASH_CHECK, OUTCOME_TABLES, Failures
from ltv_tasks.pipeline.reconciliation.result_cache import ResultCache
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.days.batch import check_batch
from ltv_tasks.validation.days.rejections import RejectedRows
from ltv_tasks.validation.days.team_suites import check_team_suites, read_team_suites
from ltv_tasks.validation.suite import run_suite

RULES_VERSION = 3  # increment it when the same rows would give a different validation result

type CheckFactory = Callable[[], Iterable[Check]]


class CachedValidator:
    """Validates the batches of `loader`, and keeps the failures in `cache`.

    Attributes:
        rules_fingerprint: Changes with the checks and with the settings that all of them depend on.
        team_suites: The team's own suites, by table. Construction raises what `read_team_suites` does.
        has_crashed: Whether a check has raised an exception.
    """

    def __init__(self, loader: BatchLoader, cache: ResultCache) -> None:
        self._loader = loader
        self._cache = cache
        settings = loader.workspace.settings
        self.rules_fingerprint = compute_fingerprint(RULES_VERSION, settings.checks, settings.timezone)
        self.team_suites = {table: read_team_suites(loader.workspace, table) for table in TABLES}
        self.has_crashed = False
        self._outcome_sources = {
            "has_converted_column": loader.has_column("impressions", "converted"),
            "needs_ids": any(loader.has_column(table, "impression_id") for table in OUTCOME_TABLES),
        }

    def run_checks(self, suite: str, subject: str, inputs: object, create_checks: CheckFactory) -> Failures:
        """Return the failures of `create_checks()`, whose result is stored under `suite` and `subject`.

        The checks run only if the JSON-like `inputs` or the rules differ from those of the cached result.
        """

        def compute_failures() -> Failures:
            result = run_suite(self._loader.workspace, suite, subject, create_checks)
            return [(check.name, str(check)) for check in result.failures]

        entry_name = _get_entry_name(suite, subject)
        failures: Failures = self._cache.get_or_compute(entry_name, [inputs, self.rules_fingerprint], compute_failures)
        if any(name == CRASH_CHECK for name, _ in failures):
            self._cache.invalidate_entry(entry_name)  # the cause may be transient
            self.has_crashed = True
        return list(failures)

    def validate_batch(self, batch: Batch) -> Failures:
        """Return the failures of the checks that need only `batch`, including those of the team's suites.

        An empty batch has none. Of a provisional one, only the rejected impressions and counts are checked.
        """
        loader = self._loader
        suite, subject = _get_suite_and_subject(batch)
        if loader.is_provisional(batch.table, batch.day):
            if batch.table in OUTCOME_TABLES or not batch.rejected_row_count:
                return []
            check_losses = partial(RejectedRows(loader.batches, batch).check_losses, "rows_set_aside")
            return self.run_checks(suite, subject, [batch.key, "provisional"], check_losses)
        if not batch.landed_row_count:
            return []
        feature_kinds = loader.inventory.feature_kinds[batch.table]
        embedding_columns = ["embedding", *(column for column, kind in feature_kinds.items() if kind == "embedding")]
        create_checks = partial(check_batch, loader.merger, batch, embedding_columns, **self._outcome_sources)
        failures = self.run_checks(suite, subject, [batch.key, self._outcome_sources], create_checks)
        if (team_suites := self.team_suites[batch.table]) and batch.row_count:
            create_team_checks = partial(check_team_suites, loader.batches, batch, team_suites, list(feature_kinds))
            inputs = [batch.fingerprint, team_suites, feature_kinds]
            failures += self.run_checks(get_team_suite(batch.table), subject, inputs, create_team_checks)
        return failures

    def has_result(self, suite: str, subject: str) -> bool:
        """Return whether a result of `suite` for `subject` is cached, whatever its inputs were."""
        return _get_entry_name(suite, subject) in self._cache

    def retain_result(self, batch: Batch) -> None:
        """Protect the cached results of `validate_batch` for `batch` from cleanup."""
        suite, subject = _get_suite_and_subject(batch)
        self._cache.mark_used(_get_entry_name(suite, subject))
        if self.team_suites[batch.table]:
            self._cache.mark_used(_get_entry_name(get_team_suite(batch.table), subject))


def get_day_suite(table: str) -> str:
    """Return the name of the suite that validates one day of `table` without other days."""
    return f"{table}_day"


def get_team_suite(table: str) -> str:
    """Return the name under which the results of the team's own suites for `table` are stored."""
    return f"{table}_custom"


def _get_suite_and_subject(batch: Batch) -> tuple[str, str]:
    if batch.day:
        return get_day_suite(batch.table), str(batch.day)
    subject = batch.key if batch.table == "candidates" else "all"
    return batch.table, subject


def _get_entry_name(suite: str, subject: str) -> str:
    return f"{suite}/{subject}"
