"""A table of requests is read as the loader reads a log with the same settings."""

from datetime import date, datetime

import pyarrow as pa
import pytest

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.request_batch import RequestReader
from ltv_ranker.settings.tables import TableSettings


def read_request(columns, /, **settings):
    table = pa.Table.from_pylist([{"request_id": "r", "user_id": "u", "item_id": "i"} | columns])
    return RequestReader(TableSettings(**settings), "America/New_York").read(table)


@pytest.mark.parametrize(
    ("user_id", "expected"), [("100.0", "100"), (100.0, "100"), (float("nan"), None), ("", None), (0, None)]
)
def test_user_ids_are_normalized_and_placeholders_are_null(user_id, expected):
    assert read_request({"user_id": user_id}, anonymous_ids=["0"]).columns["user_id"].to_pylist() == [expected]


def test_an_id_that_lost_digits_raises():
    with pytest.raises(InvalidInputError, match=r"item_id cannot be read.*all its digits"):
        read_request({"item_id": 1.2e19})


@pytest.mark.parametrize(
    ("columns", "expected_hour"),
    [
        ({"timestamp": datetime(2025, 3, 14, 10)}, 10),
        ({"timestamp": "2025-03-14 10:00:00.000 Z"}, 10),
        ({"timestamp": "2025-03-14 05:00:00 -0500"}, 10),
        ({"timestamp": "2025-03-14 10:00:00"}, 9),
        ({"timestamp": 2025031410}, 9),
        ({"timestamp": "2025-03-14", "hour": 10}, 9),
        ({"timestamp": date(2025, 3, 14)}, 4),
    ],
)
def test_times_follow_the_clock_zone_and_dates_the_zone_of_the_workspace(columns, expected_hour):
    requests = read_request(columns, clock_zone="Europe/Berlin")
    assert requests.timestamps.tolist() == [datetime(2025, 3, 14, expected_hour)]


@pytest.mark.parametrize("timestamp", ["01/02/2025", 1701011200000])
def test_another_time_format_raises(timestamp):
    with pytest.raises(InvalidInputError, match="ISO 8601"):
        read_request({"timestamp": timestamp})


def test_nested_fields_are_read_from_structs():
    requests = read_request({"offer": {"price": {"bid": 1.5}}}, columns={"bid": "offer.price.bid"})
    assert requests.read_numbers("bid").tolist() == [1.5]


def test_the_input_of_an_expression_without_its_result_raises():
    expressions = {"bid": "bid_micros / 1e6"}
    with pytest.raises(InvalidInputError, match="has bid_micros and no bid"):
        read_request({"bid_micros": 5}, expressions=expressions)
    assert read_request({"bid_micros": 5, "bid": 2.0}, expressions=expressions).read_numbers("bid").tolist() == [2.0]
