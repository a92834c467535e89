import numpy as np
import pytest
from sklearn.decomposition import PCA

from ltv_tasks.statistics.pca import fit_principal_components


def test_components_match_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    sample = rng.normal(size=(500, 8)) @ rng.normal(size=(8, 8)) + 5
    components = fit_principal_components(sample, 3)
    expected = PCA(3, svd_solver="full").fit(sample)
    np.testing.assert_allclose(components.mean, expected.mean_)
    np.testing.assert_allclose(components.variances, expected.explained_variance_ * 499 / 500)
    np.testing.assert_allclose(np.abs(expected.components_ @ components.axes), np.eye(3), atol=1e-9)
    assert (components.axes.sum(0) > 0).all()


def test_points_on_a_line_have_one_component_along_it():
    sample = np.outer([-2, 0, 2], [0.6, -0.8]) + np.array([1, 1])
    components = fit_principal_components(sample, 5)
    assert components.mean == pytest.approx([1, 1])
    assert components.variances == pytest.approx([8 / 3, 0])
    assert components.axes[:, 0] == pytest.approx([-0.6, 0.8])


def test_a_sample_of_one_dimension_has_one_component():
    components = fit_principal_components(np.array([[1.0], [3.0]]), 4)
    assert components.axes.tolist() == [[1]]
    assert components.variances.tolist() == [1]
