"""SQL expressions that parse a landed value as its column type, and give null where it does not parse."""

from duckdb import DuckDBPyConnection

from ltv_ranker import request_values
from ltv_ranker.schemas import ColumnType
from ltv_tasks.infrastructure import sql
from ltv_tasks.sources.source_table import SourceTable

TEXT_NULL_MARKERS = ("", "\\N", "NULL", "null")
NULL_MARKERS = (*TEXT_NULL_MARKERS, "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "<NA>", "None", "-", "[]")
MAX_NULL_MARKER_BYTES = max(map(len, NULL_MARKERS))
THOUSANDS_SEPARATORS = "., ’\u00a0\u202f"

# They complete the reason "column ... is not". A type without a description has no invalid values.
TYPE_DESCRIPTIONS: dict[ColumnType, str] = {
    "id": "an id with all its digits (export ids as text)",
    "time": "a time from the years 2000 to 2099 (for another format, set `time_format`)",
    "date": "a date or time (for another format, set `time_format`)",
    "flag": "true/false, yes/no or 1/0",
    "amount": "a finite number of at least 0",
    "signed_amount": "a finite number",
    "slot": "a position counted from 1",
    "rate": "a number from 0 to 1",
    "score": "a finite number",
    "count": "a finite number of at least 0",
    "number": "a number like the rest of the column (if it holds codes, list it under `categories`)",
    "embedding": "a list of finite numbers (if it holds tags, list it under `categories` or `ignore`)",
}
VALIDITY_CONDITIONS: dict[ColumnType, str] = {
    "time": "{value} >= timestamp '2000-01-01' and {value} < timestamp '2100-01-01'",
    "date": "isfinite({value})",
    "amount": "{value} >= 0 and isfinite({value})",
    "signed_amount": "isfinite({value})",
    "slot": "{value} between 1 and 1e9 and {value} = floor({value})",
    "rate": "{value} between 0 and 1",
    "score": "isfinite({value})",
    "count": "{value} between 0 and 1e15",
    "embedding": "list_count({value}) = len({value}) and isfinite(list_sum({value}))",
}


def normalize_nulls(source: SourceTable, index: int, *, is_text: bool = False) -> str:
    """Return SQL for the column of `source` at `index`, with every representation of a missing value as null.

    If the column `is_text`, fewer markers mean null: NA, for example, is a country code.
    """
    column = f"c{index}"
    source_type = source.column_types[index]
    if source_type in ("FLOAT", "DOUBLE"):
        return f"case when not isnan({column}) then {column} end"
    if source_type.endswith("[]"):
        return f"case when len({column}) > 0 then {column} end"
    if source_type != "VARCHAR":
        return column
    if is_text and not source.is_textual:
        return f"nullif({column}, '')"
    markers = ", ".join(map(sql.quote_literal, TEXT_NULL_MARKERS if is_text else NULL_MARKERS))
    return f"case when strlen({column}) > {MAX_NULL_MARKER_BYTES} or {column} not in ({markers}) then {column} end"


def parse_value(value: str, source_type: str, column_type: ColumnType, decimal_mark: str | None) -> str:
    """Return SQL that parses the expression `value`, of the DuckDB type `source_type`, as `column_type`.

    `decimal_mark` is that of `parse_number`. Times and dates are parsed by `times.parse_time` instead.
    """
    match column_type:
        case "id":
            return _parse_id(value, source_type)
        case "text":
            return f"{value}::varchar"
        case "category":
            return _parse_tags(value, source_type)
        case "embedding":
            return parse_embedding(value, source_type)
        case "flag":
            return f"case {parse_number(value, source_type, decimal_mark)} when 1 then true when 0 then false end"
        case _:
            return parse_number(value, source_type, decimal_mark)


def parse_category(value: str, source_type: str) -> str:
    """Return SQL for `value`, of `source_type`, as text that is equal for 7, 7.0 and "7", and for True and true."""
    text = f"{value}::varchar"
    if source_type.endswith(("INT", "INTEGER")):
        return text
    return (
        f"case when ends_with({text}, '0') then regexp_replace({text}, '^(-?\\d+)\\.0+$', '\\1') "
        f"when {text} in ('True', 'TRUE', 'False', 'FALSE') then lower({text}) else {text} end"
    )


def parse_number(value: str, source_type: str, decimal_mark: str | None) -> str:
    """Return SQL for `value`, of `source_type`, as a double. Text may have thousands separators if `decimal_mark`."""
    if source_type != "VARCHAR":
        return f"try_cast({value} as double)"
    # Booleans, and the Unicode minus sign.
    fallback = f"coalesce(try_cast({value} as boolean)::double, try_cast(replace({value}, '−', '-') as double))"
    if decimal_mark is None:
        return f"coalesce(try_cast({value} as double), {fallback})"
    separator = f"[{THOUSANDS_SEPARATORS.replace(decimal_mark, '')}]"
    is_grouped = f"regexp_full_match({value}, '[+-]?[1-9]\\d{{0,2}}({separator}\\d{{3}})+([{decimal_mark}]\\d+)?')"
    ungrouped = f"case when {is_grouped} then regexp_replace({value}, '{separator}', '', 'g') else {value} end"
    return f"coalesce(try_cast(replace({ungrouped}, '{decimal_mark}', '.') as double), {fallback})"


def parse_embedding(value: str, source_type: str) -> str:
    """Return SQL for `value`, of `source_type`, as a list of floats, with null for each element that is no number.

    Text may be separated by commas or, as NumPy prints it, by white space.
    """
    if source_type != "VARCHAR":
        return f"try_cast({value} as float[])"
    numbers = f"trim({value}, '[]{{}}() ' || chr(10))"
    elements = f"regexp_split_to_array({numbers}, case when contains({value}, ',') then ',' else '\\s+' end)"
    return (
        f"case when starts_with({value}, '[') and contains({value}, ',') then try_cast({value} as float[]) "
        f"else try_cast({elements} as float[]) end"
    )


def find_usual_length(database: DuckDBPyConnection, source: SourceTable, index: int) -> tuple[int, float]:
    """Return the most frequent length of the lists in the column of `source` at `index`, and its share of them."""
    length = f"len({parse_embedding(normalize_nulls(source, index), source.column_types[index])})"
    rows = database.execute(
        f"select length, count(*) / sum(count(*)) over () from (select {length} as length from {source.table_sql}) "
        "where length is not null group by length order by count(*) desc, length limit 1"
    ).fetchall()
    return rows[0] if rows else (0, 1.0)


def build_validity_condition(value: str, column_type: ColumnType) -> str:
    """Return an SQL condition that is true if the parsed `value` is in the range of `column_type`."""
    return VALIDITY_CONDITIONS.get(column_type, "{value} is not null").format(value=value)


def convert_for_storage(value: str, column_type: ColumnType) -> str:
    """Return SQL for the parsed `value` as `column_type` is stored: a slot as bigint, infinite features as null."""
    if column_type == "slot":
        return f"try_cast({value} as bigint)"
    if column_type == "number":
        return f"case when isfinite({value}) then {value} end"
    return value


def _parse_id(value: str, source_type: str) -> str:
    """The SQL counterpart of `request_values.normalize_id`."""
    if source_type in ("FLOAT", "DOUBLE"):
        limit = request_values.MAX_EXACT_FLOAT32_INTEGER if source_type == "FLOAT" else request_values.MAX_EXACT_INTEGER
        return f"case when {value} = floor({value}) and abs({value}) < {limit} then {value}::bigint::varchar end"
    if source_type == "BLOB":
        return f"coalesce(try(decode({value})), lower(hex({value})))"
    integer = f"regexp_replace({value}::varchar, '{request_values.ZERO_FRACTION_PATTERN}', '\\1')"
    if source_type.startswith("DECIMAL"):
        return integer
    if source_type != "VARCHAR":
        return f"{value}::varchar"
    return (  # the first case is for speed
        f"case when not (contains({value}, '.') or contains({value}, ',') or contains({value}, '+')) then {value} "
        f"when regexp_matches({value}, '{request_values.ZERO_FRACTION_PATTERN}') "
        f"then case when abs(try_cast({integer} as double)) < {request_values.MAX_EXACT_INTEGER} then {integer} end "
        f"when regexp_matches({value}, '{request_values.EXPONENT_ID_PATTERN}') "
        f"then {_parse_id(f'try_cast({value} as double)', 'DOUBLE')} "
        f"when not regexp_matches({value}, '{request_values.ROUNDED_ID_PATTERN}') then {value} end"
    )


def _parse_tags(value: str, source_type: str) -> str:
    """Parse a category. A list of tags is one category, with the same text in every file format: [red, sale]."""

    def format_list(elements: str) -> str:
        return f"'[' || array_to_string({elements}, ', ') || ']'"

    if source_type.endswith("]"):
        return format_list(f"{value}::varchar[]")
    category = parse_category(value, source_type)
    if source_type != "VARCHAR":
        return category
    is_list = f"regexp_matches({value}, {sql.quote_literal(request_values.TAG_LIST_PATTERN)})"
    with_commas = f"replace({value}, $$' '$$, $$', '$$)"  # NumPy separates them by spaces
    return (
        f"case when not starts_with({value}, '[') then {category} "
        f"when {is_list} then coalesce({format_list(f'try_cast({with_commas} as varchar[])')}, {value}) "
        f"when {value} <> '[]' then {value} end"
    )
