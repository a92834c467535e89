"""The ordered steps of whole users, and the outcomes that followed each step."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ltv_ranker.features.lookup import get_column_arrays
from ltv_ranker.features.pipeline import FeaturePipeline, UserFeatures
from ltv_ranker.features.recent_events import find_recent_events, get_day_numbers
from ltv_tasks.value.data.rewards import RewardRule

MAX_SLOT = 100  # lower slots share the weight of this one
MAX_EXPLORED_PROPENSITY = 0.5  # a winner that was less likely than this was drawn at random


@dataclass(frozen=True)
class Trajectories:
    """The steps of some users. A visit is the steps of one user on one day, and a page those of one request.

    Attributes:
        table: Rows of the steps mart, ordered by user, timestamp and impression id.
        users: The features of these users.
        reward_rule: What a step earns.
        page_rewards: Replaces the rewards of `table`, if each of its rows stands for a whole page.
    """

    table: pa.Table
    users: UserFeatures
    reward_rule: RewardRule
    page_rewards: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.table)

    def get_column(self, name: str, missing: float | bool = np.nan) -> np.ndarray:
        """Return the column `name`, with `missing` for its nulls, or for every step if there is no such column."""
        if name not in self.table.column_names:
            return np.full(len(self), missing)
        return self.table[name].fill_null(missing).to_numpy()

    @cached_property
    def user_index(self) -> np.ndarray:
        """The index of each step's user, ascending from 0."""
        return pc.dictionary_encode(self.table["user_id"].combine_chunks()).indices.to_numpy().astype(np.int64)

    @cached_property
    def day_number(self) -> np.ndarray:
        """Each step's day, in days since 1970."""
        return get_day_numbers(self.table)

    @cached_property
    def is_visit_start(self) -> np.ndarray:
        """Whether each step is the first of its visit."""
        return (np.diff(self.user_index, prepend=-1) != 0) | (np.diff(self.day_number, prepend=-1) != 0)

    @cached_property
    def visit_end_row(self) -> np.ndarray:
        """The row of the last step of each step's visit."""
        end_rows = np.append(np.flatnonzero(self.is_visit_start), len(self))[1:] - 1
        visit_index = self.is_visit_start.cumsum() - 1
        return end_rows[visit_index]

    @cached_property
    def visit_gap(self) -> np.ndarray:
        """The days to the next visit, which starts at `visit_end_row` + 1, or 0 if none is known within the horizon."""
        return self.get_column("tau", 0)[self.visit_end_row]

    @cached_property
    def page_index(self) -> np.ndarray:
        """The page of each step, numbered in the order of their first steps. A step without a request_id is a page."""
        if "request_id" not in self.table.column_names:
            return np.arange(len(self))
        requests = self.table["request_id"].combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
        keys = np.where(requests < 0, -1 - np.arange(len(self)), self.is_visit_start.cumsum() * len(self) + requests)
        return pa.array(keys).dictionary_encode().indices.to_numpy().astype(np.int64)

    @cached_property
    def page_starts(self) -> np.ndarray:
        """The row of the first step of each page."""
        return np.flatnonzero(np.diff(np.maximum.accumulate(self.page_index), prepend=-1))

    @cached_property
    def slot_index(self) -> np.ndarray:
        """Each step's slot, from 0, which is also that of a step without a slot."""
        return np.clip(self.get_column("slot", 1), 1, MAX_SLOT).astype(np.int64) - 1

    @cached_property
    def is_page_explored(self) -> np.ndarray:
        """Whether each page has a winner that was drawn at random."""
        return np.bincount(self.page_index, self.get_column("propensity", 1) < MAX_EXPLORED_PROPENSITY) > 0

    @cached_property
    def pages(self) -> Trajectories:
        """The same trajectories with one step a page, whose reward is the sum over the page's impressions."""
        if len(self.page_starts) == len(self):
            return self
        table = self.table.take(self.page_starts).drop_columns("tau")
        table = table.append_column("tau", pa.array(self.visit_gap[self.page_starts]))
        rewards = np.column_stack([np.bincount(self.page_index, column) for column in self.rewards.T])
        return replace(self, table=table, page_rewards=rewards.astype(np.float32))

    @cached_property
    def known_delay_count(self) -> np.ndarray:
        """The number of days, from each step's own, whose rewards are known."""
        return self.reward_rule.count_known_delays(self.table)

    @cached_property
    def rewards(self) -> np.ndarray:
        """[step, delay]: the reward at the delay at which it arrived, if the days up to that one are known."""
        return self.reward_rule.read_by_delay(self.table) if self.page_rewards is None else self.page_rewards

    @cached_property
    def arrived_share(self) -> np.ndarray:
        """The share of a step's reward that arrives, on average, within each step's known days."""
        is_known = self.known_delay_count[:, None] > np.arange(self.reward_rule.delay_count)
        cumulative_rate = np.append(0, (self.rewards.sum(0, dtype=float) / np.maximum(is_known.sum(0), 1)).cumsum())
        return cumulative_rate[self.known_delay_count] / max(cumulative_rate[-1], 1e-12)

    def encode(
        self, features: FeaturePipeline, rows: np.ndarray | None = None, **replaced_columns: pa.Array
    ) -> dict[str, np.ndarray]:
        """Encode the steps at `rows`, by default all, with `features`.

        `replaced_columns`, such as another item_id and ecvr, have one value for each of `rows`.
        """
        selection = slice(None) if rows is None else rows
        timestamps = self.table["timestamp"].to_numpy()
        recent_events = find_recent_events(
            self.table,
            self.user_index,
            self.user_index[selection],
            self.day_number[selection],
            features.encoding.window,
        )
        event_items = features.find_item_rows(self.table["item_id"].combine_chunks(), timestamps)
        columns = get_column_arrays(self.table if rows is None else self.table.take(rows)) | replaced_columns
        return features.encode(columns, timestamps[selection], self.users, recent_events, event_items)

    def encode_items(self, features: FeaturePipeline) -> dict[str, np.ndarray]:
        """Encode the item and the eCVR of every step with `features`."""
        return features.encode_items(get_column_arrays(self.table), self.table["timestamp"].to_numpy())

    def build_outcome_columns(self) -> dict[str, np.ndarray]:
        """Build the columns of a shard from which the targets are computed. An unknown reward or tau is -1."""
        return {
            "in_groups": self.get_column("in_groups", False),
            "reward": self.reward_rule.read_totals(self.table),
            "tau": self.get_column("tau", -1).astype(np.int8),
            "terminal": self.get_column("terminal", False),
            "is_visit_start": self.is_visit_start,
            "next_visit_row": (self.visit_end_row + 1).astype(np.int32),
            "visit_gap": self.visit_gap.astype(np.int8),
            "known_gap_count": self.get_column("return_days_known", 0).astype(np.int8),
            "known_delay_count": self.known_delay_count.astype(np.int8),
            "conversions": self.rewards,
            "later_conversions": self._sum_rest_of_visit(self.rewards).astype(np.float32),
        }

    def compute_realized_returns(self, gamma: float) -> tuple[np.ndarray, np.ndarray]:
        """Compute each step's own reward, and those of the user's later steps, discounted by `gamma` a day.

        Where rewards may still arrive, the observed ones are divided by the mean share that has arrived by then.
        """
        observed = self.rewards.sum(1, dtype=float)
        mean_reward = observed.sum() / max(self.arrived_share.sum(), 1e-12)
        own = np.where(self.arrived_share > 0, observed / np.maximum(self.arrived_share, 1e-12), mean_reward)
        future = self._sum_rest_of_visit(own)
        returning_rows = np.flatnonzero(self.visit_gap > 0)
        for day in np.unique(self.day_number[returning_rows])[::-1]:
            rows = returning_rows[self.day_number[returning_rows] == day]
            next_rows = self.visit_end_row[rows] + 1
            future[rows] += gamma ** self.visit_gap[rows] * (own[next_rows] + future[next_rows])
        return own, future

    def sum_earlier_in_visit(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, which has one entry a step, over the steps that precede each step in its visit."""
        preceding = values.cumsum(dtype=float) - values
        return np.maximum(preceding - preceding[self.is_visit_start][self.is_visit_start.cumsum() - 1], 0)

    def _sum_rest_of_visit(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` over the steps that follow each step in its visit."""
        cumulative = values.cumsum(0, dtype=float)
        return cumulative[self.visit_end_row] - cumulative
