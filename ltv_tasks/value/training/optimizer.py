"""The optimizer, and the regularization of each kind of parameter."""

from typing import Any

import torch
from torch import nn

from ltv_tasks.value.models.network import FeatureEmbedding

MATRIX_WEIGHT_DECAY = 0.1
CATEGORY_PRIOR_STANDARD_DEVIATION = 0.1


def create_optimizer(network: nn.Module, learning_rate: float, step_count: int) -> torch.optim.Optimizer:
    """Create Adam with `learning_rate` for `network`, whose loss is a mean over a buffer of `step_count` steps."""
    matrices = [module.weight for module in network.modules() if isinstance(module, nn.Linear)]
    vectors = [module.category_vectors for module in network.modules() if isinstance(module, FeatureEmbedding)]
    regularized = {*matrices, *vectors}
    groups: list[dict[str, Any]] = [
        {"params": matrices, "weight_decay": MATRIX_WEIGHT_DECAY, "decoupled_weight_decay": True},
        # A Gaussian prior, which holds a category with little evidence near zero however long training runs.
        {"params": vectors, "weight_decay": 1 / (CATEGORY_PRIOR_STANDARD_DEVIATION**2 * step_count)},
        {"params": [parameter for parameter in network.parameters() if parameter not in regularized]},
    ]
    return torch.optim.Adam(groups, lr=learning_rate, betas=(0.9, 0.99), fused=True)
