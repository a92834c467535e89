"""Simulated replications of an experiment, with the true values for coverage tests."""

import duckdb
import numpy as np
import pyarrow as pa

from ltv_tasks.simulation.marketplace import Marketplace
from ltv_tasks.simulation.policies import create_blended_policy, create_experiment_policy
from ltv_tasks.simulation.truth import MarkovChain
from ltv_tasks.simulation.world import HOURLY_VISIT_WEIGHTS, World

SAMPLED_AUCTION_COUNT = 20_000


def simulate_experiment_steps(world: World, alpha: float, days: int, earlier_days: int = 0) -> pa.Table:
    """Return the steps of `earlier_days` days of the plain auction in `world`, then of `days` days of an experiment.

    The experiment "repeat" blends in eCVR with weight `alpha` for half of the users. Each step also has its true
    conversion probability `chance`, and in `potential_delay` the days after which it would convert.
    """
    market = Marketplace(world)
    policy = create_experiment_policy(create_blended_policy(alpha), "repeat", 0.5)
    daily_impressions = [market.step().impressions for _ in range(earlier_days)]
    daily_impressions += [market.step(policy).impressions for _ in range(days)]
    with duckdb.connect() as database:
        database.register(
            "impressions", pa.concat_tables(daily_impressions, promote_options="default").combine_chunks()
        )
        return database.sql(
            f"""
            select user_id, item_id, price, ecvr, clicked, chance, experiment_group,
                make_timestamp(epoch_us(timestamp)) as timestamp,
                make_timestamp(epoch_us(timestamp))::date as day,
                make_timestamp(epoch_us(converted_at))::date - day as potential_delay,
                case when converted and day + potential_delay::int < '{market.date}' then 1 end as reward,
                case when reward = 1 then potential_delay end as conversion_delay
            from impressions
            """
        ).to_arrow_table()


def compute_true_experiment(world: World, alpha: float, days: int) -> dict[str, np.ndarray]:
    """Return each metric's true lift after each day of the experiment in `simulate_experiment_steps`.

    `world` must have no late items, growth or weekly pattern, so that the days before the experiment do not matter.
    """
    market = Marketplace(world)
    arrived_shares = _compute_arrived_shares(world, days)
    treatment = _compute_cumulative_metrics(market, alpha, arrived_shares)
    control = _compute_cumulative_metrics(market, 0, arrived_shares)
    return {name: treatment[name] / control[name] - 1 for name in treatment}


def _compute_cumulative_metrics(market: Marketplace, alpha: float, arrived_shares: np.ndarray) -> dict[str, np.ndarray]:
    day_count = len(arrived_shares)
    chain = MarkovChain(market.inventory, 0, alpha, SAMPLED_AUCTION_COUNT)
    daily = chain.compute_expected_totals(market.initial_user_counts, market.daily_new_users, day_count)
    metrics = {name: np.convolve(daily[name], arrived_shares)[:day_count] for name in ("conversions", "revenue")}
    metrics["impressions"] = daily["impressions"].cumsum()
    metrics["conversion_rate"] = metrics["conversions"] / metrics["impressions"]
    return metrics


def _compute_arrived_shares(world: World, day_count: int) -> np.ndarray:
    """Return the share of a day's conversions that has arrived by the end of that day and of each later one."""
    if not world.conversion_delay:
        return np.ones(day_count)
    elapsed_days = np.arange(1, day_count + 1)[:, None] - (np.arange(24) + 0.5) / 24
    return -np.expm1(-elapsed_days / world.conversion_delay) @ HOURLY_VISIT_WEIGHTS / HOURLY_VISIT_WEIGHTS.sum()
