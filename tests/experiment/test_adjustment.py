from datetime import date

import duckdb
import numpy as np
import pandas as pd
import pytest

from ltv_tasks.experiment.adjustment import BucketSums, estimate_daily_lifts
from ltv_tasks.experiment.analysis import compute_readout
from ltv_tasks.experiment.exposures import Exposures

START = date(2025, 3, 8)
METRICS = {"conversions": ("conversions", "users")}


@pytest.fixture(scope="module")
def steps():
    """A week before START and four days from it on. Each user has an activity level, and there is no effect."""
    rng = np.random.default_rng(0)
    activity = rng.uniform(0.2, 3, 1200)
    users, day_indices = np.divmod(np.repeat(np.arange(1200 * 11), rng.poisson(np.repeat(activity, 11))), 11)
    timestamps = pd.Timestamp(START) + pd.to_timedelta(day_indices - 7 + rng.random(len(users)), "D")
    is_converted = rng.random(len(users)) < activity[users] / 3
    delays = rng.integers(2, size=len(users))
    is_converted &= day_indices + delays < 11
    return pd.DataFrame(
        {
            "user_id": users.astype(str),
            "item_id": "a",
            "day": timestamps.date,
            "timestamp": timestamps,
            "assigned_group": np.where(users % 2, "treatment", "control"),
            "experiment_group": np.where(day_indices < 7, None, np.where(users % 2, "treatment", "control")),
            "reward": is_converted.astype(int),
            "conversion_delay": pd.Series(delays).where(is_converted),
        }
    )


def run_readout(steps):
    with duckdb.connect() as database:
        database.register("steps", steps)
        return compute_readout(Exposures(database, "steps", None, START), "test", 0.5)


def estimate_lifts(steps):
    with duckdb.connect() as database:
        database.register("steps", steps)
        buckets = Exposures(database, "steps", None, START).compute_bucket_sums()
    return estimate_daily_lifts(buckets, METRICS)["conversions"]


def test_the_adjusted_estimate_is_unbiased_and_its_variance_is_as_reported():
    rng = np.random.default_rng(0)
    estimates = []
    for _ in range(600):
        user_counts = np.stack([np.full(500, 4), np.ones(500)])[None]  # a fifth of the users are treated
        rates = rng.gamma(user_counts, 2)
        totals = {"users": user_counts, "conversions": rng.poisson(rates * np.array([[1], [1.2]]))}
        lifts = estimate_daily_lifts(BucketSums(totals, {"conversions": rng.poisson(4 * rates)}), METRICS)[
            "conversions"
        ]
        estimates.append((lifts.log_ratios[0], lifts.standard_errors[0], lifts.unadjusted_variances[0]))
    log_ratios, standard_errors, unadjusted_variances = np.array(estimates).T
    assert log_ratios.mean() == pytest.approx(np.log(1.2), abs=0.005)
    assert log_ratios.std() == pytest.approx(standard_errors.mean(), rel=0.08)
    assert log_ratios.var() < 0.5 * unadjusted_variances.mean()


def test_earlier_behaviour_narrows_the_interval(steps):
    readout = run_readout(steps)
    adjusted = readout.overall.metrics["conversions"]
    unadjusted = run_readout(steps[steps.day >= START]).overall.metrics["conversions"]
    assert adjusted.low < 0 < adjusted.high
    log_widths = [np.log1p(metric.high) - np.log1p(metric.low) for metric in (adjusted, unadjusted)]
    assert log_widths[0] < 0.7 * log_widths[1]
    assert "(CUPED)" in str(readout)
    assert readout.warnings == []


def test_an_earlier_days_estimate_is_what_was_known_on_that_day(steps):
    second_day = date(2025, 3, 9)
    known_steps = steps[steps.day <= second_day]
    is_late = (known_steps.day == second_day) & (known_steps.conversion_delay == 1)
    expected = estimate_lifts(known_steps.assign(reward=known_steps.reward.mask(is_late, 0)))
    actual = estimate_lifts(steps)
    assert actual.log_ratios[:2] == pytest.approx(expected.log_ratios)
    assert actual.standard_errors[:2] == pytest.approx(expected.standard_errors)


def test_behaviour_under_the_same_groups_is_not_adjusted_for(steps):
    readout = run_readout(steps.assign(experiment_group=steps.assigned_group))
    conversions = readout.overall.metrics["conversions"]
    assert conversions.lift == pytest.approx(conversions.treatment / conversions.control - 1)
    assert "same groups before experiment.start" in str(readout)


def test_groups_that_differed_before_the_experiment_are_a_warning(steps):
    readout = run_readout(steps[(steps.day >= date(2025, 3, 3)) | (steps.assigned_group == "treatment")])
    assert "activity differed before" in readout.warnings[0]
    assert readout.recommendation.action == "review"
