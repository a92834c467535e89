"""The peers of the bandit: MABWiser shares information between items, and hdbscan clusters all points."""

import time

import numpy as np


def time_warm_start(path: str, impressions_per_item: int, shown_item_stride: int) -> float:
    """Return the seconds that MABWiser's `warm_start` takes.

    Args:
        path: A .npz file with every item's `vectors`, and the `clicks` of the shown items.
        impressions_per_item: The impressions of each shown item.
        shown_item_stride: The shown items are those whose index is a multiple of this.
    """
    from mabwiser.mab import MAB, LearningPolicy

    arrays = np.load(path)
    features = dict(enumerate(arrays["vectors"].tolist()))
    clicks = arrays["clicks"]
    decisions = np.repeat(shown_item_stride * np.arange(len(clicks)), impressions_per_item)
    rewards = (np.arange(impressions_per_item) < clicks[:, None]).ravel().astype(int)
    bandit = MAB(list(features), LearningPolicy.ThompsonSampling())
    bandit.fit(decisions, rewards)
    start_time = time.perf_counter()
    bandit.warm_start(features, 0.5)
    return time.perf_counter() - start_time


def time_clustering(path: str, min_cluster_size: int) -> float:
    """Return the seconds that hdbscan with `min_cluster_size` takes on the points in the .npy file at `path`."""
    from hdbscan import HDBSCAN

    points = np.load(path)
    start_time = time.perf_counter()
    HDBSCAN(min_cluster_size=min_cluster_size, min_samples=min(min_cluster_size, 5)).fit_predict(points)
    return time.perf_counter() - start_time
