"""An experiment's results so far: overall, by day, by week and by bidder (Xu et al., figures 3 and 4)."""

from datetime import date

from pydantic import Field, computed_field

from ltv_ranker.auction.billing import Billing
from ltv_ranker.stored_model import StoredModel
from ltv_tasks.experiment.comparison import MetricComparison
from ltv_tasks.experiment.data_quality import Exclusion, MeasureCap, MissingValues
from ltv_tasks.experiment.recommendation import Recommendation, recommend_action

# For each billed event, the formula of each payment metric.
PAYMENT_FORMULAS = {
    "conversion": {"revenue": "price × converted", "expected_payments": "price × predicted conversion rate"},
    "click": {"revenue": "price × clicked", "expected_payments": "price × predicted click rate"},
    "impression": {"revenue": "price", "expected_payments": "price"},
}


class PeriodResult(StoredModel):
    """The results of consecutive days.

    Attributes:
        first: The first day.
        last: The last day.
        final: False while conversions can still arrive for these days' impressions.
        metrics: The comparison for each metric whose columns are logged.
        bidder_spread: For weeks only, the standard deviation of the bidders' lifts in each metric.
    """

    first: date = Field(alias="first")
    last: date = Field(alias="last")
    final: bool = Field(alias="final")
    metrics: dict[str, MetricComparison] = Field(alias="metrics")
    bidder_spread: dict[str, float] = Field({}, alias="bidder_spread")


class Readout(StoredModel):
    """The content of readout.json.

    Attributes:
        name: The experiment's name.
        share: The configured share of treated users.
        treated_users: The number of users in the treatment group.
        control_users: The number of users in the control group.
        ratio_mismatch: Whether those numbers ever contradicted `share`.
        users_in_both_groups: The number of users with impressions in both groups.
        follows_hash: Whether the logged groups are those that `name` and `share` assign.
        missing_days: The days without impressions between the first day and the last.
        overall: The result of all days.
        weeks: The result of each week, counted from the first day.
        days: The result of each day.
        bidders: The metrics of each bidder, in descending order of conversions.
        billing: The event that a price is for.
        impressions_without_clicked: If `billing` is "click", the number of impressions without a `clicked` value.
        missing_values: How many of the counted impressions lack each value.
        exclusions: The impressions that are not counted.
        caps: The cap of each measure in which a user exceeds it.
        has_earlier_treatment: Whether the same groups were in use before the first day.
        has_earlier_imbalance: Whether the groups' activity otherwise differed before their users enrolled.
        gain_metric: The metric that the treatment is meant to increase.
        max_revenue_loss: The share of revenue that a launch may cost.
        input_fingerprint: The fingerprint of the steps, items and settings.
    """

    name: str = Field(alias="name")
    share: float = Field(alias="share")
    treated_users: int = Field(alias="treated_users")
    control_users: int = Field(alias="control_users")
    ratio_mismatch: bool = Field(alias="ratio_mismatch")
    users_in_both_groups: int = Field(alias="users_in_both_groups")
    follows_hash: bool = Field(alias="follows_hash")
    missing_days: list[date] = Field(alias="missing_days")
    overall: PeriodResult = Field(alias="overall")
    weeks: list[PeriodResult] = Field(alias="weeks")
    days: list[PeriodResult] = Field(alias="days")
    bidders: dict[str, dict[str, MetricComparison]] = Field(alias="bidders")
    billing: Billing = Field("conversion", alias="billing")
    impressions_without_clicked: int = Field(0, alias="impressions_without_clicked")
    missing_values: MissingValues = Field(default_factory=MissingValues, alias="missing_values")
    exclusions: list[Exclusion] = Field([], alias="exclusions")
    caps: dict[str, MeasureCap] = Field({}, alias="caps")
    has_earlier_treatment: bool = Field(False, alias="has_earlier_treatment")
    has_earlier_imbalance: bool = Field(False, alias="has_earlier_imbalance")
    gain_metric: str = Field("conversions", alias="gain_metric")
    max_revenue_loss: float = Field(0.01, alias="max_revenue_loss")
    input_fingerprint: str = Field("", alias="made_from")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def recommendation(self) -> Recommendation:
        """What to do, given the overall result."""
        if self.warnings:
            return Recommendation(action="review", reason="The figures are unreliable until the warning is explained.")
        return recommend_action(self.overall.metrics, self.gain_metric, self.max_revenue_loss)

    @property
    def adjustment_description(self) -> str:
        """A sentence on the adjustment for earlier behaviour, or an empty string if it reduced no variance."""
        reduction = self.overall.metrics[self.gain_metric].variance_reduction or 0
        if reduction < 0.005:
            return ""
        return (
            "The overall changes are adjusted for each user's earlier behaviour and enrollment day (CUPED), which "
            f"removes {reduction:.0%} of the variance in {self.gain_metric.replace('_', ' ')}."
        )

    @property
    def billing_description(self) -> str:
        """A sentence that names the billed event, and the formula of each payment metric that is shown."""
        formulas = [
            f"{name.replace('_', ' ')} = {formula}"
            for name, formula in PAYMENT_FORMULAS[self.billing].items()
            if name in self.overall.metrics
        ]
        description = f'Each {self.billing} is billed (billing = "{self.billing}")'
        return f"{description}: {'; '.join(formulas)}." if formulas else f"{description}."

    @property
    def warnings(self) -> list[str]:
        """Messages about defects in the assignment, which make every result unreliable."""
        messages = []
        if self.ratio_mismatch:
            observed_share = self.treated_users / (self.treated_users + self.control_users)
            messages.append(
                f"Sample-ratio mismatch: users joined the groups in a ratio that chance does not explain "
                f"({observed_share:.1%} are treated, and experiment.share is {self.share:.1%}). "
                "Look for lost logs or a share that was changed."
            )
        if self.users_in_both_groups:
            messages.append(
                f"{self.users_in_both_groups:,} users were seen in both groups, and count in their first. If the "
                "experiment's name or share changed, give it a new name and set experiment.start to its first "
                "whole day."
            )
        if self.has_earlier_imbalance:
            messages.append(
                "The groups' activity differed before their users enrolled, by more than chance explains. Check that "
                "the assignment is random, and that experiment_group is logged from a user's first treated impression."
            )
        return messages

    @property
    def notes(self) -> list[str]:
        """Messages about the data that do not by themselves invalidate the results."""
        messages = []
        if not self.follows_hash:
            messages.append(
                "The logged groups are not those that experiment.name and experiment.share assign. Unless you assign "
                "users yourself, the first days belong to another experiment: set experiment.start."
            )
        if self.missing_days:
            messages.append(f"Days without built impressions are excluded: {', '.join(map(str, self.missing_days))}.")
        if self.has_earlier_treatment:
            messages.append(
                "The users were in the same groups before experiment.start. The changes include what remains of that "
                "treatment, and are not adjusted for earlier behaviour. A new experiment.name reassigns the users."
            )
        messages += map(str, self.exclusions)
        messages += self.missing_values.list_notes(self.overall.metrics, is_billed_by_click=self.billing == "click")
        for name, cap in self.caps.items():
            raw_lift = self.overall.metrics[name].raw_lift
            raw_change = "" if raw_lift is None else f" Uncapped and unadjusted, the change is {raw_lift:+.1%}."
            messages.append(f"Outliers in {name.replace('_', ' ')}: {cap}.{raw_change}")
        if self.impressions_without_clicked and "revenue" not in self.overall.metrics:
            messages.append(
                'Revenue is not shown: billing is "click", and no impression of the experiment has both `price` and '
                "`clicked`. Log both columns with the impressions."
            )
        return messages

    def __str__(self) -> str:
        lines = [
            f"Experiment {self.name}, {self.overall.first} to {self.overall.last}: "
            f"{self.treated_users:,} treated users against {self.control_users:,}.",
            *(f"  {name.replace('_', ' '):<18} {metric}" for name, metric in self.overall.metrics.items()),
            self.billing_description,
            self.adjustment_description,
            *self.warnings,
            *self.notes,
            f"Recommendation: {self.recommendation}",
        ]
        return "\n".join(filter(None, lines))
