"""Times in their usual spellings, dates without a time of day, and times that are split over several columns."""

from datetime import date, datetime

import pandas as pd
import pytest
from support.logs import parse_content, write_settings

NEW_YORK = 'timezone = "America/New_York"'
START_OF_DAY_IN_NEW_YORK = datetime(2025, 3, 14, 4)


def create_counts(times):
    return pd.DataFrame({"item_id": "i", "timestamp": times, "impressions": 10.5, "successes": 0.85})


def get_timestamps(home, table, content, settings=""):
    rows, reasons = parse_content(home, table, content, settings)
    assert reasons == []
    return [row["timestamp"] for row in rows]


def test_spellings_of_one_instant_are_equal(tmp_path):
    spellings = [
        *("2025-03-14 10:00:00.000 Z", "2025-03-14 10:00 Z", "2025-03-14T10:00:00z"),
        *("2025-03-14 10:00:00,000", "2025-03-14 12:00:00 GMT+02:00", "2025-03-14 10:00:00 +0000 UTC"),
        *("2025-03-14T11:00:00+01:00[Europe/Berlin]", "20250314T100000Z", "20250314 10:00:00", "2025-03-14T10"),
        *("2025/03/14/10", "2025-03-14-10", "2025031410", "2025031410.0", "202503141000", "20250314100000"),
        *("20250314100000000", "1741946400000"),
    ]
    timestamps = get_timestamps(tmp_path, "counts", create_counts(spellings).to_csv(index=False))
    assert dict(zip(spellings, timestamps, strict=True)) == dict.fromkeys(spellings, datetime(2025, 3, 14, 10))


@pytest.mark.parametrize("number_type", [int, float])
def test_compact_hours_are_told_from_epoch_seconds_and_an_invalid_hour_is_rejected(tmp_path, number_type):
    hours = create_counts(list(map(number_type, [2025031409, 2025031410, 2025031424])))
    rows, reasons = parse_content(tmp_path, "counts", hours)
    assert ([row["timestamp"].hour for row in rows], len(reasons)) == ([9, 10], 1)
    seconds = create_counts(list(map(number_type, range(2025031400, 2025031500))))
    assert {timestamp.year for timestamp in get_timestamps(tmp_path, "counts", seconds)} == {2034}


@pytest.mark.parametrize(
    ("dates", "setting"),
    [
        (["2025-03-14", "20250314", "03/14/2025", "14 Mar 2025", "March 14, 2025", "2025/3/14"], ""),
        ([date(2025, 3, 14)], 'clock_zone = "Asia/Tokyo"'),
        ([20250314], ""),
        (["14-03-25"], 'time_format = "%d-%m-%y"'),
    ],
)
def test_a_date_is_on_that_day_in_the_zone_of_the_workspace(tmp_path, dates, setting):
    write_settings(tmp_path, NEW_YORK)
    rows, _ = parse_content(tmp_path, "counts", create_counts(dates), setting)
    expected = [(START_OF_DAY_IN_NEW_YORK, 10.5, 0.85)] * len(dates)
    assert [(row["timestamp"], row["impressions"], row["successes"]) for row in rows] == expected


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["2025-03-14", "2025-03-14 00:00:00"], [(START_OF_DAY_IN_NEW_YORK, True), (datetime(2025, 3, 14), None)]),
        ([datetime(2025, 3, 14)] * 5, [(START_OF_DAY_IN_NEW_YORK, True)] * 5),
        ([pd.Timestamp("2025-03-14", tz="America/New_York")] * 5, [(START_OF_DAY_IN_NEW_YORK, True)] * 5),
        ([pd.Timestamp("2025-03-14", tz="America/New_York")], [(START_OF_DAY_IN_NEW_YORK, True)]),
        ([datetime(2025, 3, 14)], [(datetime(2025, 3, 14), None)]),
    ],
)
def test_conversions_without_a_time_of_day_are_marked(tmp_path, times, expected):
    write_settings(tmp_path, NEW_YORK)
    rows, _ = parse_content(tmp_path, "conversions", pd.DataFrame({"impression_id": "e", "timestamp": times}))
    assert [(row["timestamp"], row["is_date_only"]) for row in rows] == expected


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"date": "2025-03-14", "hour": ["08"]}, datetime(2025, 3, 14, 7)),
        ({"date": datetime(2025, 3, 14), "Hour": [8], "minute": 5}, datetime(2025, 3, 14, 7, 5)),
        ({"date": "14.03.2025", "time": ["8:05:30 PM"]}, datetime(2025, 3, 14, 19, 5, 30)),
        ({"date": 20250314, "time": [3.5], "hour": "08:30"}, datetime(2025, 3, 14, 7, 30)),
        ({"date": "2025-03-14 10:00", "hour": [8]}, datetime(2025, 3, 14, 9)),
    ],
)
def test_a_date_gets_its_time_of_day_from_other_columns(tmp_path, columns, expected):
    write_settings(tmp_path, NEW_YORK)
    frame = pd.DataFrame({"user_id": "u", "item_id": "i", **columns})
    settings = 'columns = { timestamp = "date" }\nclock_zone = "Europe/Berlin"'
    assert get_timestamps(tmp_path, "impressions", frame, settings) == [expected]


def test_valid_to_takes_open_ends_and_is_never_a_feature(tmp_path):
    write_settings(tmp_path, NEW_YORK)
    content = "user_id,valid_to\na,2025-03-14\nb,9999-12-31\nc,infinity\nd,\n"
    rows, _ = parse_content(tmp_path, "users", content, 'features = ["valid_to"]')
    assert [row["valid_to"] for row in rows] == [START_OF_DAY_IN_NEW_YORK, datetime(9999, 12, 31, 5), None, None]
