"""Removing from a score what only reflects an item's audience, with earlier rewards as a negative control.

The controls measure a user's engagement with error, so an item that is shown to engaged users can keep some credit for
their future. Such an item also goes with more rewards earlier in the visit, which it cannot have caused. Where a score
predicts those, the items' effect on them is fitted and projected out of it, as in a difference in differences.

This compares users with like histories and levels, and ignores the users table and the calendar. An item's audience
that differs in those is taken to differ in unlogged ways too, which errs towards too small a long-term effect.
"""

import numpy as np
from scipy import sparse

from ltv_ranker.value.causal import Baseline
from ltv_ranker.value.effects import ItemEffect
from ltv_tasks.statistics.estimates import Estimate
from ltv_tasks.statistics.ridge import residualize
from ltv_tasks.value.causal.confounders import AdjustedPages
from ltv_tasks.value.causal.regression import Observations

MIN_STANDARD_ERRORS = 3  # without such evidence, the fitted audience would be noise that costs real effects


def subtract_audience(
    score: ItemEffect, pages: AdjustedPages, baseline: Baseline, page_weights: sparse.csr_array
) -> ItemEffect:
    """Return `score`, less its audience part if it predicts the rewards that precede `pages` in their visits.

    Args:
        score: The items' effect on the future reward, relative to the baseline.
        pages: The pages that it was fitted on.
        baseline: Their states' baseline.
        page_weights: [page, impression], the slot weights.
    """
    steps = pages.impressions.pages
    earlier_rewards = steps.sum_earlier_in_visit(steps.rewards.sum(1))
    if not earlier_rewards.any() or steps.user_index[-1] == 0:
        return score
    target = earlier_rewards / baseline.future
    weight = baseline.future * steps.get_column("in_groups", False)
    controls = pages.build_history_controls(baseline.level)
    score_residual = residualize(page_weights @ score.compute(pages.inputs), controls, weight)
    covariance = Estimate.from_mean(weight * score_residual * residualize(target, controls, weight))
    if covariance.value <= MIN_STANDARD_ERRORS * covariance.compute_standard_error(steps.user_index):
        return score
    observations = Observations(
        page_weights, np.arange(len(steps)), target, weight, np.zeros((len(steps), 0)), controls
    )
    audience = pages.model.regression.fit_effect(pages.inputs, observations).effect
    audience_residual = residualize(page_weights @ audience.compute(pages.inputs), controls, weight)
    projection = (weight * audience_residual) @ score_residual / max(weight @ audience_residual**2, 1e-12)
    # An audience that is 10% more engaged in the past is at most 10% more engaged in the future.
    factor = np.clip(projection, 0, baseline.future.sum() / earlier_rewards.sum())
    return score.add_scaled(audience, -factor, -factor)
