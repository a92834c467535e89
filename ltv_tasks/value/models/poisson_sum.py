"""A network that predicts sums of censored parts, trained with the Poisson loss."""

from abc import abstractmethod
from typing import override

import numpy as np
import torch
from torch import Tensor

from ltv_ranker.features.inputs import NetworkInputs
from ltv_ranker.features.pipeline import FeaturePipeline
from ltv_tasks.value.data.replay_buffer import Shard, StepBatch
from ltv_tasks.value.models.network import create_zero_head
from ltv_tasks.value.models.trainable_network import TrainableNetwork

MIN_RATE = 1e-9  # replaces a rate of zero under a logarithm
PART_HEAD_SCALE = 0.25  # a sum has more evidence than any one of its parts, so its weights may change faster
MIN_DISPERSION = 0.02


class PoissonSumModel(TrainableNetwork):
    """Predicts the logarithm of each of the `part_count` parts of `sum_count` sums, as [step, sum, part].

    The Poisson loss fits means of any size equally well, whatever the distribution of the targets. `compute_targets`
    returns the observed values and the mask of the known ones, both in the shape of the outputs.
    """

    log_offsets: Tensor
    loss_weights: Tensor

    def __init__(self, features: FeaturePipeline, hidden_widths: list[int], sum_count: int, part_count: int) -> None:
        super().__init__(features, hidden_widths)
        self.sum_head = create_zero_head(hidden_widths[-1], sum_count)
        self.part_head = create_zero_head(hidden_widths[-1], sum_count * part_count)
        self.register_buffer("log_offsets", torch.zeros(sum_count, part_count))
        self.register_buffer("loss_weights", torch.ones(sum_count, part_count), persistent=False)

    @abstractmethod
    def count_known_parts(self, shard: Shard) -> np.ndarray:
        """Return the number of leading parts whose outcome is known, for each step in `shard`."""

    @override
    def find_usable_steps(self, shard: Shard) -> np.ndarray:
        """Mask the steps in `shard` that have a known part."""
        return self.count_known_parts(shard) > 0

    @override
    def forward(self, inputs: NetworkInputs) -> Tensor:
        """Compute the logarithms of the parts for `inputs`, as [step, sum, part]."""
        sum_count, part_count = self.log_offsets.shape
        sum_index = torch.arange(sum_count * part_count, device=self.log_offsets.device) // part_count
        weight = self.sum_head.weight[sum_index] + PART_HEAD_SCALE * self.part_head.weight
        bias = self.sum_head.bias[sum_index] + PART_HEAD_SCALE * self.part_head.bias
        log_parts = torch.addmm(bias, self.body(inputs), weight.T).float() + self.log_offsets.flatten()
        return log_parts.reshape(-1, sum_count, part_count)

    @override
    def compute_loss(self, outputs: Tensor, *targets: Tensor) -> Tensor:
        """Compute the weighted Poisson loss of `outputs` over the parts that are known in `targets`."""
        observed, known_mask = targets
        return (outputs.exp() * known_mask - observed * outputs).mean(0).mul(self.loss_weights).sum()

    @override
    def initialize_from_sample(self, steps: StepBatch, is_cold_start: bool) -> None:
        """Weight each sum by its dispersion in `steps`, and if `is_cold_start`, start at each part's mean."""
        observed, known_mask = self.compute_targets(steps)
        rates = observed.sum(0) / known_mask.sum(0).clamp(min=1)
        # Quasi-likelihood: a sum whose variance is large for its mean is less informative.
        expected = (rates * known_mask).sum(2)
        dispersion = (observed.sum(2) - expected).square().sum(0) / expected.sum(0).clamp(min=1)
        self.loss_weights[:] = 1 / dispersion.clamp(min=MIN_DISPERSION)[:, None]
        if is_cold_start:
            self.log_offsets.copy_((rates + rates.mean(1, keepdim=True) / 1000 + MIN_RATE).log())

    def _build_known_mask(self, steps: StepBatch, *sum_masks: np.ndarray | bool) -> Tensor:
        """Build [step, sum, part]: 1 where the sum's entry in `sum_masks` selects the step and the part is known."""
        part_count = self.log_offsets.shape[1]
        is_applicable = np.stack(np.broadcast_arrays(*sum_masks), 1)
        known_counts = is_applicable * self.count_known_parts(steps.shard)[steps.rows, None]
        masks_by_count = np.tri(part_count + 1, part_count, -1, np.float32)
        return self.convert_to_tensor(masks_by_count.take(known_counts, axis=0))

    def _compute_totals(self, batches: list[StepBatch]) -> tuple[Tensor, Tensor]:
        """Total the observed and the predicted values of each sum over the known parts of `batches`."""
        observed_total = self.log_offsets.new_full((len(self.log_offsets),), MIN_RATE)
        predicted_total = observed_total.clone()
        for steps in batches:
            observed, known_mask = self.compute_targets(steps)
            observed_total += observed.sum((0, 2))
            predicted_total += (self.predict_outputs(steps).exp() * known_mask).sum((0, 2))
        return observed_total, predicted_total
