"""SQL expressions that parse a landed time as a naive UTC timestamp, and give null where it is invalid or ambiguous."""

import re
from typing import NamedTuple

from ltv_tasks.infrastructure import sql

ISO_PATTERN = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:[\d.]+"
YEAR_LAST_PATTERN = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}),?"
UTC_OFFSET_PATTERN = r"\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?|[A-Z]\w+/\w+)$"
DATE_FORMATS = ("%Y-%m-%d", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
TIME_OF_DAY_FORMATS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
DATE_ONLY_PATTERN = r"\d+[-/.]\d\d?[-/.]\d+|\d{8}(\.0+)?|[^:]*[A-Za-z]{3}[^:]*\d{4}"
MAX_DATE_LENGTH = len("September 30, 2025")
COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%g"}
# Each pattern and its replacement turn a variant of ISO 8601 into the form that DuckDB casts.
ISO_REWRITES = (
    (r"^(\d{4})(\d\d)(\d\d)[T _-](\d\d):?(\d\d):?(\d\d)", r"\1-\2-\3 \4:\5:\6"),  # 20250301T140216Z
    (r"^(\d{4})[-/](\d\d)[-/](\d\d)[T /_-](\d\d)( ?Z)?$", r"\1-\2-\3 \4:00\5"),  # only the hour
    (r"(:\d\d),(\d)", r"\1.\2"),  # a decimal comma
    (r"(Z|[+-]\d\d:?\d\d)(\[[\w/+-]+\]| [A-Z]{3,5})$", r"\1"),  # Java and Go name the zone after the offset
    (r"(\d) ?(GMT|UTC)([+-]\d\d)", r"\1\3"),
    (r"(\d) ?[Zz]$", r"\1Z"),
)
MIN_EPOCH_SECONDS = 946_684_800  # 2000-01-01
MAX_EPOCH_SECONDS = 4_102_444_800  # 2100-01-01


class TimeFormat(NamedTuple):
    """How the times of one column are written.

    Attributes:
        pattern: Their strptime pattern, or None for the standard formats.
        clock_zone: The time zone of times without a UTC offset.
        date_zone: The time zone of dates without a time of day.
        is_day_first: Whether dates that end in the year start with the day. If None, they do not parse.
        has_compact_hours: Whether a number such as 2025030110 is an hour, and not epoch seconds in 2034.
    """

    pattern: str | None
    clock_zone: str
    date_zone: str
    is_day_first: bool | None
    has_compact_hours: bool


def convert_to_zone(timestamp: str, zone: str) -> str:
    """Return SQL for the local time in `zone` at the naive UTC expression `timestamp`."""
    return timestamp if zone == "UTC" else f"timezone({sql.quote_literal(zone)}, timezone('UTC', {timestamp}))"


def convert_to_utc(timestamp: str, zone_sql: str) -> str:
    """Return SQL for the naive UTC time of the expression `timestamp`, which is a local time in `zone_sql`."""
    return timestamp if zone_sql == "'UTC'" else f"timezone('UTC', timezone({zone_sql}, {timestamp}))"


def build_date_only_condition(value: str, source_type: str, pattern: str | None) -> str:
    """Return an SQL condition for whether `value`, of `source_type` and the strptime `pattern`, has no time of day."""
    if source_type.startswith(("TIMESTAMP", "DATE")):
        return str(source_type == "DATE")
    if pattern:
        return str(not re.search("%-?[HITXc]", pattern))
    if source_type != "VARCHAR":
        return f"try_cast({value} as double) < 1e8"
    return f"(strlen({value}) <= {MAX_DATE_LENGTH} and regexp_full_match({value}, '{DATE_ONLY_PATTERN}'))"


def parse_time(value: str, source_type: str, time_format: TimeFormat) -> str:
    """Return SQL that parses the expression `value`, of the DuckDB type `source_type`, as a naive UTC timestamp."""
    if source_type == "TIMESTAMP WITH TIME ZONE":
        return f"try(make_timestamp(epoch_us({value})))"
    zone = sql.quote_literal(time_format.clock_zone)
    is_date_only = build_date_only_condition(value, source_type, time_format.pattern)
    if time_format.date_zone != time_format.clock_zone and is_date_only != "False":
        zone = f"case when {is_date_only} then {sql.quote_literal(time_format.date_zone)} else {zone} end"
    cast_to_utc = convert_to_utc(f"try_cast({value} as timestamp)", zone)
    if source_type.startswith(("TIMESTAMP", "DATE")):
        return cast_to_utc
    digits = rf"regexp_replace({value}::varchar, '^(\d+)\.0+$', '\1')"  # a float column writes 20250301.0
    if pattern := time_format.pattern:
        parsed = f"try_strptime({digits}, {sql.quote_literal(pattern)})"
        has_offset = "%z" in pattern.lower()
        return f"make_timestamp(epoch_us({parsed}))" if has_offset else convert_to_utc(f"{parsed}::timestamp", zone)
    compact_cases = " ".join(
        f"when {length} then try_strptime({digits}, '{compact_format}')"
        for length, compact_format in COMPACT_FORMATS.items()
        if length != 10 or time_format.has_compact_hours
    )
    number = convert_to_utc(f"case strlen({digits}) {compact_cases} end", zone)
    is_epoch = f"strlen({digits}) <> 10" if time_format.has_compact_hours else "true"
    number = f"coalesce(case when {is_epoch} then {_parse_epoch(value)} end, {number})"
    if source_type != "VARCHAR":
        return number
    return (  # the most common formats come first, for speed
        f"case when regexp_full_match({value}, '{ISO_PATTERN}') then {cast_to_utc} "
        f"when regexp_full_match({value}, '{ISO_PATTERN} ?Z') then try_cast(rtrim({value}, ' Z') as timestamp) "
        f"when try_cast({value} as double) is not null then {number} "
        f"else {_parse_text(value, zone, time_format.is_day_first)} end"
    )


def _parse_epoch(value: str) -> str:
    """Parse seconds, milliseconds, microseconds or nanoseconds, whose ranges for 2000 to 2100 are disjoint."""
    number = f"try_cast({value} as double)"
    integer = f"try_cast({value} as bigint)"
    return (
        "make_timestamp(case "
        f"when {number} between {MIN_EPOCH_SECONDS} and {MAX_EPOCH_SECONDS} then round({number} * 1e6)::bigint "
        f"when {number} between {MIN_EPOCH_SECONDS}e3 and {MAX_EPOCH_SECONDS}e3 then round({number} * 1e3)::bigint "
        f"when {number} between {MIN_EPOCH_SECONDS}e6 and {MAX_EPOCH_SECONDS}e6 then {integer} "
        f"when {number} between {MIN_EPOCH_SECONDS}e9 and {MAX_EPOCH_SECONDS}e9 then {integer} // 1000 end)"
    )


def _parse_text(value: str, zone: str, is_day_first: bool | None) -> str:
    rewrites = list(ISO_REWRITES)
    if is_day_first is not None:
        rewrites.insert(0, (YEAR_LAST_PATTERN, r"\3-\2-\1" if is_day_first else r"\3-\1-\2"))
    for pattern, replacement in rewrites:
        value = f"regexp_replace({value}, {sql.quote_literal(pattern)}, {sql.quote_literal(replacement)})"
    # The lambda names the rewritten text, which would otherwise be computed for each use.
    return f"list_transform([{value}], lambda text: {_parse_rewritten_text('text', zone)})[1]"


def _parse_rewritten_text(text: str, zone: str) -> str:
    formats = ", ".join(
        sql.quote_literal(date_format + time_format)
        for date_format in DATE_FORMATS
        for time_format in TIME_OF_DAY_FORMATS
    )
    # Both need a year of four digits, because a cast would parse the 01 of 01/02/25 as the year.
    iso_text = f"case when regexp_matches({text}, '^\\d{{4}}[-/]') then {text} end"
    parsed_by_format = f"case when regexp_matches({text}, '\\d{{4}}') then try_strptime({text}, [{formats}]) end"
    # The cast needs seconds before an offset, and no space between them.
    with_seconds = f"regexp_replace({iso_text}, '^([^:]*:\\d\\d)( ?[Z+-])', '\\1:00\\2')"
    with_offset = f"regexp_replace({with_seconds}, ' ([+-][\\d:]+)$', '\\1')"
    needs_format = f"regexp_matches({text}, '[A-Za-z]$') or not regexp_matches({text}, '^\\d{{4}}')"
    return (
        f"case when regexp_matches({text}, {sql.quote_literal(UTC_OFFSET_PATTERN)}) "
        f"then try(make_timestamp(epoch_us(try_cast({with_offset} as timestamptz)))) "
        f"when {needs_format} then {convert_to_utc(parsed_by_format, zone)} "
        f"else {convert_to_utc(f'try_cast({iso_text} as timestamp)', zone)} end"
    )
