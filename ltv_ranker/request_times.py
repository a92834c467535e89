"""Reading the timestamps of a table of requests that holds them as text or as dates."""

import re
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

import pyarrow as pa

from ltv_ranker.column_names import HOUR_COLUMNS, find_column
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.settings.tables import TableSettings


def parse_request_times(column: pa.Array, table: pa.Table, settings: TableSettings, timezone: str) -> pa.Array:
    """Return `column` of `table` as timestamps, read with the `time_format` and the `clock_zone` of `settings`.

    A date gets its hour from a column of `table`, or else is the start of that day in `timezone`.

    Raises:
        InvalidInputError: If a value is neither in that format nor in ISO 8601.
    """
    if pa.types.is_timestamp(column.type) or pa.types.is_null(column.type):
        return column
    hour_indices = (find_column(table.schema.names, name) for name in HOUR_COLUMNS)
    hour_index = next((index for index in hour_indices if index is not None), None)
    hours = [None] * len(column) if hour_index is None else table.column(hour_index).to_pylist()
    rows = list(zip(column.to_pylist(), hours, strict=True))
    timestamps = {}
    for value, hour in set(rows):
        try:
            timestamps[value, hour] = _parse_time(str(value), hour, settings, timezone) if value else None
        except ValueError:
            raise InvalidInputError(
                f"The requests' timestamp {value!r} must have a timestamp type, or be in ISO 8601 or the table's "
                "`time_format`. Leave it out to mean now."
            ) from None
    return pa.array([timestamps[row] for row in rows], pa.timestamp("us", "UTC"))


def _parse_time(text: str, hour: str | float | None, settings: TableSettings, timezone: str) -> datetime:
    if settings.time_format and not re.match(r"\d{4}-\d\d-\d\d", text):
        parsed = datetime.strptime(text, settings.time_format)
        is_date_only = not re.search("%[HITXc]", settings.time_format)
    else:
        text = re.sub(r"^(20\d{6})(\d\d|\d{4}|\d{6})$", r"\1T\2", text)
        parsed = datetime.fromisoformat(re.sub(r" (?=[+-][\d:]+$)", "", re.sub(r" ?(Z|z|UTC)$", "Z", text)))
        is_date_only = len(text) <= len(date.min.isoformat())
    if parsed.year < 2000 and text.isdigit():
        raise ValueError("an epoch time can look like ISO 8601 without separators")
    if is_date_only:
        if hour is None:
            return parsed.replace(tzinfo=ZoneInfo(timezone)).astimezone(UTC)
        parsed = datetime.combine(parsed, time(int(hour)))
    return parsed.replace(tzinfo=parsed.tzinfo or ZoneInfo(settings.clock_zone)).astimezone(UTC)
