"""The interface between the training loop and a network with its targets and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from ltv_ranker.features.inputs import NetworkInputs
from ltv_ranker.features.pipeline import FeaturePipeline
from ltv_tasks.value.data.replay_buffer import Shard, StepBatch
from ltv_tasks.value.models.network import NetworkBody

CACHED_ROWS = 4096  # the activations of this many rows fit in a core's cache
BLOCK_ROWS = 16_384  # gathered at once, and predicted at once in bfloat16, where calls cost more than cache misses


class TrainableNetwork(nn.Module, ABC):
    """A network on the inputs of `features`, with layers of `hidden_widths`, that defines its targets and its loss."""

    is_bootstrapped = True  # whether the targets depend on the network's own predictions

    def __init__(self, features: FeaturePipeline, hidden_widths: list[int]) -> None:
        super().__init__()
        self.features = features
        self.body = NetworkBody(features.encoding, hidden_widths)

    @abstractmethod
    def find_usable_steps(self, shard: Shard) -> np.ndarray:
        """Return the boolean mask of the steps in `shard` that the network can train on."""

    @abstractmethod
    def compute_targets(self, steps: StepBatch) -> tuple[Tensor, ...]:
        """Compute the arguments of `compute_loss` for `steps`. The training loop calls it on the target network."""

    @abstractmethod
    def compute_loss(self, outputs: Tensor, *targets: Tensor) -> Tensor:
        """Compute the mean negative log-likelihood of `targets` given `outputs`, in nats a step, up to a constant."""

    @abstractmethod
    def initialize_from_sample(self, steps: StepBatch, is_cold_start: bool) -> None:
        """Estimate the scale of the loss from `steps`, and if `is_cold_start`, start at the best constant output."""

    @abstractmethod
    def calibrate_output_bias(self, batches: list[StepBatch]) -> None:
        """Shift the outputs so that their mean over `batches` equals that of their targets."""

    @property
    def device(self) -> torch.device:
        """The device of the parameters."""
        return next(self.parameters()).device

    def convert_to_tensor(self, values: np.ndarray) -> Tensor:
        """Convert `values` to a tensor on the network's device."""
        return torch.from_numpy(values).to(self.device)

    def iterate_inputs(self, steps: StepBatch, batch_size: int) -> Iterator[NetworkInputs]:
        """Yield the inputs of `steps` in batches of `batch_size`, and one empty batch if there are no steps."""
        # Several batches are gathered at once, since a small operation between two large ones misses every cache.
        for block in steps.split_rows(batch_size * max(1, BLOCK_ROWS // batch_size)):
            encoded = block.read_inputs()
            for start in range(0, max(len(block), 1), batch_size):
                batch = {name: values[start : start + batch_size] for name, values in encoded.items()}
                yield NetworkInputs(*map(self.convert_to_tensor, self.features.build_inputs(batch)))

    @torch.no_grad()
    def predict_outputs(self, steps: StepBatch) -> Tensor:
        """Compute the outputs for `steps`, without gradients."""
        batch_size = BLOCK_ROWS if torch.is_autocast_enabled(self.device.type) else CACHED_ROWS
        return torch.cat([self(inputs) for inputs in self.iterate_inputs(steps, batch_size)])
