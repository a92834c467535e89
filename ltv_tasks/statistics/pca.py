"""Principal component analysis."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PrincipalComponents:
    """The leading components of a sample, largest variance first.

    Attributes:
        mean: [dimension]
        axes: [dimension, component], each of length 1.
        variances: [component], the sample's variance along each axis.
    """

    mean: np.ndarray
    axes: np.ndarray
    variances: np.ndarray


def fit_principal_components(sample: np.ndarray, max_components: int) -> PrincipalComponents:
    """Find at most `max_components` components of `sample`, which is [row, dimension].

    The sign of an eigenvector is arbitrary, so each axis is given a positive sum. Similar samples then give similar
    axes, which a warm start depends on.
    """
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample.T, bias=True)))
    axes = axes[:, ::-1][:, :max_components]
    signs = np.sign(axes.sum(0) + 1e-12)
    return PrincipalComponents(sample.mean(0, dtype=float), axes * signs, variances[::-1][:max_components])
