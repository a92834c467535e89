"""The cluster-robust variance of a ratio of sums. Every interval in the product rests on it."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class ClusteredRatio:
    """Σy / Σx, where y and x are the totals of a cluster, such as a user, and the sums run over clusters.

    Observations of one cluster may depend on each other in any way. The five sums can come from SQL.
    """

    sum_y: float
    sum_x: float
    sum_yy: float
    sum_xy: float
    sum_xx: float

    @classmethod
    def from_observations(cls, numerators: np.ndarray, denominators: np.ndarray, clusters: np.ndarray) -> Self:
        """Total `numerators` and `denominators` by `clusters`, a non-negative integer for each observation."""
        y = np.bincount(clusters, numerators)
        x = np.bincount(clusters, denominators)
        return cls(float(y.sum()), float(x.sum()), float(y @ y), float(x @ y), float(x @ x))

    @property
    def value(self) -> float:
        """The ratio r. It raises ZeroDivisionError if Σx is 0."""
        return self.sum_y / self.sum_x

    @property
    def variance(self) -> float:
        """The variance of r by the delta method: Σ(y − r·x)² / (Σx)²."""
        residual_squares = self.sum_yy - 2 * self.value * self.sum_xy + self.value**2 * self.sum_xx
        return max(residual_squares, 0) / self.sum_x**2
