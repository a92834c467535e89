"""Reading the ids, categories and vectors of a request as the loader reads those of a log.

The loader's SQL in ltv_tasks/ingest/values.py uses the patterns below, so that both agree.
"""

import ast
import re
from collections.abc import Callable, Container
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

ZERO_FRACTION_PATTERN = r"^(-?\d+)(?:\.0+|,0)$"  # an integer that was written from a float or a decimal column
EXPONENT_ID_PATTERN = r"^\d\.\d+E(7|8|9|1\d)$"  # as Java writes a double from 10^7 on
ROUNDED_ID_PATTERN = r"^\d([.,]\d+)?[eE]\+\d+$"  # a spreadsheet writes a long id as 1.23457E+19
TAG_LIST_PATTERN = r"""^\[\s*["'\d].*\]$"""  # as JSON or Python writes it
MAX_EXACT_INTEGER = 2**53  # a float64 from here on may be the rounded value of another integer
MAX_EXACT_FLOAT32_INTEGER = 2**24


def normalize_id(value: str | float | Decimal) -> str:
    """Return `value` as the id that the loader stores: 100, 100.0 and "100.0" are all "100".

    Raises:
        ValueError: If `value` has lost digits to a floating-point format, or is a float with a fraction.
    """
    if isinstance(value, int | Decimal):
        return re.sub(ZERO_FRACTION_PATTERN, r"\1", f"{value:f}" if isinstance(value, Decimal) else str(value))
    if isinstance(value, str):
        if match := re.search(ZERO_FRACTION_PATTERN, value):
            if abs(int(match[1])) < MAX_EXACT_INTEGER:
                return match[1]
        elif re.search(EXPONENT_ID_PATTERN, value):
            return normalize_id(float(value))
        elif not re.search(ROUNDED_ID_PATTERN, value):
            return value
    elif value.is_integer() and abs(value) < MAX_EXACT_INTEGER:
        return str(int(value))
    raise ValueError(f"{value!r} is not an id with all its digits; send ids as text")


def normalize_ids(column: pa.Array, anonymous_ids: Container[str] = ()) -> pa.Array:
    """Return `column` as the strings of `normalize_id`, with null for NaN, "" and `anonymous_ids`.

    Raises:
        ValueError: As `normalize_id` does.
        pyarrow.ArrowException: If the type of `column` has no text form.
    """

    def normalize(value: str | float | Decimal) -> str | None:
        if value == "" or value != value:  # only NaN differs from itself
            return None
        if isinstance(value, float) and column.type != pa.float64() and abs(value) >= MAX_EXACT_FLOAT32_INTEGER:
            raise ValueError(f"{value!r} is a {column.type} that may have lost digits; send ids as text")
        normalized_id = normalize_id(value)
        return None if normalized_id in anonymous_ids else normalized_id

    if isinstance(column, pa.DictionaryArray):
        column = column.dictionary_decode()
    if not isinstance(column, (pa.StringArray, pa.FloatingPointArray)) and not pa.types.is_decimal(column.type):
        column = column.cast(pa.string())
    if isinstance(column, pa.StringArray) and not anonymous_ids and not _may_need_normalization(column):
        return column
    return _map_distinct_values(column, normalize, pa.string())


def normalize_categories(column: pa.Array) -> pa.Array:
    """Return `column` as the loader's text: "7.0" as "7", "True" as "true", and a list as "[red, sale]"."""
    if pa.types.is_nested(column.type):
        return pa.array([_format_list(values) if values else None for values in column.to_pylist()], pa.string())
    return _map_distinct_values(column.cast(pa.string()), _normalize_category, pa.string())


def parse_vectors(column: pa.Array) -> pa.Array:
    """Return `column` as lists of numbers if it is text such as "[0.1, 0.2]" or "[ 0.1  0.2 ]", or else unchanged.

    Raises:
        ValueError: If a text is not a list of numbers.
    """

    def parse_vector(text: str) -> list[float] | None:
        numbers = text.strip("[]{}() \n")
        return list(map(float, numbers.split("," if "," in numbers else None))) or None

    if column.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return column
    return _map_distinct_values(column, parse_vector, pa.list_(pa.float32()))


def _may_need_normalization(ids: pa.StringArray) -> bool:
    """Search the bytes of all `ids` at once, which is many times faster than a pattern for each."""
    if not len(ids):
        return False
    _, offset_buffer, text_buffer = ids.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(ids) + 1, 4 * ids.offset)
    if np.count_nonzero(offsets[1:] == offsets[:-1]):  # an id is empty or null
        return True
    text = bytes(memoryview(text_buffer)[offsets[0] : offsets[-1]])
    return b"." in text or b"," in text or b"+" in text


def _normalize_category(text: str) -> str:
    if re.search(TAG_LIST_PATTERN, text):
        try:
            return _format_list(ast.literal_eval(text.replace("' '", "', '")))
        except ValueError, SyntaxError:
            return text
    return text.lower() if text in ("True", "TRUE", "False", "FALSE") else re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def _format_list(values: list[object]) -> str:
    return "[" + ", ".join(str(value) for value in values if value is not None) + "]"


def _map_distinct_values(column: pa.Array, convert: Callable[[Any], object], result_type: pa.DataType) -> pa.Array:
    encoded = column.dictionary_encode()
    return pa.array(map(convert, encoded.dictionary.to_pylist()), result_type).take(encoded.indices)
