import numpy as np
import pytest
from evaluation.synthetic import SETTINGS, build_steps, stub_scored_pages

from ltv_tasks.evaluation.evidence import measure_placebo
from ltv_tasks.evaluation.findings import Evidence


def simulate_placebo(targeting, user_count=4000, is_loyalty_controlled=False):
    """Test visits of five pages, whose advantage is noise plus `targeting` times the user's conversion rate."""
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(user_count), 5)
    loyalty = rng.uniform(0, 0.6, user_count)[users]
    pages = build_steps(users, reward=(rng.random(len(users)) < loyalty).astype(float))
    controls = np.column_stack([np.ones(len(users)), loyalty * is_loyalty_controlled])
    advantage = targeting * loyalty + rng.normal(0, 0.1, len(users))
    return measure_placebo(stub_scored_pages(pages, controls, advantage=advantage), SETTINGS)


def test_an_advantage_that_reflects_the_audience_fails_the_placebo_test():
    placebo = simulate_placebo(targeting=1)
    # On average two pages precede a page. The variance of loyalty is 0.03, and that of the noise 0.01.
    assert placebo.value == pytest.approx(2 * 0.03 / 0.04, abs=0.1)
    assert Evidence(placebo=placebo).fails_placebo


@pytest.mark.parametrize("options", [{"targeting": 0}, {"targeting": 1, "is_loyalty_controlled": True}])
def test_an_advantage_that_is_independent_given_the_state_passes(options):
    placebo = simulate_placebo(**options)
    assert abs(placebo.value) < 3 * placebo.standard_error
    assert not Evidence(placebo=placebo).fails_placebo


def test_the_placebo_is_not_tested_with_too_few_users():
    assert simulate_placebo(targeting=1, user_count=25) is None
