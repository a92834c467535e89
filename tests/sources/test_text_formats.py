"""CSV files with another escape or without a header, and JSON objects that are not one per line."""

import csv
import json
import random

import pandas as pd
import pytest
from support.logs import parse_content

from ltv_ranker.errors import InvalidInputError

ITEMS = [{"item_id": str(index), "title": title} for index, title in enumerate(["a}{b", '21" wide', "c\nd"])]
JOINED_OBJECTS = "".join(map(json.dumps, ITEMS))


def quote_like_spark(text):
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' if set(text) & set('",') else text


@pytest.mark.parametrize("seed", range(4))
def test_quotes_may_be_doubled_or_follow_a_backslash(tmp_path, seed):
    generator = random.Random(seed)
    titles = ['21" wide', *("x" + "".join(generator.choices('ab",\\', k=5)) for _ in range(20))]
    frame = pd.DataFrame({"item_id": range(len(titles)), "title": titles, "price": 1})
    spark_lines = [f"{index},{quote_like_spark(title)},1\n" for index, title in enumerate(titles)]
    for content in (frame.to_csv(index=False, quoting=csv.QUOTE_ALL), "item_id,title,price\n" + "".join(spark_lines)):
        rows, reasons = parse_content(tmp_path, "items", content)
        assert ([row["title"] for row in rows], reasons) == (titles, [])


@pytest.mark.parametrize(
    "content",
    [JOINED_OBJECTS, " ".join(json.dumps(item, indent=2) for item in ITEMS), json.dumps(ITEMS, indent=1)],
)
def test_json_objects_need_no_line_of_their_own(tmp_path, content):
    assert parse_content(tmp_path, "items", content) == (ITEMS, [])


def test_a_malformed_object_among_joined_ones_is_rejected_alone(tmp_path):
    content = json.dumps(ITEMS[1]) + '{"item_id": }' + json.dumps(ITEMS[2])
    assert parse_content(tmp_path, "items", content) == (ITEMS[1:], ["the line is not a JSON object"])
    with pytest.raises(InvalidInputError, match="middle of a row"):
        parse_content(tmp_path, "items", JOINED_OBJECTS[:-5])


@pytest.mark.parametrize("content", ["1|a,b\n2|c\n", "1\x01a,b\n2\x01c", 'Title,Item ID\n"a,b",1\nc,2\n'])
def test_header_names_the_columns_of_a_file_that_has_none(tmp_path, content):
    rows, _ = parse_content(tmp_path, "items", content, 'header = ["item_id", "title"]')
    assert rows == [{"item_id": "1", "title": "a,b"}, {"item_id": "2", "title": "c"}]


@pytest.mark.parametrize(
    ("settings", "message"),
    [("", "no header row.*its 3 columns under `header`"), ('header = ["item_id", "title"]', "3 fields.*2 names")],
)
def test_a_missing_or_wrong_header_raises(tmp_path, settings, message):
    with pytest.raises(InvalidInputError, match=message):
        parse_content(tmp_path, "items", "1|a|2.5\n2|b|3\n", settings)
