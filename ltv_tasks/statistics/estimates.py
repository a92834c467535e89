"""Estimates with their influence functions, so that they can be combined and given cluster-robust standard errors."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ltv_tasks.statistics.clustered import ClusteredRatio


class UnsupportedEstimateError(Exception):
    """The logs cannot support an estimate. The message is shown in reports."""


@dataclass(frozen=True)
class Estimate:
    """An estimate for which, to first order, `value` − the true value is the mean of `influence` over observations.

    Estimates from the same observations can be added, subtracted and divided.
    """

    value: float
    influence: np.ndarray

    @classmethod
    def from_mean(cls, values: np.ndarray) -> Self:
        """Estimate the mean of `values`."""
        return cls(float(values.mean()), values - values.mean())

    def __add__(self, other: Estimate) -> Estimate:
        return Estimate(self.value + other.value, self.influence + other.influence)

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.value - other.value, self.influence - other.influence)

    def __truediv__(self, other: Estimate) -> Estimate:
        ratio = self.value / other.value
        return Estimate(ratio, (self.influence - ratio * other.influence) / other.value)

    def compute_standard_error(self, cluster_labels: np.ndarray) -> float:
        """Compute the standard error, allowing any dependence between observations with equal `cluster_labels`.

        It includes the small-sample factor G / (G − 1) for G clusters, and raises ZeroDivisionError if G is 1.
        """
        _, clusters, sizes = np.unique(cluster_labels, return_inverse=True, return_counts=True)
        # Each cluster's denominators sum to 1, so the ratio is the mean influence of a cluster.
        cluster_mean = ClusteredRatio.from_observations(self.influence, 1 / sizes[clusters], clusters)
        return math.sqrt(cluster_mean.variance * len(sizes) / (len(sizes) - 1)) / float(sizes.mean())
