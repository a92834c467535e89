"""A naive reference implementation of the steps, one user at a time, and a log of edge cases to run it on."""

from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from ltv_tasks.infrastructure import sql
from ltv_tasks.transform.snapshot import Snapshot

FIRST_DAY = date(2025, 3, 20)  # Berlin's clocks go forward on the 30th
CLOCK_TIMES = [time(0, 0), time(0, 30), time(12), time(23, 59, 59)]
DELAY_SECONDS = [-1, 0, 3600, 86400, 2 * 86400, 2 * 86400 + 1]


class ReferenceStep(NamedTuple):
    reward: int | None
    next_impression_id: str | None
    tau: int | None
    terminal: bool
    history_impressions: int
    history_conversions: int
    history_visits: int
    history_days_away: int | None

    @property
    def is_closed(self):
        return self.reward is not None and self.tau is not None


def generate_edge_case_log(day_count, seed=0, zone="Europe/Berlin"):
    """Several impressions a day, tied times, the minutes around midnight, and every gap from 0 to 6 days."""
    rng = np.random.default_rng(seed)
    impressions = []
    conversions = []
    for user in range(300):
        day_index = int(rng.integers(-6, 6))
        while (day_index := day_index + int(rng.integers(1, 7))) < day_count:
            for clock_time in rng.choice(CLOCK_TIMES, rng.integers(1, 4)):
                if day_index < 0:
                    continue
                shown_at = datetime.combine(FIRST_DAY + timedelta(day_index), clock_time, ZoneInfo(zone))
                shown_at = shown_at.astimezone(UTC)
                impression_id = str(rng.integers(10**12))
                impressions.append((impression_id, f"u{user}", f"i{rng.integers(5)}", shown_at))
                delays = rng.choice(DELAY_SECONDS, rng.poisson(0.3))
                conversions += [(impression_id, shown_at + timedelta(seconds=int(delay))) for delay in delays]
    impressions = pd.DataFrame(impressions, columns=["impression_id", "user_id", "item_id", "timestamp"])
    conversions = pd.DataFrame(conversions, columns=["impression_id", "timestamp"])
    is_in_range = get_local_days(conversions, zone).between(FIRST_DAY, FIRST_DAY + timedelta(day_count - 1))
    return impressions, conversions[is_in_range]


def get_local_days(frame, zone):
    return frame.timestamp.dt.tz_convert(zone).dt.date


def list_days(first_day, last_day):
    return [first_day + timedelta(offset) for offset in range((last_day - first_day).days + 1)]


def compute_reference_steps(
    impressions, conversions, impression_days, conversion_days, *, horizon_days, attribution_days, zone
):
    """Return each impression's ReferenceStep by id, given the sets of complete days of the two tables."""

    def get_day(timestamp):
        return timestamp.tz_convert(zone).date()

    def find_successor(day, later_steps):
        if later_steps:
            next_time, next_id = later_steps[0]
            gap_days = (get_day(next_time) - day).days
            if gap_days <= horizon_days and impression_days.issuperset(list_days(day, get_day(next_time))):
                return next_id, gap_days, False
        if impression_days.issuperset(list_days(day, day + timedelta(horizon_days))):
            return None, 0, True
        return None, None, False

    window = timedelta(attribution_days)
    known_conversions = conversions[get_local_days(conversions, zone).isin(conversion_days)]
    conversion_times = known_conversions.groupby("impression_id").timestamp.agg(list)
    reference_steps = {}
    for _, rows in impressions[get_local_days(impressions, zone).isin(impression_days)].groupby("user_id"):
        steps = sorted(zip(rows.timestamp, rows.impression_id, strict=True))
        conversion_day_by_id = {}
        for shown_at, impression_id in steps:
            attributed_times = [
                converted_at
                for converted_at in conversion_times.get(impression_id, [])
                if shown_at <= converted_at <= shown_at + window
            ]
            if attributed_times:
                conversion_day_by_id[impression_id] = get_day(min(attributed_times))
        for index, (shown_at, impression_id) in enumerate(steps):
            day = get_day(shown_at)
            if impression_id in conversion_day_by_id:
                reward = 1
            elif conversion_days.issuperset(list_days(day, get_day(shown_at + window))):
                reward = 0
            else:
                reward = None
            history_window = list_days(day - timedelta(horizon_days), day - timedelta(1))
            history_days = [get_day(timestamp) for timestamp, _ in steps if get_day(timestamp) in history_window]
            reference_steps[impression_id] = ReferenceStep(
                reward,
                *find_successor(day, steps[index + 1 :]),
                history_impressions=len(history_days),
                history_conversions=sum(converted in history_window for converted in conversion_day_by_id.values()),
                history_visits=len(set(history_days)),
                history_days_away=(day - max(history_days)).days if history_days else None,
            )
    return reference_steps


def read_built_steps(workspace, mart):
    columns = ", ".join(ReferenceStep._fields)
    with Snapshot.pin_current(workspace) as snapshot, workspace.connect_database() as database:
        query = f"select impression_id, {columns} from {sql.scan_parquet(snapshot.list_files(mart))}"
        rows = database.execute(query).fetchall()
    steps = {impression_id: ReferenceStep(*values) for impression_id, *values in rows}
    assert len(steps) == len(rows)
    return steps


def assert_built_steps(workspace, expected):
    closed_steps = {impression_id: step for impression_id, step in expected.items() if step.is_closed}
    open_steps = {impression_id: step for impression_id, step in expected.items() if not step.is_closed}
    assert read_built_steps(workspace, "tuples") == closed_steps
    assert read_built_steps(workspace, "open_steps") == open_steps
