"""The checks of the steps that dbt built for one day, and of the attribution of its orders."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.days.sampling_noise import compute_min_count

MODEL_ERROR_ADVICE = (
    "This is a defect in the dbt models, not in your logs. Revert any change to them; "
    "the last build stays current meanwhile."
)
# By the column of the step_audit model that counts the violation.
VIOLATION_DESCRIPTIONS = {
    "malformed_steps": "steps without an id or a value of `terminal`, or with a reward other than 0 or 1",
    "impossible_gaps": "steps whose gap is negative or extends beyond the known days",
    "false_terminals": "terminal steps that have a successor, or whose horizon is not fully known",
    "false_successors": "steps that are their own successor, or have a gap but no successor",
    "misattributed_conversions": "conversions outside the attribution window",
    "histories_from_the_future": "histories that contain more than the ranker could have known",
}
# By the column `attribution` of the order_attribution model.
ATTRIBUTION_DESCRIPTIONS = {
    "last_click": "go to a click",
    "last_impression": "go to an impression",
    "preceding_step": "are unattributed and credited to the preceding step",
    "none": "are unattributed",
    "anonymous": "are anonymous",
    "unknown": "follow an unknown day",
}


def check_steps(audit: dict[str, Any], impression_count: int) -> Iterator[Check]:
    """Yield the checks of one day's steps.

    Args:
        audit: The day's row of the step_audit model, or an empty dict if the build created no steps for the day.
        impression_count: The number of impressions with a user that were loaded for the day.
    """
    yield Check(
        name="every_impression_is_a_step",
        description="closed and open steps",
        observed=audit.get("steps", 0),
        low=impression_count,
        high=impression_count,
        advice=MODEL_ERROR_ADVICE,
    )
    for column, description in VIOLATION_DESCRIPTIONS.items():
        observed = audit.get(column, None if impression_count else 0)
        yield Check(name=f"no_{column}", description=description, observed=observed, high=0, advice=MODEL_ERROR_ADVICE)


def check_attribution(order_counts: Counter[str], max_share: float) -> Iterator[Check]:
    """Yield the check that at most `max_share` of a day's orders match no step, unless none could have matched.

    `order_counts` has the orders without an impression_id, by the keys of ATTRIBUTION_DESCRIPTIONS.
    """
    order_count = order_counts.total() - order_counts["anonymous"] - order_counts["unknown"]
    if not order_count:
        return
    yield Check(
        name="unattributed_share",
        description=f"the share of {order_count:,} orders with a user_id that match no step",
        observed=order_counts["none"] / order_count,
        high=1 - compute_min_count((1 - max_share) * order_count) / order_count,
        advice="Land conversions with the same user ids, item ids and clock as the impressions. If so many orders are "
        "of items that were not shown, raise max_unattributed_share in ltv.toml, or set credit_unattributed_orders.",
    )


def describe_attribution(order_counts: Counter[str]) -> str:
    """Return a sentence with the share of each attribution in `order_counts`, which must have an order."""
    shares = [
        f"{order_counts[attribution] / order_counts.total():.1%} {description}"
        for attribution, description in ATTRIBUTION_DESCRIPTIONS.items()
        if order_counts[attribution]
    ]
    return f"Of {order_counts.total():,} orders without an impression_id, {', '.join(shares)}."
