"""Fitting the networks of a model in order: initialization, the training loop, and calibration of the output bias."""

from pathlib import Path

import numpy as np

from ltv_tasks.infrastructure.errors import InsufficientDataError
from ltv_tasks.settings.value import ValueSettings
from ltv_tasks.value.data.replay_buffer import ReplayBuffer, StepBatch, add_column, open_shard, read_steps
from ltv_tasks.value.models.q_model import QModel
from ltv_tasks.value.models.return_parts import VisitRewardModel
from ltv_tasks.value.models.trainable_network import TrainableNetwork
from ltv_tasks.value.training.hardware import configure_cpu, create_autocast, get_device_type
from ltv_tasks.value.training.history import TrainingHistory
from ltv_tasks.value.training.loop import run_training_loop
from ltv_tasks.value.training.process_group import ProcessGroup

INITIALIZATION_STEPS = 200_000
CALIBRATION_SHARDS = 2
CALIBRATION_BATCH_STEPS = 100_000


def fit_networks(
    model: QModel, training_shards: list[Path], validation_shard: Path, is_cold_start: bool
) -> dict[str, TrainingHistory]:
    """Train `model` in place, and return the history of each network by stored key. Every process calls it.

    Args:
        model: The model, which is on the CPU before and after.
        training_shards: The directories of the replay buffer.
        validation_shard: The directory of the steps that decide when to stop.
        is_cold_start: Whether `model` has its initial weights instead of a champion's.

    Raises:
        InsufficientDataError: If a process or the validation has no usable steps.
    """
    settings = model.settings.value
    histories = {}
    model.to(get_device_type())
    with configure_cpu(settings):
        for key, network in model.networks.items():
            buffer = ReplayBuffer.open_shards(training_shards, network.find_usable_steps)
            validation_steps = read_steps(validation_shard, network.find_usable_steps)
            _require_steps(buffer, validation_steps)
            network.initialize_from_sample(buffer.read_shard(0).split_rows(INITIALIZATION_STEPS)[0], is_cold_start)
            histories[key] = run_training_loop(network, buffer, validation_steps, settings, f"Training ({key})")
            _calibrate_network(network, buffer, validation_steps, settings)
            if isinstance(network, VisitRewardModel):
                store_visit_values(network, [*training_shards, validation_shard])
    model.cpu()
    return histories


def _require_steps(buffer: ReplayBuffer, validation_steps: StepBatch) -> None:
    if len(buffer.shard_directories) < ProcessGroup.get_current().size or not len(validation_steps):
        raise InsufficientDataError(
            f"Too few users have steps old enough to train on: {buffer.step_count:,} training steps and "
            f"{len(validation_steps):,} validation steps. Land more data, or add groups to value.groups."
        )


def _calibrate_network(
    network: TrainableNetwork, buffer: ReplayBuffer, validation_steps: StepBatch, settings: ValueSettings
) -> None:
    """Remove the mean error that remains where gradient descent stopped."""
    shard_count = min(CALIBRATION_SHARDS, len(buffer.shard_directories))
    samples = [validation_steps, *map(buffer.read_shard, range(shard_count))]
    batches = [batch for sample in samples for batch in sample.split_rows(CALIBRATION_BATCH_STEPS)]
    with create_autocast(settings):
        network.calibrate_output_bias(batches)


def store_visit_values(network: VisitRewardModel, shard_directories: list[Path]) -> None:
    """Add the column visit_value, the reward of the next network, for the visits of every experiment group."""
    group = ProcessGroup.get_current()
    for directory in shard_directories[group.rank :: group.size]:
        shard = open_shard(directory)
        first_steps = StepBatch.from_mask(shard, shard["is_visit_start"])
        values = np.zeros(len(shard["is_visit_start"]), np.float32)
        values[first_steps.rows] = network.predict_visit_values(first_steps)
        add_column(directory, "visit_value", values)
    group.wait_for_all()
