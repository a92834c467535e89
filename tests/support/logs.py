"""Generating small logs, landing them in a workspace, and reading what was loaded."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

from ltv_ranker.schemas import TABLES
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.read_errors import translate_read_errors
from ltv_tasks.ingest.reader import TableReader
from ltv_tasks.pipeline.ingest import ingest_days, reconcile_partitions

START_DATE = date(2025, 3, 3)  # a Monday, four weeks before daylight saving time starts in Europe
WEEKDAY_WEIGHTS = np.array([1, 1.05, 1.05, 1, 0.9, 0.55, 0.5])
HOUR_WEIGHTS = np.array([2, 1, 0.5, 0.3, 0.3, 1, 3, 5, 6, 6, 6, 7, 8, 7, 6, 6, 7, 8, 9, 10, 11, 10, 7, 4])


def get_date(day_offset):
    return START_DATE + timedelta(day_offset)


def land_file(home, name, content):
    """Write `content`, which is text, bytes or a data frame for Parquet, to landing/`name`, and return the path."""
    path = home / "landing" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pd.DataFrame):
        content.to_parquet(path, index=False)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def land_days(home, table, frame):
    for day, rows in frame.groupby(frame.timestamp.dt.date):
        land_file(home, f"{table}/{day}.parquet", rows)


def write_settings(home, text):
    (home / "ltv.toml").write_text(text, encoding="utf-8")


def load_days(home):
    """Ingest all landed days, and return the partition index."""
    workspace = Workspace.open(home)
    ingest_days(workspace)
    return reconcile_partitions(workspace)


def read_loaded_rows(home, partition_index, table="impressions"):
    is_daily = table in partition_index.days
    partitions = partition_index.days[table].values() if is_daily else [partition_index.tables[table]]
    frame = pd.concat([pd.read_parquet(home / partition.file) for partition in partitions if partition.file])
    sort_columns = [column for column in (frame.columns[0], "valid_from") if column in frame]
    return frame.sort_values(sort_columns).reset_index(drop=True)


def get_day_states(partition_index, table="impressions"):
    return [partition.state for partition in partition_index.days[table].values()]


def read_rejected_rows(home):
    return pd.concat(map(pd.read_parquet, (home / "data" / "set_aside").glob("*/*.parquet")))


def create_small_day(day_offset, row_count=4, **columns):
    """Return one impression per minute from 10:00, each of another user. `columns` adds or replaces columns."""
    start_time = pd.Timestamp(get_date(day_offset)) + pd.Timedelta(hours=10)
    default_columns = {
        "impression_id": [f"e{day_offset}-{index}" for index in range(row_count)],
        "user_id": [f"u{index}" for index in range(row_count)],
        "item_id": "i",
        "timestamp": [start_time + pd.Timedelta(minutes=index) for index in range(row_count)],
    }
    return pd.DataFrame(default_columns | columns)


def generate_logs(day_count, visitor_count, seed=0, growth=0.0, rate=0.1, delay=1.0):
    """Return impressions and conversions with weekly and daily cycles, sessions, heavy users and a shifting user mix.

    Args:
        visitor_count: The approximate number of users who visit on the first day.
        growth: The relative daily growth of the number of users.
        rate: The approximate conversion rate.
        delay: The mean time from an impression to its conversion, in days.
    """

    def count_users(day_offset):
        return int(3 * visitor_count * (1 + growth) ** day_offset) + 1

    generator = np.random.default_rng(seed)
    user_count = count_users(day_count)
    activity = generator.lognormal(0, 0.8, user_count)
    log_rate_offsets = generator.normal(0, 0.5, user_count)
    ages = generator.integers(18, 80, user_count)
    frames = []
    for day_offset in range(day_count):
        day = get_date(day_offset)
        joined_count = count_users(day_offset)
        visit_probabilities = np.minimum(0.9, activity[:joined_count] / 4) * WEEKDAY_WEIGHTS[day_offset % 7]
        visit_probabilities *= generator.lognormal(0, 0.05)
        visitors = np.flatnonzero(generator.random(joined_count) < visit_probabilities)
        session_lengths = generator.geometric(1 / (1 + activity[visitors]))
        start_hours = generator.choice(24, len(visitors), p=HOUR_WEIGHTS / HOUR_WEIGHTS.sum())
        start_seconds = start_hours * 3600 + generator.integers(3000, size=len(visitors))
        users = visitors.repeat(session_lengths)
        row_count = len(users)
        ecvr = np.minimum(0.9, rate * np.exp(log_rate_offsets[users] + generator.normal(-0.4, 0.7, row_count)))
        seconds = start_seconds.repeat(session_lengths) + generator.uniform(0, 600, row_count).round(3)
        is_experiment_day = day_count / 2 < day_offset < day_count - 3
        columns = {
            "impression_id": [f"e{day_offset}-{index}" for index in range(row_count)],
            "user_id": [f"u{user}" for user in users],
            "item_id": [f"i{item}" for item in generator.zipf(1.3, row_count) % 200 + day_offset],
            "timestamp": (pd.Timestamp(day) + pd.to_timedelta(seconds, "s")).as_unit("us"),
            "converted": generator.random(row_count) < ecvr,
            "bid": generator.lognormal(1, 0.6, row_count).round(2),
            "ecvr": ecvr,
            "user_age": ages[users],
            "user_days_known": generator.integers(day_offset + 1, size=row_count),
            "user_country": np.array(["de", "fr", "it", "NA"])[users % 4],
            "context_weekday": day.strftime("%a"),
            "context_day_of_month": day.day,
            "experiment_group": np.where(users % 2, "treatment", "control") if is_experiment_day else None,
        }
        frames.append(pd.DataFrame(columns).astype({"experiment_group": "str"}))
    impressions = pd.concat(frames, ignore_index=True)
    conversions = impressions.loc[impressions.converted, ["impression_id", "timestamp"]]
    conversions["timestamp"] += pd.to_timedelta(generator.exponential(delay, len(conversions)), "D").as_unit("us")
    return impressions, conversions[conversions.timestamp < pd.Timestamp(get_date(day_count))]


def parse_content(home, table, content, settings=""):
    """Return the valid rows of one file of `table` with `content`, and the reason for each invalid row.

    `settings` are the lines of [tables.<table>], and are added to those of an existing ltv.toml.
    """
    path = land_file(home, f"{table}/file", content)
    if settings:
        with (home / "ltv.toml").open("a", encoding="utf-8") as file:
            file.write(f"\n[tables.{table}]\n{settings}\n")
    workspace = Workspace.open(home)
    with workspace.connect_database() as database, translate_read_errors(path):
        database.execute("set preserve_insertion_order = true")
        reader = TableReader.from_settings(database, TABLES[table], workspace.settings)
        rows = reader.type_rows(reader.open_file(path, home), {})
        valid_rows = database.sql(f"select {rows.select_list} from {rows.table_sql} where _reason is null")
        reasons = database.sql(f"select _reason from {rows.table_sql} where _reason is not null").fetchall()
        return valid_rows.to_arrow_table().to_pylist(), [row[0] for row in (*reasons, *rows.source.malformed_lines)]
