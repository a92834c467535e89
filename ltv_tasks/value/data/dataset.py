"""The built steps that a training reads, split by user."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from duckdb import DuckDBPyConnection

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.features.pipeline import UserFeatures
from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.errors import InsufficientDataError
from ltv_tasks.settings import Settings
from ltv_tasks.transform.calendar import Calendar
from ltv_tasks.transform.snapshot import Snapshot
from ltv_tasks.value.data.column_screening import ColumnScreening, screen_columns
from ltv_tasks.value.data.heavy_users import HeavyUser, find_heavy_users
from ltv_tasks.value.data.rewards import VALUE_CAP_FACTOR, VALUE_CAP_QUANTILE, RewardRule
from ltv_tasks.value.data.trajectories import Trajectories

# A user's split hash in [0, 1) never changes, so no model trains on a user who is held out from a later one.
# Users below value.held_out are held out, those from VALIDATION_SPLIT_START on validate, and the others train.
SPLIT_HASH_SQL = "(md5_number_lower(user_id) % 1000003) / 1000003"
SHARD_HASH_SQL = "(md5_number_upper(user_id) % 1000003) / 1000003"  # independent of the split hash
VALIDATION_SPLIT_START = 0.92
MAX_MISSING_VALUE_SHARE = 0.02
UNUSED_COLUMNS = {"next_impression_id", "converted_at", "converted"}


@dataclass(frozen=True)
class TrainingDataset:
    """The steps of `snapshot` that fit in the replay buffer of `settings`, read through `database`."""

    database: DuckDBPyConnection
    snapshot: Snapshot
    settings: Settings

    @cached_property
    def calendar(self) -> Calendar:
        """The calendar of the snapshot's partitions."""
        return Calendar(self.snapshot.partition_index, self.settings)

    @cached_property
    def days(self) -> list[date]:
        """The newest complete days within value.buffer_days and value.buffer_steps, in ascending order."""
        complete_days = self.calendar.complete_days
        days: list[date] = []
        step_count = 0
        for day in reversed(complete_days):
            step_count += self.calendar.get_partition("impressions", day).row_count
            is_too_old = (complete_days[-1] - day).days >= self.settings.value.buffer_days
            if is_too_old or (days and step_count > self.settings.value.buffer_steps):
                break
            days.append(day)
        return days[::-1]

    @cached_property
    def heavy_users(self) -> list[HeavyUser]:
        """The users whose steps are left out, since one of them could decide the model."""
        files = self.snapshot.list_step_files(self.days)
        return find_heavy_users(self.database, sql.scan_parquet(files)) if files else []

    @cached_property
    def step_count(self) -> int:
        """The number of steps in `steps_relation`."""
        return sum(map(self.calendar.count_steps, self.days)) - sum(user.step_count for user in self.heavy_users)

    @cached_property
    def steps_relation(self) -> str:
        """The SQL table expression of the steps in `days`, except those of `heavy_users`."""
        steps = sql.scan_parquet(self.snapshot.list_step_files(self.days))
        if not self.heavy_users:
            return steps
        user_ids = ", ".join(sql.quote_literal(user.user_id) for user in self.heavy_users)
        return f"(from {steps} where user_id not in ({user_ids}))"

    @cached_property
    def column_names(self) -> list[str]:
        """The column names of `steps_relation`."""
        return self.database.sql(f"from {self.steps_relation}").columns

    @cached_property
    def column_screening(self) -> ColumnScreening:
        """Which columns of users and items leak the future of the steps."""
        paths = {name: self.snapshot.get_table_file(name) for name in ("users", "items")}
        table_relations = {name: sql.scan_parquet([path]) for name, path in paths.items() if path}
        return screen_columns(self.database, table_relations, self.steps_relation)

    @cached_property
    def reward_rule(self) -> RewardRule:
        """What a step earns, by the setting `reward`."""
        kind = self.settings.reward
        delay_count = 1 if kind == "click" else self.calendar.delay_days + 1
        if kind != "value":
            return RewardRule(kind, delay_count)
        [(quantile,)] = self.database.execute(
            f"select quantile_cont(conversion_value, {VALUE_CAP_QUANTILE}) "
            f"from {self.steps_relation} where conversion_value > 0"
        ).fetchall()
        return RewardRule(kind, delay_count, VALUE_CAP_FACTOR * quantile)

    @property
    def rate_column(self) -> str:
        """The predicted rate that the model reads: ectr for a reward of clicks or if no ecvr is logged, else ecvr."""
        prefers_clicks = self.settings.reward == "click" or "ecvr" not in self.column_names
        return "ectr" if prefers_clicks and "ectr" in self.column_names else "ecvr"

    def require_sufficient_data(self) -> None:
        """Check that a model can be trained.

        Raises:
            InsufficientDataError: If no day is followed by a whole horizon of known days, or by a whole attribution
                window, or if no step has a reward.
            InvalidInputError: If the reward's column is not logged or often empty, or no step belongs to value.groups.
        """
        self._require_whole_horizon()
        self._require_reward()
        if not self._has_step(self._group_condition):
            raise InvalidInputError(
                f"No impression has an experiment_group among value.groups = {self.settings.value.groups}."
            )

    def sample_users(self, max_steps: int, split_range: tuple[float, float] = (0, 1)) -> Trajectories:
        """Read whole users whose split hash is in the half-open `split_range`, up to about `max_steps` steps."""
        start, end = split_range
        sampled_share = min(max_steps / (self.step_count * (end - start)), 1)
        return self._read_trajectories(self._build_split_query(start, start + sampled_share * (end - start)))

    def iterate_shards(self, shard_count: int, scratch_directory: Path) -> Iterator[Trajectories]:
        """Yield the training users in `shard_count` shards, partitioned in one pass into `scratch_directory`."""
        query = self._build_split_query(self.settings.value.held_out, VALIDATION_SPLIT_START)
        if shard_count == 1:
            yield self._read_trajectories(query)
            return
        self.database.execute(
            f"copy (select *, floor({SHARD_HASH_SQL} * {shard_count})::int as shard from ({query})) "
            f"to {sql.quote_literal(scratch_directory)} (format parquet, partition_by (shard), row_group_size 20000)"
        )
        for directory in sorted(scratch_directory.iterdir()):
            yield self._read_trajectories(f"from {sql.scan_parquet(sorted(directory.iterdir()))}")

    def read_table(self, name: str, key: str, matching: pa.Table | None = None) -> pa.Table:
        """Read the items or users table `name`: all rows, or those whose `key` occurs in `matching`.

        Leaking columns are left out. A table that was not landed is returned empty, with `key` as its only column.
        """
        path = self.snapshot.get_table_file(name)
        if not path:
            return pa.table({key: pa.array([], pa.string())})
        rows = self.database.sql(f"from {sql.scan_parquet([path])}")
        columns = [column for column in rows.columns if f"{name}.{column}" not in self.column_screening.leaks]
        rows = rows.select(", ".join(map(sql.quote_identifier, columns)))
        if matching is not None:
            rows = rows.join(self.database.from_arrow(matching.select([key])), key, "semi")
        return rows.to_arrow_table()

    def _require_whole_horizon(self) -> None:
        horizon_days = self.settings.horizon_days
        day_count = max((1 + len(self.calendar.list_known_return_days(day)) for day in self.days), default=0)
        if day_count > horizon_days:
            return
        is_truncated = len(self.days) < len(self.calendar.complete_days)
        remedy = "Raise value.buffer_days and value.buffer_steps" if is_truncated else "Land more days"
        limit = f" to {day_count - 1} or less" if day_count > 1 else ""
        raise InsufficientDataError(
            f"The log is too short: horizon_days = {horizon_days} needs {horizon_days + 1} days in a row, and it has "
            f"{day_count}. {remedy}, or lower horizon_days in ltv.toml{limit}."
        )

    def _require_reward(self) -> None:
        reward = self.settings.reward
        if reward != "click":
            self._require_whole_attribution_window()
            if not self.step_count or not self._has_step("reward = 1"):
                raise InsufficientDataError(
                    "The log has no conversion to learn from. Land a conversions table or a `converted` column, or "
                    'name your outcome under [tables.impressions] in ltv.toml: columns = { converted = "..." }.'
                )
        if reward == "conversion":
            return
        column, source = (
            ("clicked", "impressions.clicked") if reward == "click" else ("conversion_value", "conversions.value")
        )
        if not self.step_count or column not in self.column_names or not self._has_step(f"{column}::double > 0"):
            raise InvalidInputError(
                f'reward = "{reward}" needs the column {source}, and no row has a positive value in it.'
            )
        if reward == "value":
            self._require_order_values()

    def _require_order_values(self) -> None:
        """An order without a value counts as 0, which must not happen often."""
        [(missing_share,)] = self.database.execute(
            f"select avg((conversion_value is null)::int) from {self.steps_relation} where reward = 1"
        ).fetchall()
        if missing_share > MAX_MISSING_VALUE_SHARE:
            raise InvalidInputError(
                f'reward = "value", but {missing_share:.1%} of the converted impressions have no conversions.value. '
                "Land the values, or lower value.buffer_days to the days that have them."
            )

    def _require_whole_attribution_window(self) -> None:
        delay_days = self.calendar.delay_days
        day_count = max(len(self.calendar.list_known_conversion_days(day)) for day in self.days)
        if day_count <= delay_days:
            raise InsufficientDataError(
                f"The log is too short: attribution_days = {delay_days} needs {delay_days + 1} days of conversions in "
                f"a row, and it has {day_count}. Land more days, or lower attribution_days in ltv.toml."
            )

    def _has_step(self, condition: str) -> bool:
        return bool(self.database.execute(f"from {self.steps_relation} where {condition} limit 1").fetchall())

    @property
    def _group_condition(self) -> str:
        groups = self.settings.value.groups
        if not groups:
            return "true"
        group = "coalesce(experiment_group, '')" if "experiment_group" in self.column_names else "''"
        return f"{group} in ({', '.join(map(sql.quote_literal, groups))})"

    def _build_split_query(self, start: float, end: float) -> str:
        columns = ", ".join(sql.quote_identifier(name) for name in self.column_names if name not in UNUSED_COLUMNS)
        return (
            f"select {columns}, {self._group_condition} as in_groups from {self.steps_relation} "
            f"where {SPLIT_HASH_SQL} >= {start} and {SPLIT_HASH_SQL} < {end}"
        )

    def _read_trajectories(self, query: str) -> Trajectories:
        ordered_steps = self.database.sql(f"{query} order by user_id, timestamp, impression_id")
        table = ordered_steps.to_arrow_table().combine_chunks()
        users = UserFeatures(self.read_table("users", "user_id", table))
        return Trajectories(table, users, self.reward_rule)
