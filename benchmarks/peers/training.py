"""The peers of the training loop, on a million random tuples in memory.

Each function trains a network with `state_width` + `action_width` inputs and layers of `hidden_widths`, for
`update_count` updates of `batch_size` tuples after a warm-up.
"""

import copy
import time
from itertools import pairwise

import numpy as np
import torch

TUPLE_COUNT = 1_000_000
WARM_UP_UPDATES = 10


def measure_fqe_rate(
    state_width: int, action_width: int, hidden_widths: list[int], batch_size: int, update_count: int
) -> float:
    """Return the tuples a second of d3rlpy's fitted Q evaluation."""
    import d3rlpy

    rng = np.random.default_rng(0)
    dataset = d3rlpy.dataset.MDPDataset(
        observations=rng.standard_normal((TUPLE_COUNT, state_width), np.float32),
        actions=rng.uniform(-1, 1, (TUPLE_COUNT, action_width)).astype(np.float32),
        rewards=(rng.random(TUPLE_COUNT) < 0.05).astype(np.float32),
        terminals=np.arange(TUPLE_COUNT) % 10 == 9,
    )
    # FQE queries a policy for the next action. The smallest policy adds the least to its time.
    policy = d3rlpy.algos.BCConfig(encoder_factory=d3rlpy.models.VectorEncoderFactory([1])).create()
    policy.build_with_dataset(dataset)
    encoder_factory = d3rlpy.models.VectorEncoderFactory(hidden_widths)
    config = d3rlpy.ope.FQEConfig(encoder_factory=encoder_factory, batch_size=batch_size)
    learner = d3rlpy.ope.FQE(algo=policy, config=config)
    for count in (WARM_UP_UPDATES, update_count):
        start_time = time.perf_counter()
        learner.fit(dataset, count, count, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    return update_count * batch_size / (time.perf_counter() - start_time)


def measure_plain_loop_rate(
    state_width: int, action_width: int, hidden_widths: list[int], batch_size: int, update_count: int
) -> float:
    """Return the tuples a second of one-step SARSA in a plain float32 torch loop."""
    inputs = torch.randn(TUPLE_COUNT + 1, state_width + action_width)
    rewards = (torch.rand(TUPLE_COUNT) < 0.05).float()
    discounts = 0.8 ** torch.randint(4, (TUPLE_COUNT,)) * (torch.rand(TUPLE_COUNT) > 0.1)
    layers: list[torch.nn.Module] = []
    for input_width, output_width in pairwise([state_width + action_width, *hidden_widths]):
        layers += [torch.nn.Linear(input_width, output_width), torch.nn.ReLU()]
    online_network = torch.nn.Sequential(*layers, torch.nn.Linear(hidden_widths[-1], 1))
    target_network = copy.deepcopy(online_network)
    optimizer = torch.optim.Adam(online_network.parameters())
    for count in (WARM_UP_UPDATES, update_count):
        start_time = time.perf_counter()
        for update in range(count):
            if update % 100 == 0:
                target_network.load_state_dict(online_network.state_dict())
            rows = torch.randint(TUPLE_COUNT, (batch_size,))
            with torch.no_grad():
                targets = rewards[rows] + discounts[rows] * target_network(inputs[rows + 1])[:, 0]
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(online_network(inputs[rows])[:, 0], targets).backward()
            optimizer.step()
    return update_count * batch_size / (time.perf_counter() - start_time)
