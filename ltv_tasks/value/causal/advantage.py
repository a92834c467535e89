"""What showing an item adds to a user's future reward, by the R-learner of Nie and Wager (2021).

A page's SARSA target y, over its baseline V, is regressed on the page's items and on all that was known before it:

    y / V − 1 = scale(s) · Σ slot weight · score(s, a) + controls

The controls are not shrunk, so only the variation in items that they cannot predict bears on the score. An item gets
no credit for the users that it was aimed at. For a young page, y and V cover the days that are known.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ltv_ranker.value.causal import Baseline, StateFunction
from ltv_ranker.value.effects import ItemEffect
from ltv_tasks.statistics.ridge import NormalEquations, residualize, solve_ridge
from ltv_tasks.statistics.splines import choose_knots, expand_linear_spline
from ltv_tasks.value.causal.audience import subtract_audience
from ltv_tasks.value.causal.confounders import AdjustedPages
from ltv_tasks.value.causal.regression import Observations

KNOT_COUNT = 7
VARIANCE_BIN_COUNT = 12


@dataclass(frozen=True)
class FutureTargets:
    """For each page, the SARSA `target` of its future reward and the baseline's `prediction`, over the known days."""

    target: np.ndarray
    prediction: np.ndarray


@dataclass(frozen=True)
class AdvantageModel:
    """The terms of q_future in `ltv_ranker.value.causal`."""

    score: ItemEffect
    center: StateFunction
    scale: StateFunction


def fit_advantage(
    pages: AdjustedPages, baseline: Baseline, targets: FutureTargets, slot_weights: np.ndarray
) -> AdvantageModel:
    """Fit the advantage to `targets` of `pages`, whose states have `baseline` and whose slots have `slot_weights`."""
    impressions = pages.impressions
    page_count = len(baseline.future)
    page_weights = sparse.csr_array(
        (slot_weights[impressions.slot_index], (impressions.page_index, np.arange(len(impressions))))
    )
    is_usable = (targets.prediction > 0) & impressions.get_column("in_groups", False)[impressions.page_starts]
    relative_error = np.where(is_usable, targets.target / np.maximum(targets.prediction, 1e-12) - 1, 0)
    weight = _estimate_precision(relative_error, targets.prediction, is_usable)
    controls = pages.build_controls(baseline)
    main_offset = pages.model.rate_offset.main[pages.inputs.item_rows]
    observations = Observations(
        item_weights=page_weights,
        state_rows=np.arange(page_count),
        target=relative_error,
        weight=weight,
        # How appealing an item is, in general and to this kind of user, often tells of its long-term effect.
        covariates=np.column_stack([page_weights @ main_offset, page_weights @ (pages.rate_offset - main_offset)]),
        controls=controls,
    )
    fitted = pages.model.regression.fit_effect(pages.inputs, observations)
    score = fitted.effect.add_scaled(pages.model.rate_offset, *fitted.covariates)
    score = subtract_audience(score, pages, baseline, page_weights)

    page_score = page_weights @ score.compute(pages.inputs)
    page_size = page_weights.sum(1)
    ones = np.ones(page_count)
    center = _fit_state_function(pages, baseline, ones, page_score / page_size, page_size)
    score_residual = residualize(page_score, controls, weight)
    error_residual = residualize(relative_error, controls, weight)
    scale = _fit_state_function(pages, baseline, score_residual, error_residual, weight, prior_mean=1)
    return AdvantageModel(score, center, scale)


def _estimate_precision(relative_error: np.ndarray, prediction: np.ndarray, is_usable: np.ndarray) -> np.ndarray:
    """The inverse variance of the relative error, which is larger where little is expected or few days are known."""
    if not is_usable.any():
        return np.zeros(len(prediction))
    rows = np.flatnonzero(is_usable)
    bins = np.array_split(rows[np.argsort(prediction[rows])], np.clip(len(rows) // 500, 1, VARIANCE_BIN_COUNT))
    means = np.array([prediction[members].mean() for members in bins])
    dispersions = np.array([np.mean(relative_error[members] ** 2 * prediction[members]) for members in bins])
    dispersions = np.maximum(dispersions, 0.1 * dispersions.mean() + 1e-12)
    return is_usable * prediction / np.interp(prediction, means, dispersions)


def _fit_state_function(
    pages: AdjustedPages,
    baseline: Baseline,
    factor: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray,
    prior_mean: float = 0,
) -> StateFunction:
    """Fit `target` ≈ `factor` · f(s), where f shrinks towards `prior_mean`."""
    level = np.nan_to_num(baseline.level)
    log_future = np.log(baseline.future)
    level_knots = choose_knots(level, KNOT_COUNT)
    future_knots = choose_knots(log_future, KNOT_COUNT)
    blocks = [
        pages.inputs.state_features,
        expand_linear_spline(level, level_knots),
        expand_linear_spline(log_future, future_knots),
    ]
    sizes = [block.shape[1] for block in blocks]
    design = np.concatenate(blocks, 1, dtype=np.float32) * factor[:, None].astype(np.float32)
    equations = NormalEquations.create(design, target - prior_mean * factor, weight)
    coefficients = solve_ridge(equations, np.repeat(np.arange(len(blocks)), sizes))
    slopes, level_values, future_values = np.split(coefficients, np.cumsum(sizes)[:-1])
    return StateFunction(
        slopes=slopes.tolist(),
        level_knots=level_knots.tolist(),
        level_values=level_values.tolist(),
        future_knots=future_knots.tolist(),
        future_values=(future_values + prior_mean).tolist(),
    )
