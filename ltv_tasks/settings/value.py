"""Settings of the value model."""

from typing import Literal

from pydantic import Field

from ltv_ranker.settings.section import SettingsSection


class ValueSettings(SettingsSection):
    """The training and the gate of the value model."""

    method: Literal["causal", "parts", "mature", "paper"] = Field(
        "causal",
        description='"causal" separates what an item causes from the users that it is shown to. The others do not, and '
        'are for comparison. "parts" learns from every step as far as it is known. "mature" is plain SARSA on steps '
        'whose whole horizon is known. "paper" is plain SARSA on all closed tuples, and overstates Q.',
    )
    seed: int = Field(0, ge=0, description="The same seed, data and champion give the same model.")
    groups: list[str] = Field([], description='Train only on these values of experiment_group; "" is no group.')
    buffer_steps: int = Field(300_000_000, ge=1000, description="The replay buffer keeps the newest days that fit.")
    buffer_days: int = Field(180, ge=2, description="The replay buffer keeps at most this many days.")
    history_events: int = Field(
        8, ge=0, le=64, description="The impressions that the sequence encoder reads; 0 disables it."
    )
    hidden: list[int] = Field([64, 64], min_length=1, description="Widths of the network's hidden layers.")
    batch_size: int = Field(1024, ge=8, description="The number of steps in one update.")
    learning_rate: float = Field(0.003, gt=0, description="The step size of Adam.")
    updates: int | None = Field(None, ge=1, description="The maximum updates per network; by default set by the data.")
    workers: int = Field(1, ge=1, le=256, description="The number of training processes, each with its own users.")
    launcher: Literal["torchrun", "spark"] = Field(
        "torchrun", description="The launcher of several workers: torchrun on this machine, or the [spark] master."
    )
    warm_start: bool = Field(True, description="Start from the champion's weights where its inputs are compatible.")
    held_out: float = Field(0.1, ge=0.01, le=0.5, description="The share of users kept out of training for the gate.")
    calibration_tolerance: float = Field(
        0.1, gt=0, description="The allowed relative error of mean Q on held-out users' returns, beyond sampling noise."
    )
    replay_tolerance: float = Field(
        0.1, ge=0, le=1, description="The share of plain logged auctions whose winners may differ in a replay at α = 0."
    )
