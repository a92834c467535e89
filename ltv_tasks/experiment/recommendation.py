"""The recommendation that ends a readout. It weighs the gain in the reward against the cost in revenue."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from ltv_ranker.stored_model import StoredModel
from ltv_tasks.experiment.comparison import MetricComparison

type RecommendedAction = Literal["launch", "stop", "continue", "review"]

METRIC_BY_REWARD = {"conversion": "conversions", "value": "order_value", "click": "clicks"}
HEADLINES: dict[RecommendedAction, str] = {
    "launch": "Launch.",
    "stop": "Do not launch.",
    "continue": "Keep the experiment running.",
    "review": "Do not decide yet.",
}


class Recommendation(StoredModel):
    """The recommended `action`, and the `reason` for it in whole sentences."""

    action: RecommendedAction = Field(alias="action")
    reason: str = Field(alias="reason")

    @property
    def headline(self) -> str:
        """The action as a sentence."""
        return HEADLINES[self.action]

    def __str__(self) -> str:
        return f"{self.headline} {self.reason}"


def recommend_action(
    metrics: Mapping[str, MetricComparison], gain_metric: str, max_revenue_loss: float
) -> Recommendation:
    """Recommend a launch only if `metrics` show a gain in `gain_metric`, and a loss within `max_revenue_loss`."""
    gain = metrics[gain_metric]
    gain_name = gain_metric.replace("_", " ")
    cost_metric = next((name for name in ("revenue", "expected_payments") if name in metrics), None)
    cost = metrics[cost_metric] if cost_metric else None
    sentences = [f"The change in {gain_name} per user is {gain}"]
    if cost_metric:
        sentences[0] += f", and in {cost_metric.replace('_', ' ')} {cost}"
    limit = f"the {max_revenue_loss:.1%} that experiment.max_revenue_loss accepts"
    action: RecommendedAction
    if _is_loss_above(cost, max_revenue_loss):
        action, reason = "stop", f"The loss of revenue exceeds {limit}"
    elif gain.sign < 0:
        action, reason = "stop", f"The treatment reduces {gain_name}"
    elif _is_loss_above(metrics.get("expected_payments"), max_revenue_loss):
        action = "review"
        reason = (
            f"The change in expected payments is {metrics['expected_payments']}, a loss above {limit}, which revenue "
            "does not confirm. Check the setting billing and the predicted rates"
        )
    elif gain.sign == 0:
        action, reason = "continue", "The data do not show a gain yet"
    elif cost is None:
        action, reason = "review", "The gain is established, but its cost is unknown. Log `price` with the impressions"
    elif cost.low is None or cost.low < -max_revenue_loss:
        action, reason = "continue", f"The gain is established, but the loss of revenue may exceed {limit}"
    else:
        action, reason = "launch", f"The gain is established, and any loss of revenue is within {limit}"
    sentences.append(reason)
    if cost and gain.sign > 0 > cost.sign:
        unit = "unit of order value" if gain_metric == "order_value" else gain_name.removesuffix("s")
        sentences.append(f"Each additional {unit} costs about {-cost.difference / gain.difference:,.3g} in revenue")
    return Recommendation(action=action, reason=". ".join(sentences) + ".")


def _is_loss_above(comparison: MetricComparison | None, max_loss: float) -> bool:
    return comparison is not None and comparison.high is not None and comparison.high < -max_loss
