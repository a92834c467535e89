"""Computes a readout from an experiment's exposures."""

import math
import statistics
from datetime import timedelta

import numpy as np

from ltv_tasks.experiment.adjustment import DailyLifts, estimate_daily_lifts
from ltv_tasks.experiment.comparison import MetricComparison, compare_groups
from ltv_tasks.experiment.exposures import Exposures, SliceSums
from ltv_tasks.experiment.readout import PeriodResult, Readout
from ltv_tasks.experiment.sequential import (
    compute_boundary,
    compute_critical_value,
    has_ratio_mismatch,
    simulate_error_paths,
)

WEEK_DAYS = 7
MIN_MARGIN = 1e-12  # in a metric without variance, a rounding error must not count as a change
# The numerator and the denominator of each metric.
METRICS = {
    "conversions": ("conversions", "users"),
    "conversion_rate": ("conversions", "impressions"),
    "impressions": ("impressions", "users"),
    "clicks": ("clicks", "users"),
    "order_value": ("order_value", "users"),
    "revenue": ("revenue", "users"),
    "expected_payments": ("expected_payments", "users"),
}


def compute_readout(
    exposures: Exposures, name: str, share: float, gain_metric: str = "conversions", max_revenue_loss: float = 0.01
) -> Readout:
    """Compute all results of the experiment `name`, which treats `share` of the users. `exposures` must have a day.

    The recommendation weighs `gain_metric`, or conversions if that is not logged, against `max_revenue_loss`.
    """
    buckets = exposures.compute_bucket_sums()
    has_earlier_treatment = exposures.has_earlier_treatment()
    has_earlier_imbalance = not has_earlier_treatment and buckets.has_earlier_imbalance
    is_adjusted = not (has_earlier_treatment or has_earlier_imbalance)
    lifts = estimate_daily_lifts(buckets, select_metrics(exposures), is_adjusted=is_adjusted)
    missing_values = exposures.count_missing_values()
    all_days = {exposures.first_day + timedelta(offset) for offset in range(exposures.day_count)}
    return Readout(
        name=name,
        share=share,
        treated_users=exposures.treated_user_counts[-1],
        control_users=exposures.control_user_counts[-1],
        ratio_mismatch=has_ratio_mismatch(exposures.treated_user_counts, exposures.control_user_counts, share),
        users_in_both_groups=exposures.users_in_both_groups,
        follows_hash=exposures.matches_assignment(name, share),
        missing_days=sorted(all_days - exposures.has_pending_rewards.keys()),
        overall=_compute_overall_result(exposures, lifts),
        weeks=_compute_weekly_results(exposures),
        days=list(_compute_period_results(exposures, period_days=1).values()),
        bidders=_compute_bidder_results(exposures),
        billing=exposures.billing,
        impressions_without_clicked=missing_values.clicked if exposures.billing == "click" else 0,
        missing_values=missing_values,
        exclusions=exposures.list_exclusions(),
        caps=exposures.find_caps(),
        has_earlier_treatment=has_earlier_treatment,
        has_earlier_imbalance=has_earlier_imbalance,
        gain_metric=gain_metric if gain_metric in lifts else "conversions",
        max_revenue_loss=max_revenue_loss,
    )


def select_metrics(exposures: Exposures) -> dict[str, tuple[str, str]]:
    """Return those METRICS whose columns are logged in `exposures`."""
    return {name: measures for name, measures in METRICS.items() if measures[0] in exposures.measures}


def compute_daily_margins(lifts: DailyLifts) -> np.ndarray:
    """Return the half-width of each day's sequential interval around `lifts.log_ratios`, or NaN without one."""
    day_indices = np.flatnonzero(lifts.has_interval)
    boundary = compute_boundary(simulate_error_paths(lifts.influence[day_indices]), day_indices + 1)
    margins = np.full(len(lifts.log_ratios), np.nan)
    margins[day_indices] = boundary * lifts.standard_errors[day_indices]
    return margins


def _compute_overall_result(exposures: Exposures, lifts: dict[str, DailyLifts]) -> PeriodResult:
    """Compute the result of all days, whose lifts and intervals are those of the last day of `lifts`."""
    result = _compute_period_results(exposures, exposures.day_count)[0]
    totals = exposures.compute_uncapped_totals()
    for name, (numerator, denominator) in select_metrics(exposures).items():
        comparison = result.metrics[name]
        log_ratio = lifts[name].log_ratios[-1]
        if math.isnan(log_ratio):
            continue
        control, treatment = (totals[group][numerator] / totals[group][denominator] for group in (False, True))
        comparison.raw_lift = treatment / control - 1 if control > 0 else None
        comparison.lift = math.expm1(log_ratio)
        comparison.low = comparison.high = None
        if lifts[name].has_interval[-1]:
            margin = max(compute_daily_margins(lifts[name])[-1], MIN_MARGIN)
            comparison.low = math.expm1(log_ratio - margin)
            comparison.high = math.expm1(log_ratio + margin)
            if variance := lifts[name].unadjusted_variances[-1]:
                comparison.variance_reduction = float(1 - lifts[name].standard_errors[-1] ** 2 / variance)
    return result


def _compare_metrics(exposures: Exposures, sums: SliceSums, critical_value: float) -> dict[str, MetricComparison]:
    return {
        name: compare_groups(
            sums.treatment.get_ratio(numerator, denominator),
            sums.control.get_ratio(numerator, denominator),
            critical_value,
        )
        for name, (numerator, denominator) in select_metrics(exposures).items()
    }


def _compute_period_results(exposures: Exposures, period_days: int) -> dict[int, PeriodResult]:
    results = {}
    for sums in exposures.compute_sums(period_days):
        elapsed_days = min((sums.period_index + 1) * period_days, exposures.day_count)
        first_day = exposures.first_day + timedelta(sums.period_index * period_days)
        last_day = exposures.first_day + timedelta(elapsed_days - 1)
        is_pending = any(
            has_pending for day, has_pending in exposures.has_pending_rewards.items() if first_day <= day <= last_day
        )
        metrics = _compare_metrics(exposures, sums, compute_critical_value(elapsed_days))
        results[sums.period_index] = PeriodResult(first=first_day, last=last_day, final=not is_pending, metrics=metrics)
    return results


def _compute_weekly_results(exposures: Exposures) -> list[PeriodResult]:
    weeks = _compute_period_results(exposures, WEEK_DAYS)
    bidder_sums = exposures.compute_sums(WEEK_DAYS, is_by_bidder=True)
    for week_index, week in weeks.items():
        bidders = [
            _compare_metrics(exposures, sums, critical_value=0)
            for sums in bidder_sums
            if sums.period_index == week_index
        ]
        for name in week.metrics:
            # The lifts of bidders that are too small for an interval are mostly noise.
            lifts = [metrics[name].lift or 0 for metrics in bidders if metrics[name].low is not None]
            if len(lifts) > 1:
                week.bidder_spread[name] = statistics.stdev(lifts)
    return list(weeks.values())


def _compute_bidder_results(exposures: Exposures) -> dict[str, dict[str, MetricComparison]]:
    bidder_sums = exposures.compute_sums(exposures.day_count, is_by_bidder=True)
    bidder_sums.sort(key=_count_conversions, reverse=True)
    critical_value = compute_critical_value(exposures.day_count, comparison_count=max(len(bidder_sums), 1))
    return {str(sums.bidder_id): _compare_metrics(exposures, sums, critical_value) for sums in bidder_sums}


def _count_conversions(sums: SliceSums) -> float:
    return sum(group.sums.get("conversions", 0) for group in (sums.treatment, sums.control))
