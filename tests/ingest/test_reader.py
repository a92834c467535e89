"""Each export format gives the same typed rows, or an error that names the file, the column and the cause."""

import bz2
import gzip
import json
import lzma
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pytest
from support.logs import land_file, write_settings

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.requests import read_requests

LONG_ID = "12345678901234567890"
HEADER = "request_id,user_id,item_id,timestamp,bid,eligible,user_age\n"
FIRST_LINE = f"r1,007,{LONG_ID},2025-03-14 10:30:00,1250.5,1,31\n"
SECOND_LINE = "r1,007,b,2025-03-14 22:00:00,0.25,0,\n"
CLEAN_CSV = HEADER + FIRST_LINE + SECOND_LINE
COLUMNS = HEADER.strip().split(",")
EXPECTED_ROWS = [
    dict(zip(COLUMNS, ["r1", "007", LONG_ID, datetime(2025, 3, 14, 10, 30), 1250.5, True, 31.0], strict=True)),
    dict(zip(COLUMNS, ["r1", "007", "b", datetime(2025, 3, 14, 22), 0.25, False, None], strict=True)),
]
JSON_LINES = "".join(
    json.dumps({name: value for name, value in row.items() if value is not None}, default=str) + "\n"
    for row in EXPECTED_ROWS
)


def replace_times(first_time, second_time):
    return CLEAN_CSV.replace("2025-03-14 10:30:00", first_time).replace("2025-03-14 22:00:00", second_time)


def read_content(home, content):
    return read_requests(Workspace.open(home), land_file(home, "requests.csv", content))


EQUIVALENT_EXPORTS = {
    "clean": CLEAN_CSV,
    "semicolons and decimal commas": CLEAN_CSV.replace(",", ";").replace("1250.5", "1.250,5").replace("0.25", "0,25"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "thousands": CLEAN_CSV.replace("1250.5", '"1,250.5"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "other case": "Request ID,userId,ITEM_ID, Timestamp ,Bid,Eligible,User Age\n" + FIRST_LINE + SECOND_LINE,
    "title": '"Auctions, March\n\n' + CLEAN_CSV,
    "empty rows": HEADER + "\n" + FIRST_LINE + ",,,,,,\n" + SECOND_LINE + "\n\n",
    "concatenated exports": HEADER + FIRST_LINE + HEADER + SECOND_LINE,
    "no last newline": CLEAN_CSV.strip(),
    "spaces": CLEAN_CSV.replace(",", ", "),
    "null marker": CLEAN_CSV.replace(",0,\n", ",0,N/A\n"),
    "true and false": CLEAN_CSV.replace(",1,", ",TRUE,").replace(",0,", ",false,"),
    "epoch seconds": replace_times("1741948200", "1741989600.0"),
    "epoch milliseconds": replace_times("1741948200000", "1741989600000"),
    "offsets": replace_times("2025-03-14T12:30:00+02:00", "2025-03-14 17:00 -0500"),
    "Z and UTC": replace_times("2025-03-14T10:30:00.000Z", "2025-03-14 22:00:00 UTC"),
    "day first": replace_times("14.03.2025 10:30", "14.03.2025 22:00"),
    "month first": replace_times("3/14/2025 10:30 AM", "3/14/2025 10:00 PM"),
    "JSON Lines": JSON_LINES.replace(f'"{LONG_ID}"', LONG_ID),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "bzip2": bz2.compress(JSON_LINES.encode()),
    "xz": lzma.compress(CLEAN_CSV.encode()),
    "zstd": pa.compress(CLEAN_CSV.encode(), "zstd", asbytes=True),
    "Parquet": pd.DataFrame(EXPECTED_ROWS),
    "Parquet with a zone": pd.DataFrame(EXPECTED_ROWS).assign(
        timestamp=lambda frame: frame.timestamp.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ),
}
INVALID_EXPORTS = {
    "ambiguous order": (replace_times("01/02/2025 10:30", "01/02/2025 22:00"), "'timestamp'.*ambiguous.*day_first"),
    "two-digit year": (replace_times("14/03/25 10:30", "14/03/25 22:00"), "timestamp is not a time.*time_format"),
    "ambiguous comma": (HEADER + FIRST_LINE.replace("1250.5", '"1,250"'), "'bid'.*decimals or thousands"),
    "rounded id": (CLEAN_CSV.replace(LONG_ID, "1.23457E+19"), "item_id is not an id with all its digits"),
    "float id": (pd.DataFrame(EXPECTED_ROWS).assign(item_id=1.2e19), "item_id is not an id with all its digits"),
    "negative bid": (CLEAN_CSV.replace("0.25", "-1"), "bid is not a finite number of at least 0"),
    "formatted number": (CLEAN_CSV.replace(",31", ",$31"), "user_age is not a number"),
    "no item": (CLEAN_CSV.replace("r1,007,b", "r1,007,"), "item_id is empty"),
    "no column": (CLEAN_CSV.replace("item_id", "video"), "no column item_id.*video"),
    "duplicate column": (CLEAN_CSV.replace("user_age", "Bid"), "'bid' and 'Bid'"),
    "extra field": (HEADER + FIRST_LINE.replace("31", "31,5") + SECOND_LINE, "does not split"),
    "unclosed quote": (HEADER + FIRST_LINE.replace(",31", ',"31') + SECOND_LINE, "unclosed quote"),
    "unbalanced quotes": (
        HEADER + FIRST_LINE.replace(",31", ',"31') + SECOND_LINE.replace("\n", '"\n'),
        "unclosed quote",
    ),
    "truncated row": (CLEAN_CSV[:-12], "middle of a row"),
    "truncated JSON": (JSON_LINES[:-12], "middle of a row"),
    "truncated gzip": (gzip.compress(CLEAN_CSV.encode())[:-12], "still being copied"),
    "truncated Parquet": (pd.DataFrame(EXPECTED_ROWS).to_parquet()[:-12], "still being copied"),
    "other encoding": (CLEAN_CSV.replace("r1", "é").encode("cp1252"), "encoding"),
    "empty": ("", "empty"),
}


@pytest.mark.parametrize("case", EQUIVALENT_EXPORTS)
def test_equivalent_exports_give_the_same_rows(tmp_path, case):
    assert read_content(tmp_path, EQUIVALENT_EXPORTS[case]).to_pylist() == EXPECTED_ROWS


@pytest.mark.parametrize("case", INVALID_EXPORTS)
def test_invalid_or_ambiguous_file_raises_with_its_cause(tmp_path, case):
    content, pattern = INVALID_EXPORTS[case]
    with pytest.raises(InvalidInputError, match=f"requests.csv cannot be read.*{pattern}"):
        read_content(tmp_path, content)


@pytest.mark.parametrize(
    ("setting", "content"),
    [
        ('clock_zone = "Asia/Tokyo"', replace_times("2025-03-14 19:30", "2025-03-14T22:00:00Z")),
        ('time_format = "%Y%m%d%H%M"', replace_times("202503141030", "202503142200")),
        ('encoding = "utf-16"', CLEAN_CSV.encode("utf-16")),
        (
            'columns = { item_id = "video", user_age = "years" }',
            CLEAN_CSV.replace("item_id", "video").replace("user_age", "years"),
        ),
    ],
)
def test_table_settings_give_the_zone_format_encoding_and_column_names(tmp_path, setting, content):
    write_settings(tmp_path, f"[tables.impressions]\n{setting}")
    assert read_content(tmp_path, content).to_pylist() == EXPECTED_ROWS


@pytest.mark.parametrize(("day_first", "month"), [("true", 2), ("false", 1)])
def test_day_first_setting_resolves_ambiguous_dates(tmp_path, day_first, month):
    write_settings(tmp_path, f"[tables.impressions]\nday_first = {day_first}")
    assert (
        read_content(tmp_path, replace_times("01/02/2025 10:30", "01/02/2025"))["timestamp"][0].as_py().month == month
    )


def test_features_are_named_and_typed_and_other_columns_kept(tmp_path):
    write_settings(tmp_path, '[tables.impressions]\nfeatures = ["Slot"]\ncategories = ["tab"]')
    content = 'request_id,user_id,item_id,tab,slot,user_zip,user_taste,Note\nr,u,i,7.0,2,01234,"[1, 2.5]",0042\n'
    assert read_content(tmp_path, content).drop_columns(["request_id", "user_id", "item_id"]).to_pylist() == [
        {"context_slot": 2.0, "context_tab": "7", "user_taste": [1.0, 2.5], "user_zip": "01234", "Note": "0042"}
    ]


def test_rows_keep_their_order(tmp_path):
    ids = [str(index * 7919 % 300_007) for index in range(300_000)]
    frame = pd.DataFrame({"request_id": ids, "user_id": "u", "item_id": "i"})
    assert read_content(tmp_path, frame.to_csv(index=False))["request_id"].to_pylist() == ids
