import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize

from ltv_tasks.statistics.ridge import UNPENALIZED, NormalEquations, residualize, solve_ridge


def test_unpenalized_columns_give_weighted_least_squares():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(200, 4))
    weight = rng.uniform(0.1, 3, 200)
    target = columns @ [1, -2, 0, 3] + rng.normal(size=200)
    expected = np.linalg.solve(columns.T * weight @ columns, columns.T * weight @ target)
    coefficients = solve_ridge(NormalEquations.create(columns, target, weight), np.full(4, UNPENALIZED))
    assert coefficients == pytest.approx(expected, abs=1e-4)
    assert residualize(target, columns, weight) == pytest.approx(target - columns @ expected, abs=1e-3)


def test_the_iteration_converges_to_the_posterior_mean_at_the_most_likely_variances():
    rng = np.random.default_rng(1)
    items = np.eye(60)[rng.integers(60, size=300)]
    control = rng.normal(size=(300, 1))
    target = 2 * control[:, 0] + items @ rng.normal(0, 0.7, 60) + rng.normal(size=300)
    equations = NormalEquations.create_empty(1, 60)
    for rows in np.split(np.arange(300), 3):
        equations.add_observations(control[rows], sparse.csr_array(items[rows]), target[rows], np.ones(100))
    eigenvalues, eigenvectors = np.linalg.eigh(items @ items.T)
    rotated_squares = ((target - 2 * control[:, 0]) @ eigenvectors) ** 2

    def compute_deviance(log_variances):
        variances = np.exp(log_variances[0]) + np.exp(log_variances[1]) * eigenvalues
        return (np.log(variances) + rotated_squares / variances).sum()

    noise_variance, prior_variance = np.exp(minimize(compute_deviance, [0, 0]).x)
    design = np.column_stack([control, items])
    penalties = np.diag([0] + [noise_variance / prior_variance] * 60)
    expected = np.linalg.solve(design.T @ design + penalties, design.T @ target)
    assert solve_ridge(equations, np.array([UNPENALIZED] + [0] * 60)) == pytest.approx(expected, abs=0.02)


def test_a_group_without_an_effect_shrinks_and_one_with_an_effect_does_not():
    rng = np.random.default_rng(2)
    columns = rng.normal(size=(1000, 110))
    effects = rng.normal(size=10)
    target = columns[:, :10] @ effects + rng.normal(size=1000)
    coefficients = solve_ridge(NormalEquations.create(columns, target, np.ones(1000)), np.repeat([0, 1], [10, 100]))
    assert coefficients[:10] == pytest.approx(effects, abs=0.1)
    assert np.linalg.norm(coefficients[10:]) < 0.3 * np.linalg.norm(np.linalg.lstsq(columns, target)[0][10:])


def test_collinear_controls_are_solvable():
    values = np.arange(10.0)
    controls = np.column_stack([np.ones(10), values, 2 * values, np.zeros(10)])
    assert residualize(3 * values + 1, controls, np.ones(10)) == pytest.approx(np.zeros(10), abs=1e-3)
