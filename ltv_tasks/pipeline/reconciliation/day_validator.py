"""Validating the days of the event tables in date order, each against the complete days before it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ltv_tasks.infrastructure.progress import track_progress
from ltv_tasks.ingest.batches import Batch
from ltv_tasks.pipeline.reconciliation.cached_validator import CheckFactory
from ltv_tasks.pipeline.reconciliation.context import IngestContext
from ltv_tasks.pipeline.reconciliation.outcome_matcher import OutcomeMatcher
from ltv_tasks.pipeline.reconciliation.partition_states import OUTCOME_TABLES, Failures, PartitionResolution
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.days import columns, outcomes, predictors, traffic
from ltv_tasks.validation.days.baseline import DAYS_PER_WEEK, BaselineComparison, BaselineHistory, DayMeasurements
from ltv_tasks.validation.days.batch import check_has_rows
from ltv_tasks.validation.days.hash_sets import is_in_sorted
from ltv_tasks.validation.days.profile import IdKey, ProfileStore
from ltv_tasks.validation.days.user_shares import MIN_USERS, check_top_user, log_heavy_users

SAMPLED_ID_COUNT = 2000
ENTITY_ID_COLUMNS: tuple[IdKey, ...] = ("user_id", "item_id")


class _CheckPlan(NamedTuple):
    """The checks of one day, and the `inputs` under which their result is cached."""

    inputs: object
    create_checks: CheckFactory


def get_history_suite(table: str) -> str:
    """Return the name of the suite that validates a day of `table` against its baseline."""
    return f"{table}_history"


@dataclass
class DayValidator:
    """Runs the checks that compare a day with other days.

    Attributes:
        days: By table, every day of the span in date order. Their measurements are filled in during validation.
        resolutions: By table, the days that are resolved so far.
    """

    context: IngestContext
    profiles: ProfileStore
    days: dict[str, dict[date, DayMeasurements]]
    resolutions: dict[str, dict[date, PartitionResolution]] = field(default_factory=lambda: defaultdict(dict))
    _accepted_users: dict[str, int] = field(default_factory=dict)

    def resolve_days(self, table: str, batch_failures: dict[date, Failures]) -> dict[date, PartitionResolution]:
        """Return the state of each day of `table`, whose other checks gave `batch_failures`.

        Resolve impressions first, because conversions and clicks are matched to their complete days.
        """
        if table in OUTCOME_TABLES:
            self._matcher.match_outcomes(table, self._get_complete_batches("impressions"))
        history = BaselineHistory(self.context.workspace.settings.checks.baseline_days)
        may_be_partial = True  # a log may start in the middle of a day
        for day in track_progress(list(self.days[table].values()), f"Checking {table}"):
            comparison = BaselineComparison(day, history.select_baseline(day.date))
            failures = batch_failures[day.date] + self._compare_with_baseline(comparison)
            resolution = self.context.resolver.resolve_partition(day.batch, failures)
            self.resolutions[table][day.date] = resolution
            day.is_accepted = resolution.partition.decision == "accept"
            if day.is_accepted and "one_user_dominates" in dict(failures):
                self._accepted_users[day.profile.top_user_id] = day.profile.max_user_impressions
            # A day without outcomes is an observation of zero outcomes.
            is_observed = day.batch.row_count or (table in OUTCOME_TABLES and not day.batch.landed_row_count)
            is_representative = resolution.partition.decision != "quiet" and not may_be_partial
            if resolution.partition.is_complete and is_observed and is_representative:
                if day.is_accepted or any(earlier.is_exceptional for earlier in comparison.baseline):
                    day.is_exceptional = self._is_exceptional(BaselineComparison(day, history.select_ordinary_days()))
                history.add_day(day)
            may_be_partial = not history.days and not day.batch.row_count
        log_heavy_users(day.profile for day in self.days[table].values() if self._has_complete_rows(table, day.date))
        return self.resolutions[table]

    @property
    def _matcher(self) -> OutcomeMatcher:
        return OutcomeMatcher(self.context, self.profiles, self.days)

    def _compare_with_baseline(self, comparison: BaselineComparison) -> Failures:
        day = comparison.day
        table = day.batch.table
        if self.context.loader.is_provisional(table, day.date):
            return []
        if table not in OUTCOME_TABLES and day.batch.row_count:
            self._measure_traffic(day)
        if (plan := self._plan_checks(comparison)) is None:
            return []
        return self.context.validator.run_checks(
            get_history_suite(table), str(day.date), plan.inputs, plan.create_checks
        )

    def _is_exceptional(self, comparison: BaselineComparison) -> bool:
        """Return whether the day of `comparison`, whose baseline has only ordinary days, fails a check against it."""
        if not comparison.baseline or (plan := self._plan_checks(comparison)) is None:
            return False
        return self.context.cache.get_or_compute(
            f"exceptional/{comparison.day.batch.table}/{comparison.day.date}",
            [plan.inputs, self.context.validator.rules_fingerprint],
            lambda: any(check.is_out_of_range for check in plan.create_checks()),
        )

    def _measure_traffic(self, day: DayMeasurements) -> None:
        table = day.batch.table
        if week_batches := [batch for batch in self._list_previous_week(day) if batch]:
            day.known_id_shares = self.context.cache.get_or_compute(
                f"familiar/{table}/{day.date}",
                [day.batch.fingerprint, [batch.fingerprint for batch in week_batches]],
                partial(self._compute_known_id_shares, day.batch, week_batches),
            )
        if table == "impressions":
            day.accepted_user_impressions = self._accepted_users.get(day.profile.top_user_id, 0)
            self._matcher.measure_signals(day)

    def _plan_checks(self, comparison: BaselineComparison) -> _CheckPlan | None:
        day = comparison.day
        if day.batch.table in OUTCOME_TABLES:
            return self._plan_outcome_checks(comparison)
        if not day.batch.row_count or not (comparison.baseline or day.profile.user_count >= MIN_USERS):
            return None
        week = self._list_previous_week(day)
        week_coverage = sum(map(bool, week)) / max(len(week), 1)
        return _CheckPlan([comparison.cache_inputs, week_coverage], partial(_check_traffic, comparison, week_coverage))

    def _plan_outcome_checks(self, comparison: BaselineComparison) -> _CheckPlan | None:
        day = comparison.day
        if not day.batch.landed_row_count:
            empty_days, surrounding_days = self._find_outcome_gap(day)
            inputs = [comparison.cache_inputs, [other.fingerprint for other in empty_days + surrounding_days]]
            return _CheckPlan(inputs, partial(outcomes.check_outcome_feed, comparison, empty_days, surrounding_days))
        if not day.batch.row_count:
            return None
        is_unmatched = any(day.impression_counts) and not any(day.matched_counts)
        if is_unmatched and self._matcher.has_only_unmatched_ids(day.batch.table):
            return _CheckPlan(day.fingerprint, partial(outcomes.check_any_match, comparison, 0))
        return (
            _CheckPlan(comparison.cache_inputs, partial(_check_outcomes, comparison)) if comparison.baseline else None
        )

    def _list_previous_week(self, day: DayMeasurements) -> list[Batch | None]:
        """Return the batch of each day of the span in the week before `day`, or None where it has no complete rows."""
        table = day.batch.table
        first_day = next(iter(self.days[table]))
        week = [day.date - timedelta(age) for age in range(1, DAYS_PER_WEEK + 1)]
        return [
            self.days[table][earlier].batch if self._has_complete_rows(table, earlier) else None
            for earlier in week
            if earlier >= first_day
        ]

    def _get_complete_batches(self, table: str) -> dict[date, Batch]:
        days = self.days.get(table, {}).values()
        return {day.date: day.batch for day in days if self._has_complete_rows(table, day.date)}

    def _has_complete_rows(self, table: str, day: date) -> bool:
        resolution = self.resolutions[table].get(day)
        return bool(resolution and resolution.partition.is_complete and self.days[table][day].batch.row_count)

    def _compute_known_id_shares(self, batch: Batch, earlier_batches: list[Batch]) -> dict[str, list[float]]:
        """Return, by id column, the share of sampled ids that occur in `earlier_batches`, and the sample size."""
        shares: dict[str, list[float]] = {}
        for column in ENTITY_ID_COLUMNS:
            sample = self.profiles.get_id_hashes(batch, column)[:SAMPLED_ID_COUNT]
            matches = [is_in_sorted(sample, self.profiles.get_id_hashes(other, column)) for other in earlier_batches]
            if len(sample):
                shares[column] = [float(np.any(matches, axis=0).mean()), len(sample)]
        return shares

    def _find_outcome_gap(self, day: DayMeasurements) -> tuple[list[DayMeasurements], list[DayMeasurements]]:
        """Return the consecutive days without outcomes that include `day`, and the days before and after them.

        Days that have not ended, and other days with a decision, are skipped.
        """
        table = day.batch.table
        decisions = self.context.resolver.decisions
        days = [
            other
            for other in self.days[table].values()
            if other.date < self.context.loader.today and (other is day or (table, other.date) not in decisions)
        ]
        runs = (list(run) for _, run in groupby(days, key=lambda other: not other.batch.landed_row_count))
        empty_days = next(run for run in runs if run[0].date <= day.date <= run[-1].date)
        max_day_count = 2 * self.context.workspace.settings.checks.baseline_days
        days_before = [other for other in days if other.date < empty_days[0].date][-max_day_count:]
        days_after = [other for other in days if other.date > empty_days[-1].date][: max_day_count - len(days_before)]
        return empty_days, days_before + days_after


def _check_traffic(comparison: BaselineComparison, week_coverage: float) -> Iterator[Check]:
    """Check a day of impressions or counts. `week_coverage` is the share of the previous week that is complete."""
    batch = comparison.day.batch
    yield check_has_rows(batch)
    yield from check_top_user(comparison)
    if not comparison.baseline:
        return
    yield from traffic.check_volume(comparison)
    yield from traffic.check_hours(comparison)
    yield from traffic.check_ids(comparison, week_coverage)
    yield from outcomes.check_rates(comparison)
    if batch.table == "impressions":
        yield from traffic.check_duplicates(comparison)
        yield from columns.check_columns(comparison)
        yield from predictors.check_leaks(comparison)
    if "converted" in batch.value_counts:
        yield from predictors.check_labels(comparison)


def _check_outcomes(comparison: BaselineComparison) -> Iterator[Check]:
    yield check_has_rows(comparison.day.batch)
    yield from outcomes.check_outcome_count(comparison)
    yield from predictors.check_labels(comparison)
    if comparison.day.impression_counts[0]:
        yield from traffic.check_hours(comparison)
    if baseline := [day for day in comparison.baseline if day.batch.row_count]:
        yield from columns.check_columns(BaselineComparison(comparison.day, baseline))
