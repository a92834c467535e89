"""Runs the dbt models of the experiment over its steps, and returns their sums by period, bidder and group."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

import numpy as np
from duckdb import DuckDBPyConnection

from ltv_ranker.auction.assignment import is_in_treatment
from ltv_ranker.auction.billing import Billing
from ltv_tasks.experiment.adjustment import BucketSums
from ltv_tasks.experiment.data_quality import Exclusion, MeasureCap, MissingValues
from ltv_tasks.statistics.clustered import ClusteredRatio
from ltv_tasks.transform.on_demand import create_empty_relation, render_model

OPTIONAL_MEASURES = ("clicks", "order_value", "revenue", "expected_payments")  # they need optional columns
MATERIALIZED_MODELS = (
    "experiment_users",
    "experiment_exposures",
    "experiment_days",
    "experiment_user_totals",
    "experiment_caps",
    "experiment_user_weights",
)
MAX_GROUP_CHI_SQUARED = 16  # independent assignments exceed it in 6 of 100,000 experiments
ASSIGNMENT_SAMPLE_USERS = 10_000


@dataclass(frozen=True)
class GroupSums:
    """One group's sums over users.

    Attributes:
        user_count: The users enrolled by the end of the period, whether they were active in it or not.
        sums: The group's row of the experiment_sums model. It is empty if the group has no impression.
    """

    user_count: int
    sums: Mapping[str, float]

    def get_ratio(self, numerator: str, denominator: str) -> ClusteredRatio:
        """Return the measure `numerator` over `denominator`, which is a measure or "users"."""
        sums = defaultdict(float, self.sums)
        sum_y = sums[numerator]
        sum_yy = sums[f"{numerator}_squared"]
        if denominator == "users":  # x is 1 for every user
            return ClusteredRatio(sum_y, self.user_count, sum_yy, sum_xy=sum_y, sum_xx=self.user_count)
        sum_xy = sums[f"{numerator}_times_{denominator}"]
        return ClusteredRatio(sum_y, sums[denominator], sum_yy, sum_xy, sums[f"{denominator}_squared"])


class SliceSums(NamedTuple):
    """The sums of both groups in the period `period_index`, for `bidder_id` or, if that is None, for all bidders."""

    period_index: int
    bidder_id: str | None
    treatment: GroupSums
    control: GroupSums


class Exposures:
    """The experiment's impressions. A user's first impression with a group enrolls them, and all later ones count.

    That impression precedes any effect of the treatment, so the users enrolled so far are an unbiased sample in both
    groups. The users who are active on a later day are not, so per-user metrics divide by all users enrolled by then.

    Attributes:
        billing: The event that a price is for.
        measures: Conversions, impressions, and the `OPTIONAL_MEASURES` for which an impression has the values.
        has_pending_rewards: For each day with impressions, whether conversions can still arrive.
        first_day: The first day with impressions.
        day_count: The number of days from the first to the last day with impressions, both included.
        treated_user_counts: The cumulative number of treated users on each of those days.
        control_user_counts: The same for the control group.
        users_in_both_groups: The number of users with impressions in both groups.
    """

    def __init__(
        self,
        database: DuckDBPyConnection,
        steps: str,
        items: str | None,
        start: date | None,
        billing: Billing = "conversion",
        anonymous_impressions: str | None = None,
    ) -> None:
        """Create temporary tables in `database`, for an experiment from `start` on.

        `steps`, `items` and `anonymous_impressions` are SQL table expressions.
        """
        self.billing = billing
        self._database = database
        self._relations = {
            "steps": steps,
            "items": items or create_empty_relation(item_id="varchar"),
            "anonymous_impressions": anonymous_impressions or create_empty_relation(day="date"),
        }
        self._variables: dict[str, Any] = {"experiment_start": start or date.min, "billing": billing}
        for model in MATERIALIZED_MODELS:
            database.execute(f"create or replace temp table {model} as {self._render_model(model)}")
            self._relations[model] = model

        (flags,) = self._fetch_rows("select bool_or(columns('^has_')) from experiment_exposures")
        self.measures = ["conversions", "impressions", *(name for name in OPTIONAL_MEASURES if flags[f"has_{name}"])]
        days = self._fetch_rows("from experiment_days order by day")
        self.has_pending_rewards: dict[date, bool] = {row["day"]: row["has_pending_rewards"] for row in days}
        self.first_day = min(self.has_pending_rewards, default=date.min)
        self.day_count = (max(self.has_pending_rewards, default=date.min) - self.first_day).days + 1
        self.users_in_both_groups = sum(row["new_users_in_both_groups"] for row in days)
        self.treated_user_counts = np.zeros(self.day_count, int)
        self.control_user_counts = np.zeros(self.day_count, int)
        for row in days:
            day_index = (row["day"] - self.first_day).days
            self.treated_user_counts[day_index:] += row["new_treated_users"]
            self.control_user_counts[day_index:] += row["new_control_users"]

    @property
    def is_empty(self) -> bool:
        """Whether no impression belongs to the experiment."""
        return not self.has_pending_rewards

    def compute_sums(self, period_days: int, *, is_by_bidder: bool = False) -> list[SliceSums]:
        """Return the sums for each period of `period_days` days, and for each bidder if `is_by_bidder`, in order."""
        query = self._render_model("experiment_sums", period_days=period_days, is_by_bidder=is_by_bidder)
        rows_by_slice: dict[tuple[int, str | None], dict[bool, dict[str, float]]] = defaultdict(dict)
        for row in self._fetch_rows(f"from {query} order by period_index, bidder_id"):
            key = (row.pop("period_index"), row.pop("bidder_id"))
            is_treated = row.pop("is_treated")
            rows_by_slice[key][is_treated] = row
        slices = []
        for (period_index, bidder_id), rows in rows_by_slice.items():
            last_day_index = min((period_index + 1) * period_days, self.day_count) - 1
            treatment = GroupSums(int(self.treated_user_counts[last_day_index]), rows.get(True, {}))
            control = GroupSums(int(self.control_user_counts[last_day_index]), rows.get(False, {}))
            slices.append(SliceSums(period_index, bidder_id, treatment, control))
        return slices

    def compute_bucket_sums(self) -> BucketSums:
        """Return the cumulative sums of the capped measures and of the earlier behaviour."""
        rows = self._database.sql(
            f"select * replace (day - date '{self.first_day}' as day) from {self._render_model('experiment_buckets')}"
        ).fetchnumpy()
        indices = (rows["day"], rows["is_treated"].astype(int), rows["bucket_index"])

        def accumulate_column(name: str) -> np.ndarray:
            sums = np.zeros((self.day_count, 2, rows["bucket_index"].max() + 1))
            sums[indices] = rows[name]
            return sums.cumsum(axis=0)

        earlier_measures = ["users", "active_days", "weighted_active_days", *self.measures]
        return BucketSums(
            {name: accumulate_column(name) for name in self.measures} | {"users": accumulate_column("new_users")},
            {name: accumulate_column(f"earlier_{name}") for name in earlier_measures},
        )

    def compute_uncapped_totals(self) -> dict[bool, dict[str, float]]:
        """Return the totals of the measures and the number of "users", for each value of is_treated."""
        sums = ", ".join(f"sum({name}) as {name}" for name in self.measures)
        rows = self._fetch_rows(
            f"select is_treated, count(*) as users, {sums} from experiment_user_totals where is_enrolled group by all"
        )
        return {row.pop("is_treated"): row for row in rows}

    def find_caps(self) -> dict[str, MeasureCap]:
        """Return the cap of each measure in which a user exceeds it."""
        return {
            name: MeasureCap(**row)
            for name in self.measures
            for row in self._fetch_rows(
                f"select caps.{name} as limit, count_if(is_treated)::bigint as treated_users, "
                f"count_if(not is_treated)::bigint as control_users, max(abs(totals.{name})) as largest_total "
                "from experiment_user_totals as totals join experiment_caps as caps using (is_enrolled) "
                f"where is_enrolled and abs(totals.{name}) > caps.{name} group by all"
            )
        }

    def list_exclusions(self) -> list[Exclusion]:
        """Return the number of impressions that are not counted, for each reason."""
        rows = self._fetch_rows(f"from {self._render_model('experiment_exclusions')} order by reason")
        return [Exclusion(**row) for row in rows]

    def count_missing_values(self) -> MissingValues:
        """Count the experiment's impressions that lack each value."""
        (counts,) = self._fetch_rows(
            "select sum(if(is_logged_as_treated is null, impressions, 0))::bigint as experiment_group, "
            "sum(impressions_without_clicked)::bigint as clicked, sum(impressions_without_price)::bigint as price, "
            "sum(impressions_without_rate)::bigint as rate, sum(conversions_without_value)::bigint as order_value "
            "from experiment_exposures"
        )
        return MissingValues(**counts)

    def has_earlier_treatment(self) -> bool:
        """Return whether the groups logged before the enrollment predict the current ones, as under the same name."""
        (row,) = self._fetch_rows(
            "select count(*) * corr(is_treated::int, is_logged_as_treated::int) ** 2 as chi_squared "
            "from experiment_user_totals where not is_enrolled and is_logged_as_treated is not null"
        )
        return (row["chi_squared"] or 0) > MAX_GROUP_CHI_SQUARED

    def matches_assignment(self, name: str, share: float) -> bool:
        """Return whether the earliest users are in the groups that the experiment's `name` and `share` assign."""
        users = self._database.sql(
            f"from experiment_users order by enrollment_day, hash(user_id) limit {ASSIGNMENT_SAMPLE_USERS}"
        ).to_arrow_table()
        return np.array_equal(is_in_treatment(users["user_id"], name, share), users["is_treated"])

    def _render_model(self, name: str, **variables: int) -> str:
        return render_model(name, self._relations, **self._variables, **variables)

    def _fetch_rows(self, query: str) -> list[dict[str, Any]]:
        return self._database.sql(query).to_arrow_table().to_pylist()
