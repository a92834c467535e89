from datetime import date

import numpy as np
import pytest

from ltv_tasks.experiment.adjustment import DailyLifts
from ltv_tasks.experiment.analysis import compute_daily_margins
from ltv_tasks.experiment.plan import ExperimentPlan, plan_share

DAY_NUMBERS = np.arange(1, 29)


def create_replay(daily_error=0.1, effective_user_count=1000):
    """The estimate of each day is the mean of independent daily errors so far."""
    influence = daily_error * np.tri(28) / DAY_NUMBERS[:, None]
    return DailyLifts(np.zeros(28), influence, daily_error**2 / DAY_NUMBERS, np.full(28, effective_user_count))


@pytest.mark.parametrize(("share", "effect"), [(0.5, 0.1), (0.2, -0.1)])
def test_the_planned_power_equals_that_of_simulated_daily_readouts(share, effect):
    daily_error = np.sqrt(1 / (400 * share * (1 + effect)) + 1 / (400 * (1 - share)))  # 400 Poisson events a day
    plan = plan_share(create_replay(), share, effect, 0.8)
    errors = np.random.default_rng(1).normal(0, daily_error, (20_000, 28)).cumsum(axis=1) / DAY_NUMBERS
    is_significant = abs(np.log1p(effect)) + errors > compute_daily_margins(create_replay(daily_error))
    power = np.maximum.accumulate(is_significant, axis=1).mean(axis=0)
    assert plan.daily_power == pytest.approx(power, abs=0.015)
    assert plan.daily_power[plan.required_days - 2] < 0.8 <= plan.daily_power[plan.required_days - 1]
    assert plan_share(create_replay(), share, plan.detectable_effect, 0.8).daily_power[-1] == pytest.approx(0.8, 0.01)


def test_a_plan_beyond_the_logs_says_so():
    shares = [plan_share(create_replay(effective_user_count=100), share, 0.01, 0.8) for share in (0.05, 0.5)]
    text = str(ExperimentPlan("conversions", 0.01, 0.8, date(2025, 3, 1), 28, 2, 5000, shares))
    assert [plan.required_days for plan in shares] == [None, None]
    for expected in ("too few users", "No share reaches that power within the 28 days", "2 of these days have no"):
        assert expected in text
