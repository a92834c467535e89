"""The Q-function of each method, composed of one or two networks."""

from pathlib import Path
from typing import override

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ltv_ranker.artifacts.value_format import ENCODING_FILE, WEIGHTS_FILE
from ltv_ranker.features.inputs import NetworkInputs
from ltv_ranker.features.pipeline import FeatureEncoding, FeaturePipeline
from ltv_tasks.settings import Settings
from ltv_tasks.value.models.return_parts import (
    NEXT_VISIT,
    REST_OF_VISIT,
    FutureValueModel,
    VisitRewardModel,
    select_own_conversion,
)
from ltv_tasks.value.models.sarsa import SarsaModel
from ltv_tasks.value.models.trainable_network import TrainableNetwork
from ltv_tasks.value.models.warm_start import adapt_weights
from ltv_tasks.value.models.weights_format import FUTURE_VALUE_KEY, SARSA_KEY, VISIT_REWARD_KEY, Weights, map_weights


class QModel(nn.Module):
    """The networks of `settings.value.method`, initialized from `settings.value.seed`.

    Args:
        features: The feature pipeline that defines the inputs.
        settings: The workspace's settings.
        delay_count: The number of days on which an impression can convert, its own included.

    Attributes:
        networks: The networks by stored key, in training order.
    """

    def __init__(self, features: FeaturePipeline, settings: Settings, delay_count: int) -> None:
        super().__init__()
        self.features = features
        self.settings = settings
        self.networks: dict[str, TrainableNetwork] = {}
        with torch.random.fork_rng([]):
            torch.manual_seed(settings.value.seed)
            if settings.value.method in ("causal", "parts"):
                self.networks[VISIT_REWARD_KEY] = VisitRewardModel(features, settings, delay_count)
                self.networks[FUTURE_VALUE_KEY] = FutureValueModel(features, settings)
            else:
                self.networks[SARSA_KEY] = SarsaModel(features, settings, delay_count)
        for key, network in self.networks.items():
            self.add_module(key, network)

    @override
    def forward(self, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        """Compute Q and its immediate part from `tensors`, the fields of `NetworkInputs`.

        The immediate part is the impression's own conversion probability. One-step SARSA has none, and returns 0.
        """
        inputs = NetworkInputs(*tensors)
        if SARSA_KEY in self.networks:
            q = self.networks[SARSA_KEY](inputs).clamp(min=0)
            return q, q * 0
        visit_sums = self.networks[VISIT_REWARD_KEY](inputs).exp().sum(2)
        future_sums = self.networks[FUTURE_VALUE_KEY](inputs).exp().sum(2)
        immediate = select_own_conversion(visit_sums, ~inputs.log_ecvr.isnan())
        return immediate + visit_sums[:, REST_OF_VISIT] + future_sums[:, NEXT_VISIT], immediate

    def save_weights(self, directory: Path) -> None:
        """Write the weights file into `directory`."""
        weights = {key: tensor.detach() for key, tensor in map_weights(self.networks).items()}
        save_file(weights, directory / WEIGHTS_FILE)

    def load_weights(self, directory: Path) -> None:
        """Read the weights file in `directory`. Raise ValueError if its keys or shapes are not this model's."""
        self._assign_weights(load_file(directory / WEIGHTS_FILE))

    def try_warm_start(self, champion_directory: Path) -> bool:
        """Load the weights in `champion_directory` if they can be adapted, and return whether they can."""
        encoding = FeatureEncoding.model_validate_json((champion_directory / ENCODING_FILE).read_bytes())
        weights = adapt_weights(load_file(champion_directory / WEIGHTS_FILE), encoding, self.networks)
        if weights is None:
            return False
        self._assign_weights(weights)
        return True

    @torch.no_grad()
    def _assign_weights(self, weights: Weights) -> None:
        tensors = map_weights(self.networks)
        expected_shapes = {(key, tensor.shape) for key, tensor in tensors.items()}
        stored_shapes = {(key, values.shape) for key, values in weights.items()}
        if mismatched_keys := sorted({key for key, _ in expected_shapes ^ stored_shapes}):
            raise ValueError(f"The weights {', '.join(mismatched_keys)} are missing, unexpected or of another shape.")
        for key, tensor in tensors.items():
            tensor.copy_(weights[key])
