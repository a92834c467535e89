"""Writes dbt's sources into its working directory: hard links to the loaded partitions, and the calendar."""

from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ltv_tasks.registry.partition_index import PartitionIndex
from ltv_tasks.transform.calendar import REFUND_LOOKBACK_DAYS, Calendar
from ltv_tasks.transform.plan import BuildPlan

# The columns that the models reference. An empty file supplies them for tables and columns that a team does not log.
DAILY_SOURCE_COLUMNS = {
    "impressions": {
        "impression_id": pa.string(),
        "user_id": pa.string(),
        "item_id": pa.string(),
        "timestamp": pa.timestamp("us"),
        "day": pa.date32(),
        "converted": pa.bool_(),
        "clicked": pa.bool_(),
        "slot": pa.int64(),
    },
    "conversions": {
        "impression_id": pa.string(),
        "timestamp": pa.timestamp("us"),
        "day": pa.date32(),
        "value": pa.float64(),
        "conversion_id": pa.string(),
        "user_id": pa.string(),
        "item_id": pa.string(),
        "is_date_only": pa.bool_(),
    },
    "clicks": {
        "impression_id": pa.string(),
        "timestamp": pa.timestamp("us"),
        "day": pa.date32(),
        "is_date_only": pa.bool_(),
    },
    "counts": {
        "item_id": pa.string(),
        "timestamp": pa.timestamp("us"),
        "day": pa.date32(),
        "impressions": pa.int64(),
        "successes": pa.int64(),
        "slot": pa.int64(),
    },
}
ON_DEMAND_SOURCE_COLUMNS = {
    "items": {"item_id": pa.string()},
    "candidates": {"item_id": pa.string(), "bid": pa.float64()},
}
# The source table and column without which each of these columns of the `steps` model has no information.
OPTIONAL_STEP_COLUMNS = {
    "slot": ("impressions", "slot"),
    "conversion_value": ("conversions", "value"),
    "click_delay": ("clicks", "impression_id"),
}
CALENDAR_COLUMNS = {
    "day": pa.date32(),
    "ends_at": pa.timestamp("us"),
    "has_complete_impressions": pa.bool_(),
    "has_complete_clicks": pa.bool_(),
    "has_complete_orders": pa.bool_(),
    "has_complete_conversions": pa.bool_(),
    "return_days_known": pa.int32(),
    "conversion_days_known": pa.int32(),
    "history_days_known": pa.int32(),
    "conversions_known_until": pa.timestamp("us"),
    "conversions_seen_until": pa.timestamp("us"),
    "clicks_seen_until": pa.timestamp("us"),
    "first_refundable_day": pa.date32(),
    "can_attribute_anonymous": pa.bool_(),
    "builds_steps": pa.bool_(),
    "builds_counts": pa.bool_(),
    "builds_user_states": pa.bool_(),
}


def write_sources(home: Path, plan: BuildPlan, directory: Path) -> None:
    """Create one subdirectory of `directory` for each source that `plan` reads from the workspace `home`."""
    days = sorted(set().union(*plan.input_days.values(), *plan.stale_days.values()))
    for table, columns in DAILY_SOURCE_COLUMNS.items():
        files = _get_input_files(home, plan, table)
        # Loaded counts are doubles, except in the partitions of release 0.1.
        schemas = [pa.schema(columns), *map(pq.read_schema, files.values())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        empty_file = _create_source(directory / table, schema.empty_table())
        # A query of one day opens that day's impressions by name, so a day without any links to the empty file.
        for day in days if table == "impressions" else files:
            (directory / table / f"{day}.parquet").hardlink_to(files.get(day, empty_file))
    rows = [_build_calendar_row(home, plan, day) for day in days]
    _create_source(directory / "calendar", pa.Table.from_pylist(rows, pa.schema(CALENDAR_COLUMNS)))


def list_unlogged_step_columns(home: Path, plan: BuildPlan) -> list[str]:
    """Return the columns of the `steps` model that the settings and the files of `plan` in `home` do not fill."""
    unlogged_columns = [
        step_column
        for step_column, (table, column) in OPTIONAL_STEP_COLUMNS.items()
        if not any(column in pq.read_schema(file).names for file in _get_input_files(home, plan, table).values())
    ]
    if not plan.calendar.settings.credit_unattributed_orders:
        unlogged_columns.append("has_item_conversion")
    return unlogged_columns


def write_on_demand_sources(home: Path, partition_index: PartitionIndex, directory: Path) -> None:
    """Link the items and candidates of `partition_index` from the workspace `home` into `directory`."""
    items = partition_index.tables.get("items")
    files = {
        "items": [items.file] if items and items.is_complete and items.file else [],
        "candidates": partition_index.candidate_files,
    }
    for table, columns in ON_DEMAND_SOURCE_COLUMNS.items():
        _create_source(directory / table, pa.schema(columns).empty_table())
        for number, file in enumerate(files[table], start=1):
            (directory / table / f"{number}.parquet").hardlink_to(home / file)


def compute_conversions_seen_until(home: Path, calendar: Calendar) -> dict[date, datetime]:
    """Return, for each counted day, the end of the contiguous interval of loaded conversions that starts with it.

    If the interval reaches a provisional partition in the workspace `home`, it ends after the latest conversion there.
    The result is empty if conversions have no delay.
    """
    if not calendar.delay_days:
        return {}
    provisional_ends = {
        day: _read_latest_timestamp(home / partition.file) + timedelta.resolution
        for day, partition in calendar.partition_index.days["conversions"].items()
        if partition.state == "provisional" and partition.file
    }
    end_days = {day: _find_first_unknown_conversion_day(calendar, day) for day in calendar.counted_days}
    return {day: provisional_ends.get(end_day) or calendar.get_day_start(end_day) for day, end_day in end_days.items()}


def _get_input_files(home: Path, plan: BuildPlan, table: str) -> dict[date, Path]:
    days = sorted(plan.input_days.get(table, ()))
    return {day: home / file for day in days if (file := plan.calendar.get_partition(table, day).file)}


def _create_source(source_directory: Path, table: pa.Table) -> Path:
    source_directory.mkdir()
    path = source_directory / "0.parquet"
    pq.write_table(table, path)
    return path


def _build_calendar_row(home: Path, plan: BuildPlan, day: date) -> dict[str, Any]:
    calendar = plan.calendar
    known_until = calendar.get_day_start(_find_first_unknown_conversion_day(calendar, day))
    return {
        "day": day,
        "ends_at": calendar.get_day_end(day),
        "has_complete_impressions": calendar.get_partition("impressions", day).is_complete,
        "has_complete_clicks": calendar.get_partition("clicks", day).is_complete,
        "has_complete_orders": calendar.get_partition("conversions", day).is_complete,
        "has_complete_conversions": calendar.has_complete_conversions(day),
        "return_days_known": len(calendar.list_known_return_days(day)),
        "conversion_days_known": len(calendar.list_known_conversion_days(day)),
        "history_days_known": calendar.count_known_history_days(day),
        "conversions_known_until": known_until if calendar.delay_days else None,
        "conversions_seen_until": plan.manifest.conversions_seen_until.get(day),
        "clicks_seen_until": _find_clicks_seen_until(home, calendar, day),
        "first_refundable_day": day - timedelta(REFUND_LOOKBACK_DAYS),
        "can_attribute_anonymous": calendar.can_attribute_anonymous,
        **{f"builds_{group}": day in stale_days for group, stale_days in plan.stale_days.items()},
    }


def _find_clicks_seen_until(home: Path, calendar: Calendar, day: date) -> datetime | None:
    """Return the end of `day` if its clicks are complete, the latest click if they are provisional, or else None."""
    partition = calendar.get_partition("clicks", day)
    if partition.state == "provisional" and partition.file:
        return _read_latest_timestamp(home / partition.file)
    return calendar.get_day_end(day) if partition.is_complete else None


def _read_latest_timestamp(path: Path) -> datetime:
    return pc.max(pq.read_table(path, columns=["timestamp"])["timestamp"]).as_py()


def _find_first_unknown_conversion_day(calendar: Calendar, day: date) -> date:
    return day + timedelta(len(calendar.list_known_conversion_days(day)))
