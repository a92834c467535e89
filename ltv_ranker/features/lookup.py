"""As-of lookups: the row of a user or an item that was valid at a given time."""

from itertools import repeat

import numpy as np
import pyarrow as pa

EARLIEST_TIME = np.datetime64("1900-01-01", "us")  # replaces a null valid_from
VALIDITY_COLUMNS = ("valid_from", "valid_to")  # they select a row, and are never features
MAX_IDS_WITHOUT_DEDUPLICATION = 256  # up to this count, finding the distinct ids costs more than it saves


def look_up_indices(index: dict[str, int], ids: pa.Array, default: int = -1) -> np.ndarray:
    """Return the value in `index` of each of `ids`, or `default` for an id that it lacks."""
    ids = ids if isinstance(ids, pa.StringArray) else ids.cast(pa.string())
    encoded_ids = ids.dictionary_encode("encode") if len(ids) > MAX_IDS_WITHOUT_DEDUPLICATION else None
    keys = (ids if encoded_ids is None else encoded_ids.dictionary).to_pylist()
    indices = np.fromiter(map(index.get, keys, repeat(default)), np.int64, len(keys))
    return indices if encoded_ids is None else indices[encoded_ids.indices.to_numpy()]


def get_column_arrays(table: pa.Table) -> dict[str, pa.Array]:
    """Return each column of `table` as one contiguous array, by name."""
    return dict(zip(table.schema.names, map(combine_chunks, table.columns), strict=True))


def combine_chunks(column: pa.ChunkedArray) -> pa.Array:
    """Return `column` as one array, without a copy if it has one chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def is_constant(column: pa.Array) -> bool:
    """Return whether all values of `column` are equal."""
    return column.slice(1).equals(column.slice(0, max(len(column) - 1, 0)))


def read_validity_ends(table: pa.Table) -> np.ndarray | None:
    """Return the `valid_to` of each row of `table`, with NaT for a row without one, or None if no row has one."""
    # In an artifact of release 0.1, a column of this name is a feature of another type.
    if "valid_to" not in table.column_names or not pa.types.is_temporal(table["valid_to"].type):
        return None
    ends = table["valid_to"]
    return ends.to_numpy().astype(EARLIEST_TIME.dtype) if ends.null_count < len(ends) else None


class AsOfIndex:
    """An index of `table`, which must be sorted by `id_column` and then by `valid_from`, if it has that column.

    A row is valid from its `valid_from` until, but not including, the next row's `valid_from` or its own `valid_to`.
    """

    def __init__(self, table: pa.Table, id_column: str) -> None:
        encoded_ids = table[id_column].combine_chunks().dictionary_encode()
        self._codes_by_id = {name: code for code, name in enumerate(encoded_ids.dictionary.to_pylist())}
        self._row_codes = encoded_ids.indices.to_numpy().astype(np.int64)
        self._validity_ends = read_validity_ends(table)
        self._start_microseconds = None
        if "valid_from" in table.column_names and len(table):
            valid_from = table["valid_from"].fill_null(pa.scalar(EARLIEST_TIME)).to_numpy()
            self._start_microseconds = np.unique(_convert_to_microseconds(valid_from))
            self._row_keys = self._compute_keys(self._row_codes, valid_from)

    def find_rows(self, ids: pa.Array, timestamps: np.ndarray) -> np.ndarray:
        """Return the row that is valid for each of `ids` at its time in `timestamps`, or -1 if there is none."""
        rows = self._find_latest_rows(look_up_indices(self._codes_by_id, ids), timestamps)
        if self._validity_ends is None:
            return rows
        return np.where(self._validity_ends[rows] <= timestamps, -1, rows)

    def _find_latest_rows(self, codes: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
        if self._start_microseconds is None:
            return codes
        rows = self._row_keys.searchsorted(self._compute_keys(codes, timestamps), "right") - 1
        return np.where(self._row_codes[rows] == codes, rows, -1)

    def _compute_keys(self, codes: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
        """Return integers that sort like the pairs (code, timestamp), so that one binary search finds a row."""
        assert self._start_microseconds is not None
        time_ranks = self._start_microseconds.searchsorted(_convert_to_microseconds(timestamps), "right")
        return codes * (len(self._start_microseconds) + 1) + time_ranks


def _convert_to_microseconds(timestamps: np.ndarray) -> np.ndarray:
    """Return `timestamps` as integers, which NumPy compares faster."""
    return timestamps.astype(EARLIEST_TIME.dtype, copy=False).view(np.int64)


def sort_by_version(table: pa.Table, id_column: str) -> pa.Table:
    """Sort `table` as `AsOfIndex` requires: by `id_column`, then by `valid_from` with nulls first."""
    sort_keys = [(name, "ascending", "at_start") for name in (id_column, "valid_from") if name in table.column_names]
    return table.sort_by(sort_keys).combine_chunks()
