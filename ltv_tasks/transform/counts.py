"""Reads the built item counts as the bandit's trials and successes."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.transform.on_demand import create_empty_relation, render_model
from ltv_tasks.transform.snapshot import Snapshot


@dataclass(frozen=True)
class ItemCounts:
    """The bandit's training data.

    Attributes:
        table: The columns item_id, period, slot, impressions and successes, ordered by period, item and slot.
        success: The event that counts as a success.
        data_through: One hour after the start of the latest period.
        day_count: The number of days that were read.
        trial_count: The total of the impressions, in whichever slot.
    """

    table: pa.Table
    success: Literal["click", "conversion"]
    data_through: datetime
    day_count: int
    trial_count: float


def read_item_counts(workspace: Workspace, snapshot: Snapshot, day_count: int | None = None) -> ItemCounts | None:
    """Read the counts of the latest `day_count` days of `snapshot`, or of all days.

    A success is a click if clicks are logged, and otherwise a conversion. The result is None if neither is logged.
    """
    days = list(snapshot.manifest.days["counts"])
    if day_count:
        days = days[-day_count:]
    if files := snapshot.list_files("item_slot_counts", days):
        item_counts = sql.scan_parquet(files)
    elif files := snapshot.list_files("item_counts", days):  # a snapshot of release 0.1
        item_counts = f"(select *, null::bigint as slot from {sql.scan_parquet(files)})"
    else:
        return None
    success: Literal["click", "conversion"]
    with workspace.connect_database() as database:
        totals = database.sql(f"select sum(click_trials), sum(conversion_trials), max(period) from {item_counts}")
        ((click_trials, conversion_trials, latest_period),) = totals.fetchall()
        if click_trials:
            success = "click"
            trials = render_model("item_click_trials", {"item_slot_counts": item_counts})
        elif conversion_trials:
            success = "conversion"
            trials = _render_conversion_trials(database, snapshot, days, item_counts)
        else:
            return None
        table = database.sql(f"from {trials} order by period, item_id, slot").to_arrow_table()
    data_through = (latest_period + timedelta(hours=1)).replace(tzinfo=UTC)
    return ItemCounts(table, success, data_through, len(days), pc.sum(table["impressions"]).as_py())


def _render_conversion_trials(
    database: DuckDBPyConnection, snapshot: Snapshot, days: list[date], item_counts: str
) -> str:
    seen_until = snapshot.manifest.conversions_seen_until
    calendar = {
        "day": pa.array(seen_until.keys(), pa.date32()),
        "conversions_seen_until": pa.array(seen_until.values(), pa.timestamp("us")),
    }
    database.register("seen_until_by_day", pa.table(calendar))
    if delay_files := snapshot.list_files("conversion_delays", days):
        delays = sql.scan_parquet(delay_files)
    else:
        delays = create_empty_relation(delay_hours="bigint", conversions="bigint")
    return render_model(
        "item_conversion_trials",
        {"item_slot_counts": item_counts, "conversion_delays": delays, "stg_calendar": "seen_until_by_day"},
        attribution_days=snapshot.manifest.settings["attribution_days"],
    )
