"""Measures the coverage and the width of the readout's intervals, and the accuracy of the plan's power."""

from collections import defaultdict
from dataclasses import replace
from datetime import timedelta

import duckdb
import numpy as np
import pyarrow as pa
import typer

from ltv_tasks.experiment.adjustment import DailyLifts, estimate_daily_lifts
from ltv_tasks.experiment.analysis import METRICS, compute_daily_margins
from ltv_tasks.experiment.exposures import Exposures
from ltv_tasks.experiment.sequential import compute_critical_value
from ltv_tasks.pipeline.experiment_plan import plan_from_steps
from ltv_tasks.simulation.replications import compute_true_experiment, simulate_experiment_steps
from ltv_tasks.simulation.world import World

MIN_COVERAGE = 0.9
MAX_USER_RATIO = 0.5
MAX_POWER_ERROR = 0.1
EARLIER_DAYS = 28
EXPERIMENT_DAYS = 42
TREATMENT_ALPHA = 0.9
REPORTED_DAYS = np.array([7, 14, 28, 42])
POWER_DAYS = 21
POWER_EFFECT = 0.25
ASSIGNMENTS_PER_POPULATION = 10


def estimate_lifts(steps: pa.Table, names: list[str]) -> dict[str, DailyLifts]:
    """Return the readout's estimates of the metrics `names` as of each day of the experiment in `steps`."""
    with duckdb.connect() as database:
        database.register("steps", steps)
        buckets = Exposures(database, "steps", items=None, start=None).compute_bucket_sums()
    return estimate_daily_lifts(buckets, {name: METRICS[name] for name in names})


def measure_intervals(world: World, repeat_count: int) -> tuple[float, float]:
    """Print the coverage and the width over `repeat_count` populations of `world`.

    An experiment is covered only if its interval contained the true lift on every day. Users needed are relative to an
    unadjusted estimate with the union bound over days, and are proportional to the squared width.

    Returns:
        The lowest coverage of a metric, and the users needed for conversions on the last day.
    """
    true_lifts = compute_true_experiment(world, TREATMENT_ALPHA, EXPERIMENT_DAYS)
    union_bounds = np.array([compute_critical_value(day + 1) for day in range(EXPERIMENT_DAYS)])
    is_covered = defaultdict(list)
    variance_ratios = defaultdict(list)
    user_ratios = defaultdict(list)
    for population in range(repeat_count):
        population_world = replace(world, population=population)
        steps = simulate_experiment_steps(population_world, TREATMENT_ALPHA, EXPERIMENT_DAYS, EARLIER_DAYS)
        for name, lifts in estimate_lifts(steps, list(true_lifts)).items():
            margins = compute_daily_margins(lifts)
            is_covered[name].append(not np.any(np.abs(lifts.log_ratios - np.log1p(true_lifts[name])) > margins))
            variance_ratios[name].append(lifts.standard_errors[-1] ** 2 / lifts.unadjusted_variances[-1])
            user_ratios[name].append(margins**2 / (union_bounds**2 * lifts.unadjusted_variances))
    day_titles = "".join(f"{f'day {day}':>8}" for day in REPORTED_DAYS)
    print(f"{'':<18}{'truth':>8}{'coverage':>10}{'variance':>10}  users needed on{day_titles}")
    for name, true_lift in true_lifts.items():
        ratios = "".join(f"{ratio:>8.2f}" for ratio in np.mean(user_ratios[name], axis=0)[REPORTED_DAYS - 1])
        print(
            f"{name:<18}{true_lift[-1]:>+8.1%}{np.mean(is_covered[name]):>10.0%}"
            f"{np.mean(variance_ratios[name]):>10.2f}{'':>17}{ratios}",
            flush=True,
        )
    return min(map(np.mean, is_covered.values())), np.mean(user_ratios["conversions"], axis=0)[-1]


def apply_effect(steps: pa.Table, world: World, share: float, rng: np.random.Generator) -> pa.Table:
    """Reassign the users of the A/A test `steps`, and raise the conversion probability of `share` by POWER_EFFECT."""
    frame = steps.to_pandas()
    user_indices, user_ids = frame.user_id.factorize()
    is_grouped = frame.experiment_group.notna()
    is_treated = is_grouped & (rng.random(len(user_ids)) < share)[user_indices]
    frame.loc[is_grouped, "experiment_group"] = np.where(is_treated[is_grouped], "treatment", "control")
    remaining_days = np.datetime64(world.start + timedelta(EARLIER_DAYS + POWER_DAYS)) - steps["day"].to_numpy()
    is_added = is_treated & (rng.random(len(frame)) < POWER_EFFECT * frame.chance / (1 - frame.chance))
    is_added &= frame.potential_delay < remaining_days.astype(int)
    frame.loc[is_added, "reward"] = 1
    frame.loc[is_added, "conversion_delay"] = frame.potential_delay
    return pa.Table.from_pandas(frame)


def measure_power(world: World, share: float, repeat_count: int) -> float:
    """Print the planned and the simulated power for `share` in `world`, and return their largest daily difference.

    The plan uses the logs of a population that none of the `repeat_count` experiments has.
    """
    with duckdb.connect() as database:
        database.register("steps", simulate_experiment_steps(world, 0, POWER_DAYS, EARLIER_DAYS))
        plan = plan_from_steps(database, "steps", "conversion", "conversions", POWER_EFFECT, 0.8, [share])
    planned_power = plan.shares[0].daily_power[:POWER_DAYS]
    rng = np.random.default_rng(world.seed)
    is_detected = []
    for index in range(repeat_count):
        if index % ASSIGNMENTS_PER_POPULATION == 0:
            steps = simulate_experiment_steps(replace(world, population=index + 1), 0, POWER_DAYS, EARLIER_DAYS)
        lifts = estimate_lifts(apply_effect(steps, world, share, rng), ["conversions"])["conversions"]
        is_detected.append(np.maximum.accumulate(lifts.log_ratios > compute_daily_margins(lifts)))
    simulated_power = np.mean(is_detected, axis=0)
    largest_error = np.abs(planned_power - simulated_power).max()
    print(f"\nPower for {POWER_EFFECT:+.0%} with share = {share}; the largest daily difference is {largest_error:.1%}")
    for day in range(7, POWER_DAYS + 1, 7):
        print(f"  day {day:<4}planned {planned_power[day - 1]:.0%}, simulated {simulated_power[day - 1]:.0%}")
    return largest_error


def main(repeats: int = 50, power_repeats: int = 150, users: int = 3000, share: float = 0.3, seed: int = 0) -> None:
    """Run `repeats` experiments for the intervals, and `power_repeats` with `share` for the plan, on `users` users."""
    world = World(users=users, seed=seed, late_items=0)
    failures = []
    if repeats:
        coverage, user_ratio = measure_intervals(world, repeats)
        if coverage < MIN_COVERAGE:
            failures.append(f"The lowest coverage is {coverage:.0%}, and the minimum is {MIN_COVERAGE:.0%}.")
        if user_ratio > MAX_USER_RATIO:
            failures.append(f"Conversions need {user_ratio:.2f} of the users, and the maximum is {MAX_USER_RATIO}.")
    if power_repeats and (power_error := measure_power(world, share, power_repeats)) > MAX_POWER_ERROR:
        failures.append(f"The planned power is off by {power_error:.0%}, and the maximum is {MAX_POWER_ERROR:.0%}.")
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    typer.run(main)
