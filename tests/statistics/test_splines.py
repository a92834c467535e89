import numpy as np
import pytest

from ltv_tasks.statistics.splines import choose_knots, expand_linear_spline


def test_columns_interpolate_between_knots_are_constant_beyond_them_and_zero_for_nan():
    columns = expand_linear_spline(np.array([-5, 0.25, 1, 2, np.inf, np.nan]), np.array([0, 1, 3]))
    assert columns.tolist() == [[1, 0, 0], [0.75, 0.25, 0], [0, 1, 0], [0, 0.5, 0.5], [0, 0, 1], [0, 0, 0]]


def test_knots_are_quantiles_of_the_finite_values():
    assert choose_knots(np.r_[np.arange(1001), np.nan, np.inf], 3) == pytest.approx([2, 500, 998])


@pytest.mark.parametrize(("value", "expected_knot", "expected_column"), [(7.0, 7, 1), (np.nan, 0, 0)])
def test_a_constant_or_missing_variable_has_one_knot(value, expected_knot, expected_column):
    values = np.full(3, value)
    knots = choose_knots(values, 5)
    assert knots.tolist() == [expected_knot]
    assert expand_linear_spline(values, knots).tolist() == [[expected_column]] * 3
