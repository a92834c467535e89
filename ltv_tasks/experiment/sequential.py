"""Sequential tests, whose error rates hold however often the experiment is read."""

from functools import lru_cache

import numpy as np
from scipy.special import betaln, ndtri

ERROR_RATE = 0.05
HALF_SPENT_DAYS = 28  # this many first days share half of ERROR_RATE
PATH_COUNT = 100_000
CORRELATION_JITTER = 1e-9  # a day without new data makes the correlation matrix singular
MISMATCH_ERROR_RATE = 0.001
MISMATCH_PRIOR_USERS = 50


def compute_critical_value(day_number: int, comparison_count: int = 1) -> float:
    """Return the half-width in standard errors for 95% coverage over all days and `comparison_count` comparisons.

    `day_number` counts from 1. With k = HALF_SPENT_DAYS, day t has the error rate 0.05·k / ((t + k − 1)(t + k)), and
    these sum to 0.05 over all t. This union bound holds whatever the dependence between days.
    """
    shifted_day = day_number + HALF_SPENT_DAYS
    daily_error_rate = ERROR_RATE * HALF_SPENT_DAYS / ((shifted_day - 1) * shifted_day)
    return float(-ndtri(daily_error_rate / comparison_count / 2))


def simulate_error_paths(influence: np.ndarray) -> np.ndarray:
    """Return standard normal errors as [day, path], correlated across days as the rows of `influence` are."""
    norms = np.linalg.norm(influence, axis=1, keepdims=True)
    directions = np.divide(influence, norms, out=np.zeros_like(influence), where=norms > 0)
    correlations = directions @ directions.T
    np.fill_diagonal(correlations, 1 + CORRELATION_JITTER)
    return np.linalg.cholesky(correlations).astype(np.float32) @ _draw_innovations(len(influence))


def compute_boundary(paths: np.ndarray, day_numbers: np.ndarray) -> np.ndarray:
    """Return the half-width in standard errors on each of `day_numbers`, for 95% coverage over all days.

    By day t, the share t² / (t² + k²) of the error rate is spent, with k = HALF_SPENT_DAYS, so most of it goes to the
    weeks in which experiments are decided. Of the `paths` from `simulate_error_paths`, only those count that leave the
    boundary for the first time (Slud and Wei, 1982). Their correlation is measured, since a user's days are dependent
    and the estimates are therefore not a Brownian motion.
    """
    is_inside = np.ones(PATH_COUNT, bool)
    boundary = np.empty(len(day_numbers))
    for index, day_number in enumerate(day_numbers):
        spent_error_rate = _compute_spent_error_rate(day_number)
        crossing_count = int(PATH_COUNT * spent_error_rate) - (PATH_COUNT - np.count_nonzero(is_inside))
        if crossing_count < 1:  # too small an error rate to simulate, so the union bound applies
            boundary[index] = -ndtri((spent_error_rate - _compute_spent_error_rate(day_number - 1)) / 2)
            continue
        errors = np.abs(paths[index]) * is_inside
        boundary[index] = np.partition(errors, -crossing_count)[-crossing_count]
        is_inside &= errors < boundary[index]
    return boundary


def _compute_spent_error_rate(day_number: int) -> float:
    return ERROR_RATE * day_number**2 / (day_number**2 + HALF_SPENT_DAYS**2)


@lru_cache(maxsize=1)
def _draw_innovations(day_count: int) -> np.ndarray:
    """The seed is fixed, so that the same logs give the same intervals."""
    return np.random.default_rng(0).standard_normal((day_count, PATH_COUNT), np.float32)


def has_ratio_mismatch(treated_counts: np.ndarray, control_counts: np.ndarray, share: float) -> bool:
    """Return whether the cumulative `treated_counts` and `control_counts` of users ever contradict `share`.

    The likelihood of the counts under a Beta mixture of shares, over that under `share`, is a martingale. By Ville's
    inequality, a correct assignment takes it past 1,000 in at most 1 of 1,000 experiments, however long they run.
    """
    prior_alpha = 1 + MISMATCH_PRIOR_USERS * share
    prior_beta = 1 + MISMATCH_PRIOR_USERS * (1 - share)
    log_mixture = betaln(prior_alpha + treated_counts, prior_beta + control_counts) - betaln(prior_alpha, prior_beta)
    log_null = treated_counts * np.log(share) + control_counts * np.log1p(-share)
    return bool(np.any(log_mixture - log_null > -np.log(MISMATCH_ERROR_RATE)))
