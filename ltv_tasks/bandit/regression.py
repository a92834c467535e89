"""The two kinds of term in the prior's regression. Each is fitted in turn to the residual of the others (backfitting).

A term's weights have a normal prior, whose variance is learned by MacKay's rule:

    variance = sum of squared weights / number of weights that the counts determine

So the weights of an uninformative feature shrink to zero.

`residual`, on the logit scale, and `information`, the Fisher information, have a value for each of `shown_rows`.
"""

from collections.abc import Iterator

import numpy as np

from ltv_tasks.bandit.design import COLUMN_VARIANCE, INTERCEPT_VARIANCE, DesignMatrix

INITIAL_VARIANCE_WEIGHT = 0.3  # an initial variance counts as this many determined weights
BLOCK_ROWS = 16_384


class SlopeTerm:
    """Ridge regression on the columns of `design`, fitted to the items in `shown_rows`.

    Attributes:
        variances: The prior variance of the slopes in each of the design's blocks.
    """

    def __init__(self, design: DesignMatrix, shown_rows: np.ndarray) -> None:
        self._design = design
        self._matrix = design.matrix
        self._rows = shown_rows
        # Copying the shown rows saves time while they are few, and would double the memory when they are many.
        if 3 * len(shown_rows) < len(design.matrix):
            self._matrix = design.matrix[shown_rows]
            self._rows = np.arange(len(shown_rows))
        column_count = len(design.column_blocks)
        self._initial_variances = np.array([variance for _, variance in design.blocks])
        self.variances = self._initial_variances
        self._weights = np.zeros(column_count)
        self._gram_matrix: np.ndarray = np.zeros((column_count, column_count))
        self._covariance = self._gram_matrix

    def update_gram_matrix(self, information: np.ndarray) -> None:
        """Compute XᵀWX with W = `information`. It is the costly part and changes slowly, so several steps share it."""
        roots = self._scatter_to_rows(np.sqrt(information))[:, None]
        self._gram_matrix = np.zeros_like(self._gram_matrix)
        for block, block_roots in zip(_iterate_blocks(self._matrix), _iterate_blocks(roots), strict=True):
            weighted_block = block * block_roots
            self._gram_matrix += weighted_block.T @ weighted_block

    def apply_newton_step(self, residual: np.ndarray, information: np.ndarray) -> float:
        """Fit `residual`, weighted by `information`, and subtract the step in place. Return the degrees of freedom."""
        column_blocks = self._design.column_blocks
        precision = 1 / self.variances[column_blocks]
        self._covariance = np.linalg.inv(self._gram_matrix + np.diag(precision))
        gradient = self._scatter_to_rows(information * residual) @ self._matrix - precision * self._weights
        step = self._covariance @ gradient
        self._weights += step
        residual -= (self._matrix @ step.astype(np.float32))[self._rows]
        degrees_of_freedom = np.bincount(column_blocks, np.clip(1 - precision * self._covariance.diagonal(), 0, 1))
        self.variances = _estimate_variance(
            np.bincount(column_blocks, self._weights**2), degrees_of_freedom, self._initial_variances
        )
        self.variances[0] = INTERCEPT_VARIANCE
        return float(degrees_of_freedom.sum())

    def predict_logits(self) -> tuple[np.ndarray, np.ndarray]:
        """Return this term's contribution to every item's logit, and the variance of that estimate."""
        matrix = self._design.matrix
        covariance = self._covariance.astype(np.float32)
        variances = [np.einsum("ij,ij->i", block @ covariance, block) for block in _iterate_blocks(matrix)]
        logits = (matrix @ self._weights.astype(np.float32)).astype(float)
        return logits, np.maximum(np.concatenate(variances), 0)

    def _scatter_to_rows(self, values: np.ndarray) -> np.ndarray:
        """Return a value for each row of the matrix: `values` for the shown items, and 0 for the others."""
        scattered = np.zeros(len(self._matrix), np.float32)
        scattered[self._rows] = values
        return scattered


class GroupEffectTerm:
    """One effect, shrunk towards 0, for each group in `codes`, fitted to the items in `shown_rows`.

    Attributes:
        variance: The prior variance of the effects.
    """

    def __init__(self, codes: np.ndarray, shown_rows: np.ndarray) -> None:
        self._codes = codes
        self._shown_codes = codes[shown_rows].astype(np.intp)
        self._effects = np.zeros(codes.max() + 1)
        self._effect_variances = np.zeros(codes.max() + 1)
        self.variance = COLUMN_VARIANCE

    def apply_newton_step(self, residual: np.ndarray, information: np.ndarray) -> float:
        """Fit `residual`, weighted by `information`, and subtract the step in place. Return the degrees of freedom."""
        codes = self._shown_codes
        group_count = len(self._effects)
        self._effect_variances = 1 / (np.bincount(codes, information, group_count) + 1 / self.variance)
        gradient = np.bincount(codes, information * residual, group_count) - self._effects / self.variance
        step = self._effect_variances * gradient
        self._effects += step
        residual -= step[codes]
        degrees_of_freedom = float((1 - self._effect_variances / self.variance).sum())
        self.variance = _estimate_variance(float(self._effects @ self._effects), degrees_of_freedom, COLUMN_VARIANCE)
        return degrees_of_freedom

    def predict_logits(self) -> tuple[np.ndarray, np.ndarray]:
        """Return this term's contribution to every item's logit, and the variance of that estimate."""
        return self._effects[self._codes], self._effect_variances[self._codes]


def _estimate_variance[T: (float, np.ndarray)](sum_of_squares: T, degrees_of_freedom: T, initial_variance: T) -> T:
    """Apply MacKay's rule, regularized towards `initial_variance`."""
    regularized_sum = sum_of_squares + INITIAL_VARIANCE_WEIGHT * initial_variance
    return regularized_sum / (degrees_of_freedom + INITIAL_VARIANCE_WEIGHT)


def _iterate_blocks(matrix: np.ndarray) -> Iterator[np.ndarray]:
    return (matrix[start : start + BLOCK_ROWS] for start in range(0, len(matrix), BLOCK_ROWS))
