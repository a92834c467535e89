"""Stopping a training when the validation loss no longer improves."""

import math

from torch import Tensor

from ltv_tasks.value.data.replay_buffer import StepBatch
from ltv_tasks.value.models.trainable_network import TrainableNetwork
from ltv_tasks.value.training.history import TrainingHistory
from ltv_tasks.value.training.process_group import ProcessGroup
from ltv_tasks.value.training.schedule import UPDATES_PER_PERIOD

# Training stops after GRACE_PERIODS + GRACE_FACTOR·(the period of the best network) periods.
GRACE_PERIODS = 8
GRACE_FACTOR = 1.3
DIVERGENCE_NATS = 10  # overfitting never raises the loss of a step by this much


class EarlyStopping:
    """Keeps in `best_network` the weights with the lowest loss on `validation_steps`.

    Bootstrapped targets change during training, so a candidate and the best network are compared on the same ones.
    """

    def __init__(self, best_network: TrainableNetwork, validation_steps: StepBatch) -> None:
        self.history = TrainingHistory()
        self._best_network = best_network
        self._steps = validation_steps
        self._initial_outputs = best_network.predict_outputs(validation_steps)
        self._best_outputs = self._initial_outputs
        self._targets: tuple[Tensor, ...] = ()

    def validate_candidate(self, candidate: TrainableNetwork, period: int) -> bool:
        """Record the loss of `candidate` after `period`, keep it if it is the best, and return whether to stop."""
        if candidate.is_bootstrapped or not self._targets:
            self._targets = candidate.compute_targets(self._steps)
        outputs = candidate.predict_outputs(self._steps)
        losses = [
            float(candidate.compute_loss(compared_outputs, *self._targets))
            for compared_outputs in (self._initial_outputs, self._best_outputs, outputs)
        ]
        initial_loss, best_loss, loss = ProcessGroup.get_current().broadcast_values(losses)
        if not math.isfinite(loss) or loss > initial_loss + DIVERGENCE_NATS:
            self.history.diverged = True
            return True
        update_count = period * UPDATES_PER_PERIOD
        self.history.validation_gains[update_count] = initial_loss - loss
        if loss < best_loss:
            self._best_network.load_state_dict(candidate.state_dict())
            self._best_outputs = outputs
            self.history.best_update = update_count
        return period > GRACE_PERIODS + GRACE_FACTOR * self.history.best_update / UPDATES_PER_PERIOD
