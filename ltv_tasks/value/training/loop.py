"""The training loop: Algorithm 1 of Xu et al., with weight averaging and early stopping."""

from collections.abc import Iterator
from copy import deepcopy

import torch
from torch import Tensor

from ltv_ranker.features.inputs import NetworkInputs
from ltv_tasks.infrastructure.progress import track_progress
from ltv_tasks.settings.value import ValueSettings
from ltv_tasks.value.data.replay_buffer import ReplayBuffer, StepBatch
from ltv_tasks.value.models.trainable_network import TrainableNetwork
from ltv_tasks.value.training.early_stopping import EarlyStopping
from ltv_tasks.value.training.hardware import create_autocast
from ltv_tasks.value.training.history import TrainingHistory
from ltv_tasks.value.training.optimizer import create_optimizer
from ltv_tasks.value.training.process_group import ProcessGroup
from ltv_tasks.value.training.schedule import UPDATES_PER_PERIOD, TrainingSchedule

AVERAGING_INTERVAL_UPDATES = 10


def run_training_loop(
    network: TrainableNetwork, buffer: ReplayBuffer, validation_steps: StepBatch, settings: ValueSettings, title: str
) -> TrainingHistory:
    """Train `network` on `buffer`, and leave in it the weights with the lowest loss on `validation_steps`.

    The target network is constant for a period of k updates, so the k batches of a period are sampled, and their
    targets computed, at once. `title` labels the progress bar.
    """
    group = ProcessGroup.get_current()
    schedule = TrainingSchedule.from_step_counts(settings, buffer.step_count, len(validation_steps), group.size)
    samples = buffer.iterate_samples(UPDATES_PER_PERIOD * schedule.batch_size, settings.seed, group.rank, group.size)
    online_network, target_network, averaged_network = (deepcopy(network) for _ in range(3))  # θ, θ⁻ ← θ₀
    synchronized_network = group.synchronize_gradients(online_network)
    optimizer = create_optimizer(online_network, settings.learning_rate, buffer.step_count)
    autocast = create_autocast(settings)
    with autocast:
        early_stopping = EarlyStopping(network, validation_steps)

    for period in track_progress(range(1, schedule.period_count + 1), title):
        steps = next(samples)  # sample tuples from the replay buffer
        with autocast:
            targets = target_network.compute_targets(steps)  # y = r + γ^τ·Q_θ⁻(s′, a′)
        for update, (inputs, batch_targets) in enumerate(_split_batches(network, steps, targets, schedule), 1):
            with autocast:
                outputs = synchronized_network(inputs)  # Q_θ(s, a)
            loss = online_network.compute_loss(outputs, *batch_targets)
            loss.backward()
            optimizer.step()  # θ ← θ − α·∇ℓ(θ)
            optimizer.zero_grad()
            if update % AVERAGING_INTERVAL_UPDATES == 0:
                _update_average(averaged_network, online_network, period)
        target_network.load_state_dict(online_network.state_dict())  # θ⁻ ← θ
        with autocast:
            if schedule.is_validation_due(period) and early_stopping.validate_candidate(averaged_network, period):
                break
    return early_stopping.history


def _split_batches(
    network: TrainableNetwork, steps: StepBatch, targets: tuple[Tensor, ...], schedule: TrainingSchedule
) -> Iterator[tuple[NetworkInputs, tuple[Tensor, ...]]]:
    target_batches = zip(*(values.split(schedule.batch_size) for values in targets), strict=True)
    return zip(network.iterate_inputs(steps, schedule.batch_size), target_batches, strict=True)


@torch.no_grad()
def _update_average(averaged_network: TrainableNetwork, online_network: TrainableNetwork, period: int) -> None:
    """Update the moving average that removes the noise of single batches. Its span grows with `period`."""
    for average, parameter in zip(averaged_network.parameters(), online_network.parameters(), strict=True):
        average.lerp_(parameter, 1 / (10 + 2 * period))
