import pytest

from ltv_tasks.experiment.comparison import MetricComparison
from ltv_tasks.experiment.recommendation import recommend_action


def create_comparison(lift, margin=0.02, control=1.0):
    return MetricComparison(
        treatment=control * (1 + lift), control=control, lift=lift, low=lift - margin, high=lift + margin
    )


@pytest.mark.parametrize(
    ("lifts", "expected_action"),
    [
        ({"order_value": 0.1, "revenue": 0.015}, "launch"),
        ({"order_value": 0.1, "expected_payments": 0.015}, "launch"),
        ({"order_value": 0.1, "revenue": 0}, "continue"),
        ({"order_value": 0.01, "conversions": 0.5, "revenue": 0.1}, "continue"),
        ({"order_value": 0.1, "revenue": -0.4}, "stop"),
        ({"order_value": 0, "revenue": -0.04}, "stop"),
        ({"order_value": -0.1, "revenue": 0.1}, "stop"),
        ({"order_value": 0.1}, "review"),
        ({"order_value": 0.1, "revenue": 0.19, "expected_payments": -0.4}, "review"),
    ],
)
def test_a_launch_needs_a_gain_and_a_bounded_loss(lifts, expected_action):
    metrics = {name: create_comparison(lift) for name, lift in lifts.items()}
    assert recommend_action(metrics, "order_value", 0.01).action == expected_action


def test_an_accepted_loss_is_priced_per_unit_of_gain():
    metrics = {"conversions": create_comparison(0.1, control=2), "revenue": create_comparison(-0.05, control=12)}
    recommendation = recommend_action(metrics, "conversions", 0.1)
    assert recommendation.action == "launch"
    assert recommendation.reason.endswith("Each additional conversion costs about 3 in revenue.")
