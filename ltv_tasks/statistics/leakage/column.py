"""A column of any scalar type, in the forms that the tests read."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MAX_CATEGORY_COUNT = 20  # rarer categories are pooled
KNOT_COUNT = 9
THRESHOLD_QUANTILES = np.r_[0.01, 0.025, np.linspace(0.05, 0.95, 19), 0.975, 0.99]


@dataclass(frozen=True)
class ColumnValues:
    """One value for each entity.

    Attributes:
        numbers: The values, or for categories their ranks by frequency. A missing value is NaN.
        is_ordered: Whether they are numbers, flags or dates, and not categories.
    """

    numbers: np.ndarray
    is_ordered: bool

    @classmethod
    def from_column(cls, column: pa.Array) -> Self:
        """Read `column`, in which text that starts with an ISO date is that date."""
        if pa.types.is_temporal(column.type):
            column = column.cast(pa.string())
        if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
            numbers = column.cast(pa.float64(), safe=False).to_numpy(False)
            return cls(np.where(np.isfinite(numbers), numbers, np.nan), is_ordered=True)
        with suppress(pa.ArrowInvalid):
            return cls.from_column(pc.utf8_slice_codeunits(column, 0, 10).cast(pa.date32()).cast(pa.int32()))
        counts = pa.Table.from_struct_array(pc.value_counts(column.drop_null())).sort_by([("counts", "descending")])
        ranks = pc.index_in(column, counts["values"].combine_chunks()).cast(pa.float64()).to_numpy(False)
        return cls(np.minimum(ranks, MAX_CATEGORY_COUNT), is_ordered=False)

    @cached_property
    def distinct_values(self) -> np.ndarray:
        """The distinct `numbers` without NaN, in ascending order."""
        return np.unique(self.numbers[~np.isnan(self.numbers)])

    @cached_property
    def basis(self) -> np.ndarray:
        """[entity, function]: a basis of the piecewise linear functions of the value, with a constant for NaN."""
        knots = self.distinct_values
        if self.is_ordered and len(knots) > KNOT_COUNT:
            # The second value is a knot, because a total of zero often differs from the smallest positive one.
            knots = np.union1d(np.nanquantile(self.numbers, np.linspace(0, 1, KNOT_COUNT), method="nearest"), knots[1])
        is_missing = np.isnan(self.numbers)
        functions = [np.where(is_missing, 0, np.interp(self.numbers, knots, row)) for row in np.eye(len(knots))]
        return np.column_stack([*functions, is_missing])

    @cached_property
    def groups(self) -> np.ndarray:
        """[group, entity]: 1 for the members of each category or side of a threshold, and of each complement."""
        if self.is_ordered and len(self.distinct_values):
            thresholds = np.unique(np.nanquantile(self.numbers, THRESHOLD_QUANTILES, method="nearest"))
            groups = self.numbers <= thresholds[:, None]
        else:
            groups = self.numbers == self.distinct_values[:, None]
        groups = np.vstack([groups, np.isnan(self.numbers)])
        return np.vstack([groups, ~groups]).astype(np.float32)
