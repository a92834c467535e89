"""How well Q predicts held-out users' realized discounted returns."""

import math
from typing import Self

import numpy as np
from pydantic import Field

from ltv_ranker.stored_model import StoredModel
from ltv_tasks.evaluation.scored_pages import ScoredPages, find_mature_pages
from ltv_tasks.settings import Settings
from ltv_tasks.statistics.clustered import ClusteredRatio
from ltv_tasks.value.data.trajectories import Trajectories

CALIBRATION_BIN_COUNT = 10
COARSE_BASELINE_VALUE_COUNT = 100  # a predictor with no more distinct values than this is not used as a baseline


class RelativeDifference(StoredModel, ser_json_inf_nan="constants"):
    """A ratio of two sums minus 1, with its standard error clustered by user."""

    value: float = Field(alias="value")
    standard_error: float = Field(alias="error")

    @classmethod
    def from_observations(cls, numerators: np.ndarray, denominators: np.ndarray, users: np.ndarray) -> Self:
        """Compare Σ `numerators` with Σ `denominators`, clustered by the indices `users`.

        If Σ `denominators` is 0, the value is 0 where Σ `numerators` is 0 too, and NaN otherwise.
        """
        ratio = ClusteredRatio.from_observations(numerators, denominators, users)
        if not ratio.sum_x:
            return cls(value=math.nan if ratio.sum_y else 0, standard_error=0)
        return cls(value=ratio.value - 1, standard_error=math.sqrt(ratio.variance))


class Accuracy(StoredModel, ser_json_inf_nan="constants"):
    """Statistics of Q and of the realized returns, over the held-out steps whose whole horizon is known.

    Attributes:
        non_finite_count: The steps whose Q is not finite.
        highest_possible_q: The return if every impression had the highest reward, and the longest visit recurred daily.
        bias: The realized returns relative to Q.
        newest_bias: The same for the younger steps, over the days that are known, if there are any.
        versus_constant: The squared errors relative to those of the mean return.
        versus_champion: The squared errors relative to the champion's, if there is one.
        explained_variance: The share of the variance of a step's own reward that the model explains.
        baseline_explained_variance: The same for eCVR or the champion, whichever is higher.
        bins: The mean Q and the mean return, by decile of Q.
    """

    step_count: int = Field(alias="steps")
    user_count: int = Field(alias="users")
    non_finite_count: int = Field(alias="not_finite")
    lowest_q: float = Field(alias="lowest_q")
    highest_q: float = Field(alias="highest_q")
    highest_possible_q: float = Field(alias="highest_possible")
    mean_q: float = Field(alias="mean_q")
    mean_return: float = Field(alias="mean_return")
    bias: RelativeDifference = Field(alias="bias")
    newest_bias: RelativeDifference | None = Field(None, alias="newest_bias")
    versus_constant: RelativeDifference = Field(alias="versus_constant")
    versus_champion: RelativeDifference | None = Field(alias="versus_champion")
    explained_variance: float = Field(alias="explained")
    baseline_explained_variance: float | None = Field(alias="explained_before")
    bins: list[tuple[float, float]] = Field(alias="bins")


def measure_accuracy(candidate: ScoredPages, champion: ScoredPages | None, settings: Settings) -> Accuracy | None:
    """Measure `candidate`, and compare it with `champion` on the same pages. Return None if no page is mature."""
    pages = candidate.pages
    impressions = candidate.adjusted.impressions
    rows = np.flatnonzero(find_mature_pages(pages, settings.horizon_days))
    if not len(rows):
        return None
    q = candidate.q[rows]
    immediate = candidate.immediate[rows]
    all_rewards, all_futures = pages.compute_realized_returns(settings.gamma)
    rewards = all_rewards[rows]
    returns = rewards + all_futures[rows]
    users = pages.user_index[rows]
    squared_errors = (q - returns) ** 2
    baselines = [candidate.sum_by_page(impressions.get_column(candidate.scorer.features.encoding.rate_column))[rows]]
    versus_champion = None
    if champion:
        baselines.append(champion.immediate[rows])
        versus_champion = RelativeDifference.from_observations(squared_errors, (champion.q[rows] - returns) ** 2, users)
    baseline_variances = [
        _compute_explained_variance(baseline, rewards)
        for baseline in baselines
        if len(np.unique(baseline[np.isfinite(baseline)])) > COARSE_BASELINE_VALUE_COUNT
    ]
    max_visit_length = int((impressions.visit_end_row - np.arange(len(impressions))).max()) + 1
    rows_by_bin = np.array_split(q.argsort(), min(CALIBRATION_BIN_COUNT, len(q)))
    return Accuracy(
        step_count=len(rows),
        user_count=len(np.unique(users)),
        non_finite_count=int((~np.isfinite(candidate.q)).sum()),
        lowest_q=q.min(),
        highest_q=q.max(),
        highest_possible_q=max_visit_length * pages.reward_rule.cap / (1 - settings.gamma),
        mean_q=q.mean(),
        mean_return=returns.mean(),
        bias=RelativeDifference.from_observations(returns, q, users),
        newest_bias=_measure_newest_bias(pages, candidate.q, all_rewards + all_futures, settings),
        versus_constant=RelativeDifference.from_observations(squared_errors, (returns - returns.mean()) ** 2, users),
        versus_champion=versus_champion,
        explained_variance=_compute_explained_variance(immediate, rewards),
        baseline_explained_variance=max(baseline_variances, default=None),
        bins=[(q[bin_rows].mean(), returns[bin_rows].mean()) for bin_rows in rows_by_bin],
    )


def _measure_newest_bias(
    pages: Trajectories, q: np.ndarray, returns: np.ndarray, settings: Settings
) -> RelativeDifference | None:
    """Compare the `returns` so far of the pages that are not mature with the share of `q` that should have arrived.

    That share, for each age in days, is measured on the mature pages. So the comparison owes nothing to the model.
    """
    is_mature = find_mature_pages(pages, settings.horizon_days)
    is_young = ~is_mature & (pages.known_delay_count > 0) & pages.get_column("in_groups", False)
    mature_rows = np.flatnonzero(is_mature)
    if not is_young.any() or not returns[mature_rows].sum():
        return None
    starts_anew = pages.is_visit_start & (np.roll(pages.visit_gap, 1) == 0)
    trajectory = np.append(starts_anew.cumsum(), -1)
    day = pages.day_number - pages.day_number.min()
    keys = trajectory[:-1] * (day.max() + settings.horizon_days + 1) + day
    shares = np.ones(settings.horizon_days + 1)
    for age in range(settings.horizon_days):
        later_rows = keys.searchsorted(keys[mature_rows] + age, "right")
        continues = trajectory[later_rows] == trajectory[mature_rows]
        gaps = day[later_rows[continues]] - day[mature_rows[continues]]
        shares[age] -= settings.gamma**gaps @ returns[later_rows[continues]] / returns[mature_rows].sum()
    expected = q * shares[pages.get_column("return_days_known", 0)]
    return RelativeDifference.from_observations(returns[is_young], expected[is_young], pages.user_index[is_young])


def _compute_explained_variance(predicted: np.ndarray, observed: np.ndarray) -> float:
    """Compute the squared correlation where `predicted` is finite, or 0 if either side is constant."""
    is_finite = np.isfinite(predicted)
    predicted = predicted[is_finite]
    observed = observed[is_finite]
    has_variance = is_finite.any() and predicted.std() > 0 and observed.std() > 0
    return float(np.corrcoef(predicted, observed)[0, 1] ** 2) if has_variance else 0.0
