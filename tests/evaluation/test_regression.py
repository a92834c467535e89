import numpy as np
import pytest

from ltv_tasks.evaluation.regression import compute_item_variance, fit_slopes


def simulate_confounded_pages(seed, page_count):
    """Return a prediction, controls and a heteroscedastic outcome. The slope is 0.5, or 1.5 unadjusted."""
    loyalty, variation, noise = np.random.default_rng(seed).normal(size=(3, page_count))
    prediction = loyalty + variation
    outcome = 0.5 * prediction + 2 * loyalty + noise * np.abs(variation)
    return prediction[:, None], np.column_stack([np.ones(page_count), loyalty]), outcome


def test_a_control_removes_its_confounding():
    prediction, controls, outcome = simulate_confounded_pages(0, 20_000)
    assert fit_slopes(prediction, controls, [outcome])[0].values == pytest.approx([0.5], abs=0.04)
    assert fit_slopes(prediction, controls[:, :1], [outcome])[0].values == pytest.approx([1.5], abs=0.04)


def test_intervals_have_their_nominal_coverage():
    is_covered = []
    for seed in range(500):
        prediction, controls, outcome = simulate_confounded_pages(seed, 300)
        estimate = fit_slopes(prediction, controls, [outcome])[0].estimate_change(np.ones(1))
        is_covered.append(abs(estimate.value - 0.5) < 1.96 * estimate.compute_standard_error(np.arange(300)))
    assert np.mean(is_covered) == pytest.approx(0.95, abs=0.025)


def test_a_prediction_that_the_controls_determine_is_not_identified():
    prediction, controls, outcome = simulate_confounded_pages(0, 500)
    [slopes] = fit_slopes(np.column_stack([prediction, controls @ [1, 3]]), controls, [outcome])
    expected = np.linalg.lstsq(np.column_stack([prediction, controls]), outcome)[0][0]
    assert slopes.is_identified.tolist() == [True, False]
    assert slopes.values == pytest.approx([expected, 0])


def test_only_errors_that_an_items_pages_share_add_variance():
    influence = np.array([1.0, 1, -1, -1])
    assert compute_item_variance(influence, np.array([0, 0, 1, 1])) == (8 - 4) / 16
    assert compute_item_variance(influence, np.array([0, 1, 0, 1])) == 0
