import pytest

from ltv_tasks.evaluation.evidence import Slope
from ltv_tasks.evaluation.findings import Evidence, describe_finding
from ltv_tasks.evaluation.lift import LiftEstimate, LiftEvaluation

SIGNIFICANT = Slope(value=1, standard_error=0.1)
INSIGNIFICANT = Slope(value=0.15, standard_error=0.1)
FULL_EVIDENCE = Evidence(immediate=SIGNIFICANT, future=SIGNIFICANT, placebo=INSIGNIFICANT)
GAIN_SENTENCE = "Held-out users show a gain: the lift is +5.0% (+1.0% to +9.0%)."


def build_evaluation(low=0.01):
    return LiftEvaluation(estimates=[LiftEstimate(name="Regression", lift=0.05, low=low, high=0.09)])


@pytest.mark.parametrize(
    ("evaluation", "alpha", "expected"),
    [
        (build_evaluation(), 0.2, GAIN_SENTENCE),
        (build_evaluation(low=-0.01), 0.2, "The logs cannot show a gain: the lift is +5.0% (-1.0% to +9.0%)."),
        (LiftEvaluation(unavailable={"Regression": "No users."}), 0.2, "The logs cannot show a gain. No users."),
        (build_evaluation(), 0, "The logs cannot show a gain. α is 0, so the ranker runs the plain auction."),
    ],
)
def test_a_gain_is_claimed_only_if_its_interval_is_above_zero(evaluation, alpha, expected):
    assert describe_finding(FULL_EVIDENCE, evaluation, alpha, is_causal=True) == expected


@pytest.mark.parametrize(
    ("slopes", "is_causal", "expected"),
    [
        ({"placebo": SIGNIFICANT}, True, "cannot be told from their audiences"),
        ({"future": INSIGNIFICANT}, True, "no long-term effect"),
        ({"future": None}, True, "no long-term effect"),
        ({"immediate": INSIGNIFICANT}, True, "no immediate effect"),
        ({}, False, "does not separate an item's effect from its audience"),
    ],
)
def test_the_finding_names_the_part_without_evidence(slopes, is_causal, expected):
    finding = describe_finding(FULL_EVIDENCE.model_copy(update=slopes), build_evaluation(), 0.2, is_causal)
    assert finding.startswith(GAIN_SENTENCE)
    assert expected in finding


def test_a_failed_placebo_test_cancels_the_evidence_for_the_future_part():
    assert FULL_EVIDENCE.supports_future
    assert not FULL_EVIDENCE.model_copy(update={"placebo": Slope(value=-1, standard_error=0.1)}).supports_future
