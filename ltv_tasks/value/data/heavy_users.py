"""Finding the few users, such as crawlers and test accounts, who would decide a whole model.

A step's target sums the rest of its visit, so a user's weight in the loss grows with the square of each visit's length.
"""

from typing import NamedTuple

from duckdb import DuckDBPyConnection

ORDINARY_QUANTILE = 0.95
MAX_WEIGHT_FACTOR = 100  # times that quantile of the weights, which is visits of ten times the length
MAX_WEIGHT_SHARE = 0.02  # of the ordinary users' total, so that a large log keeps its heavy tail


class HeavyUser(NamedTuple):
    """A user with `step_count` steps, who is left out of training and evaluation."""

    user_id: str
    step_count: int


def find_heavy_users(database: DuckDBPyConnection, steps_relation: str) -> list[HeavyUser]:
    """List the users of the SQL table `steps_relation` whose weight exceeds both limits, heaviest first."""
    rows = database.execute(f"""
        with visits as (
            select user_id, count(*)::double as step_count from {steps_relation} group by user_id, day
        ), users as materialized (
            select user_id, sum(step_count)::bigint as step_count, sum(step_count ** 2) as weight
            from visits group by user_id
        ), ordinary as (
            select {MAX_WEIGHT_FACTOR} * quantile_disc(weight, {ORDINARY_QUANTILE}) as max_weight from users
        )
        select user_id, step_count from users, ordinary
        where weight > max_weight
            and weight > {MAX_WEIGHT_SHARE} * (select sum(weight) from users, ordinary where weight <= max_weight)
        order by weight desc, user_id""").fetchall()
    return [HeavyUser(*row) for row in rows]
