"""Piecewise-linear functions of one variable, as columns for a regression."""

import numpy as np


def choose_knots(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` distinct quantiles of the finite `values`, or [0] if there are none."""
    finite = values[np.isfinite(values)]
    return np.unique(np.quantile(finite, np.linspace(0.002, 0.998, max_count))) if len(finite) else np.zeros(1)


def expand_linear_spline(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return [row, knot], which times the function's values at `knots` interpolates it at `values`.

    A row sums to 1, or is 0 where its value is NaN.
    """
    is_known = ~np.isnan(values)
    position = np.interp(np.nan_to_num(values), knots, np.arange(len(knots))).astype(np.float32)
    return np.maximum(1 - np.abs(position[:, None] - np.arange(len(knots), dtype=np.float32)), 0) * is_known[:, None]
