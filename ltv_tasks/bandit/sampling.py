"""Deterministic samples of a catalog's rows, on which large catalogs are fitted."""

import numpy as np


def sample_indices(count: int, limit: int) -> np.ndarray:
    """Return a sorted, deterministic sample of at most `limit` of the indices below `count`."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, limit), replace=False))
