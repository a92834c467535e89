"""The measurements of a day, and its comparison with a baseline of earlier complete days."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from itertools import takewhile
from statistics import median
from typing import Any

from ltv_ranker.files import compute_fingerprint
from ltv_tasks.ingest.batches import Batch
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.settings import Settings
from ltv_tasks.validation.days.profile import BatchProfile, ProfileStore
from ltv_tasks.validation.days.signals import OutcomeSignals

DAYS_PER_WEEK = 7
MAX_REPORTED_COLUMNS = 5


@dataclass(eq=False)
class DayMeasurements:
    """All that the checks know about one day of one event table.

    Attributes:
        known_id_shares: By id column, the share of the sampled ids that occurred in the week before, and the number
            of sampled ids.
        signals: How well each column predicts the outcome.
        matched_counts: The day's conversions or clicks, by the age in days of their impression.
        impression_counts: The number of impressions of each of those ages.
        accepted_user_impressions: The impressions of the day's most active user on an accepted day that it dominated.
        is_accepted: Whether a person accepted the day.
        is_exceptional: Whether the day is complete although it differs from the ordinary days before it.
    """

    date: date
    batch: Batch
    profiles: ProfileStore
    known_id_shares: dict[str, list[float]] = field(default_factory=dict)
    signals: OutcomeSignals = field(default_factory=OutcomeSignals)
    matched_counts: list[int] = field(default_factory=list)
    impression_counts: list[int] = field(default_factory=list)
    accepted_user_impressions: int = 0
    is_accepted: bool = False
    is_exceptional: bool = False

    @property
    def profile(self) -> BatchProfile:
        """The profile of the day's batch, which must have rows."""
        return self.profiles.get_profile(self.batch)

    @cached_property
    def fingerprint(self) -> str:
        """The fingerprint of the measurements. It is cached, so read it only after they are all set."""
        return compute_fingerprint(
            self.date,
            self.batch.fingerprint,
            self.known_id_shares,
            self.signals.model_dump(),
            self.matched_counts,
            self.impression_counts,
            self.accepted_user_impressions,
        )


@dataclass
class BaselineHistory:
    """The complete `days` of a table so far, from which each baseline takes at most `max_day_count`.

    An exceptional day, such as an accepted sale, must not hide the next incident. It is in the baseline of the days
    that continue it, and of the same weekday. A week of such days is the new ordinary level.
    """

    max_day_count: int
    days: list[DayMeasurements] = field(default_factory=list)

    def add_day(self, day: DayMeasurements) -> None:
        """Append the complete `day`."""
        self.days.append(day)
        if len(exceptional_run := self._list_exceptional_run()) >= DAYS_PER_WEEK:
            for exceptional_day in exceptional_run:
                exceptional_day.is_exceptional = False

    def select_ordinary_days(self) -> list[DayMeasurements]:
        """Return the baseline that has no exceptional day."""
        return self._select_recent([day for day in self.days if not day.is_exceptional])

    def select_baseline(self, next_date: date) -> list[DayMeasurements]:
        """Return the baseline of the day `next_date`."""
        run = self._list_exceptional_run()
        return self._select_recent(
            [
                day
                for day in self.days
                if not day.is_exceptional or day in run or day.date.weekday() == next_date.weekday()
            ]
        )

    def _list_exceptional_run(self) -> list[DayMeasurements]:
        return list(takewhile(lambda day: day.is_exceptional, reversed(self.days)))

    def _select_recent(self, days: list[DayMeasurements]) -> list[DayMeasurements]:
        """Omit unaccepted days under 5% of the median size, since stray rows can precede the real start of a log."""
        days = days[-self.max_day_count :]
        median_row_count = median(day.batch.row_count for day in days) if days else 0
        return [day for day in days if day.is_accepted or day.batch.row_count >= median_row_count // 20]


@dataclass(frozen=True)
class BaselineComparison:
    """The `day` to validate, and the earlier days of its `baseline`, oldest first."""

    day: DayMeasurements
    baseline: list[DayMeasurements]

    @property
    def settings(self) -> Settings:
        """The settings of the day's workspace."""
        return self.day.profiles.batches.workspace.settings

    @property
    def is_baseline_short(self) -> bool:
        """Whether the baseline has fewer days than a week, and so may not show the weekly seasonality."""
        return len(self.baseline) < DAYS_PER_WEEK

    @property
    def cache_inputs(self) -> list[object]:
        """The values that the comparison depends on, for use in a cache key."""
        return [self.day.fingerprint, [(day.fingerprint, day.is_accepted, day.is_exceptional) for day in self.baseline]]

    def create_check(self, sample_clauses: str = "", **fields: Any) -> Check:
        """Return `Check(**fields)`, with sample rows if it is out of range.

        Args:
            sample_clauses: The SQL clauses that select and order the sample; by default the latest rows come first.
                An empty day takes its sample from the last day of the baseline.
            fields: The fields of the check.
        """
        check = Check(**fields)
        sampled_day = self.day if self.day.batch.row_count or not self.baseline else self.baseline[-1]
        if check.is_out_of_range and sampled_day.batch.row_count:
            batches = sampled_day.profiles.batches
            check.sample = batches.sample_rows(sampled_day.batch, sample_clauses or "order by timestamp desc")
        return check


def select_reported_checks(checks: Iterable[Check]) -> list[Check]:
    """Of `checks`, which test one rule on many columns, return the first few that fail, or else the first one."""
    checks = list(checks)
    failed_checks = [check for check in checks if check.is_out_of_range]
    return failed_checks[:MAX_REPORTED_COLUMNS] or checks[:1]
