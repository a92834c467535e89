"""One-step SARSA, as in Algorithm 1 of Xu et al.: y = r at a terminal step, else y = r + γ^τ·Q⁻(s′, a′)."""

from typing import override

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ltv_ranker.features.inputs import NetworkInputs
from ltv_ranker.features.pipeline import FeaturePipeline
from ltv_tasks.settings import Settings
from ltv_tasks.value.data.replay_buffer import Shard, StepBatch
from ltv_tasks.value.models.network import create_zero_head
from ltv_tasks.value.models.trainable_network import TrainableNetwork


class SarsaModel(TrainableNetwork):
    """The network of the methods "mature" and "paper". A step can convert on `delay_count` different days."""

    output_mean: Tensor
    output_scale: Tensor

    def __init__(self, features: FeaturePipeline, settings: Settings, delay_count: int) -> None:
        super().__init__(features, settings.value.hidden)
        self.head = create_zero_head(settings.value.hidden[-1], 1)
        self.gamma = settings.gamma
        self.horizon_days = settings.horizon_days
        self.delay_count = delay_count
        self.is_mature_only = settings.value.method == "mature"
        self.register_buffer("output_mean", torch.zeros(()))
        self.register_buffer("output_scale", torch.ones(()))
        self.target_variance = 1.0

    @override
    def forward(self, inputs: NetworkInputs) -> Tensor:
        """Compute Q for each step of `inputs`."""
        return torch.addcmul(self.output_mean, self.output_scale, self.head(self.body(inputs)).flatten().float())

    @override
    def find_usable_steps(self, shard: Shard) -> np.ndarray:
        """Mask the steps in `shard` with a known reward and τ, and for "mature" also a whole known horizon."""
        is_closed = (shard["tau"] >= 0) & (shard["reward"] >= 0)
        if not self.is_mature_only:
            return is_closed
        # A recent step is closed only if its user returned or converted, so including it is a selection bias.
        has_known_horizon = shard["known_gap_count"] == self.horizon_days
        return is_closed & has_known_horizon & (shard["known_delay_count"] == self.delay_count)

    @override
    def compute_targets(self, steps: StepBatch) -> tuple[Tensor]:
        """Compute y = r + γ^τ·Q(s′, a′) for each of `steps`."""
        reward, discount = self._read_rewards_and_discounts(steps)
        return (reward + discount * self._predict_next_q(steps),)

    @override
    def compute_loss(self, outputs: Tensor, *targets: Tensor) -> Tensor:
        """Compute the mean squared error of `outputs` against `targets`, scaled to a Gaussian log-likelihood."""
        return functional.mse_loss(outputs, targets[0]) / (2 * self.target_variance)

    @override
    def initialize_from_sample(self, steps: StepBatch, is_cold_start: bool) -> None:
        """Estimate the targets' variance from `steps`, and if `is_cold_start`, start at the constant fixed point."""
        reward, discount = self._read_rewards_and_discounts(steps)
        constant_q = reward.mean() / (1 - discount.mean())
        self.target_variance = max(float((reward + discount * constant_q).var(correction=0)), 1e-8)
        if is_cold_start:
            self.output_mean.copy_(constant_q)
            self.output_scale.copy_(constant_q.clamp(min=1e-6))

    @override
    def calibrate_output_bias(self, batches: list[StepBatch]) -> None:
        """Add the constant to Q that makes the mean temporal-difference error over `batches` zero."""
        error_sum = sum((self.compute_targets(steps)[0] - self.predict_outputs(steps)).sum() for steps in batches)
        discounts = (self._read_rewards_and_discounts(steps)[1] for steps in batches)
        self.output_mean += error_sum / sum((1 - discount).sum() for discount in discounts)

    def _read_rewards_and_discounts(self, steps: StepBatch) -> tuple[Tensor, Tensor]:
        discount = np.where(steps["terminal"], 0, self.gamma ** steps["tau"].astype(np.float32))
        return self.convert_to_tensor(steps["reward"].astype(np.float32)), self.convert_to_tensor(discount)

    def _predict_next_q(self, steps: StepBatch) -> Tensor:
        has_successor = ~steps["terminal"]
        successors = steps.select_rows(steps.rows[has_successor] + 1)
        next_q = self.output_mean.new_zeros(len(steps))
        next_q[self.convert_to_tensor(has_successor)] = self.predict_outputs(successors)
        return next_q
