"""What each entity, a user or an item, did on each day of a log."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

EVENT_NAMES = ("conversions", "clicks")
TOTAL_NAMES = ("impressions", *EVENT_NAMES, "order value")


@dataclass(frozen=True)
class DailyActivity:
    """The daily totals of some entities.

    Attributes:
        totals: An array [entity, day] for "impressions", and for each other of `TOTAL_NAMES` that is logged.
        is_user: Whether the entities choose the days of their impressions. An item's days are the ranker's choice.
    """

    totals: dict[str, np.ndarray]
    is_user: bool

    @classmethod
    def from_rows(cls, entity_indices: np.ndarray, rows: pa.Table, is_user: bool) -> Self:
        """Sum `rows`, which have a date column `day` and some of `TOTAL_NAMES`, by day and by `entity_indices`.

        A row may be one impression or a sum of several. Days without any row, such as lost days, are skipped.
        """
        days, day_indices = np.unique(rows["day"].to_numpy(), return_inverse=True)
        shape = (int(entity_indices.max(initial=-1)) + 1, len(days))
        cells = entity_indices.astype(np.int64) * len(days) + day_indices
        values = {name: rows[name].cast(pa.float64()).fill_null(0) for name in TOTAL_NAMES if name in rows.column_names}
        totals = {
            name: np.bincount(cells, column, shape[0] * shape[1]).reshape(shape) for name, column in values.items()
        }
        return cls(totals, is_user)

    @cached_property
    def is_active(self) -> np.ndarray:
        """[entity, day]: whether the entity had an impression."""
        return self.totals["impressions"] > 0

    @property
    def events(self) -> dict[str, np.ndarray]:
        """The `totals` of the events that an impression has at most once."""
        return {name: self.totals[name] for name in EVENT_NAMES if name in self.totals}

    def select(self, entities: np.ndarray | slice = slice(None), days: slice = slice(None)) -> Self:
        """Return the activity of `entities` on `days`."""
        return replace(self, totals={name: totals[entities, days] for name, totals in self.totals.items()})
