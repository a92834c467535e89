"""`where`, `expressions` and nested fields give the same rows in every format, and reach nothing but the row."""

import json
import random
from datetime import datetime

import pandas as pd
import pytest
from support.logs import land_file, load_days, parse_content, read_loaded_rows, write_settings

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.schemas import DECISION_LOG_COLUMN
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.expressions import parse_expression
from ltv_tasks.ingest.requests import read_requests

EVENTS = pd.DataFrame(
    {
        "kind": ["view", "view", "purchase", "view"],
        "user_login": ["007", None, "007", "008"],
        "cookie": ["c1", "0042", "c1", "c3"],
        "day": ["2025-03-03"] * 4,
        "seconds": [30, 7200, 7300, 90],
        "bid_micros": [1_500_000, 9_000_000, None, 10_000_000],
        "cap_micros": [2_000_000, 10_000_000, None, 9_000_000],
        "slot": [0, 1, None, 0],
        "properties": [{"product": {"id": item}, "price": 2.5} for item in ("01", "b", "b", "c")],
    }
)
EVENT_FILES = {
    "CSV": EVENTS.assign(properties=EVENTS.properties.map(json.dumps)).to_csv(index=False),
    "JSON": EVENTS.to_json(orient="records", lines=True),
    "Parquet": EVENTS,
    "Parquet with JSON text": EVENTS.assign(properties=EVENTS.properties.map(json.dumps)),
}
EVENT_SETTINGS = """
where = "kind = 'view' and bid_micros < cap_micros -- a comment"
columns = { item_id = "properties.product.id" }
[tables.impressions.expressions]
user_id = "coalesce(user_login, cookie)"
timestamp = "day + to_seconds(seconds)"
bid = "bid_micros / 1e6"
slot = "slot + 1"
context_price = "properties.price * 2"
"""
HEADER = "impression_id,user_id,item_id,timestamp,amount\n"
LOG = HEADER + "e1,u,i,2025-03-03 10:00,2\ne2,u,i,2025-03-03 11:00,oops\ne3,u,i,2025-03-03 12:00,\n"


@pytest.mark.parametrize("file_format", EVENT_FILES)
def test_mapping_gives_the_same_rows_in_every_format(tmp_path, file_format):
    rows, reasons = parse_content(tmp_path, "impressions", EVENT_FILES[file_format], EVENT_SETTINGS)
    assert reasons == []
    assert list(rows[0]) == ["impression_id", "user_id", "item_id", "timestamp", "bid", "slot", "context_price"]
    assert [list(row.values())[1:] for row in rows] == [
        ["007", "01", datetime(2025, 3, 3, 0, 0, 30), 1.5, 1, 5.0],
        ["0042", "b", datetime(2025, 3, 3, 2), 9.0, 2, 5.0],
    ]


@pytest.mark.parametrize(
    ("setting", "valid_ids", "reason"),
    [
        ('expressions = { bid = "amount * 2" }', ["e1", "e3"], "the expression for bid in ltv.toml fails on this row"),
        ('where = "amount > 1"', ["e1"], "`where` in ltv.toml fails on this row"),
    ],
)
def test_a_row_on_which_an_expression_fails_is_rejected(tmp_path, setting, valid_ids, reason):
    rows, reasons = parse_content(tmp_path, "impressions", LOG, setting)
    assert ([row["impression_id"] for row in rows], reasons) == (valid_ids, [reason])


def test_an_expression_that_does_not_fit_its_columns_raises(tmp_path):
    with pytest.raises(InvalidInputError, match=r"the expression for bid in ltv\.toml does not fit its columns"):
        parse_content(tmp_path, "impressions", LOG, 'expressions = { bid = "item_id / 2" }')


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(select content from read_text('ltv.toml'))", "a subquery"),
        ("a in (from 'ltv.toml')", "a subquery"),
        ("read_text('ltv.toml')", "the function read_text"),
        ("json_serialize_plan('from \"ltv.toml\"')", "the function json_serialize_plan"),
        ("list_transform([1], lambda x: current_setting('threads'))", "the function current_setting"),
        ("random() < 0.5", "the function random"),
        ("day < current_date", "current_date"),
        ("day < NOW()", "the function now"),
        ("sum(a)", "the function sum"),
        ("row_number() over ()", "a window"),
        ("columns(*)", "a star"),
        ("a from 'ltv.toml'", "one expression"),
        ("a; select 1", "one expression"),
        ("a, b", "one expression"),
        ("a union select 1", "one expression"),
        ("a) or (b", "not valid SQL"),
    ],
)
def test_an_expression_that_is_not_a_pure_function_of_the_row_raises(text, cause):
    with pytest.raises(InvalidInputError, match=f"`where` in ltv.toml .*{cause}"):
        parse_expression("`where`", text)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("amount >", r"^\[tables.impressions\]: `where` in ltv.toml is not valid SQL"),
        ("item_id = 'i' or amonut > 1", "names the column 'amonut', which no file"),
        ("item_id = 'j'", "selects no row of any file"),
    ],
)
def test_a_typo_in_where_stops_the_load(tmp_path, where, message):
    land_file(tmp_path, "impressions/a", LOG)
    write_settings(tmp_path, f'tables.impressions.where = "{where}"')
    with pytest.raises(InvalidInputError, match=message):
        load_days(tmp_path)


def test_lambdas_json_operators_and_special_syntax_are_allowed(tmp_path):
    content = '{"item_id": 1, "sizes": [1, 2], "meta": {"a": {"b": "x"}}, "sold_at": "2025-03-03T10:00:00+02:00"}\n'
    settings = """[tables.items.expressions]
    size = "list_sum([size * 2 for size in sizes::int[]])"
    label = "if(meta->'a'->>'b' like 'x%', upper(meta.a.b), null)"
    quoted = "meta->'a'->'b'"
    hour = "extract(hour from sold_at)"
    """
    [row], _ = parse_content(tmp_path, "items", content, settings)
    assert (row["size"], row["label"], row["quoted"], row["hour"]) == (6, "X", "x", 8)


def test_only_listed_nested_fields_are_features_and_a_dot_alone_nests_nothing(tmp_path):
    frame = pd.DataFrame({"item_id": ["i"], "size": [{"w": 2, "h": 3}], "price": 4, "price.usd": 5})
    [row], _ = parse_content(tmp_path, "items", frame, 'expressions = { area = "size.w * size.h" }')
    assert row == {"item_id": "i", "area": 6, "price": 4, "price.usd": 5}


def test_a_json_file_without_the_selected_events_has_no_rows(tmp_path):
    content = '{"event": "view", "timestamp": "2025-03-03 10:00"}\n'
    settings = 'where = "event = \'purchase\'"\nexpressions = { value = "cents / 100" }'
    assert parse_content(tmp_path, "conversions", content, settings) == ([], [])


def test_the_mapping_does_not_apply_to_the_decision_log(tmp_path):
    frame = pd.DataFrame({"user_id": ["u"], "item_id": "i", "timestamp": datetime(2025, 3, 3, 10), "bid": 1.5})
    settings = 'where = "kind = \'view\'"\nexpressions = { bid = "bid / 1e6" }'
    [row], _ = parse_content(tmp_path, "impressions", frame.assign(**{DECISION_LOG_COLUMN: True}), settings)
    assert row["bid"] == 1.5


def test_requests_compute_only_the_columns_that_they_lack(tmp_path):
    write_settings(tmp_path, f"[tables.impressions]\n{EVENT_SETTINGS}")
    content = (
        '{"request_id": 1, "user_id": "u", "cookie": "c", "bid_micros": 500000, "properties": {"product": {"id": 7}}}'
    )
    [row] = read_requests(Workspace.open(tmp_path), land_file(tmp_path, "requests.json", content)).to_pylist()
    assert (row["user_id"], row["item_id"], row["bid"]) == ("u", "7", 0.5)


def test_an_event_table_without_where_raises_with_the_setting(tmp_path):
    content = EVENT_FILES["CSV"].replace("kind,user_login,cookie,day", "event_type,user_id,item_id,timestamp")
    with pytest.raises(InvalidInputError, match=r"value 'purchase'.*where = \"event_type = 'view'\""):
        parse_content(tmp_path, "impressions", content)
    rows, _ = parse_content(tmp_path, "impressions", content, 'ignore = ["event_type", "slot"]')
    assert len(rows) == 4


def test_one_event_table_feeds_two_tables_and_a_changed_mapping_equals_a_rebuild(tmp_path):
    generator = random.Random(0)
    events = [
        (f"e{index}", generator.choice(["view", "view", "promo"]), generator.randint(1, 99)) for index in range(30)
    ]
    lines = [f"{name},{kind},u{cents % 7},i,2025-03-03 10:{cents % 60:02},{cents}" for name, kind, cents in events]
    lines += [f"{name},purchase,,,2025-03-03 12:00,{cents}" for name, kind, cents in events[:9] if kind == "view"]
    land_file(tmp_path, "events.csv", "\n".join(["impression_id,kind,user_id,item_id,timestamp,cents", *lines]))
    for kinds, divisor in ((["view"], 100), (["view", "promo"], 10)):
        write_settings(
            tmp_path,
            f"""[tables.impressions]\npath = "landing/events.csv"\nwhere = "kind in {kinds}"
            expressions = {{ bid = "cents / {divisor}" }}
            [tables.conversions]\npath = "landing/events.csv"\nwhere = "kind = 'purchase'"
            expressions = {{ value = "cents / {divisor}" }}""",
        )
        index = load_days(tmp_path)
        bids = read_loaded_rows(tmp_path, index).set_index("impression_id").bid.to_dict()
        order_values = read_loaded_rows(tmp_path, index, "conversions").set_index("impression_id").value.to_dict()
        assert bids == {name: cents / divisor for name, kind, cents in events if kind in kinds}
        assert order_values == {name: cents / divisor for name, kind, cents in events[:9] if kind == "view"}
