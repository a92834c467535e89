"""Incidents that only the value model's gate detects. Each fails its check, and the champion keeps serving."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from evaluation.synthetic import simulate_fidelity
from support.logs import write_settings

from ltv_ranker.errors import InvalidInputError
from ltv_tasks import Ranker
from ltv_tasks.evaluation.evidence import Slope
from ltv_tasks.evaluation.lift import LiftEstimate
from ltv_tasks.evaluation.review import ModelReview
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.run import run_pipeline
from ltv_tasks.validation.suite import run_suite
from ltv_tasks.validation.value_gate import check_value_model


def assert_run_is_blocked(home, pattern):
    requests = pq.read_table(home / "requests.parquet")
    champion_ranking = Ranker.load(home).rank(requests)
    with pytest.raises(InvalidInputError, match=pattern):
        run_pipeline(Workspace.open(home))
    assert Ranker.load(home).rank(requests) == champion_ranking


@pytest.fixture
def review(promoted_home):
    return ModelReview.model_validate_json((promoted_home / "artifacts/value/v000001/review.json").read_bytes())


def list_failed_checks(review, home):
    workspace = Workspace.open(home)
    result = run_suite(workspace, "gate", "v", lambda: check_value_model(review, workspace.settings))
    return [check.name for check in result.failures]


def test_diverged_training_is_blocked(home_copy):
    write_settings(home_copy, "horizon_days = 4\n[value]\nupdates = 200\nlearning_rate = 50\n")
    assert_run_is_blocked(home_copy, "training_converged")
    assert "Blocked by its gate" in (home_copy / "reports/value/v000002.html").read_text()


def test_a_feature_that_leaks_the_outcome_on_every_day_is_blocked(home_copy):
    converted_ids = pd.read_parquet(home_copy / "landing/conversions").impression_id
    for path in (home_copy / "landing/impressions").iterdir():
        impressions = pd.read_parquet(path)
        impressions.assign(context_basket=impressions.impression_id.isin(converted_ids).astype(float)).to_parquet(path)
    assert_run_is_blocked(home_copy, "leak")


@pytest.mark.parametrize(
    ("defect", "expected_failures"),
    [
        ({}, []),
        ({"not_finite": 3}, ["q_is_finite"]),
        ({"highest_q": 1e6}, ["highest_q_is_possible"]),
        ({"bias": {"value": -0.3, "error": 0.02}}, ["q_is_calibrated"]),
        ({"newest_bias": {"value": 1 / 2.08 - 1, "error": 0.02}}, ["newest_q_is_calibrated"]),
        ({"newest_bias": {"value": -0.1, "error": 0.02}}, []),
        ({"versus_champion": {"value": 0.08, "error": 0.01}}, ["no_worse_than_the_champion"]),
        ({"versus_champion": {"value": 0.02, "error": 0.01}}, []),
        ({"versus_constant": {"value": 0.08, "error": 0.01}}, ["no_worse_than_a_constant"]),
        ({"harm": (-0.05, -0.01)}, ["no_harm_shown"]),
        ({"harm": (-0.05, 0.01)}, []),
        ({"harm": None}, []),
    ],
)
def test_each_defect_of_a_model_fails_its_check(review, tmp_path, defect, expected_failures):
    review.accuracy = review.accuracy.model_validate({**review.accuracy.model_dump(), **defect})
    if "harm" in defect:
        interval = defect["harm"]
        review.evaluation.harm = interval and LiftEstimate(
            name="Regression", lift=np.mean(interval), low=interval[0], high=interval[1]
        )
    assert list_failed_checks(review, tmp_path) == expected_failures


@pytest.mark.parametrize(
    ("slope", "uses_advantage", "expected_failures"),
    [(0.8, True, ["advantage_passes_placebo"]), (0.1, True, []), (0.8, False, [])],
)
def test_an_advantage_that_fails_the_placebo_test_is_blocked_if_it_is_used(
    review, tmp_path, slope, uses_advantage, expected_failures
):
    review.evidence.placebo = Slope(value=slope, standard_error=0.05)
    review.uses_advantage = uses_advantage
    assert list_failed_checks(review, tmp_path) == expected_failures


@pytest.mark.parametrize(
    ("is_eligibility_logged", "limit", "expected_failures"),
    [
        (False, "revenue_budget", ["replay_reproduces_winners"]),
        (True, "revenue_budget", []),
        (False, "value_share", []),
    ],
)
def test_a_budget_is_blocked_unless_ineligible_candidates_are_marked(
    review, tmp_path, is_eligibility_logged, limit, expected_failures
):
    review.fidelity = simulate_fidelity(is_eligibility_logged)
    review.calibration.limit = limit
    assert list_failed_checks(review, tmp_path) == expected_failures
