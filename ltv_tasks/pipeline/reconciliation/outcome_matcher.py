"""Matching the days of conversions and clicks to the days of impressions, for the checks on both."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np

from ltv_tasks.ingest.batches import Batch
from ltv_tasks.pipeline.reconciliation.context import IngestContext
from ltv_tasks.validation.days.baseline import DayMeasurements
from ltv_tasks.validation.days.hash_sets import is_in_sorted
from ltv_tasks.validation.days.profile import LINK_KEYS, ProfileStore
from ltv_tasks.validation.days.signals import MIN_CONVERSIONS, OutcomeSignals, measure_signals


@dataclass(frozen=True)
class OutcomeMatcher:
    """Fills in the measurements that need an outcome table and the impressions, among the `days` of each table."""

    context: IngestContext
    profiles: ProfileStore
    days: dict[str, dict[date, DayMeasurements]]

    def match_outcomes(self, table: str, complete_impressions: dict[date, Batch]) -> None:
        """Count, for each day of `table`, the matches and the `complete_impressions` of each day in its window."""
        ages = range(self.context.workspace.settings.attribution_days + 1)
        for day in self.days[table].values():
            window = [complete_impressions.get(day.date - timedelta(age)) for age in ages]
            day.matched_counts = self._count_matches(f"matches/{table}/{day.date}", day.batch, window)
            day.impression_counts = [impressions.row_count if impressions else 0 for impressions in window]

    def has_only_unmatched_ids(self, table: str) -> bool:
        """Return whether `table` has enough ids to expect a match, and none after `match_outcomes`."""
        days = [day for day in self.days[table].values() if any(day.impression_counts)]
        # An order that is credited to the preceding step need not be of an item that is ever shown.
        is_crediting = self.context.workspace.settings.credit_unattributed_orders
        id_columns = ["impression_id"] if is_crediting else ["impression_id", "user_id"]
        id_count = sum(max(day.batch.value_counts.get(column, 0) for column in id_columns) for day in days)
        return id_count >= MIN_CONVERSIONS and not any(any(day.matched_counts) for day in days)

    def measure_signals(self, day: DayMeasurements) -> None:
        """Set the signals of a `day` of impressions, and of the day of conversions that labels it, if there is one."""
        label_day = self._find_label_day(day)
        if not label_day and "converted" not in day.batch.value_counts:
            return
        label_batch = label_day.batch if label_day else None

        def compute_signals() -> dict[str, Any]:
            return measure_signals(self.context.loader.batches, day.batch, label_batch).model_dump()

        inputs = [day.batch.fingerprint, label_batch.fingerprint if label_batch else None]
        signals = self.context.cache.get_or_compute(f"signals/{day.date}", inputs, compute_signals)
        day.signals = OutcomeSignals(**signals)
        if label_day:
            label_day.signals = day.signals

    def _find_label_day(self, impressions: DayMeasurements) -> DayMeasurements | None:
        """Return the first day in the attribution window on which at least MIN_CONVERSIONS of `impressions` convert."""
        for age in range(self.context.workspace.settings.attribution_days + 1):
            if conversions := self.days.get("conversions", {}).get(impressions.date + timedelta(age)):
                entry_name = f"labels/{conversions.date}/{impressions.date}"
                if self._count_matches(entry_name, conversions.batch, [impressions.batch])[0] >= MIN_CONVERSIONS:
                    return conversions
        return None

    def _count_matches(self, entry_name: str, outcomes: Batch, window: list[Batch | None]) -> list[int]:
        """Return how many distinct `outcomes` match each day of `window`. Each counts for the first that it matches."""

        def count_links() -> list[int]:
            counts = np.zeros(len(window), int)
            for link_key in LINK_KEYS:
                unmatched = self.profiles.get_id_hashes(outcomes, link_key)
                for age, impressions in enumerate(window):
                    if impressions and len(unmatched):
                        is_matched = is_in_sorted(unmatched, self.profiles.get_id_hashes(impressions, link_key))
                        counts[age] += is_matched.sum()
                        unmatched = unmatched[~is_matched]
            return counts.tolist()

        if not outcomes.row_count:
            return [0] * len(window)
        inputs = [outcomes.fingerprint, [impressions and impressions.fingerprint for impressions in window]]
        return self.context.cache.get_or_compute(entry_name, inputs, count_links)
