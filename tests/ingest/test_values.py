"""The loader and the ranker read ids, tags and vectors alike, and anonymous rows are kept."""

import random
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from support.logs import parse_content, write_settings

from ltv_ranker.request_values import normalize_categories, normalize_id, normalize_ids, parse_vectors

TIME = "2025-03-03 10:00:00"


def test_ids_of_logs_and_requests_agree(tmp_path):
    generator = random.Random(0)
    expected = {"007": "007", "1.5": "1.5", "1e10": "1e10", "12,000": "12,000", "1.0000001E7": "10000001", "a.0": "a.0"}
    for number in (generator.randrange(10**digit_count) for digit_count in range(1, 16)):
        expected |= {f"{number}{suffix}": str(number) for suffix in ("", ".0", ".000000000", ",0")}
    rounded_ids = ["12345678901234568.0", "1.23457E+19", "1.2345678901234568E17"]
    content = pd.DataFrame({"item_id": [*expected, *rounded_ids]}).assign(title="t").to_csv(index=False)
    rows, reasons = parse_content(tmp_path, "items", content)
    assert [row["item_id"] for row in rows] == list(expected.values())
    assert normalize_ids(pa.array(expected)).to_pylist() == list(expected.values())
    assert len(reasons) == len(rounded_ids)
    for rounded_id in rounded_ids:
        with pytest.raises(ValueError, match="all its digits"):
            normalize_id(rounded_id)


@pytest.mark.parametrize("ids", [[Decimal("100.000"), Decimal(10**15)], [100.0, 1e15], [100, 10**15]])
def test_numeric_ids_are_integers(tmp_path, ids):
    rows, _ = parse_content(tmp_path, "items", pd.DataFrame({"item_id": ids}))
    assert [row["item_id"] for row in rows] == normalize_ids(pa.array(ids)).to_pylist() == ["100", "1" + "0" * 15]


def test_vectors_in_any_notation_agree(tmp_path):
    vectors = ["[0.5, -2, 10]", "[ 0.5 -2.\n  1.e+01]", "{0.5,-2,10}", "[0.5 -2 10 ]"]
    frame = pd.DataFrame({"item_id": range(5), "embedding": [*vectors, "[0.5 ... 10]"], "image": [*vectors, None]})
    rows, reasons = parse_content(tmp_path, "items", frame.to_csv(index=False))
    expected = [[0.5, -2, 10]] * len(vectors)
    assert [row["embedding"] for row in rows] == [row["image"] for row in rows] == expected
    assert parse_vectors(pa.array(vectors)).to_pylist() == expected
    assert len(reasons) == 1


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ([["red", "on sale"], ["red"], []], ["[red, on sale]", "[red]", None]),
        ([[3, 17], [5], []], ["[3, 17]", "[5]", None]),
    ],
)
def test_a_list_of_tags_is_one_category_in_every_format(tmp_path, tags, expected):
    frame = pd.DataFrame({"item_id": range(3), "tags": tags})
    for content in (frame, frame.to_json(orient="records", lines=True), frame.to_csv(index=False)):
        rows, _ = parse_content(tmp_path, "items", content)
        assert [row["tags"] for row in rows] == expected
    assert normalize_categories(pa.array(tags)).to_pylist() == expected
    assert normalize_categories(pa.array(map(str, tags[:2]))).to_pylist() == expected[:2]


def test_a_rare_vector_of_another_length_is_rejected_alone(tmp_path):
    frame = pd.DataFrame({"user_id": range(20), "item_id": "i", "timestamp": TIME})
    rows, reasons = parse_content(tmp_path, "impressions", frame.assign(user_taste=[[0.5, 1]] * 19 + [[0.5]]))
    assert (len(rows), reasons) == (19, ["column user_taste is not a list of 2 numbers, as in the other rows"])


def test_placeholder_ids_are_null_and_identical_anonymous_impressions_stay_apart(tmp_path):
    write_settings(tmp_path, '[tables.impressions]\nanonymous_ids = [0, "guest"]')
    content = "user_id,item_id,timestamp\n" + "".join(f"{user},i,{TIME}\n" for user in ("", "0.0", "guest", "u", "u"))
    rows, _ = parse_content(tmp_path, "impressions", content)
    assert sorted(row["user_id"] or "" for row in rows) == ["", "", "", "u", "u"]
    assert len({row["impression_id"] for row in rows}) == 4
    rows, reasons = parse_content(tmp_path, "conversions", f"{content}u,,{TIME}\n")
    assert ([row["user_id"] for row in rows], reasons) == ([None, None, None, "u", "u"], ["column item_id is empty"])


def test_versions_of_a_count_share_a_slice_and_countries_do_not(tmp_path):
    content = (
        "item_id,timestamp,impressions,clicks,country,_sdc_extracted_at,_sdc_sequence\n"
        f"i,{TIME},10,1,de,2025-03-04,1\ni,{TIME},12,2,de,2025-03-05,2\ni,{TIME},12,2,fr,2025-03-05,2\n"
    )
    rows, _ = parse_content(tmp_path, "counts", content, 'expressions = { successes = "clicks / 2" }')
    assert rows[0]["_slice"] == rows[1]["_slice"] != rows[2]["_slice"]
    assert [row["updated_at"].day for row in rows] == [4, 5, 5]
