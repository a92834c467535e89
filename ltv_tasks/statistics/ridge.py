"""Weighted ridge regression whose penalties are learned from the data (empirical Bayes).

Each coefficient belongs to a group, and the coefficients of a group share a normal prior. MacKay's rule learns its
variance:

    variance = sum of squared coefficients / number of coefficients that the data determine

So a group without an effect shrinks to zero, and an item with few impressions stays near its features' prediction.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

UNPENALIZED = -1  # the group of control columns
ITERATIONS = 12
INITIAL_VARIANCE = 1.0  # from above the iteration converges in a few steps, and from below in dozens
# A group keeps this variance with the weight of 0.3 coefficients, so that it can recover from shrinking to zero.
PRIOR_VARIANCE = 1e-5
PRIOR_WEIGHT = 0.3
JITTER = 1e-6  # of a control's own information, which makes collinear controls solvable


@dataclass
class NormalEquations:
    """The sums that least squares needs, for a design with dense columns followed by sparse ones."""

    dense: np.ndarray
    cross: np.ndarray
    sparse: sparse.csr_array
    moments: np.ndarray
    target_squares: float = 0.0
    observation_count: int = 0

    @classmethod
    def create_empty(cls, dense_count: int, sparse_count: int) -> NormalEquations:
        """Create the sums of no observations, for `dense_count` dense and `sparse_count` sparse columns."""
        return cls(
            np.zeros((dense_count, dense_count)),
            np.zeros((sparse_count, dense_count)),
            sparse.csr_array((sparse_count, sparse_count)),
            np.zeros(dense_count + sparse_count),
        )

    @classmethod
    def create(cls, dense_columns: np.ndarray, target: np.ndarray, weight: np.ndarray) -> NormalEquations:
        """Create the sums of a design that has only `dense_columns`."""
        equations = cls.create_empty(dense_columns.shape[1], 0)
        equations.add_observations(dense_columns, sparse.csr_array((len(target), 0)), target, weight)
        return equations

    def add_observations(
        self, dense_columns: np.ndarray, sparse_columns: sparse.csr_array, target: np.ndarray, weight: np.ndarray
    ) -> None:
        """Add a block of observations. `weight` is proportional to the inverse variance of `target`."""
        root = np.sqrt(weight)
        scaled_dense = dense_columns * root[:, None].astype(dense_columns.dtype)
        scaled_sparse = (sparse.diags_array(root) @ sparse_columns).T.tocsr()
        scaled_target = target * root
        self.dense += scaled_dense.T @ scaled_dense
        self.cross += scaled_sparse.astype(scaled_dense.dtype) @ scaled_dense
        self.sparse += scaled_sparse @ scaled_sparse.T
        self.moments += np.r_[scaled_target.astype(scaled_dense.dtype) @ scaled_dense, scaled_sparse @ scaled_target]
        self.target_squares += float(scaled_target @ scaled_target)
        self.observation_count += int(np.count_nonzero(weight))

    def multiply(self, coefficients: np.ndarray) -> np.ndarray:
        """Return XᵀWX times `coefficients`."""
        dense_part, sparse_part = np.split(coefficients, [len(self.dense)])
        return np.r_[
            self.dense @ dense_part + sparse_part @ self.cross, self.cross @ dense_part + self.sparse @ sparse_part
        ]


def solve_ridge(equations: NormalEquations, groups: np.ndarray) -> np.ndarray:
    """Return the posterior mean of the coefficients.

    Args:
        equations: The sums over all observations.
        groups: The group of each column, from 0, or UNPENALIZED. Sparse columns must have a group.
    """
    is_penalized = groups != UNPENALIZED
    members = groups[is_penalized]
    variances = np.full(groups.max(initial=0) + 1, INITIAL_VARIANCE)
    information = np.r_[equations.dense.diagonal(), equations.sparse.diagonal()]
    noise_variance = max(equations.target_squares / max(equations.observation_count, 1), 1e-12)
    coefficients = np.zeros(len(groups))
    for _ in range(ITERATIONS):
        penalties = np.where(is_penalized, noise_variance / variances[groups], 1e-9) + JITTER * information
        coefficients, covariance_diagonal = _solve_penalized(equations, penalties, coefficients)
        determined = np.clip(1 - penalties * covariance_diagonal, 0, 1)
        squares = np.bincount(members, coefficients[is_penalized] ** 2, len(variances))
        counts = np.bincount(members, determined[is_penalized], len(variances))
        variances = (squares + PRIOR_WEIGHT * PRIOR_VARIANCE) / (counts + PRIOR_WEIGHT)
        explained = coefficients @ (2 * equations.moments - equations.multiply(coefficients))
        freedom = max(equations.observation_count - determined.sum(), 1)
        noise_variance = max((equations.target_squares - explained) / freedom, 1e-6 * noise_variance, 1e-12)
    return coefficients


def residualize(values: np.ndarray, controls: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return `values` less their least-squares fit on `controls`, with the observations' `weight`."""
    equations = NormalEquations.create(controls, values, weight)
    return values - controls @ solve_ridge(equations, np.full(controls.shape[1], UNPENALIZED)).astype(controls.dtype)


def _solve_penalized(
    equations: NormalEquations, penalties: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve by conjugate gradients, preconditioned by the dense block and the diagonal of the sparse one.

    The second result approximates the diagonal of the inverse by that of the preconditioner.
    """
    dense_count = len(equations.dense)
    dense_inverse = linalg.pinvh(equations.dense + np.diag(penalties[:dense_count]), rtol=0)
    sparse_inverse = 1 / (equations.sparse.diagonal() + penalties[dense_count:])
    shape = (len(penalties), len(penalties))
    system = LinearOperator(shape, lambda vector: equations.multiply(vector) + penalties * vector, dtype=float)
    preconditioner = LinearOperator(
        shape,
        lambda vector: np.r_[dense_inverse @ vector[:dense_count], sparse_inverse * vector[dense_count:]],
        dtype=float,
    )
    solution, _ = cg(system, equations.moments, start, rtol=1e-5, maxiter=200, M=preconditioner)
    return solution, np.r_[dense_inverse.diagonal(), sparse_inverse]
