"""The batch size and the length of a training, derived from the settings and the amount of data."""

import math
from dataclasses import dataclass
from typing import Self

from ltv_tasks.settings.value import ValueSettings

UPDATES_PER_PERIOD = 100  # k in Algorithm 1: the updates between two copies to the target network
DEFAULT_EPOCHS = 5
MIN_DEFAULT_UPDATES = 3000
MAX_DEFAULT_UPDATES = 50_000
MIN_BATCH_SIZE = 32
MIN_BATCHES_PER_EPOCH = 100
TRAINING_STEPS_PER_VALIDATION_STEP = 4  # keeps validation to a small share of the time


@dataclass(frozen=True)
class TrainingSchedule:
    """The sizes of one network's training.

    Attributes:
        batch_size: The steps of one update in one process.
        period_count: The maximum number of periods, each of UPDATES_PER_PERIOD updates.
        validation_interval: The periods between two validations.
    """

    batch_size: int
    period_count: int
    validation_interval: int

    @classmethod
    def from_step_counts(
        cls, settings: ValueSettings, training_step_count: int, validation_step_count: int, process_count: int
    ) -> Self:
        """Fit `settings` to `training_step_count` and `validation_step_count`, for `process_count` processes."""
        batch_size = min(settings.batch_size, max(MIN_BATCH_SIZE, training_step_count // MIN_BATCHES_PER_EPOCH))
        epoch_updates = DEFAULT_EPOCHS * training_step_count / batch_size
        update_count = settings.updates or min(max(epoch_updates, MIN_DEFAULT_UPDATES), MAX_DEFAULT_UPDATES)
        steps_between_validations = TRAINING_STEPS_PER_VALIDATION_STEP * validation_step_count
        return cls(
            batch_size=math.ceil(batch_size / process_count),
            period_count=math.ceil(update_count / UPDATES_PER_PERIOD),
            validation_interval=1 + steps_between_validations // (UPDATES_PER_PERIOD * batch_size),
        )

    def is_validation_due(self, period: int) -> bool:
        """Return whether to validate after `period`, which counts from 1."""
        return period % self.validation_interval == 0 or period == self.period_count
