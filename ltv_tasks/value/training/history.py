"""The record of one network's training, which is stored in the review."""

from pydantic import Field

from ltv_ranker.stored_model import StoredModel


class TrainingHistory(StoredModel):
    """The validation results of one network.

    Attributes:
        validation_gains: The decrease in validation loss from the initial network, in nats a step, by update count.
        best_update: The update count of the network that was kept.
        diverged: Whether the validation loss became non-finite or rose far above its initial value.
    """

    validation_gains: dict[int, float] = Field({}, alias="gains")
    best_update: int = Field(0, alias="kept_after")
    diverged: bool = Field(False, alias="diverged")
