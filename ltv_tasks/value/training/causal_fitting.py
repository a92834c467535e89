"""Fitting the item effects of a causal Q, once its baseline networks are trained."""

from pathlib import Path

import numpy as np

from ltv_ranker.value.causal import Baseline, CausalModel, CausalParameters
from ltv_tasks.value.causal.advantage import FutureTargets, fit_advantage
from ltv_tasks.value.causal.confounders import AdjustedPages
from ltv_tasks.value.causal.immediate import fit_immediate
from ltv_tasks.value.data.replay_buffer import StepBatch, open_shard
from ltv_tasks.value.models.q_model import QModel
from ltv_tasks.value.models.return_parts import NEXT_VISIT, OWN_CONVERSION, REST_OF_VISIT, VisitRewardModel
from ltv_tasks.value.models.weights_format import FUTURE_VALUE_KEY, VISIT_REWARD_KEY
from ltv_tasks.value.training.fitting import store_visit_values

BATCH_STEPS = 100_000


def fit_causal_model(model: QModel, pages: AdjustedPages, shard_directory: Path) -> tuple[CausalModel, np.ndarray]:
    """Fit the effects of the items on `pages`, and return them with the slot weights.

    Args:
        model: The trained baseline.
        pages: A sample of the training users' pages.
        shard_directory: Those pages, encoded for the baseline.
    """
    baseline, targets = _predict_baseline(model, pages.level, shard_directory)
    immediate = fit_immediate(pages, baseline)
    advantage = fit_advantage(pages, baseline, targets, immediate.slot_weights)
    parameters = CausalParameters(
        state_basis=pages.model.regression.state_basis,
        item_basis=pages.model.regression.item_basis,
        log_immediate_factor=immediate.log_factor,
        baseline_exponent=immediate.baseline_exponent,
        residual_exponent=immediate.residual_exponent,
        center=advantage.center,
        scale=advantage.scale,
    )
    return CausalModel(parameters, pages.model.rate_offset, immediate.effect, advantage.score), immediate.slot_weights


def _predict_baseline(model: QModel, level: np.ndarray, shard_directory: Path) -> tuple[Baseline, FutureTargets]:
    visit_network = model.networks[VISIT_REWARD_KEY]
    assert isinstance(visit_network, VisitRewardModel)
    store_visit_values(visit_network, [shard_directory])
    steps = StepBatch(open_shard(shard_directory), np.arange(len(level), dtype=np.int32))
    immediate, future, target, prediction = np.zeros((4, len(level)))
    for batch in steps.split_rows(BATCH_STEPS):
        for network, sum_index in ((visit_network, REST_OF_VISIT), (model.networks[FUTURE_VALUE_KEY], NEXT_VISIT)):
            observed, known_mask = (tensor[:, sum_index].numpy() for tensor in network.compute_targets(batch))
            parts = network.predict_outputs(batch).exp().numpy()
            future[batch.rows] += parts[:, sum_index].sum(1)
            target[batch.rows] += observed.sum(1)
            prediction[batch.rows] += (parts[:, sum_index] * known_mask).sum(1)
            if network is visit_network:
                immediate[batch.rows] = parts[:, OWN_CONVERSION].sum(1)
    # A page of whose future almost nothing is known would divide noise by nearly zero.
    prediction[prediction < 0.01 * future] = 0
    return Baseline.from_q(immediate + future, immediate, level), FutureTargets(target, prediction)
