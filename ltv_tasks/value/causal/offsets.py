"""Separating the item from the user in an eCVR or a bid.

The candidates of one auction share a user, so differences between them are due to the items. What is left of the
value after its item's offset describes the user: it holds what the eCVR model or the bidders know and the logs do not.
"""

import numpy as np
from scipy import sparse

from ltv_ranker.value.effects import EffectInputs, ItemEffect
from ltv_tasks.value.causal.regression import EffectRegression, Observations


def fit_offsets(
    regression: EffectRegression,
    inputs: EffectInputs,
    log_values: np.ndarray,
    groups: np.ndarray,
    has_interactions: bool = True,
) -> ItemEffect:
    """Fit the items' offsets in `log_values` from differences within `groups`.

    Args:
        regression: The regression on the catalog.
        inputs: The candidates or impressions.
        log_values: For each row, NaN where it has none.
        groups: For each row, its auction or whatever else shares a user. The rows of a group are adjacent.
        has_interactions: Whether an offset may depend on the state.
    """
    first_rows, second_rows = _pair_adjacent_rows(log_values, groups)
    pair_count = len(first_rows)
    differences = sparse.csr_array(
        (
            np.tile([1.0, -1.0], pair_count),
            np.column_stack([first_rows, second_rows]).ravel(),
            2 * np.arange(pair_count + 1),
        ),
        (pair_count, len(log_values)),
    )
    observations = Observations(
        item_weights=differences,
        state_rows=inputs.state_rows[first_rows],
        target=log_values[first_rows] - log_values[second_rows],
        weight=np.ones(pair_count),
        covariates=np.zeros((pair_count, 0)),
        controls=np.zeros((pair_count, 0)),
    )
    return regression.fit_effect(inputs, observations, has_interactions).effect


def measure_noise_variance(residuals: np.ndarray, groups: np.ndarray) -> float:
    """Return the variance of `residuals` within `groups`, whose rows are adjacent, or 0 if no group has two."""
    first_rows, second_rows = _pair_adjacent_rows(residuals, groups)
    return float(np.sum((residuals[first_rows] - residuals[second_rows]) ** 2) / max(2 * len(first_rows), 1))


def _pair_adjacent_rows(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the second rows of the pairs of consecutive finite `values` that share a group."""
    rows = np.flatnonzero(np.isfinite(values))
    has_successor = groups[rows[:-1]] == groups[rows[1:]]
    return rows[:-1][has_successor], rows[1:][has_successor]
