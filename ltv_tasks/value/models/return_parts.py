"""The methods "causal" and "parts": the return in parts, each trained on the steps old enough to observe it.

    Q(s, a) = own conversion + conversions later in the same visit + γ^τ·(the value of the next visit)

The first two terms are split by the delay of the conversion, the third by the gap τ. A step that is k days old adds to
the loss of its first k parts only, so an outcome that is not known yet is censored instead of counted as zero.

The ranker does not know a step's position in its visit, so Q averages over all positions. The next visit, however, is
entered at its first step. The second and third terms therefore have a variant that is trained on first steps only, and
the targets bootstrap from those variants. This also propagates value across a visit of dozens of steps in one update,
where one-step SARSA needs dozens.

For "causal", a step is a page and the networks see no item, so they learn the baseline V(s). "Conversions" stands for
the reward that the settings name.
"""

from typing import override

import numpy as np
import torch
from torch import Tensor, nn

from ltv_ranker.features.inputs import NetworkInputs
from ltv_ranker.features.pipeline import FeaturePipeline
from ltv_tasks.settings import Settings
from ltv_tasks.value.data.replay_buffer import Shard, StepBatch
from ltv_tasks.value.models.poisson_sum import MIN_RATE, PoissonSumModel

# The indices of the sums of VisitRewardModel.
OWN_CONVERSION = 0
OWN_CONVERSION_GIVEN_ECVR = 1
REST_OF_VISIT = 2
REST_OF_VISIT_FROM_START = 3
# The indices of the sums of FutureValueModel.
NEXT_VISIT = 0
NEXT_VISIT_FROM_START = 1


class VisitRewardModel(PoissonSumModel):
    """Predicts the conversions of a step and of the rest of its visit, for each of `delay_count` delays in days."""

    is_bootstrapped = False
    ecvr_mask: Tensor

    def __init__(self, features: FeaturePipeline, settings: Settings, delay_count: int) -> None:
        super().__init__(features, settings.value.hidden, sum_count=4, part_count=delay_count)
        self.ecvr_exponent = nn.Parameter(torch.ones(()))
        self.register_buffer("ecvr_mask", torch.zeros_like(self.log_offsets), persistent=False)
        self.ecvr_mask[OWN_CONVERSION_GIVEN_ECVR] = 1

    @override
    def count_known_parts(self, shard: Shard) -> np.ndarray:
        """Return the number of known conversion delays of each step in `shard`."""
        return shard["known_delay_count"]

    @override
    def forward(self, inputs: NetworkInputs) -> Tensor:
        """Compute the logarithms of the expected conversions for `inputs`, as [step, sum, delay]."""
        # eCVR enters only the step's own conversion. It correlates with the user, so it would confound the other sums.
        log_ecvr = torch.where(inputs.log_ecvr.isnan(), 0, inputs.log_ecvr)
        ecvr_term = (self.ecvr_exponent * log_ecvr)[:, None] * self.ecvr_mask.flatten()
        return super().forward(inputs) + ecvr_term.reshape(-1, *self.log_offsets.shape)

    @override
    def compute_targets(self, steps: StepBatch) -> tuple[Tensor, Tensor]:
        """Return the observed conversions of `steps`, and the mask of the known ones."""
        known_mask = self._build_known_mask(steps, True, steps["has_ecvr"], True, steps["is_visit_start"])
        own = steps["conversions"]
        later = steps["later_conversions"]
        return self.convert_to_tensor(np.stack([own, own, later, later], 1)) * known_mask, known_mask

    @override
    def calibrate_output_bias(self, batches: list[StepBatch]) -> None:
        """Scale each sum so that its predicted total over `batches` equals the observed one."""
        observed, predicted = self._compute_totals(batches)
        self.log_offsets += (observed / predicted).log()[:, None]

    def predict_visit_values(self, first_steps: StepBatch) -> np.ndarray:
        """Predict the conversions of the visits that start at `first_steps`: the rewards of `FutureValueModel`."""
        sums = self.predict_outputs(first_steps).exp().sum(2)
        own = select_own_conversion(sums, self.convert_to_tensor(first_steps["has_ecvr"]))
        return (own + sums[:, REST_OF_VISIT_FROM_START]).cpu().numpy()


class FutureValueModel(PoissonSumModel):
    """Predicts the discounted value of the next visit, for each gap from 1 to `settings.horizon_days`."""

    def __init__(self, features: FeaturePipeline, settings: Settings) -> None:
        super().__init__(features, settings.value.hidden, sum_count=2, part_count=settings.horizon_days)
        self.gamma = settings.gamma

    @override
    def count_known_parts(self, shard: Shard) -> np.ndarray:
        """Return the number of days after each step in `shard` on which a return would have been observed."""
        return shard["known_gap_count"]

    @override
    def compute_targets(self, steps: StepBatch, should_bootstrap: bool = True) -> tuple[Tensor, Tensor]:
        """Return γ^τ·(the value of the next visit) at the gap τ of each of `steps`, and the mask of the known gaps.

        The value is the visit's expected conversions, plus its own predicted future value if `should_bootstrap`.
        """
        known_mask = self._build_known_mask(steps, True, steps["is_visit_start"])
        visit_gap = steps["visit_gap"]
        returning = np.flatnonzero(visit_gap > 0)
        gaps = visit_gap[returning]
        visit_rows, visit_index = np.unique(steps["next_visit_row"][returning], return_inverse=True)
        next_visits = steps.select_rows(visit_rows)
        values = next_visits["visit_value"]
        if should_bootstrap:
            values += self.predict_outputs(next_visits)[:, NEXT_VISIT_FROM_START].exp().sum(1).cpu().numpy()
        observed = np.zeros((len(steps), 1, known_mask.shape[2]), np.float32)
        observed[returning, 0, gaps - 1] = self.gamma**gaps * values[visit_index]
        return self.convert_to_tensor(observed) * known_mask, known_mask

    @override
    def initialize_from_sample(self, steps: StepBatch, is_cold_start: bool) -> None:
        """Initialize from `steps`. If `is_cold_start`, first solve for the constant output that the targets include."""
        if is_cold_start:
            self.log_offsets[:] = np.log(MIN_RATE)
            super().initialize_from_sample(steps, is_cold_start)
            self.calibrate_output_bias([steps])
        super().initialize_from_sample(steps, is_cold_start)

    @override
    def calibrate_output_bias(self, batches: list[StepBatch]) -> None:
        """Scale each sum to the fixed point of its targets over `batches`.

        The factor c of the bootstrapped sum solves c·predicted = direct + c·(observed − direct), where direct is the
        part of the targets that does not depend on the network.
        """
        observed, predicted = self._compute_totals(batches)
        direct_totals = [self.compute_targets(steps, should_bootstrap=False)[0].sum((0, 2)) for steps in batches]
        direct = torch.stack(direct_totals).sum(0) + MIN_RATE
        factor = (direct / (predicted - observed + direct))[NEXT_VISIT_FROM_START]
        self.log_offsets += ((direct + factor * (observed - direct)) / predicted).log()[:, None]


def select_own_conversion(sums: Tensor, has_ecvr: Tensor) -> Tensor:
    """Select each step's own expected reward from the `sums` of `VisitRewardModel`, by whether it `has_ecvr`."""
    return torch.where(has_ecvr, sums[:, OWN_CONVERSION_GIVEN_ECVR], sums[:, OWN_CONVERSION])
