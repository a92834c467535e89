import pytest
from matplotlib.axes import Axes
from support.pages import extract_text

from ltv_ranker.artifacts.manifest import read_manifest
from ltv_tasks.evaluation.evidence import Slope
from ltv_tasks.evaluation.findings import Evidence
from ltv_tasks.evaluation.lift import LiftEstimate
from ltv_tasks.evaluation.review import ModelReview
from ltv_tasks.evaluation.scored_auctions import ReplayFidelity
from ltv_tasks.registry.validation_results import read_validation_result
from ltv_tasks.reports.value import render_value_report


@pytest.fixture
def manifest(workspace):
    return read_manifest(workspace.artifacts_directory / "value" / "v000002")


@pytest.fixture
def review(workspace):
    path = workspace.artifacts_directory / "value" / "v000002" / "review.json"
    return ModelReview.model_validate_json(path.read_bytes())


@pytest.fixture
def gate_result(workspace):
    return read_validation_result(workspace, "value_gate", "v000002")


def test_the_report_shows_the_calibration_accuracy_bidders_and_gate(manifest, review, gate_result):
    estimate = LiftEstimate(name="Regression", lift=0.05, low=-0.01, high=0.11)
    review.evaluation.estimates = [estimate]
    review.evaluation.unavailable = {"Weighting": "No propensities."}
    review.frontier[-1].lift = estimate
    page = render_value_report(manifest, review, gate_result)
    text = extract_text(page)
    assert "Value model v000002 Passed its gate." in text
    assert "starting from v000001" in text
    assert f"α is {review.calibration.alpha:.4g} and β is 1," in text
    assert "Regression +5.0% (-1.0% to +11.0%)" in text
    assert "Weighting None. No propensities." in text
    assert f"{review.frontier[-1].alpha:.4g} +5.0% (-1.0% to +11.0%)" in text
    assert f"{review.bidders[0].bidder} {review.bidders[0].wins[0]:,.0f}" in text
    assert f"On {review.accuracy.step_count:,} steps of {review.accuracy.user_count:,} held-out users" in text
    assert "passed q_is_calibrated" in text
    assert page.count('src="data:image/svg+xml;base64,') == 3


def test_the_report_on_a_diverged_model_shows_the_failure_and_only_the_training_chart(manifest, review, gate_result):
    review.accuracy.non_finite_count = 3
    diverged_review = ModelReview(training_histories=review.training_histories, accuracy=review.accuracy)
    gate_result.checks[0].passed = False
    page = render_value_report(manifest, diverged_review, gate_result)
    text = extract_text(page)
    assert "Blocked by its gate." in text
    assert str(gate_result.checks[0]) in text
    assert "Frontier" not in text
    assert page.count("<img") == 1


def test_the_report_shows_the_finding_evidence_fidelity_and_bidder_intervals(manifest, review, gate_result):
    review.finding = "The logs cannot show a gain."
    review.evidence = Evidence(
        immediate=Slope(value=0.9, standard_error=0.1), placebo=Slope(value=0.4, standard_error=1)
    )
    review.fidelity = ReplayFidelity(auction_count=1200, mismatch_share=0.27, payment_ratio=1.05, price_error=0.08)
    review.slot_weights = [1, 0.6]
    review.bidders[0].wins = (200, 150)
    review.bidders[0].margins = [0.06, None, None]
    text = extract_text(render_value_report(manifest, review, gate_result))
    assert "The logs cannot show a gain." in text
    assert "on its q_immediate 1 0.90 ± 0.20" in text
    assert "Later rewards, on its advantage 1 Not tested" in text
    assert "Placebo: earlier rewards, on its advantage 0 0.40 ± 2.00" in text
    assert "27.0% of 1,200 plain logged auctions get other winners" in text
    assert "by +5.0% in total, and prices by 8.0% on average" in text
    assert "weights are 1.00, 0.60." in text
    assert f"{review.bidders[0].bidder} 200 -25.0% ± 6.0%" in text


def test_the_report_shows_the_chosen_frontier_beside_that_of_the_papers_rule(
    manifest, review, gate_result, monkeypatch
):
    legends = []
    monkeypatch.setattr(Axes, "legend", lambda axes, **_: legends.extend(axes.get_legend_handles_labels()[1]))
    estimate = LiftEstimate(name="Regression", lift=0.05, low=0.01, high=0.09)
    review.frontier = [
        review.frontier[0].model_copy(update={"beta": beta, "alpha": alpha, "label": label, "lift": estimate})
        for beta, alpha, label in [(0.2, 0, ""), (0.2, 0.4, "chosen"), (1, 0, ""), (1, 0.1, "paper")]
    ]
    text = extract_text(render_value_report(manifest, review, gate_result))
    assert "chosen 0.2 0.4 +5.0% (+1.0% to +9.0%)" in text
    assert "paper 1 0.1 +5.0% (+1.0% to +9.0%)" in text
    assert {"β = 0.2, with 95% interval", "The paper's rule, β = 1, with 95% interval"} <= set(legends)
