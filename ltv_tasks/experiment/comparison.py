"""Compares one metric between treatment and control, with the user as the unit."""

import math

from pydantic import Field

from ltv_ranker.stored_model import StoredModel
from ltv_tasks.statistics.clustered import ClusteredRatio

MIN_EFFECTIVE_USERS = 30  # with fewer, a normal interval has too little coverage


class MetricComparison(StoredModel):
    """One metric in both groups. A field is None if the data are insufficient for it.

    Attributes:
        treatment: The metric in the treatment group.
        control: The metric in the control group.
        lift: treatment / control − 1. In the overall result it is adjusted for the users' earlier behaviour.
        low: The lower bound of the lift's confidence interval.
        high: The upper bound.
        raw_lift: In the overall result, the lift without caps and without the adjustment.
        variance_reduction: In the overall result, the share of the lift's variance that the adjustment removed.
    """

    treatment: float | None = Field(alias="treatment")
    control: float | None = Field(alias="control")
    lift: float | None = Field(None, alias="lift")
    low: float | None = Field(None, alias="low")
    high: float | None = Field(None, alias="high")
    raw_lift: float | None = Field(None, alias="raw_lift")
    variance_reduction: float | None = Field(None, alias="variance_reduction")

    @property
    def difference(self) -> float:
        """The lift in the metric's own unit, or 0 if it is not known."""
        return (self.lift or 0) * (self.control or 0)

    @property
    def sign(self) -> int:
        """+1 if the interval is above zero, −1 if it is below zero, and otherwise 0."""
        if self.low is not None and self.low > 0:
            return 1
        if self.high is not None and self.high < 0:
            return -1
        return 0

    def __str__(self) -> str:
        if self.lift is None:
            return "not known yet"
        interval = "too few users" if self.low is None else f"{self.low:+.1%} to {self.high:+.1%}"
        return f"{self.lift:+.1%} ({interval})"


def compare_groups(treatment: ClusteredRatio, control: ClusteredRatio, critical_value: float) -> MetricComparison:
    """Compare `treatment` with `control`, within `critical_value` standard errors of the log of their ratio."""
    comparison = MetricComparison(
        treatment=treatment.value if treatment.sum_x else None, control=control.value if control.sum_x else None
    )
    if comparison.treatment is None or comparison.control is None or comparison.control <= 0:
        return comparison
    ratio = comparison.treatment / comparison.control
    comparison.lift = ratio - 1
    if _has_enough_users(treatment) and _has_enough_users(control):
        # By the delta method, Var(log r) = Var(r) / r². The groups are independent.
        log_variance = sum(group.variance / group.value**2 for group in (treatment, control))
        margin = critical_value * math.sqrt(log_variance)
        comparison.low = ratio * math.exp(-margin) - 1
        comparison.high = ratio * math.exp(margin) - 1
    return comparison


def _has_enough_users(group: ClusteredRatio) -> bool:
    """The effective number of users is (Σy)² / Σy²."""
    return group.sum_y > 0 and group.sum_y**2 >= MIN_EFFECTIVE_USERS * group.sum_yy > 0
