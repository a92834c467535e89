"""The report on a value model: its gate, its accuracy, and what ranking with it would gain and cost."""

from itertools import groupby

from ltv_ranker.artifacts.manifest import Manifest
from ltv_tasks.evaluation.accuracy import Accuracy
from ltv_tasks.evaluation.frontier import FrontierPoint
from ltv_tasks.evaluation.review import ModelReview
from ltv_tasks.registry.validation_results import ValidationResult
from ltv_tasks.reports.charts import draw_chart
from ltv_tasks.reports.page import render_template

MAX_LISTED_BIDDERS = 200
POINT_MARKERS = {
    "chosen": ("o", "Chosen"),
    "paper": ("s", "β = 1 within the budgets"),
    "value share": ("x", "Value share"),
}


def render_value_report(manifest: Manifest, review: ModelReview, gate_result: ValidationResult) -> str:
    """Return the HTML report on the version that `manifest` describes, from its `review` and its `gate_result`."""
    accuracy = review.accuracy
    return render_template(
        "value.html",
        manifest=manifest,
        review=review,
        gate_result=gate_result,
        max_listed_bidders=MAX_LISTED_BIDDERS,
        calibration_chart=_draw_calibration_chart(accuracy) if accuracy and not accuracy.non_finite_count else None,
        frontier_chart=_draw_frontier_chart(review.frontier) if review.frontier else None,
        training_chart=_draw_training_chart(review),
    )


def _draw_calibration_chart(accuracy: Accuracy) -> str:
    predicted, realized = zip(*accuracy.bins, strict=True)
    with draw_chart("Mean Q, by decile of the held-out steps", "Mean realized discounted return") as chart:
        chart.axes.plot(predicted, predicted, color="grey", linestyle="--", label="Perfect calibration")
        chart.axes.plot(predicted, realized, "o", label="This model")
    return chart.data_uri


def _draw_frontier_chart(points: list[FrontierPoint]) -> str:
    with draw_chart("Payments given up (%)", "Lift in discounted reward (%)") as chart:
        for beta, group in groupby(points, lambda point: point.beta):
            curve = list(group)
            name = "The paper's rule, β = 1" if beta == 1 else f"β = {beta:g}"
            costs = [100 * point.payments_given_up for point in curve]
            estimates = [point.lift for point in curve if point.lift]
            if len(estimates) < len(curve):
                chart.axes.plot(
                    costs, [100 * point.claimed_lift for point in curve], "--", label=f"{name}, by its own Q"
                )
                continue
            chart.axes.plot(costs, [100 * estimate.lift for estimate in estimates], label=f"{name}, with 95% interval")
            lows = [100 * estimate.low for estimate in estimates]
            chart.axes.fill_between(costs, lows, [100 * estimate.high for estimate in estimates], alpha=0.15)
        for point in points:
            if point.label in POINT_MARKERS:
                marker, label = POINT_MARKERS[point.label]
                lift = point.lift.lift if point.lift else point.claimed_lift
                chart.axes.plot(100 * point.payments_given_up, 100 * lift, marker, color="black", label=label)
    return chart.data_uri


def _draw_training_chart(review: ModelReview) -> str:
    with draw_chart("Updates", "Gain in validation log-likelihood") as chart:
        for network_name, history in review.training_histories.items():
            chart.axes.plot(
                [0, *history.validation_gains],
                [0, *history.validation_gains.values()],
                label=f"{network_name}, best at update {history.best_update:,}",
            )
    return chart.data_uri
