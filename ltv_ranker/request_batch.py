"""A table of candidates, validated and grouped by auction."""

import re
import sys
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ltv_ranker.column_names import find_column, map_columns
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.features.lookup import combine_chunks, is_constant
from ltv_ranker.request_times import parse_request_times
from ltv_ranker.request_values import normalize_id, normalize_ids
from ltv_ranker.schemas import IMPRESSIONS, REQUESTS
from ltv_ranker.settings.tables import TableSettings

MAX_FLOAT = sys.float_info.max
# The lowest and the highest valid value of each numeric column, and that range as an error message states it.
VALID_RANGES = {
    "bid": (0.0, MAX_FLOAT, "a finite number of at least 0"),
    "ecvr": (0.0, 1.0, "a finite number from 0 to 1"),
    "ectr": (0.0, 1.0, "a finite number from 0 to 1"),
    "base_score": (-MAX_FLOAT, MAX_FLOAT, "a finite number"),
    "reserve": (0.0, MAX_FLOAT, "a finite number of at least 0"),
}


@dataclass(frozen=True)
class RequestBatch:
    """One row per candidate, with the rows of each auction adjacent.

    Attributes:
        columns: The columns, under the pipeline's names.
        auction_index: The auction of each row, from 0.
        source_rows: The index of each row in the caller's table, or None if the order is unchanged.
    """

    columns: dict[str, pa.Array]
    auction_index: np.ndarray
    source_rows: np.ndarray | None

    def __len__(self) -> int:
        return len(self.auction_index)

    def read_numbers(self, name: str, is_nullable: bool = False) -> np.ndarray | None:
        """Return the column `name` as float64 with NaN for null, or None if it is absent or all null.

        Raises:
            InvalidInputError: If a value is outside `VALID_RANGES`, or is null although `is_nullable` is false.
        """
        column = self.columns.get(name)
        if column is None or column.null_count == len(column):
            return None
        values = _cast_column(name, column, pa.float64()).to_numpy(False)
        low, high, expected = VALID_RANGES[name]
        is_valid = (values >= low) & (values <= high)
        if is_nullable and column.null_count:
            is_valid |= column.is_null().to_numpy(False)
        if np.count_nonzero(is_valid) < len(is_valid):
            row = int(is_valid.argmin())
            raise self.create_row_error(row, f"its {name} must be {expected}, and is {column[row]}")
        return values

    def normalize_rates(self, name: str) -> np.ndarray | None:
        """Return the rate column `name` as `read_numbers` does, and leave it in `columns` only as float64.

        An all-null column is removed from `columns`, so that the model treats it as absent.
        """
        rates = self.read_numbers(name, is_nullable=True)
        if rates is None:
            self.columns.pop(name, None)
        elif not isinstance(self.columns[name], pa.DoubleArray):
            self.columns[name] = pa.array(rates, from_pandas=True)
        return rates

    @property
    def is_eligible(self) -> np.ndarray | bool:
        """The column `eligible`, or True if it is absent. A null raises InvalidInputError."""
        if "eligible" not in self.columns:
            return True
        column = _cast_column("eligible", self.columns["eligible"], pa.bool_())
        if column.null_count:
            row = int(column.is_null().to_numpy(False).argmax())
            raise self.create_row_error(row, "`eligible` must be true or false")
        return column.to_numpy(False)

    @cached_property
    def timestamps(self) -> np.ndarray:
        """The UTC time of each row, by default now. It selects the versions of the row's item and user."""
        now = np.datetime64("now", "us")
        if "timestamp" not in self.columns:
            return np.full(len(self), now)
        timestamps = _cast_column("timestamp", self.columns["timestamp"], pa.timestamp("us")).to_numpy(False)
        return np.where(np.isnat(timestamps), now, timestamps)

    def create_row_error(self, row: int, reason: str) -> InvalidInputError:
        """Return an error that names the item and the request of `row`, and the `reason` why it cannot be ranked."""
        request_id = self.columns["request_id"][row].as_py()
        item_id = self.columns["item_id"][row].as_py()
        return InvalidInputError(f"Item {item_id!r} of request {request_id!r} cannot be ranked: {reason}.")


class RequestReader:
    """Reads tables of candidates with the column names that `settings`, those of the impressions, define.

    A date without a time of day is the start of that day in `timezone`.

    Attributes:
        map_columns: `column_names.map_columns` for a tuple of a request's column names, cached.
    """

    def __init__(self, settings: TableSettings, timezone: str = "UTC") -> None:
        self.map_columns = lru_cache(64)(lambda names: _map_request_columns(settings, list(names)))
        self._settings = settings
        self._timezone = timezone
        self._has_nested_names = any(
            "." in name for name in (*settings.columns.values(), *settings.features, *settings.categories)
        )
        self._anonymous_ids = frozenset(settings.anonymous_ids)

    def normalize_user_id(self, value: str | float | None) -> str | None:
        """Return `normalize_id(value)`, or None if `value` is None, empty or one of the settings' `anonymous_ids`."""
        user_id = normalize_id(value) if value is not None else None
        return user_id if user_id and user_id not in self._anonymous_ids else None

    def read(self, table: pa.Table) -> RequestBatch:
        """Rename the columns of `table`, validate its ids and group its rows by request_id.

        Raises:
            InvalidInputError: If a required column or an id is missing, or one request has several users.
        """
        columns = self._read_columns(table)
        if is_constant(columns["request_id"]) and is_constant(columns["user_id"]):
            return RequestBatch(columns, np.zeros(len(table), np.int32), None)
        auction_index = columns["request_id"].dictionary_encode().indices.to_numpy()
        source_rows = None
        if (auction_index[1:] < auction_index[:-1]).any():
            source_rows = np.argsort(auction_index, kind="stable")
            auction_index = auction_index[source_rows]
            columns = {name: column.take(source_rows) for name, column in columns.items()}
        requests = RequestBatch(columns, auction_index, source_rows)
        user_index = pc.dictionary_encode(columns["user_id"], "encode").indices.to_numpy()
        has_other_user = (user_index[1:] != user_index[:-1]) & (auction_index[1:] == auction_index[:-1])
        if has_other_user.any():
            row = int(has_other_user.argmax()) + 1
            raise requests.create_row_error(row, "the candidates of one request must have the same user_id")
        return requests

    def _read_columns(self, table: pa.Table) -> dict[str, pa.Array]:
        while self._has_nested_names and any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        try:
            column_indices = self.map_columns(tuple(table.schema.names))
        except InvalidInputError as error:
            raise InvalidInputError(f"The table of requests cannot be ranked: {error}") from None
        source_columns = table.columns
        columns = {name: combine_chunks(source_columns[index]) for name, index in column_indices.items()}
        for name in ("request_id", "user_id", "item_id", "bidder_id"):
            if name not in columns:
                continue
            try:
                columns[name] = normalize_ids(columns[name], self._anonymous_ids if name == "user_id" else ())
            except (ValueError, pa.ArrowException) as error:
                raise InvalidInputError(f"The requests' {name} cannot be read as string: {error}") from None
            if columns[name].null_count and name in ("request_id", "item_id"):
                raise InvalidInputError(
                    f"Every candidate needs its {name}, and {columns[name].null_count:,} have none."
                )
        if "timestamp" in columns:
            columns["timestamp"] = parse_request_times(columns["timestamp"], table, self._settings, self._timezone)
        return columns


def _map_request_columns(settings: TableSettings, names: list[str]) -> dict[str, int]:
    """Return `map_columns` of `names`, unless they have the input of one of `settings.expressions` and not its result.

    A serving host has no SQL engine, and ranking without that column would silently change the auction.
    """
    for column, expression in settings.expressions.items():
        is_request_column = column in REQUESTS.columns or column not in IMPRESSIONS.columns
        if is_request_column and column != "timestamp" and find_column(names, column) is None:  # that defaults to now
            words = re.findall(r"\w+", re.sub(r"'[^']*'", "", expression))
            inputs = [word for word in words if word not in REQUESTS.columns and find_column(names, word) is not None]
            if inputs:
                raise InvalidInputError(
                    f"it has {inputs[0]} and no {column}, which ltv.toml computes from it. Send {column} itself: "
                    f"only `ltv rank` evaluates `{expression}`."
                )
    return map_columns(REQUESTS, settings, names)


def _cast_column(name: str, column: pa.Array, data_type: pa.DataType) -> pa.Array:
    if column.type == data_type:
        return column
    try:
        return column.cast(data_type, safe=not pa.types.is_timestamp(data_type))
    except pa.ArrowException as error:
        raise InvalidInputError(f"The requests' {name} cannot be read as {data_type}: {error}") from None
