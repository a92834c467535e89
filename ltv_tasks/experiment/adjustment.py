"""Estimates each metric's lift as of every day, adjusted for the users' earlier behaviour (CUPED, Deng et al., 2013).

The estimate is L − βᵀD. L is the log of treatment / control, and D is the difference between the groups' mean
covariates. The covariates precede the treatment, so D has expectation 0, and β is chosen to minimize the variance.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ltv_tasks.experiment.comparison import MIN_EFFECTIVE_USERS

GROUP_SIGNS = np.array([-1, 1])[:, None]  # control, then treatment
MIN_USERS_PER_COVARIATE = 10
MIN_EIGENVALUE = 1e-10  # below it, a combination of covariates is constant up to rounding
MAX_IMBALANCE_STANDARD_ERRORS = 4.5


@dataclass(frozen=True)
class BucketSums:
    """Sums over random buckets of users, which are independent as the users are, but need constant memory.

    Each array has the axes [day, group, bucket] and is cumulative over days. Group 0 is the control.

    Attributes:
        totals: The sum of each measure that had arrived by that day, and under "users" the number of enrolled users.
        earlier_totals: The sum of each measure of earlier behaviour, over the enrolled users.
    """

    totals: Mapping[str, np.ndarray]
    earlier_totals: Mapping[str, np.ndarray]

    @property
    def has_earlier_imbalance(self) -> bool:
        """Whether the groups' earlier active days differ by more than random assignment explains."""
        user_counts = self.totals["users"][-1]
        if user_counts.sum(axis=1).min() < MIN_EFFECTIVE_USERS:
            return False
        active_days = self.earlier_totals["active_days"][-1]
        # The pooled variance is reliable even if no user of a small group has any earlier day.
        residuals = active_days - user_counts * active_days.sum() / user_counts.sum()
        variance = np.sum(residuals**2) / user_counts.sum() * np.sum(1 / user_counts.sum(axis=1))
        control_mean, treatment_mean = active_days.sum(axis=1) / user_counts.sum(axis=1)
        return bool(abs(treatment_mean - control_mean) > MAX_IMBALANCE_STANDARD_ERRORS * np.sqrt(variance))

    def build_covariates(self) -> np.ndarray:
        """Return the covariates as [day, covariate, group, bucket].

        A user's total grows with the days since enrollment, so those are a covariate, also squared and multiplied by
        each earlier measure. A cumulative sum over days performs that multiplication.
        """
        enrolled_days = self.totals["users"].cumsum(axis=0)
        earlier = list(self.earlier_totals.values())
        products = [values.cumsum(axis=0) for values in earlier]
        return np.stack([enrolled_days, enrolled_days.cumsum(axis=0), *earlier, *products], axis=1)


@dataclass(frozen=True)
class DailyLifts:
    """One metric's estimate from all data up to each day. The first axis of each array is the day.

    Attributes:
        log_ratios: The adjusted log of treatment / control. It is NaN unless both are positive.
        influence: Each bucket's contribution to the error of that estimate, as [day, bucket of either group].
        unadjusted_variances: The variance that the estimate has without the adjustment.
        effective_user_counts: (Σy)² / Σy² over users, in the group in which it is lower.
    """

    log_ratios: np.ndarray
    influence: np.ndarray
    unadjusted_variances: np.ndarray
    effective_user_counts: np.ndarray

    @property
    def standard_errors(self) -> np.ndarray:
        """The standard error of `log_ratios`."""
        return np.linalg.norm(self.influence, axis=1)

    @property
    def has_interval(self) -> np.ndarray:
        """Whether enough users contribute for a normal interval."""
        return self.effective_user_counts >= MIN_EFFECTIVE_USERS


def estimate_daily_lifts(
    buckets: BucketSums, metrics: Mapping[str, tuple[str, str]], *, is_adjusted: bool = True
) -> dict[str, DailyLifts]:
    """Estimate `metrics`, each a numerator and a denominator in `buckets`, with the covariates if `is_adjusted`."""
    user_counts = buckets.totals["users"]
    day_count, _, bucket_count = user_counts.shape
    covariates = buckets.build_covariates()
    lifts = {
        name: DailyLifts(np.full(day_count, np.nan), np.zeros((day_count, 2 * bucket_count)), *np.zeros((2, day_count)))
        for name in metrics
    }
    for day_index in np.flatnonzero(user_counts.sum(axis=2).all(axis=1)):
        basis, imbalance = _orthonormalize_covariates(covariates[day_index], user_counts[day_index])
        for name, measures in metrics.items():
            numerators, denominators = (buckets.totals[measure][day_index] for measure in measures)
            if numerators.sum(axis=1).min() <= 0:
                continue
            log_ratio = np.diff(np.log(numerators.sum(axis=1) / denominators.sum(axis=1))).item()
            influence = (GROUP_SIGNS * (_compute_shares(numerators) - _compute_shares(denominators))).ravel()
            effective_counts = _count_effective_users(numerators, user_counts[day_index])
            lifts[name].unadjusted_variances[day_index] = influence @ influence
            lifts[name].effective_user_counts[day_index] = effective_counts.min()
            # Satterthwaite's degrees of freedom: both groups if they are equal, and otherwise mostly the smaller.
            sample_size = np.sum(1 / effective_counts) ** 2 / np.sum(effective_counts**-3.0)
            if is_adjusted and sample_size >= MIN_USERS_PER_COVARIATE * len(basis):
                coefficients = basis @ influence
                log_ratio -= coefficients @ imbalance
                # Fitted residuals understate the variance, and the error of β adds to it, each by the same factor.
                influence = (influence - coefficients @ basis) / (1 - len(basis) / min(sample_size, bucket_count))
            lifts[name].log_ratios[day_index] = log_ratio
            lifts[name].influence[day_index] = influence
    return lifts


def _compute_shares(sums: np.ndarray) -> np.ndarray:
    """Return each bucket's share of its group's total in `sums`."""
    return sums / sums.sum(axis=1, keepdims=True)


def _count_effective_users(sums: np.ndarray, user_counts: np.ndarray) -> np.ndarray:
    """Return (Σy)² / Σy² over each group's users, from the variance of the buckets' `sums`."""
    relative_variances = np.sum((_compute_shares(sums) - _compute_shares(user_counts)) ** 2, axis=1)
    return 1 / (relative_variances + 1 / user_counts.sum(axis=1))


def _orthonormalize_covariates(covariates: np.ndarray, user_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an orthonormal basis of the buckets' influence on D, and D in that basis, for one day's `covariates`."""
    contributions = GROUP_SIGNS * covariates / user_counts.sum(axis=1, keepdims=True)
    contributions = contributions[contributions.any(axis=(1, 2))]
    contributions /= np.linalg.norm(contributions, axis=(1, 2), keepdims=True)
    influence = contributions - contributions.sum(axis=2, keepdims=True) * _compute_shares(user_counts)
    influence = influence.reshape(len(influence), -1)
    eigenvalues, eigenvectors = np.linalg.eigh(influence @ influence.T)
    is_retained = eigenvalues > MIN_EIGENVALUE
    whitening = (eigenvectors[:, is_retained] / np.sqrt(eigenvalues[is_retained])).T
    return whitening @ influence, whitening @ contributions.sum(axis=(1, 2))
