"""Which days around each day are known, and which loaded partitions its steps and counts depend on."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property
from itertools import takewhile

from ltv_tasks.registry.partition_index import Partition, PartitionIndex
from ltv_tasks.settings import Settings

EVENT_TABLES = ("impressions", "conversions", "clicks")
REFUND_LOOKBACK_DAYS = 90  # a refund without an impression_id follows an order that is at most this old
MISSING_PARTITION = Partition(state="missing")

type DaysByTable = dict[str, list[date]]


def list_offset_days(day: date, first_offset: int, last_offset: int) -> list[date]:
    """Return the days from `first_offset` to `last_offset` days after `day`, both included."""
    return [day + timedelta(offset) for offset in range(first_offset, last_offset + 1)]


@dataclass(frozen=True)
class Calendar:
    """The days of `partition_index`, under the horizon, attribution window and time zone of `settings`."""

    partition_index: PartitionIndex
    settings: Settings

    def get_partition(self, table: str, day: date) -> Partition:
        """Return the partition of `table` on `day`. Its state is "missing" if it is not in the index."""
        return self.partition_index.days.get(table, {}).get(day, MISSING_PARTITION)

    def is_countable(self, table: str, day: date) -> bool:
        """Return whether the item counts use `table` on `day`. Unlike steps, they use provisional partitions too."""
        return self.get_partition(table, day).state in ("complete", "provisional")

    @property
    def conversions_table(self) -> str:
        """The table whose partitions determine up to which day conversions are known."""
        return "conversions" if "conversions" in self.partition_index.days else "impressions"

    @property
    def delay_days(self) -> int:
        """The maximum number of days from an impression to its conversion. It is 0 if conversions are flags."""
        return self.settings.attribution_days if "conversions" in self.partition_index.days else 0

    @cached_property
    def matches_orders_by_user(self) -> bool:
        """Whether some conversions have no impression_id, so that their user and item select the impression."""
        return any(partition.unlinked_row_count for partition in self._usable_conversions)

    @cached_property
    def can_attribute_anonymous(self) -> bool:
        """Whether most conversions have an impression_id. If not, an anonymous impression is no conversion trial."""
        partitions = self._usable_conversions
        unlinked_count = sum(partition.unlinked_row_count for partition in partitions)
        return 2 * unlinked_count <= sum(partition.row_count for partition in partitions)

    @cached_property
    def complete_days(self) -> list[date]:
        """The days with complete impressions, in order."""
        partitions = self.partition_index.days.get("impressions", {})
        return [day for day, partition in partitions.items() if partition.is_complete]

    @cached_property
    def counted_days(self) -> list[date]:
        """The days with countable impressions or counts, in order."""
        days = {
            day
            for table in ("impressions", "counts")
            for day in self.partition_index.days.get(table, {})
            if self.is_countable(table, day)
        }
        return sorted(days)

    @property
    def ranking_day(self) -> date | None:
        """The day whose history window ends with the last complete day, or None without a complete day."""
        return self.complete_days[-1] + timedelta(self.settings.history_lag_days) if self.complete_days else None

    def get_day_start(self, day: date) -> datetime:
        """Return the first instant of `day`, in naive UTC like every loaded timestamp."""
        return datetime.combine(day, time(), self.settings.zone).astimezone(UTC).replace(tzinfo=None)

    def get_day_end(self, day: date) -> datetime:
        """Return the last microsecond of `day`, in naive UTC."""
        return self.get_day_start(day + timedelta(1)) - timedelta.resolution

    def count_steps(self, day: date) -> int:
        """Return the number of impressions on `day` that have a user."""
        partition = self.get_partition("impressions", day)
        return partition.row_count - partition.anonymous_row_count

    def get_history_window(self, day: date) -> list[date]:
        """Return the `horizon_days` days that end `history_lag_days` before `day`."""
        lag_days = self.settings.history_lag_days
        return list_offset_days(day, 1 - lag_days - self.settings.horizon_days, -lag_days)

    def count_known_history_days(self, day: date) -> int:
        """Return the number of days with complete impressions in the history window of `day`."""
        return sum(self.get_partition("impressions", earlier).is_complete for earlier in self.get_history_window(day))

    def list_known_return_days(self, day: date) -> list[date]:
        """Return the consecutive days with complete impressions after `day`, up to the horizon."""
        days = list_offset_days(day, 1, self.settings.horizon_days)
        return list(takewhile(lambda later: self.get_partition("impressions", later).is_complete, days))

    def has_complete_conversions(self, day: date) -> bool:
        """Return whether every partition that decides the attribution of the conversions on `day` is complete."""
        tables = self._event_tables if self.matches_orders_by_user else [self.conversions_table]
        return all(self.get_partition(table, day).is_complete for table in tables)

    def get_attribution_window(self, day: date) -> list[date]:
        """Return the days on which an impression of `day` can convert. A clock change can add one."""
        return self._list_window_days(day, self.delay_days)

    def list_known_conversion_days(self, day: date) -> list[date]:
        """Return the consecutive days with complete conversions at the start of the attribution window of `day`."""
        return list(takewhile(self.has_complete_conversions, self.get_attribution_window(day)))

    def get_history_dependencies(self, day: date) -> DaysByTable:
        """Return the partitions from which the users' histories on `day` are computed."""
        window = self.get_history_window(day)
        # A conversion or click in the window can belong to an earlier impression, and counts only if it is the first.
        # If orders are matched by user, those before it can belong to still earlier impressions.
        lookback_days = self._lookback_days * (2 if self.matches_orders_by_user else 1)
        return dict.fromkeys(EVENT_TABLES, list_offset_days(window[0], -lookback_days, len(window) - 1))

    def get_step_dependencies(self, day: date) -> DaysByTable:
        """Return the partitions from which the steps of `day` are computed."""
        history = self.get_history_dependencies(day)
        outcomes = self._get_outcome_dependencies(day)
        dependencies = {table: history[table] + outcomes[table] for table in EVENT_TABLES}
        dependencies["impressions"] += self.list_known_return_days(day)
        if self.matches_orders_by_user:
            dependencies["conversions"] += list_offset_days(day, -REFUND_LOOKBACK_DAYS, -1)
        return dependencies

    def get_count_dependencies(self, day: date) -> DaysByTable:
        """Return the partitions from which the item counts of `day` are computed."""
        return self._get_outcome_dependencies(day) | {"counts": [day]}

    @property
    def _event_tables(self) -> list[str]:
        return [table for table in EVENT_TABLES if table in self.partition_index.days]

    @property
    def _lookback_days(self) -> int:
        """How many days before a logged click or conversion its impression can be. One covers a clock change."""
        return self.settings.attribution_days + 1 if self._event_tables != ["impressions"] else 0

    @cached_property
    def _usable_conversions(self) -> list[Partition]:
        partitions = self.partition_index.days.get("conversions", {})
        return [partition for day, partition in partitions.items() if self.is_countable("conversions", day)]

    def _get_outcome_dependencies(self, day: date) -> DaysByTable:
        """Return the partitions that decide which impressions of `day` are clicked and converted."""
        window = self._list_window_days(day, self.settings.attribution_days)
        if self.matches_orders_by_user:
            # The impressions before and after `day` compete for the same orders.
            return dict.fromkeys(EVENT_TABLES, list_offset_days(day, -self._lookback_days, len(window) - 1))
        return {"impressions": [day], "conversions": window, "clicks": window}

    def _list_window_days(self, day: date, delay_days: int) -> list[date]:
        window_end = self.get_day_start(day + timedelta(1)) + timedelta(delay_days)
        return [later for later in list_offset_days(day, 0, delay_days + 1) if self.get_day_start(later) < window_end]
