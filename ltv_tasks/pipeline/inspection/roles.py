"""Guessing, from names, which input table a source is and which of its fields is each column of that table."""

import re

from ltv_ranker.column_names import get_match_key, normalize_name
from ltv_ranker.schemas import TABLES
from ltv_tasks.infrastructure import sql
from ltv_tasks.pipeline.inspection.fields import SampleField

# The other names of each column, the most specific first.
SYNONYMS = {
    "user_id": "customer_id member_id account_id uid user visitor_id user_pseudo_id client_id device_id anonymous_id",
    "item_id": "product_id ad_id sku sku_id listing_id video_id article_id content_id creative_id item product",
    "timestamp": "event_time event_timestamp event_ts ts time_ms datetime occurred_at shown_at viewed_at clicked_at "
    "ordered_at purchased_at converted_at order_time created_at date event_date order_date day dt time hour",
    "impression_id": "imp_id view_id",
    "request_id": "page_id auction_id page_view_id search_id",
    "conversion_id": "order_id transaction_id purchase_id",
    "converted": "is_converted conversion is_conversion purchased is_purchase purchase bought ordered",
    "clicked": "is_click is_clicked click",
    "slot": "position rank pos",
    "bid": "bid_amount bid_price max_cpc",
    "price": "clearing_price paid_price cost cpc",
    "ecvr": "predicted_cvr pcvr",
    "ectr": "predicted_ctr pctr",
    "reserve": "reserve_price floor_price bid_floor",
    "propensity": "propensity_score action_probability",
    "experiment_group": "variant ab_group",
    "value": "amount revenue order_value order_total total",
    "impressions": "views imps impression_count",
    "successes": "conversions clicks orders",
    "title": "name product_name",
    "bidder_id": "advertiser_id seller_id merchant_id",
    "valid_from": "dbt_valid_from effective_from snapshot_date listed_at",
    "valid_to": "dbt_valid_to effective_to delisted_at",
    "updated_at": "modified_at last_modified",
}
# The column that a field named like one of `ROW_ID_NAMES` is in each table.
ROW_ID_COLUMNS = {
    "impressions": "impression_id",
    "conversions": "conversion_id",
    "items": "item_id",
    "users": "user_id",
}
ROW_ID_NAMES = ("id", "event_id", "message_id")
UNIT_DIVISORS = {"micros": "1e6", "cents": "100"}
FEATURE_PREFIXES_BY_PARENT = {"user": "user_", "visitor": "user_", "customer": "user_", "context": "context_"}
TABLES_BY_WORD = {table: table for table in TABLES} | {
    "orders": "conversions",
    "purchases": "conversions",
    "transactions": "conversions",
    "products": "items",
    "catalog": "items",
    "customers": "users",
    "bids": "candidates",
}


def guess_table(fields: list[SampleField], source_text: str) -> str:
    """Return the input table that a source with `fields` is, given the path or the query `source_text`."""
    named_tables = [
        TABLES_BY_WORD[word] for word in re.findall("[a-z]+", source_text.lower()) if word in TABLES_BY_WORD
    ]
    has_order = find_field(fields, "", "conversion_id") or find_field(fields, "conversions", "value")
    has_outcome = any(find_field(fields, "impressions", column) for column in ("converted", "clicked"))
    likely_tables = ["conversions"] if has_order and not has_outcome else []
    for table in [*reversed(named_tables), "counts", *likely_tables, "impressions", "conversions", "candidates"]:
        if _has_required_fields(fields, table):
            return table
    id_columns = [column for column in ("item_id", "user_id") if find_field(fields, "", column)]
    if len(id_columns) == 1 and not has_outcome:
        return "items" if id_columns == ["item_id"] else "users"
    return "impressions"


def find_field(fields: list[SampleField], table: str, column: str) -> SampleField | None:
    """Return the one of `fields` that is most likely `column` of `table`, or None. Top-level fields come first."""
    names = [column, *SYNONYMS.get(column, "").split(), *(ROW_ID_NAMES if ROW_ID_COLUMNS.get(table) == column else ())]
    if table in TABLES and TABLES[table].columns[column] in ("amount", "signed_amount"):
        names += [f"{name}_{unit}" for name in names for unit in UNIT_DIVISORS]
    is_flag = table in TABLES and TABLES[table].columns[column] == "flag"
    for name in names:
        for field in sorted(fields, key=lambda field: field.name.count(".")):
            parts = field.name.split(".")
            spellings = ["_".join(parts[-2:])] if name in ROW_ID_NAMES else ["_".join(parts[-2:]), parts[-1]]
            if get_match_key(name) in map(get_match_key, spellings) and (field.is_flag or not is_flag):
                return field
    return None


def propose_mapping(fields: list[SampleField], table: str) -> tuple[dict[str, str], dict[str, str]]:
    """Return the `columns` and the `expressions` that read `fields` as `table`."""
    columns = {}
    expressions = {}
    unused_fields = list(fields)
    for column in TABLES[table].columns:
        if not (field := find_field(unused_fields, table, column)):
            continue
        unused_fields.remove(field)
        unit = next((unit for unit in UNIT_DIVISORS if get_match_key(field.name).endswith(unit)), None)
        if unit:
            expressions[column] = f"{_format_reference(field.name)} / {UNIT_DIVISORS[unit]}"
        elif column == "slot" and field.minimum == 0:
            expressions[column] = f"{_format_reference(field.name)} + 1"
        elif get_match_key(field.name) != get_match_key(column):
            columns[column] = field.name
    for field in unused_fields:
        parent, _, key = field.name.partition(".")
        prefix = "" if TABLES[table].features == "all" else FEATURE_PREFIXES_BY_PARENT.get(parent.lower())
        if key and prefix is not None and TABLES[table].features != "none":
            name = normalize_name(f"{prefix}{key}" if prefix else field.name).replace(".", "_")
            if name not in TABLES[table].columns:
                columns[name] = field.name
    return columns, expressions


def _has_required_fields(fields: list[SampleField], table: str) -> bool:
    def has_fields(columns: tuple[str, ...]) -> bool:
        return all(find_field(fields, table, column) for column in columns)

    schema = TABLES[table]
    return has_fields(tuple(schema.required)) and any(map(has_fields, schema.alternatives or [()]))


def _format_reference(name: str) -> str:
    return ".".join(
        part if re.fullmatch(r"[A-Za-z_]\w*", part) else sql.quote_identifier(part) for part in name.split(".")
    )
