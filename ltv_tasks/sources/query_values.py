"""Converting the rows that a database driver returns to Arrow, so that they load as the same rows in a file do."""

import json
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa

NATIVE_TYPES = (bool, int, float, str, bytes, date, time, Decimal, list)


class EncodedJson(NamedTuple):
    """The `text` of a value of a JSON column. It stays undecoded, since the values of a column differ in type."""

    text: bytes | str


def convert_rows(records: Sequence[Sequence[Any]], column_names: list[str]) -> pa.Table:
    """Return the first fields of `records` as the columns `column_names`. A column without values has type null."""
    columns = [_convert_values([record[index] for record in records]) for index in range(len(column_names))]
    return pa.table(columns, column_names)


def _convert_values(values: list[Any]) -> pa.Array:
    value_types = set(map(type, values)) - {type(None)}
    if EncodedJson in value_types:
        return pa.array([value and value.text for value in values], pa.json_())
    if dict in value_types:
        return pa.array([None if value is None else json.dumps(value, default=str) for value in values], pa.json_())
    if Decimal in value_types and not all(value is None or value.is_finite() for value in values):
        return pa.array([None if value is None else float(value) for value in values])
    is_mixed = len(value_types) > 1 and value_types != {int, float}
    if is_mixed or not all(issubclass(value_type, NATIVE_TYPES) for value_type in value_types):  # such as a UUID
        return pa.array([None if value is None else str(value) for value in values])
    array = pa.array(values)
    return array.cast(pa.timestamp("us", "UTC")) if datetime in value_types and array.type.tz else array
