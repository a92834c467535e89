"""A retail log of edge cases, and a naive reference implementation of its attribution, one order at a time."""

from collections import Counter, defaultdict
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from ltv_tasks.infrastructure import sql
from ltv_tasks.transform.snapshot import Snapshot
from support.logs import land_file

ZONE = ZoneInfo("Europe/Berlin")
DAYS = [date(2025, 3, 22) + timedelta(offset) for offset in range(14)]  # the clocks go forward on the 30th
WINDOW = timedelta(2)
HORIZON_DAYS = 2
SETTINGS = f'timezone = "{ZONE}"\nattribution_days = {WINDOW.days}\nhorizon_days = {HORIZON_DAYS}\n'
CLOCK_TIMES = [time(0, 0), time(9), time(12), time(23, 59, 59)]
DELAYS = [timedelta(seconds=seconds) for seconds in (-1, 0, 5, 7200, 86400, 2 * 86400, 2 * 86400 + 1)]


class Event(NamedTuple):
    """A row of any of the three tables."""

    timestamp: datetime
    impression_id: str | None = None
    user_id: str | None = None
    item_id: str | None = None
    conversion_id: str | None = None
    value: float | None = None
    is_date_only: bool = False

    @property
    def day(self):
        return self.timestamp.astimezone(ZONE).date()

    def is_not_before(self, instant):
        return self.day >= instant.astimezone(ZONE).date() if self.is_date_only else self.timestamp >= instant

    def is_in_window_of(self, impression):
        return self.is_not_before(impression.timestamp) and self.timestamp <= impression.timestamp + WINDOW


def get_instant(day, clock_time=time()):
    return datetime.combine(day, clock_time, ZONE).astimezone(UTC)


def generate_retail_log(seed):
    """Return the events by table. Users see and order the same few items repeatedly, so that impressions compete."""
    rng = np.random.default_rng(seed)
    log = {"impressions": [], "clicks": [], "conversions": []}

    def choose(values):
        return values[rng.integers(len(values))]

    for day in DAYS:
        for _ in range(200):
            user_id = f"u{rng.integers(120)}" if rng.random() < 0.8 else None
            shown = Event(get_instant(day, choose(CLOCK_TIMES)), str(rng.integers(10**12)), user_id, choose("abc"))
            log["impressions"].append(shown)
            for delay in {choose(DELAYS) for _ in range(rng.poisson(0.3))}:
                log["clicks"].append(Event(shown.timestamp + delay, shown.impression_id))
            if rng.random() > 0.3:
                continue
            order = Event(
                shown.timestamp + choose(DELAYS),
                impression_id=shown.impression_id if rng.random() < 0.1 else None,
                user_id=user_id,
                item_id=shown.item_id if rng.random() < 0.8 else choose("abcd"),
                conversion_id=f"o{rng.integers(10**12)}",
                value=float(rng.integers(10, 99)),
            )
            if rng.random() < 0.2:
                order = order._replace(timestamp=get_instant(order.day), is_date_only=True)
            log["conversions"].append(order)
            if rng.random() < 0.4:
                refunded_at = order.timestamp + timedelta(hours=choose([0, 3, 24, 9 * 24]))
                refund_id = choose([order.conversion_id, f"r{order.conversion_id}"])
                log["conversions"].append(Event(refunded_at, None, user_id, order.item_id, refund_id, -3.0))
    return {table: [event for event in events if event.day in DAYS] for table, events in log.items()}


def land_events(home, log, table, day):
    """Land the events of `table` on `day` as one CSV file, and return its path."""
    rows = [
        event._asdict() | {"timestamp": str(event.day) if event.is_date_only else event.timestamp.isoformat()}
        for event in log[table]
        if event.day == day
    ]
    frame = pd.DataFrame(rows).drop(columns="is_date_only").dropna(axis="columns", how="all")
    return land_file(home, f"{table}/{day}.csv", frame.to_csv(index=False))


def compute_reference_marts(log, known_days, is_crediting=False):
    """Return what `read_built_marts` must, if `known_days` has the complete days of each table."""
    impressions, clicks, conversions = ([e for e in log[table] if e.day in known_days[table]] for table in log)
    attributable_days = set.intersection(*map(set, known_days.values()))
    by_id = {impression.impression_id: impression for impression in impressions}
    by_user = defaultdict(list)
    for impression in impressions:
        by_user[impression.user_id].append(impression)
    clicks_by_id = defaultdict(list)
    for click in clicks:
        if click.impression_id in by_id and click.is_in_window_of(by_id[click.impression_id]):
            clicks_by_id[click.impression_id].append(click)

    def is_known(first_day, last_day):
        return attributable_days.issuperset(pd.date_range(first_day, last_day).date)

    def attribute_order(order):
        if order.user_id is None:
            return "anonymous", None
        shown = [impression for impression in by_user[order.user_id] if order.is_in_window_of(impression)]
        same_item = [impression for impression in shown if impression.item_id == order.item_id]
        clicked = [
            (click.timestamp, impression)
            for impression in same_item
            for click in clicks_by_id[impression.impression_id]
            if order.is_not_before(click.timestamp)
        ]
        if clicked:
            return "last_click", max(clicked)[1]
        if same_item:
            return "last_impression", max(same_item)
        return ("preceding_step", max(shown)) if shown and is_crediting else ("none", None)

    order_counts = Counter()
    credited_ids = {}
    for order in (event for event in conversions if event.value > 0):
        credited_ids[order] = order.impression_id
        if not order.impression_id:
            rule, impression = attribute_order(order)
            if impression and not is_known(impression.day, order.day - timedelta(1)):
                rule, impression = "unknown", None
            credited_ids[order] = impression and impression.impression_id
            order_counts[order.day, rule] += order.day in attributable_days
    orders = list(credited_ids)
    for refund in (event for event in conversions if event.value < 0):
        candidates = [
            (order.conversion_id == refund.conversion_id, order.timestamp, credited_ids[order] or "")
            for order in orders
            if order.item_id == refund.item_id
            and (order.conversion_id == refund.conversion_id or (order.user_id and order.user_id == refund.user_id))
            and refund.is_not_before(order.timestamp)
        ]
        credited_ids[refund] = max(candidates)[2] if candidates else None
    rows_by_id = defaultdict(list)
    for row, impression_id in credited_ids.items():
        if impression_id in by_id and row.is_in_window_of(by_id[impression_id]) and row.day in attributable_days:
            rows_by_id[impression_id].append(row)
    orders_by_id = {key: [row for row in rows_by_id[key] if row.value > 0] for key in by_id}

    def count_history_events(impression, events_by_id):
        lists = (events_by_id[other.impression_id] for other in by_user[impression.user_id])
        return sum(
            1 <= (impression.day - min(e.day for e in events)).days <= HORIZON_DAYS for events in lists if events
        )

    steps = {}
    item_counts = defaultdict(lambda: [0, 0, 0])
    for key, impression in by_id.items():
        is_clicked = bool(clicks_by_id[key]) if impression.day in known_days["clicks"] else None
        counts = item_counts[impression.day, impression.item_id]
        counts[0] += is_clicked is not None
        counts[1] += bool(is_clicked)
        if impression.user_id is None:
            continue
        counts[2] += any(
            is_known(impression.day, row.day) and (row.impression_id or row.item_id == impression.item_id)
            for row in orders_by_id[key]
        )
        is_closed = is_known(impression.day, Event(impression.timestamp + WINDOW).day)
        steps[key] = (
            1 if orders_by_id[key] else (0 if is_closed else None),
            sum(row.value for row in rows_by_id[key]) if orders_by_id[key] else None,
            is_clicked,
            count_history_events(impression, clicks_by_id),
            count_history_events(impression, orders_by_id),
        )
    return {
        "steps": steps,
        "item_counts": {key: tuple(counts) for key, counts in item_counts.items()},
        "order_attribution": {key: (count,) for key, count in order_counts.items() if count},
        "anonymous_impressions": {impression.impression_id: (0,) for impression in by_user[None]},
    }


def read_built_marts(workspace):
    """Return some columns of the built marts, by mart and key."""
    columns = {
        "steps": "impression_id, reward, conversion_value, clicked, history_clicks, history_conversions",
        "item_counts": "(day, item_id), sum(click_trials), sum(clicks), sum(conversions)",
        "order_attribution": "(day, attribution), orders",
        "anonymous_impressions": "impression_id, history_impressions",
    }
    marts = {}
    with Snapshot.pin_current(workspace) as snapshot, workspace.connect_database() as database:
        for mart, select_list in columns.items():
            files = snapshot.list_step_files() if mart == "steps" else snapshot.list_files(mart)
            grouping = "group by all" if mart == "item_counts" else ""
            rows = database.execute(f"select {select_list} from {sql.scan_parquet(files)} {grouping}").fetchall()
            marts[mart] = {key: tuple(values) for key, *values in rows}
            assert len(marts[mart]) == len(rows)
    return marts
