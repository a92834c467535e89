"""Validating and converting the arguments that callers pass to the bandit, before any of them is stored."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from ltv_ranker.errors import InvalidInputError


def convert_item_ids(item_ids: Sequence[str]) -> pa.Array | pa.ChunkedArray:
    """Return `item_ids` as Arrow strings. A single string, or values that cannot be cast, raise InvalidInputError."""
    if isinstance(item_ids, str):
        raise InvalidInputError(f"`item_ids` must be a list of ids, but is the single id {item_ids!r}.")
    try:
        return _convert_to_arrow(item_ids).cast(pa.string())
    except (pa.ArrowException, TypeError) as error:
        raise InvalidInputError(f"`item_ids` must be strings: {error}") from error


def validate_counts(row_count: int, impressions: ArrayLike, clicks: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return `impressions` and `clicks` as float arrays.

    Raises:
        InvalidInputError: Either is not `row_count` finite numbers, or a row violates 0 <= clicks <= impressions.
    """
    try:
        impression_counts = np.asarray(impressions, float)
        click_counts = np.asarray(clicks, float)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"`impressions` and `clicks` must be numbers: {error}") from error
    if not impression_counts.shape == click_counts.shape == (row_count,):
        raise InvalidInputError(
            f"There are {row_count} item ids, but `impressions` has {impression_counts.size} values "
            f"and `clicks` has {click_counts.size}."
        )
    is_valid = np.isfinite(impression_counts) & (click_counts >= 0) & (click_counts <= impression_counts)
    if not is_valid.all():
        row = np.flatnonzero(~is_valid)[0]
        raise InvalidInputError(
            f"Row {row + 1} has {click_counts[row]:g} clicks in {impression_counts[row]:g} impressions. "
            "Counts must be finite, with 0 <= clicks <= impressions."
        )
    return impression_counts, click_counts


def group_rows_by_period(times: date | ArrayLike, row_count: int) -> list[tuple[int, np.ndarray | slice]]:
    """Return each distinct time, ascending and in microseconds since the Unix epoch, with the rows that have it.

    Raises:
        InvalidInputError: `times`, the `at` of `Bandit.update`, is neither one datetime nor `row_count` of them.
    """
    try:
        column = _convert_to_arrow([times] if isinstance(times, date | np.datetime64) else times)
    except (pa.ArrowException, TypeError) as error:
        raise InvalidInputError(f"`at` must be a datetime, or one for each row: {error}") from error
    if not row_count:
        return []
    is_temporal = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
    if not is_temporal or column.null_count or len(column) not in (1, row_count):
        raise InvalidInputError("`at` must be a datetime, or one for each row.")
    periods = column.to_numpy(zero_copy_only=False).astype("datetime64[us]", copy=False).view(np.int64)
    if len(periods) == 1:
        return [(int(periods[0]), slice(None))]
    order = np.argsort(periods, kind="stable")
    boundaries = np.flatnonzero(np.diff(periods[order])) + 1
    return [(int(periods[rows[0]]), rows) for rows in np.split(order, boundaries)]


def _convert_to_arrow(values: object) -> pa.Array | pa.ChunkedArray:
    return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
