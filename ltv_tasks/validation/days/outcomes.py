"""Checks of how often impressions are clicked and convert."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.days.advice import ABSENT_ROWS_ADVICE, ACCEPT_ADVICE, BUILD_ADVICE
from ltv_tasks.validation.days.baseline import (
    BaselineComparison,
    DayMeasurements,
)
from ltv_tasks.validation.days.sampling_noise import compute_max_count, compute_min_count

# Outcomes cluster by user, so their counts have this multiple of a Poisson variance.
OUTCOME_DISPERSION = 2
# A run of days without conversions fails if its probability is below e^−13, or 1 in 440,000.
MAX_SURPRISAL_NATS = 13
# A join is broken if both the number and the share of the matches fall below this multiple of the baseline's lowest.
MATCH_DROP_FACTOR = 0.85
OUTCOME_NAMES = {"converted": "conversion", "clicked": "click", "successes": "success"}


def check_rates(comparison: BaselineComparison) -> Iterator[Check]:
    """Yield a check of the rate of each outcome column that the day of `comparison` and its baseline both have."""
    impression_count = comparison.day.profile.volume
    for column, success_count in comparison.day.profile.success_counts.items():
        profiles = [
            day.profile for day in comparison.baseline if column in day.profile.success_counts and day.profile.volume
        ]
        if not profiles or not impression_count:
            continue
        low, high = _compute_count_range(
            comparison,
            baseline_counts=np.array([profile.success_counts[column] for profile in profiles]),
            baseline_exposures=np.array([profile.volume for profile in profiles]),
            exposure=impression_count,
        )
        yield comparison.create_check(
            name=f"{OUTCOME_NAMES[column]}_rate",
            description=f"the {OUTCOME_NAMES[column]} rate, from the column {column}",
            observed=success_count / impression_count,
            low=low / impression_count,
            high=high / impression_count,
            advice=f"Outcomes seem to be lost, inverted or redefined. Land the day with correct ones. {ACCEPT_ADVICE}",
        )


def _compute_count_range(
    comparison: BaselineComparison,
    baseline_counts: np.ndarray,
    baseline_exposures: np.ndarray,
    exposure: float,
    drop_factor: float | None = None,
) -> tuple[float, float]:
    """Return the lowest and the highest plausible count for `exposure`, given each baseline day's of both.

    `drop_factor` replaces the settings' lowest multiple of the baseline's lowest rate.
    """
    limits = comparison.settings.checks
    dispersion = OUTCOME_DISPERSION * (1 + exposure / baseline_exposures.sum())
    mean_rate = baseline_counts.sum() / baseline_exposures.sum()
    # A small day's rate is extreme by chance, so each rate is first moved one standard error towards the mean.
    standard_errors = np.sqrt(baseline_counts + 1)
    lowest_rate = min(mean_rate, ((baseline_counts + standard_errors) / baseline_exposures).min())
    highest_rate = max(mean_rate, ((baseline_counts - standard_errors) / baseline_exposures).max())
    drop_factor = drop_factor or (1 / limits.rate_factor if comparison.is_baseline_short else limits.volume_drop)
    return (
        compute_min_count(drop_factor * lowest_rate * exposure, dispersion),
        compute_max_count(limits.rate_factor * highest_rate * exposure, dispersion),
    )


def _compute_rates_by_age(days: list[DayMeasurements]) -> tuple[np.ndarray, np.ndarray]:
    """Return, by age in days, the conversions per impression in `days`, and whether there were any impressions."""
    matched_counts = np.sum([day.matched_counts for day in days], axis=0)
    impression_counts = np.sum([day.impression_counts for day in days], axis=0)
    return matched_counts / np.maximum(impression_counts, 1), impression_counts > 0


def check_outcome_count(comparison: BaselineComparison) -> Iterator[Check]:
    """Yield the check of how many conversions or clicks match a recent impression, on the day of `comparison`.

    The expected number applies the baseline's rate at each delay to the impressions of the days before.
    """
    day = comparison.day
    table = day.batch.table
    rates, is_age_observed = _compute_rates_by_age(comparison.baseline)
    baseline_counts = np.array([sum(earlier.matched_counts) for earlier in comparison.baseline], float)
    baseline_expected_counts = np.array([rates @ earlier.impression_counts for earlier in comparison.baseline])
    is_informative = baseline_expected_counts > 0
    expected_count = float(rates @ day.impression_counts)
    if not is_informative.any() or not expected_count:
        return
    compute_range = partial(
        _compute_count_range,
        comparison,
        baseline_counts[is_informative],
        baseline_expected_counts[is_informative],
        expected_count,
    )
    low, high = compute_range()
    low_by_number, _ = compute_range(MATCH_DROP_FACTOR)
    # Fewer matches alone may be a slow day, and a lower share alone may be more orders that follow no impression.
    low_by_join = min(low_by_number, _compute_min_count_by_share(comparison))
    matched_count = int(is_age_observed @ np.array(day.matched_counts))
    low = max(low, low_by_join)
    if matched_count < low_by_join:
        name = f"{table}_match"
        advice = f"Their ids are not those of the impressions. Land both tables with the same ids. {ACCEPT_ADVICE}"
    else:
        name = f"{table}_volume"
        advice = (
            f"Part of the {table} feed seems to be missing. {ABSENT_ROWS_ADVICE}"
            if matched_count < low
            else f"Other events may be counted as {table}. Exclude them with `where` in ltv.toml. {ACCEPT_ADVICE}"
        )
    yield comparison.create_check(
        name=name,
        description=f"{table} that belong to a recent impression, of {day.batch.row_count:,}",
        observed=matched_count,
        low=math.floor(low),
        high=math.ceil(high),
        advice=advice,
    )


def _compute_min_count_by_share(comparison: BaselineComparison) -> float:
    """Return the fewest matches that are plausible for the day's number of outcomes, at the baseline's shares."""
    baseline = [day for day in comparison.baseline if day.batch.row_count and day.profile.visitor_count]
    if not baseline:
        return 0
    low, _ = _compute_count_range(
        comparison,
        baseline_counts=np.array([sum(day.matched_counts) for day in baseline]),
        baseline_exposures=np.array([day.profile.visitor_count for day in baseline]),
        exposure=comparison.day.profile.visitor_count,
        drop_factor=MATCH_DROP_FACTOR,
    )
    return low


def check_any_match(comparison: BaselineComparison, matched_count: int) -> Iterator[Check]:
    """Yield the check, on the day of `comparison`, that the whole log's `matched_count` of outcomes is not 0."""
    yield comparison.create_check(
        name=f"{comparison.day.batch.table}_match",
        description=f"{comparison.day.batch.table} of the whole log that belong to a recent impression",
        observed=matched_count,
        low=1,
        advice=f"None of them would count. Land both tables with the same ids and clock. {BUILD_ADVICE}",
    )


def check_outcome_feed(
    comparison: BaselineComparison, empty_days: list[DayMeasurements], surrounding_days: list[DayMeasurements]
) -> Iterator[Check]:
    """Yield the check that chance explains `empty_days`, the run without outcomes around `comparison`'s day.

    If `surrounding_days` have k outcomes, and at their rates the run should have had r, then none of the k falls
    in the run with probability (1 + r/k)^−k.
    """
    surrounding_count = sum(sum(day.matched_counts) for day in surrounding_days)
    expected_count = 0
    if surrounding_count:
        rates, _ = _compute_rates_by_age(surrounding_days)
        expected_count = sum(rates @ day.impression_counts for day in empty_days)
    evidence_count = max(surrounding_count, 1)
    is_plausible = expected_count <= evidence_count * math.expm1(MAX_SURPRISAL_NATS / evidence_count)
    table = comparison.day.batch.table
    yield comparison.create_check(
        name=f"{table}_feed",
        description=f"{table} from {empty_days[0].date} to {empty_days[-1].date}, "
        f"when about {expected_count:,.0f} were due",
        observed=0,
        low=0 if is_plausible else 1,
        advice=f"The {table} feed seems to have stopped, and missing rows are not zeros. {ABSENT_ROWS_ADVICE}",
    )
