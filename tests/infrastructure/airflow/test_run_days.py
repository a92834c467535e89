import json
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.airflow.environment import build_environment
from ltv_tasks.infrastructure.airflow.run_days import compute_backfill_window, get_run_days
from ltv_tasks.infrastructure.workspace import Workspace

TOKYO = ZoneInfo("Asia/Tokyo")

# In Santiago and Havana the clocks change at midnight, which then occurs twice or not at all.
CLOCK_CHANGES = {
    "Europe/Berlin": [date(2025, 3, 30), date(2025, 10, 26)],
    "America/Santiago": [date(2025, 4, 6), date(2025, 9, 7)],
    "America/Havana": [date(2025, 3, 9), date(2025, 11, 2)],
    "Pacific/Kiritimati": [date(2025, 1, 1)],
}
INTERVALS_SCRIPT = """
import json, sys, pendulum
from airflow.timetables.base import TimeRestriction
from airflow.timetables.interval import CronDataIntervalTimetable

def iterate_intervals(zone, *window):
    timetable = CronDataIntervalTimetable("0 0 * * *", zone)
    interval = None
    restriction = TimeRestriction(*map(pendulum.parse, window), catchup=True)
    while info := timetable.next_dagrun_info(last_automated_data_interval=interval, restriction=restriction):
        interval = info.data_interval
        yield interval.start.isoformat(), interval.end.isoformat()

print(json.dumps([list(iterate_intervals(*case)) for case in json.load(sys.stdin)]))
"""


def create_dag_run(run_type="manual", conf=None, start=None, end=None):
    run_after = datetime(2025, 5, 9, 16, tzinfo=UTC)  # the 10th has begun in Tokyo
    return SimpleNamespace(
        run_type=run_type, conf=conf, data_interval_start=start, data_interval_end=end, run_after=run_after
    )


def test_airflow_backfills_exactly_the_requested_days_around_clock_changes(tmp_path):
    cases = [
        (ZoneInfo(zone), [change + timedelta(offset) for offset in range(first_offset, last_offset + 1)])
        for zone, changes in CLOCK_CHANGES.items()
        for change in changes
        for first_offset in range(-2, 2)
        for last_offset in range(first_offset, 3)
    ]
    windows = [
        [zone.key, *map(datetime.isoformat, compute_backfill_window(days[0], days[-1], zone))] for zone, days in cases
    ]
    environment = build_environment(Workspace.open(tmp_path), 1)
    output = subprocess.check_output(
        [sys.executable, "-c", INTERVALS_SCRIPT], input=json.dumps(windows), env=environment, text=True
    )
    for (zone, days), intervals in zip(cases, json.loads(output.splitlines()[-1]), strict=True):
        dag_runs = [create_dag_run("backfill", None, *map(datetime.fromisoformat, interval)) for interval in intervals]
        assert [get_run_days(dag_run, zone) for dag_run in dag_runs] == [(day, day) for day in days], zone


@pytest.mark.parametrize(
    ("params", "first_day", "last_day"),
    [
        (None, "2025-05-09", "2025-05-09"),
        ({"first_day": None, "last_day": None, "all_days": False}, "2025-05-09", "2025-05-09"),
        ({"first_day": "2025-01-02"}, "2025-01-02", "2025-01-02"),
        ({"last_day": "2025-01-05"}, "2025-01-05", "2025-01-05"),
        ({"first_day": "2025-01-02", "last_day": "2025-01-05"}, "2025-01-02", "2025-01-05"),
        ({"all_days": True}, str(date.min), str(date.max)),
    ],
)
def test_a_manual_run_uses_its_params_and_defaults_to_yesterday(params, first_day, last_day):
    assert tuple(map(str, get_run_days(create_dag_run(conf=params), TOKYO))) == (first_day, last_day)


def test_a_backfill_ignores_the_params():
    start = datetime(2025, 2, 3, tzinfo=TOKYO)
    backfill = create_dag_run("backfill", {"first_day": "2025-01-02"}, start, start + timedelta(1))
    assert get_run_days(backfill, TOKYO) == (date(2025, 2, 3), date(2025, 2, 3))


def test_a_day_that_is_no_date_is_rejected():
    with pytest.raises(InvalidInputError, match=r"YYYY-MM-DD.*'5 March'"):
        get_run_days(create_dag_run(conf={"first_day": "5 March"}), TOKYO)


def test_days_in_the_wrong_order_are_rejected():
    with pytest.raises(InvalidInputError, match="2025-01-05, is after"):
        get_run_days(create_dag_run(conf={"first_day": "2025-01-05", "last_day": "2025-01-02"}), TOKYO)
