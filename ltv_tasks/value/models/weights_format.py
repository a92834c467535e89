"""The stored format of weights.safetensors: each key, and the parameter or buffer that it holds.

A training starts from the weights that an earlier release stored, so the keys never change. Attributes may be renamed.
"""

from collections.abc import Mapping

from torch import Tensor, nn

from ltv_tasks.value.models.network import NetworkBody
from ltv_tasks.value.models.poisson_sum import PoissonSumModel
from ltv_tasks.value.models.return_parts import VisitRewardModel
from ltv_tasks.value.models.sarsa import SarsaModel
from ltv_tasks.value.models.trainable_network import TrainableNetwork

type Weights = dict[str, Tensor]

# The first component of a key. These also name the training histories in review.json.
VISIT_REWARD_KEY = "today"
FUTURE_VALUE_KEY = "later"
SARSA_KEY = "sarsa"


def map_weights(networks: Mapping[str, TrainableNetwork]) -> Weights:
    """Map each stored key to the tensor itself, not a copy, of `networks`, which are keyed by the constants above.

    Raises:
        KeyError: If a parameter or persistent buffer has no stored key.
    """
    weights: Weights = {}
    for network_key, network in networks.items():
        tensors = _map_body(network.body) | _map_output_layers(network)
        mapped_tensors = set(tensors.values())
        for name, tensor in network.state_dict(keep_vars=True).items():
            if tensor not in mapped_tensors:
                raise KeyError(f"{type(network).__name__}.{name} has no stored key. Declare one in {__name__}.")
        weights |= {f"{network_key}.{key}": tensor for key, tensor in tensors.items()}
    return weights


def _map_body(body: NetworkBody) -> Weights:
    tensors: Weights = {
        "body.state.linear.weight": body.state_embedding.linear.weight,
        "body.state.linear.bias": body.state_embedding.linear.bias,
        "body.state.vectors": body.state_embedding.category_vectors,
        "body.item.linear.weight": body.item_embedding.linear.weight,
        "body.item.linear.bias": body.item_embedding.linear.bias,
        "body.item.vectors": body.item_embedding.category_vectors,
        "body.action.weight": body.candidate_projection.weight,
    }
    if body.sequence_encoder:
        tensors["body.history.by_place"] = body.sequence_encoder.position_weights
        tensors["body.history.by_facts"] = body.sequence_encoder.attribute_weights
        tensors["body.history_weight"] = body.history_projection.weight
    for index, layer in enumerate(body.hidden_layers):
        assert isinstance(layer, nn.Linear)
        tensors[f"body.layers.{index}.weight"] = layer.weight
        tensors[f"body.layers.{index}.bias"] = layer.bias
    return tensors


def _map_output_layers(network: TrainableNetwork) -> Weights:
    tensors: Weights = {}
    if isinstance(network, PoissonSumModel):
        tensors["whole.weight"] = network.sum_head.weight
        tensors["whole.bias"] = network.sum_head.bias
        tensors["part.weight"] = network.part_head.weight
        tensors["part.bias"] = network.part_head.bias
        tensors["offset"] = network.log_offsets
    if isinstance(network, VisitRewardModel):
        tensors["trust"] = network.ecvr_exponent
    if isinstance(network, SarsaModel):
        tensors["head.weight"] = network.head.weight
        tensors["head.bias"] = network.head.bias
        tensors["mean"] = network.output_mean
        tensors["scale"] = network.output_scale
    return tensors
