"""Adapting a champion's weights to networks whose features and categories have changed."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ltv_ranker.features.pipeline import FeatureEncoding
from ltv_tasks.value.models.trainable_network import TrainableNetwork
from ltv_tasks.value.models.weights_format import Weights, map_weights


def adapt_weights(
    stored_weights: Weights, stored_encoding: FeatureEncoding, networks: Mapping[str, TrainableNetwork]
) -> Weights | None:
    """Reorder `stored_weights`, whose inputs `stored_encoding` names, to the inputs of `networks`.

    A feature or category is matched by name, and a new one gets zero weights.

    Returns:
        The weights by stored key, or None if the networks differ in any other way or a weight is not finite.
    """
    tensors = map_weights(networks)
    if stored_weights.keys() != tensors.keys():
        return None
    keys_by_tensor = {tensor: key for key, tensor in tensors.items()}
    weights = dict(stored_weights)
    for network in networks.values():
        encoding = network.features.encoding
        for embedding, old_encoder, new_encoder in (
            (network.body.state_embedding, stored_encoding.state, encoding.state),
            (network.body.item_embedding, stored_encoding.item, encoding.item),
        ):
            key = keys_by_tensor[embedding.category_vectors]
            weights[key] = _reindex_rows(weights[key], old_encoder.code_names, new_encoder.code_names)
            key = keys_by_tensor[embedding.linear.weight]
            # An encoder without numbers has one unnamed column of zeros.
            weights[key] = _reindex_rows(weights[key].T, old_encoder.number_names, new_encoder.number_names or [""]).T
    is_compatible = all(
        values.shape == tensors[key].shape and values.isfinite().all() for key, values in weights.items()
    )
    return weights if is_compatible else None


def _reindex_rows(rows: Tensor, old_names: Sequence[object], new_names: Sequence[object]) -> Tensor:
    """Select the row of each of `new_names` from `rows`, or zeros for a name that is not in `old_names`."""
    old_indices = {name: index for index, name in enumerate(old_names)}
    padded_rows = torch.cat([rows, rows.new_zeros(1, rows.shape[1])])
    return padded_rows[[old_indices.get(name, -1) for name in new_names]]
