"""Checks of which columns predict the outcomes: none may leak them, and eCVR must still predict them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ltv_tasks.infrastructure import sql
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.days.advice import ACCEPT_ADVICE
from ltv_tasks.validation.days.baseline import BaselineComparison, select_reported_checks
from ltv_tasks.validation.days.sampling_noise import MARGIN_STANDARD_ERRORS
from ltv_tasks.validation.days.signals import MAX_UNEXPLAINED_STRENGTH, OutcomeSignals

# The least distance of a baseline AUC from 0.5 at which shuffled labels can be detected.
MIN_SIGNAL_STRENGTH = 0.04


def check_leaks(comparison: BaselineComparison) -> Iterator[Check]:
    """Yield the checks that no column predicts the outcome far better than in the baseline of `comparison`."""
    if not any(day.signals.auc for day in comparison.baseline):
        return
    auc = comparison.day.signals.auc
    strongest_first = sorted(auc, key=lambda column: -abs(auc[column] - 0.5))
    yield from select_reported_checks(
        _check_column_leak(comparison, column) for column in strongest_first if column != "clicked"
    )


def _check_column_leak(comparison: BaselineComparison, column: str) -> Check:
    signals = comparison.day.signals
    baseline_strengths = [
        abs(day.signals.auc[column] - 0.5) - 2 * day.signals.standard_error
        for day in comparison.baseline
        if column in day.signals.auc
    ]
    max_strength = max(0, *baseline_strengths) + 0.15 if baseline_strengths else MAX_UNEXPLAINED_STRENGTH
    return comparison.create_check(
        f"order by {sql.quote_identifier(column)} desc",
        name="outcome_leak",
        description=f"how well {column} alone predicts which impressions convert (AUC; 0.5 is chance)",
        observed=0.5 + abs(signals.auc[column] - 0.5),
        high=0.5 + max_strength + MARGIN_STANDARD_ERRORS * signals.standard_error,
        advice=f"{column} seems to leak the outcome: it holds information that the ranker does not have yet. Land "
        f"the day with its values as they were at the impression, or list it under `ignore` in ltv.toml. "
        f"{ACCEPT_ADVICE}",
    )


@dataclass(frozen=True, order=True)
class _PooledSignal:
    """How well one column predicts the outcome over several days.

    Attributes:
        strength: A conservative estimate of |AUC − 0.5|.
        sign: The sign of AUC − 0.5.
        standard_error: That of the days' precision-weighted mean AUC.
    """

    strength: float
    sign: float
    standard_error: float


def _pool_signals(daily_signals: list[OutcomeSignals], column: str) -> _PooledSignal:
    deviations = np.array([signals.auc[column] - 0.5 for signals in daily_signals])
    standard_errors = np.array([signals.standard_error for signals in daily_signals], float)
    precisions = standard_errors**-2
    mean_deviation = np.average(deviations, weights=precisions)
    sign = np.sign(mean_deviation)
    strength = min(abs(mean_deviation), (sign * deviations + 2 * standard_errors).min())
    return _PooledSignal(strength, sign, standard_error=precisions.sum() ** -0.5)


def check_labels(comparison: BaselineComparison) -> Iterator[Check]:
    """Yield the check that eCVR still predicts the outcomes as it does in the baseline of `comparison`.

    If eCVR is absent or predicts too little, the baseline's most predictive column is used.
    """
    signals = comparison.day.signals
    predictors: dict[str, _PooledSignal] = {}
    for column in signals.auc:
        if daily_signals := [day.signals for day in comparison.baseline if column in day.signals.auc]:
            pooled = _pool_signals(daily_signals, column)
            if pooled.strength >= MIN_SIGNAL_STRENGTH:
                predictors[column] = pooled
    if not predictors:
        return
    column = "ecvr" if "ecvr" in predictors else max(predictors, key=predictors.__getitem__)
    baseline = predictors[column]
    margin = MARGIN_STANDARD_ERRORS * math.hypot(baseline.standard_error, signals.standard_error)
    yield comparison.create_check(
        name="labels_shuffled",
        description=f"how well {column} predicts the outcomes (AUC; 0.5 is chance)",
        observed=0.5 + baseline.sign * (signals.auc[column] - 0.5),
        low=0.5 + min(baseline.strength / 2.5, baseline.strength - margin),
        advice=f"{column} no longer predicts the outcomes. The labels look shuffled, as by an incorrect join, or "
        f"{column} is broken. Land the day with each outcome on its own impression. {ACCEPT_ADVICE}",
    )
