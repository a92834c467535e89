import numpy as np
import pytest

from ltv_tasks.evaluation.sentinels import find_sentinels


@pytest.mark.parametrize(("score_count", "sentinel_count"), [(20, 1), (5000, 1), (5000, 500)])
def test_sentinels_are_found_and_a_heavy_tail_is_kept(score_count, sentinel_count):
    scores = np.random.default_rng(0).lognormal(0, 1.2, score_count)
    scores[:sentinel_count] = 4294967295 * 0.01
    scores[-2:] = 0, np.nan
    assert np.flatnonzero(find_sentinels(scores)).tolist() == list(range(sentinel_count))


def test_scores_of_zero_have_no_sentinel():
    assert not find_sentinels(np.zeros(3)).any()
