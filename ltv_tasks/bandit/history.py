"""Impressions and successes by item and period. Counts are stored by period so that a repeated report counts once."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import batched

import numpy as np

MICROSECONDS_PER_DAY = 86_400_000_000
PERIODS_PER_BATCH = 256  # bounds the memory that summing takes


@dataclass(frozen=True)
class PeriodCounts:
    """The counts of one period, for the items in the sorted, distinct `rows`."""

    rows: np.ndarray
    impressions: np.ndarray
    successes: np.ndarray


class CountHistory:
    """The counts of `item_count` items. The latest report of an item's counts in a period replaces any earlier one.

    Attributes:
        periods: The counts by period. A period is a time in microseconds since the Unix epoch.
    """

    def __init__(self, item_count: int) -> None:
        self.item_count = item_count
        self.periods: dict[int, PeriodCounts] = {}

    def record_counts(self, period: int, rows: np.ndarray, impressions: np.ndarray, successes: np.ndarray) -> bool:
        """Store `impressions` and `successes` in `period`, summed over equal `rows`. Return whether any changed."""
        rows, inverse = np.unique(rows, return_inverse=True)
        columns = [rows, np.bincount(inverse, impressions), np.bincount(inverse, successes)]
        if stored := self.periods.get(period):
            stored_columns = (stored.rows, stored.impressions, stored.successes)
            # `np.unique` returns the first occurrence of each row, so the new counts take precedence.
            latest_indices = np.unique(np.concatenate([rows, stored.rows]), return_index=True)[1]
            columns = [np.concatenate(pair)[latest_indices] for pair in zip(columns, stored_columns, strict=True)]
            if all(map(np.array_equal, columns, stored_columns, strict=True)):
                return False
        self.periods[period] = PeriodCounts(*columns)
        return True

    def compute_totals(self, periods: Iterable[int] | None = None) -> np.ndarray:
        """Return the impressions and successes as [2, item], summed over `periods`, by default over all."""
        totals = np.zeros((2, self.item_count))
        for batch in batched(sorted(self.periods if periods is None else periods), PERIODS_PER_BATCH, strict=False):
            batch_counts = [self.periods[period] for period in batch]
            rows = np.concatenate([counts.rows for counts in batch_counts])
            impressions = np.concatenate([counts.impressions for counts in batch_counts])
            successes = np.concatenate([counts.successes for counts in batch_counts])
            totals[0] += np.bincount(rows, impressions, self.item_count)
            totals[1] += np.bincount(rows, successes, self.item_count)
        return totals

    def select_before(self, end_period: int) -> CountHistory:
        """Return a history of the periods before `end_period`."""
        history = CountHistory(self.item_count)
        history.periods = {period: counts for period, counts in self.periods.items() if period < end_period}
        return history

    def drop_older_than(self, days: int) -> None:
        """Drop the periods `days` or more before the latest. The clock is not used, so old logs work like new ones."""
        cutoff = max(self.periods, default=0) - days * MICROSECONDS_PER_DAY
        self.periods = {period: counts for period, counts in self.periods.items() if period > cutoff}

    def remap_rows(self, new_rows: np.ndarray, item_count: int) -> None:
        """Adapt to a catalog that grew to `item_count` items, in which the item of row i has the row `new_rows[i]`."""
        self.item_count = item_count
        self.periods = {
            period: PeriodCounts(new_rows[counts.rows], counts.impressions, counts.successes)
            for period, counts in self.periods.items()
        }
