import numpy as np
import pytest
from scipy.special import expit

from ltv_tasks.value.causal.levels import fit_audience_shifts

PAGE_COUNT = 200_000


@pytest.mark.parametrize("noise_variance", [0.25, 1])
def test_given_the_shifted_level_an_item_says_nothing_of_the_true_level(regression_factory, noise_variance):
    rng = np.random.default_rng(0)
    true_level = rng.normal(size=PAGE_COUNT)
    is_targeted = rng.random(PAGE_COUNT) < expit(true_level)
    level = true_level + rng.normal(0, np.sqrt(noise_variance), PAGE_COUNT)
    ones = np.ones((PAGE_COUNT, 1))
    regression, inputs = regression_factory(is_targeted.astype(int), np.arange(PAGE_COUNT))
    shifts = fit_audience_shifts(regression, inputs, level, ones, noise_variance)[inputs.item_rows]

    def measure_confounding(control):
        return np.linalg.lstsq(np.column_stack([is_targeted, control, ones]), true_level)[0][0]

    # The log-odds of the targeted item have the slope 1 in the true level, so Bayes' rule adds the noise variance.
    assert shifts[is_targeted].mean() - shifts[~is_targeted].mean() == pytest.approx(noise_variance, rel=0.1)
    assert measure_confounding(level) > 0.15
    assert measure_confounding(level + shifts) == pytest.approx(0, abs=0.02)
