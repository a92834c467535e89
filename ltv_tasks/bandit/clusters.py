"""Clustering items on their structured features.

The algorithm runs on a bounded sample of distinct points. Every other item (noise, outside the sample, or new) joins
the cluster of its nearest clustered item, so the cost is linear in the size of the catalog.
"""

import numpy as np

from ltv_tasks.bandit.features import ItemFeatures
from ltv_tasks.bandit.sampling import sample_indices
from ltv_tasks.settings.bandit import BanditSettings
from ltv_tasks.statistics.pca import fit_principal_components

UNASSIGNED = -1  # also the label that DBSCAN and HDBSCAN give to noise
SAMPLE_POINTS = 8192
CATEGORY_DIMENSIONS = 8
MAX_DIMENSIONS = 12  # k-d tree searches degrade above this
NUMBER_WEIGHT = 0.25  # the 2.5th and 97.5th percentiles are then about 1 apart, and two categories 1.4


def compute_coordinates(features: ItemFeatures, min_cluster_size: int) -> np.ndarray:
    """Map `features` to [item, dimension] points: a numeric column is an axis, and a category a fixed direction.

    A categorical column is weighted by the share of items whose category is large enough to form a cluster, that is,
    has twice `min_cluster_size` items in the sample.
    """
    rng = np.random.default_rng(0)
    sample_rows = sample_indices(len(features), SAMPLE_POINTS)
    columns = [np.nan_to_num(scores)[:, None] * NUMBER_WEIGHT for scores in features.normal_scores.values()]
    for codes in features.category_codes.values():
        category_sizes = np.bincount(codes[sample_rows], minlength=codes.max() + 1)
        is_frequent = category_sizes >= 2 * min_cluster_size
        if not is_frequent.any():
            continue
        directions = _draw_directions(rng, int(is_frequent.sum()))
        category_points = np.zeros((len(category_sizes), directions.shape[1]), np.float32)
        category_points[is_frequent] = directions * is_frequent[codes[sample_rows]].mean()
        columns.append(category_points[codes])
    points = np.hstack(columns or [np.zeros((len(features), 1), np.float32)])
    if points.shape[1] <= MAX_DIMENSIONS:
        return points
    axes = fit_principal_components(points[sample_rows], MAX_DIMENSIONS).axes
    return np.einsum("ij,jk->ik", points, axes.astype(np.float32))  # unlike BLAS, keeps equal rows exactly equal


def assign_clusters(
    points: np.ndarray, settings: BanditSettings, previous_labels: np.ndarray | None = None
) -> np.ndarray:
    """Return a cluster label for each row of `points`, by the algorithm that `settings` names.

    If `previous_labels` assigns any item, nothing is fitted: only its UNASSIGNED items get a new label.
    """
    if previous_labels is not None and (previous_labels != UNASSIGNED).any():
        return _extend_labels(points, previous_labels)
    sample = points[sample_indices(len(points), SAMPLE_POINTS)]
    distinct_points, duplicate_counts = np.unique(sample, axis=0, return_counts=True)
    labels = _fit_density_labels(distinct_points, settings)
    # Enough identical items are a cluster, although the algorithm receives them as one isolated point.
    repeated_points = np.flatnonzero((labels == UNASSIGNED) & (duplicate_counts >= settings.min_cluster_size))
    labels[repeated_points] = labels.max() + 1 + np.arange(len(repeated_points))
    if labels.max() < 1:
        return np.zeros(len(points), np.int32)
    is_assigned = labels != UNASSIGNED
    return labels[is_assigned][_find_nearest(distinct_points[is_assigned], points)].astype(np.int32)


def merge_cold_clusters(labels: np.ndarray, points: np.ndarray, is_hot: np.ndarray, min_hot_items: int) -> np.ndarray:
    """Merge each cluster with fewer than `min_hot_items` hot items into the nearest cluster that has enough.

    `labels`, `points` and `is_hot` have a row for each item. If no cluster has enough, all merge into one.
    """
    hot_clusters = np.flatnonzero(np.bincount(labels, is_hot) >= min_hot_items)
    if not len(hot_clusters):
        return np.zeros_like(labels)
    coordinate_sums = np.column_stack([np.bincount(labels, axis) for axis in points.T])
    centroids = coordinate_sums / np.maximum(np.bincount(labels), 1)[:, None]
    merged_labels = hot_clusters[_find_nearest(centroids[hot_clusters], centroids)]
    merged_labels[hot_clusters] = hot_clusters
    return merged_labels[labels].astype(np.int32)


def _draw_directions(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return `count` unit vectors: orthogonal ones if they fit in CATEGORY_DIMENSIONS, else random ones."""
    directions = rng.normal(size=(count, CATEGORY_DIMENSIONS))
    if count <= CATEGORY_DIMENSIONS:
        return np.eye(count)
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _extend_labels(points: np.ndarray, previous_labels: np.ndarray) -> np.ndarray:
    """Give each UNASSIGNED item the label of its nearest neighbour in a sample of the assigned items."""
    is_unassigned = previous_labels == UNASSIGNED
    assigned_rows = np.flatnonzero(~is_unassigned)
    # The sample includes one item of every cluster, however small the cluster is.
    first_members = np.unique(previous_labels[assigned_rows], return_index=True)[1]
    reference_rows = assigned_rows[np.union1d(first_members, sample_indices(len(assigned_rows), 8 * SAMPLE_POINTS))]
    nearest_rows = reference_rows[_find_nearest(points[reference_rows], points[is_unassigned])]
    labels = previous_labels.copy()
    labels[is_unassigned] = previous_labels[nearest_rows]
    return labels


def _fit_density_labels(points: np.ndarray, settings: BanditSettings) -> np.ndarray:
    min_size = settings.min_cluster_size
    if len(points) < 2 * min_size:
        return np.full(len(points), UNASSIGNED)
    if settings.clustering == "dbscan":
        from sklearn.cluster import DBSCAN

        return DBSCAN(eps=settings.dbscan_radius, min_samples=min_size).fit_predict(points)
    from hdbscan import HDBSCAN

    return HDBSCAN(min_cluster_size=min_size, min_samples=min(min_size, 5), core_dist_n_jobs=1).fit_predict(points)


def _find_nearest(reference_points: np.ndarray, query_points: np.ndarray) -> np.ndarray:
    from scipy.spatial import KDTree

    # An exact search is several times slower than this approximate one, and seldom finds another cluster.
    return KDTree(reference_points).query(query_points, eps=0.5)[1]
