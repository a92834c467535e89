"""Discounting old counts by the measured drift of the rates. Counts of steady rates are not discounted.

The history is split into spans whose length grows with their age. At each boundary, oldest first, the counts carried
so far are compared with all later ones. Items measured on both sides give v, the variance of the change in log rate
beyond a change common to all items. Every item, measured again or not, then keeps the share

    (1 - v / V) / (1 + v * expected successes)

of its carried counts, where V is the variance of the log rate between items. The first factor is the persistence of
the differences between items; the second is a Kalman filter's step. An item whose own rate jumped keeps nothing.

Counts in this module are [2, item] arrays of impressions and successes.
"""

from functools import cache

import numpy as np
from scipy.special import xlogy

from ltv_tasks.bandit.design import DesignMatrix
from ltv_tasks.bandit.history import MICROSECONDS_PER_DAY, CountHistory
from ltv_tasks.bandit.prior import fit_prior

SPAN_GROWTH_FACTOR = 1.5
CANDIDATE_VARIANCES = np.append(0, np.geomspace(0.003, 1, 14))
MIN_LOG_LIKELIHOOD_RATIO = 6.0  # of drift against no drift
MIN_EXPECTED_SUCCESSES = 3
JUMP_DEVIANCE = 14  # chi-square with one degree of freedom: exceeded by chance once in 5,000 comparisons

# The outlier component of the mixture from which v is estimated.
JUMP_SHARE = 0.02
JUMP_VARIANCE = 2.0


def compute_discounted_counts(history: CountHistory) -> np.ndarray:
    """Return the impressions and successes in `history` that still inform the current rates, as [2, item]."""

    @cache
    def compute_between_item_variance() -> float:
        design = DesignMatrix.create_intercept_only(history.item_count)
        return fit_prior(design, *history.compute_totals()).logit_variance

    later = history.compute_totals()
    carried = np.zeros((2, history.item_count))
    for span in _split_into_spans(np.array(sorted(history.periods)))[:-1]:
        span_counts = history.compute_totals(span.tolist())
        carried = carried + span_counts
        later = np.maximum(later - span_counts, 0)
        rows = np.flatnonzero((carried[0] > 1e-6) & (later[0] > 1e-6) & (carried[1] + later[1] > 1e-6))
        if not len(rows):
            continue
        old = carried[:, rows]
        new = later[:, rows]
        pooled_rate = (old[1] + new[1]) / (old[0] + new[0])
        # Of the change in log rate.
        sampling_variance = np.maximum(1 - pooled_rate, 1e-3) / pooled_rate * (1 / old[0] + 1 / new[0])
        is_measured = pooled_rate * np.minimum(old[0], new[0]) >= MIN_EXPECTED_SUCCESSES
        drift_variance = _estimate_drift_variance(
            old[:, is_measured], new[:, is_measured], sampling_variance[is_measured]
        )
        if drift_variance:
            expected_successes = carried[0] * carried[1].sum() / carried[0].sum()
            persistence = max(0.0, 1 - drift_variance / compute_between_item_variance())
            carried *= persistence / (1 + drift_variance * expected_successes)
        has_jumped = _compute_deviance(old, new) > JUMP_DEVIANCE * (1 + drift_variance / sampling_variance)
        carried[:, rows[has_jumped]] = 0
    return carried + later


def _split_into_spans(periods: np.ndarray) -> list[np.ndarray]:
    """Split sorted `periods`. Hourly or longer ones are split at whole days of age, so the daily cycle cancels out."""
    if len(periods) < 2:
        return []
    age_unit = min(MICROSECONDS_PER_DAY, 24 * np.median(np.diff(periods)))
    ages = np.unique(np.floor(SPAN_GROWTH_FACTOR ** np.arange(60))) * age_unit
    boundaries = np.unique(np.searchsorted(periods, periods[-1] - ages, side="right"))
    return np.split(periods, boundaries[boundaries > 0])


def _estimate_drift_variance(old: np.ndarray, new: np.ndarray, sampling_variance: np.ndarray) -> float:
    """Return the maximum-likelihood v, or 0 without strong evidence. It is robust to a few items that jumped."""
    if len(sampling_variance) < 2:
        return 0.0
    # The change common to all items is the Mantel-Haenszel rate ratio.
    weights = new[0] * old[0] / (new[0] + old[0])
    common_ratio = ((new[1] / new[0]) @ weights + 1) / ((old[1] / old[0]) @ weights + 1)
    adjusted_new = np.array([np.maximum(new[0] * common_ratio, new[1]), new[1]])
    deviance = _compute_deviance(old, adjusted_new)

    def compute_density(variance: np.ndarray | float) -> np.ndarray:
        inflation = 1 + variance / sampling_variance
        return np.exp(-np.minimum(deviance / inflation, 1000) / 2) / np.sqrt(inflation)

    drift_density = compute_density(CANDIDATE_VARIANCES[:, None])
    log_likelihoods = np.log((1 - JUMP_SHARE) * drift_density + JUMP_SHARE * compute_density(JUMP_VARIANCE)).sum(axis=1)
    if log_likelihoods.max() - log_likelihoods[0] > MIN_LOG_LIKELIHOOD_RATIO:
        return float(CANDIDATE_VARIANCES[log_likelihoods.argmax()])
    return 0.0


def _compute_deviance(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return each item's G statistic for the hypothesis that `old` and `new` have the same rate."""
    separate_log_likelihood = _compute_log_likelihood(old) + _compute_log_likelihood(new)
    return np.maximum(2 * (separate_log_likelihood - _compute_log_likelihood(old + new)), 0)


def _compute_log_likelihood(counts: np.ndarray) -> np.ndarray:
    impressions, successes = counts
    failures = np.maximum(impressions - successes, 0)
    return xlogy(successes, successes / impressions) + xlogy(failures, failures / impressions)
