"""How often the leakage tests drop a legitimate column, and how often they find a leaking one."""

import argparse
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ltv_tasks.statistics.leakage.activity import DailyActivity
from ltv_tasks.statistics.leakage.detection import can_test_column, find_leak

PRIOR_DAYS = 90  # simulated before the log
LOG_DAYS = 30
LATER_DAYS = 30  # simulated after it


type Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Population:
    """How simulated users behave.

    Attributes:
        churn_rate: The median daily probability of leaving for good, or None for lifetimes of 10 to 25 days.
        is_open: Whether users sign up on any day. Otherwise all are alive when the log starts.
        pause_days: The days after a conversion on which a user does not convert.
    """

    churn_rate: float | None = 0.02
    is_open: bool = True
    visit_rate: float = 0.4
    conversion_rate: float = 0.05
    pause_days: int = 0


POPULATIONS = {
    "sign-ups and churn": Population(),
    "closed cohort": Population(is_open=False),
    "fast churn": Population(churn_rate=0.1, is_open=False),
    "fixed lifetimes": Population(churn_rate=None),
    "rare visits and conversions": Population(visit_rate=0.1, conversion_rate=0.02),
    "a pause after each conversion": Population(conversion_rate=0.1, pause_days=3),
    "one conversion at most": Population(pause_days=1000),
}


@dataclass(frozen=True)
class SimulatedTable:
    """A log's `activity`, with the `legitimate` and the `leaking` columns of its entities."""

    activity: DailyActivity
    legitimate: Columns
    leaking: Columns

    def find_dropped_columns(self) -> set[str]:
        """Return the names of the columns in which the tests find a leak."""
        columns = {
            name: pa.array(values, from_pandas=True) for name, values in (self.legitimate | self.leaking).items()
        }
        return {
            name for name, column in columns.items() if can_test_column(column) and find_leak(column, self.activity)
        }


def format_dates(days: np.ndarray) -> np.ndarray:
    """Return `days`, counted from 1970, as the text that the loader stores for a date."""
    return days.astype("datetime64[D]").astype(str)


def simulate_users(population: Population, user_count: int, rng: np.random.Generator) -> SimulatedTable:
    """Simulate a log with `user_count` users of `population`, whose loyalty sets all their rates."""
    end = PRIOR_DAYS + LOG_DAYS
    days = np.arange(end + LATER_DAYS)
    count = 8 * user_count if population.is_open else 2 * user_count
    loyalty = rng.normal(size=count)
    signup_day = rng.integers(0, end if population.is_open else PRIOR_DAYS, count)
    if population.churn_rate is None:
        lifetime = rng.integers(10, 26, count)
    else:
        lifetime = rng.geometric(np.minimum(population.churn_rate * np.exp(-0.7 * loyalty), 1))
    churn_day = lifetime + (signup_day if population.is_open else PRIOR_DAYS)
    visit_rate = np.minimum(population.visit_rate * np.exp(0.4 * loyalty), 0.95)
    is_alive = (days >= signup_day[:, None]) & (days < churn_day[:, None])
    visits = is_alive & (rng.random(is_alive.shape) < visit_rate[:, None] * np.where(days % 7 < 5, 1, 0.7))
    users = np.flatnonzero(visits[:, PRIOR_DAYS:end].any(1))[:user_count]
    loyalty, signup_day, churn_day, visits = loyalty[users], signup_day[users], churn_day[users], visits[users]
    impressions = visits * (1 + rng.poisson(2, visits.shape))
    conversion_rate = np.minimum(population.conversion_rate * np.exp(0.6 * loyalty), 0.8)
    conversions = rng.binomial(impressions, conversion_rate[:, None])
    if population.pause_days:
        conversions = np.minimum(conversions, 1)
        for day in days:
            conversions[conversions[:, day] > 0, day + 1 : day + 1 + population.pause_days] = 0
    spend = (conversions * rng.lognormal(3, 0.7, visits.shape)).round(2)

    def find_last_day(export_day: int) -> np.ndarray:
        return (visits[:, :export_day] * days[:export_day]).max(1)

    in_log = slice(PRIOR_DAYS, end)
    logged_conversions = conversions[:, in_log].sum(1)
    noise = rng.normal(size=len(users))
    legitimate = {
        "age": np.clip(40 + 8 * loyalty + 10 * noise, 18, 90).round(),
        "country": np.digitize(loyalty + 2 * noise, np.linspace(-4, 4, 11)).astype(str),
        "tier": np.digitize(loyalty, [-1, 0, 1]) + 1,
        "member flag": loyalty > 0,
        "noisy loyalty score": loyalty + noise,
        "exact loyalty": loyalty,
        "score that casual users lack": np.where(loyalty > -0.5, loyalty + noise, np.nan),
        "bought before the log": conversions[:, :PRIOR_DAYS].any(1),
        "sign-up date": format_dates(signup_day),
        "orders before the log": conversions[:, :PRIOR_DAYS].sum(1),
        "visits in the month before the log": visits[:, PRIOR_DAYS - 30 : PRIOR_DAYS].sum(1),
        "last seen before the log": find_last_day(PRIOR_DAYS),
    }
    leaking = {
        "orders in the log": logged_conversions,
        "orders in its first half": conversions[:, PRIOR_DAYS : PRIOR_DAYS + LOG_DAYS // 2].sum(1),
        "conversion rate in the log": logged_conversions / impressions[:, in_log].sum(1),
        "buyer in the log": logged_conversions > 0,
        "ever bought": conversions[:, :end].any(1),
        "logarithm of visits in the log": np.log(visits[:, in_log].sum(1)),
        "lifetime orders": conversions[:, :end].sum(1),
        "lifetime orders, a month later": conversions.sum(1),
        "lifetime spend": spend[:, :end].sum(1),
        "lifetime visits": visits[:, :end].sum(1),
        "last-seen date": format_dates(find_last_day(end)),
        "days since last seen, a month later": len(days) - find_last_day(len(days)),
        "inactive for 14 days": np.where(find_last_day(end) < end - 14, "churned", "active"),
        "account closed": churn_day <= end,
        "account closed, a month later": churn_day <= len(days),
    }
    totals = {"impressions": impressions, "conversions": conversions, "order value": spend}
    logged_totals = {name: daily_totals[:, in_log] for name, daily_totals in totals.items()}
    return SimulatedTable(DailyActivity(logged_totals, is_user=True), legitimate, leaking)


def simulate_items(item_count: int, rng: np.random.Generator) -> SimulatedTable:
    """Simulate a log with `item_count` items of very unequal exposure, launched before and during the log."""
    days = np.arange(PRIOR_DAYS + LOG_DAYS)
    popularity = rng.lognormal(1, 1.2, item_count)
    rate = rng.beta(2, 60, item_count)
    price = rng.integers(2, 60, item_count)
    launch_day = rng.integers(0, len(days) - 5, item_count)
    impressions = rng.poisson(popularity[:, None] * rng.lognormal(0, 0.3, len(days))) * (days >= launch_day[:, None])
    conversions = rng.binomial(impressions, rate[:, None])
    totals = {"impressions": impressions, "conversions": conversions, "order value": conversions * price[:, None]}
    totals = {name: daily_totals[:, PRIOR_DAYS:] for name, daily_totals in totals.items()}
    legitimate = {
        "item's price": price,
        "item's exact rate": rate,
        "item's exact popularity": popularity,
        "item's launch date": format_dates(launch_day),
        "item's sales in the month before the log": conversions[:, PRIOR_DAYS - 30 : PRIOR_DAYS].sum(1),
    }
    leaking = {
        "item's sales in the log": totals["conversions"].sum(1),
        "item's rate in the log": totals["conversions"].sum(1) / np.maximum(totals["impressions"].sum(1), 1),
        "item's lifetime sales": conversions.sum(1),
        "item's lifetime views": impressions.sum(1),
    }
    return SimulatedTable(DailyActivity(totals, is_user=False), legitimate, leaking)


def main() -> None:
    """Print, for each column and size, in how many simulated logs it was dropped."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--users", type=int, nargs="+", default=[500, 3000, 20_000])
    options = parser.parse_args()
    results: dict[str, dict[int, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for user_count in options.users:
        for seed in range(options.seeds):
            rng = np.random.default_rng([user_count, seed])
            tables = [simulate_users(population, user_count, rng) for population in POPULATIONS.values()]
            for table in (*tables, simulate_items(user_count // 5, rng)):
                dropped_columns = table.find_dropped_columns()
                for name in table.legitimate | table.leaking:
                    label = f"{name} | {'legitimate' if name in table.legitimate else 'leaking'}"
                    results[label][user_count].append(name in dropped_columns)
    print("| Column | Kind |", *(f"{user_count:,} users |" for user_count in options.users))
    for label, outcomes in results.items():
        print(f"| {label} |", *(f"{sum(is_dropped)} of {len(is_dropped)} |" for is_dropped in outcomes.values()))


if __name__ == "__main__":
    main()
