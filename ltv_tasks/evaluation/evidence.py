"""What held-out users' realized rewards say about the two parts of Q, and the placebo test."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from ltv_ranker.stored_model import StoredModel
from ltv_ranker.value.causal import Baseline
from ltv_tasks.evaluation.regression import AdjustedSlopes, compute_item_variance, fit_slopes
from ltv_tasks.evaluation.scored_pages import ScoredPages, find_mature_pages
from ltv_tasks.settings import Settings
from ltv_tasks.statistics.estimates import Estimate, UnsupportedEstimateError
from ltv_tasks.value.data.trajectories import Trajectories

# Below these sizes, normal intervals have too low a coverage.
MIN_USERS = 100
MIN_CONVERTED_USERS = 30
EVIDENCE_STANDARD_ERRORS = 2.0
PLACEBO_STANDARD_ERRORS = 3.0
MAX_PLACEBO_SLOPE = 0.25  # earlier reward per unit of advantage, of which the later reward has about 1


class Slope(StoredModel):
    """The realized reward that goes with one unit of a prediction, and its standard error."""

    value: float = Field(alias="value")
    standard_error: float = Field(alias="error")

    @property
    def is_positive(self) -> bool:
        """Whether the slope is above 0 beyond sampling noise."""
        return self.value > EVIDENCE_STANDARD_ERRORS * self.standard_error

    @property
    def placebo_limit(self) -> float:
        """The largest size that the slope may have as a placebo."""
        return MAX_PLACEBO_SLOPE + PLACEBO_STANDARD_ERRORS * self.standard_error


@dataclass(frozen=True)
class HeldOutEffects:
    """The slopes of mature held-out pages' own `reward` and `future` rewards, with each page's user and first item."""

    reward: AdjustedSlopes
    future: AdjustedSlopes
    users: np.ndarray
    items: np.ndarray

    def compute_standard_error(self, estimate: Estimate) -> float:
        """Compute the standard error of `estimate`, clustered by user and by item."""
        item_variance = compute_item_variance(estimate.influence, self.items)
        return float(np.sqrt(estimate.compute_standard_error(self.users) ** 2 + item_variance))

    def measure_slope(self, slopes: AdjustedSlopes, prediction_changes: np.ndarray) -> Slope:
        """Measure the change in the outcome of `slopes` that goes with `prediction_changes`."""
        estimate = slopes.estimate_change(prediction_changes)
        return Slope(value=estimate.value, standard_error=self.compute_standard_error(estimate))


def fit_held_out_effects(scored: ScoredPages, settings: Settings) -> HeldOutEffects:
    """Regress what followed the mature pages of `scored` on the model's predictions.

    Raises:
        UnsupportedEstimateError: If too few users have such pages, or have a reward on them.
    """
    pages = scored.pages
    is_mature = find_mature_pages(pages, settings.horizon_days)
    rewards, futures = (values[is_mature] for values in pages.compute_realized_returns(settings.gamma))
    require_users(pages.user_index[is_mature], rewards)
    predictions = np.column_stack([scored.immediate, scored.advantage])[is_mature]
    controls = scored.adjusted.build_controls(scored.baseline)[is_mature]
    reward_slopes, future_slopes = fit_slopes(predictions, controls, [rewards, futures])
    items = scored.adjusted.inputs.item_rows[scored.adjusted.impressions.page_starts]
    return HeldOutEffects(reward_slopes, future_slopes, pages.user_index[is_mature], items[is_mature])


def measure_placebo(scored: ScoredPages, settings: Settings) -> Slope | None:
    """Regress rewards from before each page on its advantage, given the state that the model adjusts for.

    An item cannot cause them, so a slope shows that the advantage reflects the item's audience. Return None if the
    model has no advantage, or too few users have such rewards.
    """
    pages = scored.pages
    earlier_rewards = _sum_unseen_earlier_rewards(pages, settings.history_lag_days)
    if len(np.unique(pages.user_index[earlier_rewards > 0])) < MIN_CONVERTED_USERS:
        return None
    baseline = scored.baseline
    if not scored.scorer.causal:
        baseline = Baseline(baseline.immediate, baseline.future, np.full(len(pages), np.nan))
    controls = scored.adjusted.build_state_controls(baseline)
    [slopes] = fit_slopes(scored.advantage[:, None], controls, [earlier_rewards])
    if not slopes.is_identified.all():
        return None
    estimate = slopes.estimate_change(np.ones(1))
    return Slope(value=estimate.value, standard_error=estimate.compute_standard_error(pages.user_index))


def require_users(users: np.ndarray, rewards: np.ndarray) -> None:
    """Raise UnsupportedEstimateError unless enough `users`, and enough with `rewards`, are there for an interval."""
    user_count = len(np.unique(users))
    converted_count = len(np.unique(users[rewards > 0]))
    if user_count < MIN_USERS or converted_count < MIN_CONVERTED_USERS:
        raise UnsupportedEstimateError(
            f"The usable pages come from {user_count:,} held-out users, of whom {converted_count:,} had a reward. "
            f"An interval needs {MIN_USERS} and {MIN_CONVERTED_USERS}."
        )


def _sum_unseen_earlier_rewards(pages: Trajectories, history_lag_days: int) -> np.ndarray:
    """Sum the rewards that the state cannot hold: those of the same visit, and the late ones of the visit before."""
    visit_index = pages.is_visit_start.cumsum() - 1
    visit_rewards = np.column_stack([np.bincount(visit_index, column) for column in pages.rewards.T])
    gaps = pages.visit_gap[pages.is_visit_start][:, None]
    is_late = (gaps > 0) & (np.arange(visit_rewards.shape[1]) > gaps - history_lag_days)
    late_rewards = np.roll((visit_rewards * is_late).sum(1), 1)
    return pages.sum_earlier_in_visit(pages.rewards.sum(1)) + late_rewards[visit_index]
