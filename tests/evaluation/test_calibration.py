import numpy as np
import pytest
from evaluation.synthetic import build_replay

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.settings.ranking import RankingSettings
from ltv_tasks.evaluation.calibration import RecentAuctions, WinnerSample, calibrate_weights, choose_beta
from ltv_tasks.evaluation.evidence import HeldOutEffects
from ltv_tasks.evaluation.regression import AdjustedSlopes

AUCTION_COUNT = 2000


@pytest.fixture(scope="module")
def replay():
    """Auctions whose q_immediate is already in the base score, so that weight on it mostly lowers prices."""
    rng = np.random.default_rng(0)
    row_count = 4 * AUCTION_COUNT
    rate = 0.1 * rng.lognormal(0, 0.5, row_count)
    q_parts = [rate, rng.normal(0.3, 0.03, row_count)]
    return build_replay(np.arange(row_count) // 4, rng.lognormal(0, 0.3, row_count), rate, q_parts)


def build_effects(standard_error):
    """Return slopes of 1 for both parts of Q, with about `standard_error`."""
    influence = np.random.default_rng(1).normal(0, standard_error * 20, (2, 400, 2))
    reward, future = (
        AdjustedSlopes(np.eye(2)[part], influence[part], np.ones(2, bool), np.eye(2)) for part in range(2)
    )
    return HeldOutEffects(reward, future, np.arange(400), np.arange(400))


def calibrate_replay(replay, has_evidence, standard_error=0.01):
    rows = replay.plain.rank > 0
    days = np.zeros(AUCTION_COUNT)
    winners = WinnerSample(replay.auctions.base_score[rows], replay.q_parts[:, rows], days)
    effects = build_effects(standard_error)
    return calibrate_weights(winners, RecentAuctions(replay, days), effects, RankingSettings(), has_evidence)


def test_beta_is_below_1_with_evidence_and_gains_more_within_both_budgets(replay):
    calibration = calibrate_replay(replay, (True, True))
    assert calibration.beta < 1
    assert 0.009 < max(calibration.payments_given_up, calibration.bid_value_given_up) <= 0.01
    chosen_gain = replay.compute_q_gains(replay.run_auctions(calibration.alpha, calibration.beta)).sum()
    assert chosen_gain > 1.2 * replay.compute_q_gains(replay.run_auctions(calibration.paper_alpha, 1)).sum()


def test_beta_is_1_if_its_gain_is_within_sampling_noise(replay):
    assert choose_beta(replay, build_effects(standard_error=5), RankingSettings()) == 1


def test_alpha_is_0_without_any_evidence(replay):
    calibration = calibrate_replay(replay, (False, False))
    assert (calibration.alpha, calibration.payments_given_up, calibration.bid_value_given_up) == (0, 0, 0)
    assert calibration.paper_alpha > 0


@pytest.mark.parametrize(("has_evidence", "expected_beta"), [((False, True), 0), ((True, False), 1)])
def test_beta_is_not_searched_with_evidence_for_one_part(replay, has_evidence, expected_beta):
    calibration = calibrate_replay(replay, has_evidence)
    assert calibration.beta == expected_beta
    assert calibration.alpha > 0


def test_without_candidates_the_value_share_sets_alpha_and_a_revenue_budget_is_rejected():
    winners = WinnerSample(np.array([3.0]), np.array([[0.25], [0.75]]), np.zeros(1))
    calibration = calibrate_weights(winners, None, None, RankingSettings(value_share=0.25), (True, True))
    assert (calibration.limit, calibration.alpha, calibration.value_share) == ("value_share", 0.5, 0.25)
    with pytest.raises(InvalidInputError, match="needs logged auctions"):
        calibrate_weights(winners, None, None, RankingSettings(limit="revenue_budget"), (True, True))
