"""Four tests for a column that knows a log's future.

A column that existed before the log may predict an entity's rates, even perfectly, but not what happened by chance.
So no test measures how well a column predicts. Each looks for a pattern that no set of rates produces.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import stats

from ltv_tasks.statistics.clustered import ClusteredRatio
from ltv_tasks.statistics.leakage.activity import DailyActivity
from ltv_tasks.statistics.leakage.column import ColumnValues

MIN_ENTITY_COUNT = 20
# The table may have been exported during the log, so the totals are also tested on its first parts.
LOG_SHARES = (1, 0.5, 0.25)
# A count must fall below this share of its lower bound, and significantly so, since a column gets hundreds of tests.
MAX_COUNT_SHARE = 1 / 3
SIGNIFICANCE_LEVEL = 1e-6
# Sampling noise is a little lower than binomial if a purchase makes the next one less likely.
MAX_NOISE_SHARE = 0.6
MARGIN_STANDARD_ERRORS = 3
MIN_DISTINCT_VALUES = 8  # a column with fewer may name a fixed schedule of visits
MAX_CUTOFF_COUNT = 40
MIN_CHURN_SHARE = 0.8  # a group with less of all churn, such as a country that was closed, is no churn flag
MIN_STEADY_SHARE = 0.9  # of the other entities, who stay while a churn flag's group vanishes
MAX_EXCEPTION_SHARE = 0.05  # of the entities on either side of a separation, as after refunds


def can_test_column(column: pa.Array) -> bool:
    """Return whether `column`, with one value an entity, is scalar and has enough values for `find_leak`."""
    return not pa.types.is_nested(column.type) and len(column) - column.null_count >= MIN_ENTITY_COUNT


def find_leak(column: pa.Array, activity: DailyActivity) -> str | None:
    """Return a clause that says what `column` knows of the future, or None if no test shows a leak.

    Args:
        column: The value of each entity of `activity`. It must satisfy `can_test_column`.
    """
    return next(_iterate_leaks(ColumnValues.from_column(column), activity), None)


def _iterate_leaks(values: ColumnValues, activity: DailyActivity) -> Iterator[str]:
    day_count = activity.is_active.shape[1]
    for share in LOG_SHARES:
        yield from _iterate_leaked_totals(values, activity.select(days=slice(math.ceil(share * day_count))))
    # A lifetime total of a newcomer has no part from before the log that could hide the leak.
    is_newcomer = ~activity.is_active[:, : day_count // 2].any(1)
    if np.count_nonzero(is_newcomer) >= MIN_ENTITY_COUNT:
        newcomer_values = replace(values, numbers=values.numbers[is_newcomer])
        yield from _iterate_leaked_totals(newcomer_values, activity.select(entities=is_newcomer))
    if activity.is_user:
        for name, totals in {"visits": activity.is_active, **activity.events}.items():
            if _has_vanishing_group(values, totals > 0):
                yield f"it tells whose {name} stop before the log's end"


def _iterate_leaked_totals(values: ColumnValues, activity: DailyActivity) -> Iterator[str]:
    is_active = activity.is_active
    totals = {name: daily_totals.sum(1) for name, daily_totals in activity.totals.items()}
    totals["active days"] = is_active.sum(1)
    if "order value" in totals:  # the value of a single order may equal an item's price or a user's fee
        totals["order value"] = np.where(totals["conversions"] > 1, totals["order value"], 0)
    for name, total in totals.items():
        if values.is_ordered and _is_upper_bound(values.numbers, total):
            yield f"it includes the log's own {name}"
    impression_count = totals["impressions"]
    for name in activity.events:
        if _separates_zeros(values, totals[name]):
            yield f"it tells exactly who has {name} in the log"
        binomial_variance = totals[name] * (impression_count - totals[name]) / np.maximum(impression_count - 1, 1)
        if _explains_noise(values, totals[name], impression_count, binomial_variance):
            yield f"it predicts the log's {name} more exactly than any rate could"
    if activity.is_user and len(values.distinct_values) >= MIN_DISTINCT_VALUES:
        days_since_first_visit = np.logical_or.accumulate(is_active, 1).sum(1)
        # The number of gaps between visits estimates the binomial variance of the days on which the user was alive.
        gap_count = np.maximum((np.diff(is_active.astype(np.int8), prepend=0) > 0).sum(1) - 1, 0)
        if _explains_noise(values, totals["active days"], days_since_first_visit, gap_count):
            yield "it predicts the log's active days more exactly than any rate could"


def _is_upper_bound(values: np.ndarray, totals: np.ndarray) -> bool:
    """Return whether `totals` often reach `values`, and almost never exceed them, as with a lifetime total.

    Among the entities with the value x, any mixture of Poisson totals has P(x + 1) / P(x) ≥ x / (x + 1) · P(x) /
    P(x − 1). That gives a lower bound on the number of totals that exceed their value.
    """
    values = values.round(2)
    totals = totals.round(2)
    levels, tie_counts = np.unique(values[(values == totals) & (totals > 0)], return_counts=True)
    counts_below = _count_equal(np.sort(values[values == totals + 1]), levels)
    poisson_ratios = levels / (levels + 1) * tie_counts / (counts_below + 1)
    # If all totals stop at some level, as when a user can subscribe only once, the column is not the cause.
    sorted_totals = np.sort(totals)
    overall_ratios = (len(totals) - sorted_totals.searchsorted(levels, "right")) / _count_equal(sorted_totals, levels)
    expected_count = tie_counts @ np.minimum(np.minimum(poisson_ratios, overall_ratios), 1)
    exceeding_count = int(np.count_nonzero((totals > values) & (totals > 0)))
    return bool(_is_far_below(exceeding_count, expected_count))


def _separates_zeros(values: ColumnValues, totals: np.ndarray) -> bool:
    """Return whether a group of `values` has the positive `totals` and no others, as with a flag for buyers.

    In any mixture of Poisson totals, some are zero by chance: P(0) ≥ P(1)² / (2 · P(2)).
    """
    indicators = np.column_stack([totals == 0, totals == 1, totals == 2, totals > 0]).astype(np.float32)
    zero_count, one_count, two_count, positive_count = (values.groups @ indicators).T
    expected_zero_count = one_count * np.minimum(one_count / (2 * two_count + 2), 1)
    has_all_positives = positive_count >= (1 - MAX_EXCEPTION_SHARE) * np.count_nonzero(totals)
    # If nearly all totals are positive, as in a log of buyers only, the column is not the cause.
    excludes_zeros = zero_count <= MAX_EXCEPTION_SHARE * np.count_nonzero(totals == 0) - 1
    return bool((has_all_positives & excludes_zeros & _is_far_below(zero_count, expected_zero_count)).any())


def _explains_noise(values: ColumnValues, totals: np.ndarray, trials: np.ndarray, noise_variances: np.ndarray) -> bool:
    """Return whether a regression of `totals` on `values` and `trials` leaves less than their sampling noise."""
    rows = trials > 1
    if np.count_nonzero(noise_variances[rows]) < MIN_ENTITY_COUNT:
        return False
    totals, trials, noise_variances = totals[rows], trials[rows], noise_variances[rows]
    squared_errors, freedom = _fit_totals(values.basis[rows], totals, trials)
    baseline_errors, _ = _fit_totals(np.ones((len(totals), 1)), totals, trials)
    # The totals may vary less than their estimated noise even without the column.
    references = min(freedom * noise_variances / trials, freedom * baseline_errors, key=np.sum)
    if references.sum() ** 2 <= MIN_ENTITY_COUNT * references @ references:  # a few entities would decide
        return False
    noise_share = ClusteredRatio.from_observations(squared_errors, references, np.arange(len(totals)))
    return noise_share.value + MARGIN_STANDARD_ERRORS * noise_share.variance**0.5 < MAX_NOISE_SHARE


def _fit_totals(basis: np.ndarray, totals: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit `totals` = f + `trials` · g, with f and g in `basis`, by least squares with the weights 1 / `trials`.

    Returns:
        Each entity's weighted squared error, and its degrees of freedom, which are 1 minus its leverage.
    """
    root = np.sqrt(trials)
    vectors, singular_values, _ = np.linalg.svd(
        np.hstack([basis / root[:, None], basis * root[:, None]]), full_matrices=False
    )
    vectors = vectors[:, singular_values > 1e-9 * singular_values[0]]
    target = totals / root
    # An exact fit must not leave rounding errors to explain.
    errors = (target - vectors @ (vectors.T @ target)).round(9)
    return errors**2, np.maximum(1 - (vectors**2).sum(1), 0)


def _has_vanishing_group(values: ColumnValues, has_event: np.ndarray) -> bool:
    """Return whether a group of `values` holds most of the churn, and ends abruptly, as with a last-seen date.

    Take the entities with an early event in `has_event`, [entity, day]. Whatever their constant rates of events and of
    churn, the counts of those with an event in three equally spaced windows satisfy third ≥ second² / first.
    """
    day_count = has_event.shape[1]
    cumulative_counts = np.pad(has_event.cumsum(1, dtype=np.int32), ((0, 0), (1, 0)))
    for cutoff in range(day_count - 1, 2, -1 - day_count // MAX_CUTOFF_COUNT):
        spacing = 2 * cutoff // 5
        starts = cutoff - spacing * np.array([2, 1, 0])
        is_in_cohort = cumulative_counts[:, starts[0]] > 0
        is_in_window = cumulative_counts[:, starts + day_count - cutoff] > cumulative_counts[:, starts]
        has_churned = cumulative_counts[:, -1] == cumulative_counts[:, starts[1]]
        indicators = (np.column_stack([is_in_window, has_churned]) & is_in_cohort[:, None]).astype(np.float32)
        counts = values.groups @ indicators
        other_counts = indicators.sum(0) - counts
        first, second, third, churn_count = counts.T
        is_vanishing = _is_far_below(third, second * np.minimum(second / np.maximum(first, 1), 1))
        # If the others decline too, the cause is the season or the entities' age.
        is_rest_steady = other_counts[:, 2] >= np.maximum(MIN_STEADY_SHARE * other_counts[:, 0], MIN_ENTITY_COUNT)
        if (is_vanishing & is_rest_steady & (churn_count >= MIN_CHURN_SHARE * indicators[:, 3].sum())).any():
            return True
    return False


def _is_far_below(observed_count: np.ndarray | int, expected_count: np.ndarray) -> np.ndarray:
    is_significant = stats.poisson.cdf(observed_count, expected_count) < SIGNIFICANCE_LEVEL
    return is_significant & (observed_count < MAX_COUNT_SHARE * expected_count)


def _count_equal(sorted_values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return sorted_values.searchsorted(levels, "right") - sorted_values.searchsorted(levels)
