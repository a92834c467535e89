"""Writing simulated days as landing files, with only the columns that a real marketplace could log."""

from datetime import UTC, datetime, time, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ltv_ranker.files import write_atomically
from ltv_tasks.simulation.day import SimulatedDay
from ltv_tasks.simulation.world import World

LOGGED_PREFIXES = ("user", "context")
LOGGED_COLUMNS = {
    "impression_id",
    "item_id",
    "timestamp",
    "bid",
    "ecvr",
    "price",
    "clicked",
    "propensity",
    "experiment_group",
    "model_version",
}


class LandingWriter:
    """Writes the days of `world` to `directory`/<table>/<day>.parquet."""

    def __init__(self, directory: Path, world: World) -> None:
        self._directory = directory
        self._has_delayed_conversions = world.conversion_delay is not None
        self._has_order_values = world.order_values
        self._page_key = "request_id" if world.slots > 1 else "impression_id"
        self._logged_columns = set(LOGGED_COLUMNS)
        if not self._has_delayed_conversions:
            self._logged_columns.add("converted")
        if world.slots > 1:
            self._logged_columns |= {"request_id", "slot"}
        self._pending_conversions: list[pa.Table] = []

    def write_day(self, day: SimulatedDay) -> None:
        """Write the non-empty tables of `day`. A delayed conversion is buffered until the day on which it occurs."""
        tables = {
            "items": day.items,
            "users": day.users,
            "candidates": day.candidates.select([self._page_key, "item_id", "bid", "ecvr"]),
        }
        if self._has_delayed_conversions:
            tables["conversions"] = self._pop_due_conversions(day)
        tables["impressions"] = self._select_logged_columns(day.impressions).sort_by("timestamp")
        for name, table in tables.items():
            if len(table):
                with write_atomically(self._directory / name / f"{day.date}.parquet") as temporary_path:
                    pq.write_table(table, temporary_path)

    def _select_logged_columns(self, impressions: pa.Table) -> pa.Table:
        names = impressions.column_names
        return impressions.select(
            [name for name in names if name in self._logged_columns or name.startswith(LOGGED_PREFIXES)]
        )

    def _pop_due_conversions(self, day: SimulatedDay) -> pa.Table:
        converted = day.impressions.filter(pc.field("converted"))
        if self._has_order_values:
            new_conversions = _build_orders_and_refunds(converted)
        else:
            new_conversions = pa.table(
                {"impression_id": converted["impression_id"], "timestamp": converted["converted_at"]}
            )
        conversions = pa.concat_tables([*self._pending_conversions, new_conversions])
        is_due = pc.field("timestamp") < datetime.combine(day.date + timedelta(days=1), time(), UTC)
        self._pending_conversions = [conversions.filter(~is_due)]
        return conversions.filter(is_due).sort_by("timestamp")


def _build_orders_and_refunds(converted: pa.Table) -> pa.Table:
    """Return a row of the conversions table for each of the `converted` impressions, and one for each refund."""
    refunded = converted.filter(pc.field("refunded_at").is_valid())
    orders = _build_valued_rows(converted, "order", "converted_at", converted["order_value"])
    refunds = _build_valued_rows(refunded, "refund", "refunded_at", pc.negate(refunded["order_value"]))
    return pa.concat_tables([orders, refunds])


def _build_valued_rows(impressions: pa.Table, id_prefix: str, time_column: str, values: pa.ChunkedArray) -> pa.Table:
    return pa.table(
        {
            "impression_id": impressions["impression_id"],
            "timestamp": impressions[time_column],
            "conversion_id": pc.binary_join_element_wise(id_prefix, impressions["impression_id"], "-"),
            "value": values,
        }
    )
