import numpy as np
import pytest
from evaluation.synthetic import SETTINGS, build_steps, stub_scored_pages

from ltv_tasks.evaluation.accuracy import RelativeDifference, measure_accuracy


@pytest.mark.parametrize("newest_factor", [1, 2.08])
def test_the_newest_bias_shows_a_q_that_is_too_high_only_on_immature_steps(newest_factor):
    # A reward of 1 on every day has the return 1 / (1 − γ) = 2, of which the newest steps have realized only a part.
    day = np.tile(np.arange(100), 3)
    known_days = np.minimum(99 - day, SETTINGS.horizon_days)
    pages = build_steps(
        np.repeat(np.arange(3), 100),
        day=np.datetime64("2025-01-01") + day.astype("timedelta64[D]"),
        reward=np.ones(300),
        tau=np.minimum(known_days, 1),
        return_days_known=known_days,
    )
    q = np.where(known_days < SETTINGS.horizon_days, 2.0 * newest_factor, 2.0)
    accuracy = measure_accuracy(stub_scored_pages(pages, q=q, immediate=np.ones(300)), None, SETTINGS)
    assert accuracy.step_count == 3 * 97
    assert accuracy.bias.value == pytest.approx(0, abs=0.01)
    assert accuracy.newest_bias.value == pytest.approx(1 / newest_factor - 1, abs=0.01)


def test_there_is_no_newest_bias_if_all_steps_are_mature():
    scored = stub_scored_pages(build_steps(np.arange(4), reward=np.arange(4) % 2), q=np.ones(4), immediate=np.ones(4))
    assert measure_accuracy(scored, None, SETTINGS).newest_bias is None


def test_an_undefined_ratio_is_stored_and_read_back():
    undefined = RelativeDifference.from_observations(np.ones(3), np.zeros(3), np.arange(3))
    assert np.isnan(RelativeDifference.model_validate_json(undefined.model_dump_json()).value)
