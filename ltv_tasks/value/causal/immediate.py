"""The expected reward of an impression itself, and the weight of each slot, by quasi-Poisson regression."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ltv_ranker.value.causal import Baseline
from ltv_ranker.value.effects import ItemEffect
from ltv_tasks.value.causal.confounders import AdjustedPages
from ltv_tasks.value.causal.regression import Observations

NEWTON_STEPS = 4  # only the last fits interactions, which are small and cost most of the time
MAX_LOG_RATIO = 4.0  # between an impression's fitted reward and the starting value
SLOT_PRIOR_CONVERSIONS = 5.0  # a slot with less evidence than this keeps the weight of the slots above it


@dataclass(frozen=True)
class ImmediateModel:
    """The terms of q_immediate in `ltv_ranker.value.causal`, and `slot_weights` relative to the top slot."""

    effect: ItemEffect
    log_factor: float
    baseline_exponent: float
    residual_exponent: float
    slot_weights: np.ndarray


def fit_immediate(pages: AdjustedPages, baseline: Baseline) -> ImmediateModel:
    """Fit the rewards of the impressions of `pages`, whose states have `baseline`.

    The fit starts from the eCVR, and moves away from it as far as the rewards give evidence. So the part of a single
    eCVR that its offset and its auction do not explain counts if it predicts rewards, and not if it is noise.
    """
    impressions = pages.impressions
    page_index = impressions.page_index
    reward = impressions.rewards.sum(1, dtype=float)
    exposure = impressions.arrived_share * impressions.get_column("in_groups", False)
    reward *= exposure > 0
    log_baseline = np.log(baseline.immediate)[page_index]
    residual = np.nan_to_num(pages.encoded["log_ecvr"] - pages.rate_offset - baseline.level[page_index])
    start = np.exp(log_baseline + pages.rate_offset + residual)

    slot_groups = _pool_sparse_slots(impressions.slot_index, reward > 0)
    group_index = slot_groups[impressions.slot_index]
    group_count = slot_groups[-1] + 1
    covariates = np.column_stack([pages.rate_offset, residual, log_baseline - log_baseline.mean()])
    controls = np.eye(group_count, dtype=np.float32)[group_index]
    ratios = np.bincount(group_index, reward) / np.maximum(np.bincount(group_index, start * exposure), 1e-12)
    slot_log_ratio = np.log(np.maximum(ratios, 1e-6))
    start *= np.exp(slot_log_ratio)[group_index]
    log_ratio = np.zeros(len(reward))
    for step in range(1, NEWTON_STEPS + 1):
        expected = start * np.exp(log_ratio) * exposure
        observations = Observations(
            item_weights=sparse.eye_array(len(reward), format="csr"),
            state_rows=page_index,
            target=log_ratio + (reward - expected) / np.maximum(expected, 1e-12),
            weight=expected,
            covariates=covariates,
            controls=controls,
        )
        fitted = pages.model.regression.fit_effect(pages.inputs, observations, has_interactions=step == NEWTON_STEPS)
        log_ratio = fitted.effect.compute(pages.inputs) + covariates @ fitted.covariates + controls @ fitted.controls
        log_ratio = np.clip(log_ratio, -MAX_LOG_RATIO, MAX_LOG_RATIO)

    # A Newton step is linear, and leaves the totals a little off.
    totals = np.bincount(group_index, start * np.exp(log_ratio) * exposure)
    correction = np.log(np.maximum(np.bincount(group_index, reward) / np.maximum(totals, 1e-12), 1e-6))
    slot_terms = (slot_log_ratio + fitted.controls + correction)[slot_groups]
    of_offset, of_residual, of_baseline = fitted.covariates.tolist()
    return ImmediateModel(
        effect=fitted.effect.add_scaled(pages.model.rate_offset, 1 + of_offset, 1 + of_offset),
        log_factor=float(slot_terms[0] - of_baseline * log_baseline.mean()),
        baseline_exponent=1 + of_baseline,
        residual_exponent=1 + of_residual,
        slot_weights=np.exp(slot_terms - slot_terms[0]),
    )


def _pool_sparse_slots(slot_index: np.ndarray, is_rewarded: np.ndarray) -> np.ndarray:
    """Return a group for each slot, from the top. A slot with too few rewards joins the group above it."""
    has_evidence = np.bincount(slot_index, is_rewarded) >= SLOT_PRIOR_CONVERSIONS
    return np.maximum(has_evidence.cumsum() - 1, 0)
