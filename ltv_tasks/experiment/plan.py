"""The duration and share that an experiment needs, from the errors of an A/A test on past logs."""

import math
from dataclasses import dataclass
from datetime import date

import numpy as np

from ltv_tasks.experiment.adjustment import DailyLifts
from ltv_tasks.experiment.comparison import MIN_EFFECTIVE_USERS
from ltv_tasks.experiment.sequential import compute_boundary, simulate_error_paths

REPLAY_SHARE = 0.5
CANDIDATE_EFFECTS = np.geomspace(1e-5, 0.999, 10_000)


@dataclass(frozen=True)
class SharePlan:
    """The plan for one `share` of treated users.

    Attributes:
        share: The share of treated users.
        daily_power: For each replayed day, the probability that an interval has shown the effect by then.
        required_days: The first day with the requested power, or None if no replayed day has it.
        detectable_effect: The smallest effect that has that power on the last day, or None if none below 100% has.
    """

    share: float
    daily_power: np.ndarray
    required_days: int | None
    detectable_effect: float | None


def plan_share(replay: DailyLifts, share: float, effect: float, power: float) -> SharePlan:
    """Plan an experiment that is read daily, from the `replay` of an A/A test with REPLAY_SHARE.

    Args:
        replay: The metric's estimates in the A/A test.
        share: The share of treated users.
        effect: The relative change to detect, which is assumed to be the same on every day.
        power: The required probability of detecting it.
    """
    smaller_group_ratio = min(share, 1 - share) / REPLAY_SHARE
    has_interval = replay.effective_user_counts * smaller_group_ratio >= MIN_EFFECTIVE_USERS
    day_indices = np.flatnonzero(has_interval)
    daily_power = np.zeros(len(has_interval))
    if not len(day_indices):
        return SharePlan(share, daily_power, None, None)
    paths = simulate_error_paths(replay.influence[day_indices])
    boundary = compute_boundary(paths, day_indices + 1)
    distances = (boundary[:, None] - paths) * replay.standard_errors[day_indices, None]
    # For each day and path, the smallest log effect that takes an interval of the replay past zero by then.
    thresholds = np.minimum.accumulate(distances)
    daily_power[day_indices] = np.mean(thresholds < _scale_effect(effect, share), axis=1)
    daily_power = np.maximum.accumulate(daily_power)
    required_days = int(np.argmax(daily_power >= power)) + 1 if daily_power[-1] >= power else None
    effects = np.copysign(CANDIDATE_EFFECTS, effect)
    detectable_effects = effects[_scale_effect(effects, share) >= np.quantile(thresholds[-1], power)]
    return SharePlan(share, daily_power, required_days, next(iter(detectable_effects.tolist()), None))


def _scale_effect(effect: float | np.ndarray, share: float) -> np.floating | np.ndarray:
    """Return the log effect that is as many standard errors in the replay as `effect` is with `share`.

    As for a Poisson count, the relative variance of a group is inversely proportional to its size and to its mean.
    """
    variance_ratio = REPLAY_SHARE * (1 - REPLAY_SHARE) * (1 / (share * (1 + effect)) + 1 / (1 - share))
    return np.abs(np.log1p(effect)) / np.sqrt(variance_ratio)


@dataclass(frozen=True)
class ExperimentPlan:
    """The plans for detecting `effect` in `metric` with `power`.

    Attributes:
        metric: The metric's name.
        effect: The relative change to detect.
        power: The required probability of detecting it.
        first_day: The first replayed day.
        day_count: The number of days from that to the last replayed day.
        missing_day_count: How many of those days have no built impressions.
        user_count: The number of users on those days.
        shares: The plan for each share.
    """

    metric: str
    effect: float
    power: float
    first_day: date
    day_count: int
    missing_day_count: int
    user_count: int
    shares: list[SharePlan]

    def __str__(self) -> str:
        lines = [
            f"To detect {self.effect:+.1%} in {self.metric.replace('_', ' ')} with {self.power:.0%} power, read daily, "
            f"from a replay of {self.user_count:,} users over the {self.day_count} days from {self.first_day}:",
            f"  {'share':>6}{'days':>10}{f'power in {self.day_count} days':>20}"
            f"{f'detectable in {self.day_count} days':>25}",
        ]
        for plan in self.shares:
            days = plan.required_days or f"over {self.day_count}"
            detectable = "too few users" if plan.detectable_effect is None else f"{plan.detectable_effect:+.1%}"
            lines.append(f"  {plan.share:>6.1%}{days:>10}{plan.daily_power[-1]:>20.0%}{detectable:>25}")
        if self.missing_day_count:
            lines.append(f"{self.missing_day_count} of these days have no built impressions, which lengthens the plan.")
        return "\n".join([*lines, self._describe_conclusion()])

    def _describe_conclusion(self) -> str:
        if feasible_plans := [plan for plan in self.shares if plan.required_days]:
            fastest = min(feasible_plans, key=lambda plan: (plan.required_days, plan.share))
            return f"The shortest experiment has share = {fastest.share:g}, and takes {fastest.required_days} days."
        conclusion = f"No share reaches that power within the {self.day_count} days that were replayed."
        effects = [abs(math.log1p(plan.detectable_effect)) for plan in self.shares if plan.detectable_effect]
        if not effects:
            return conclusion
        day_count = math.ceil(self.day_count * (min(effects) / math.log1p(self.effect)) ** 2)
        return (
            f"{conclusion} The best share would take about {day_count:,} days if every further day were as informative "
            "as these. Users return, so expect more."
        )
