"""The published sharing rule (Huang et al., 2024, equations 3 to 5).

A cold item i keeps its alpha + beta, and takes as its mean that of the hot items j of its cluster, weighted by

    cosine(i, j) / variance of j's posterior

A negative cosine counts as 0, and the variance is that of a Beta distribution. A cold item without an embedding
is equally similar to all hot items. One that is similar to no hot item keeps its own mean.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MAX_DONORS = 2048  # the most precise hot items of a cluster; the limit keeps the cost linear in the catalog's size
BLOCK_ROWS = 2048


class WeightBlock(NamedTuple):
    """The `weights`, [row, neighbour], of the items in `neighbour_rows` in the priors of the items in `rows`."""

    rows: np.ndarray
    neighbour_rows: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class SharingRule:
    """The rule's inputs, each with a row for each item.

    Attributes:
        alpha: The α of the posterior from the item's own counts.
        beta: The β of that posterior.
        is_hot: Whether the item is a donor rather than a recipient.
        clusters: The cluster label.
        unit_embeddings: The embedding scaled to length 1, or zeros.
    """

    alpha: np.ndarray
    beta: np.ndarray
    is_hot: np.ndarray
    clusters: np.ndarray
    unit_embeddings: np.ndarray

    def compute_shared_means(self) -> np.ndarray:
        """Return each item's mean after sharing."""
        own_means = self.alpha / (self.alpha + self.beta)
        shared_means = own_means.copy()
        for rows, donor_rows, weights in self.iterate_donor_weights(np.flatnonzero(~self.is_hot)):
            weight_sums = weights.sum(axis=1)
            has_donors = weight_sums > 0
            shared_means[rows[has_donors]] = (weights @ own_means[donor_rows])[has_donors] / weight_sums[has_donors]
        return shared_means

    def iterate_donor_weights(self, cold_rows: np.ndarray) -> Iterator[WeightBlock]:
        """Yield blocks of the `cold_rows` of one cluster, with that cluster's hot items as their neighbours."""
        strength = self.alpha + self.beta
        precision = strength**2 * (strength + 1) / (self.alpha * self.beta)
        hot_rows = np.flatnonzero(self.is_hot)
        donors_by_cluster = self._group_by_cluster(hot_rows[np.argsort(-precision[hot_rows], kind="stable")])
        for cluster, members in self._group_by_cluster(cold_rows).items():
            donor_rows = donors_by_cluster.get(cluster, np.zeros(0, np.intp))[:MAX_DONORS]
            for start in range(0, len(members), BLOCK_ROWS):
                rows = members[start : start + BLOCK_ROWS]
                similarity = np.maximum(self.unit_embeddings[rows] @ self.unit_embeddings[donor_rows].T, 0)
                has_embedding = self.unit_embeddings[rows].any(axis=1)
                similarity[~has_embedding] = 1
                yield WeightBlock(rows, donor_rows, similarity * precision[donor_rows])

    def _group_by_cluster(self, rows: np.ndarray) -> dict[int, np.ndarray]:
        """Group `rows` by their label, keeping their order within a cluster."""
        rows = rows[np.argsort(self.clusters[rows], kind="stable")]
        labels, starts = np.unique(self.clusters[rows], return_index=True)
        return dict(zip(labels.tolist(), np.split(rows, starts)[1:], strict=True))
