"""What the readout excluded, lacked or capped, and the notes that report it."""

from collections.abc import Container

from pydantic import Field

from ltv_ranker.stored_model import StoredModel

EXCLUSION_REASONS = {
    "anonymous": "they have no user_id, and users are what is assigned to a group",
    "before_start": "they have a group, but precede experiment.start",
    "no_group": "they have no experiment_group, and no earlier impression enrolled their user",
    "other_group": 'their experiment_group is neither "treatment" nor "control", such as "{group}"',
}


class Exclusion(StoredModel):
    """The `impression_count` impressions that are excluded for `reason`, and the `example_group` of one of them."""

    reason: str = Field(alias="reason")
    impression_count: int = Field(alias="impressions")
    example_group: str | None = Field(alias="example_group")

    def __str__(self) -> str:
        reason = EXCLUSION_REASONS[self.reason].format(group=self.example_group)
        return f"{self.impression_count:,} impressions are excluded: {reason}."


class MeasureCap(StoredModel):
    """The cap on each user's total of one measure.

    Attributes:
        limit: The cap, which is the same in both groups.
        treated_users: The number of treated users above it.
        control_users: The number of control users above it.
        largest_total: The largest magnitude of a user's total.
    """

    limit: float = Field(alias="limit")
    treated_users: int = Field(alias="treated_users")
    control_users: int = Field(alias="control_users")
    largest_total: float = Field(alias="largest_total")

    def __str__(self) -> str:
        return (
            f"{self.treated_users:,} treated and {self.control_users:,} control users are capped at "
            f"{self.limit:,.7g}, and the largest total is {self.largest_total:,.7g}"
        )


class MissingValues(StoredModel):
    """The number of counted impressions, or for `order_value` of conversions, that lack each value."""

    group: int = Field(0, alias="experiment_group")
    clicked: int = Field(0, alias="clicked")
    price: int = Field(0, alias="price")
    rate: int = Field(0, alias="rate")
    order_value: int = Field(0, alias="order_value")

    def list_notes(self, metrics: Container[str], *, is_billed_by_click: bool) -> list[str]:
        """Return a message for each missing value that affects one of `metrics`."""
        click_measure = "revenue" if is_billed_by_click and "revenue" in metrics else "clicks"
        messages = [
            (
                self.group,
                "impressions",
                'impressions of enrolled users are logged as neither "treatment" nor "control", and count in the '
                "group in which their user enrolled",
            ),
            (self.clicked, click_measure, f"impressions have no `clicked` value, and add no {click_measure}"),
            (self.price, "revenue", "impressions have no `price`, and add no revenue"),
            (self.rate, "expected_payments", "impressions have no predicted rate, and add no expected payments"),
            (self.order_value, "order_value", "conversions have no `value`, and add no order value"),
        ]
        return [f"{count:,} {message}." for count, metric, message in messages if count and metric in metrics]
