"""Pages of impressions, against values that are calculated by hand."""

from dataclasses import replace
from datetime import date

import pyarrow as pa
import pytest

from ltv_ranker.features.pipeline import UserFeatures
from ltv_tasks.value.data.rewards import RewardRule
from ltv_tasks.value.data.trajectories import Trajectories


@pytest.fixture
def impressions():
    """The pages x and y are interleaved, two impressions have no request_id, and another user reuses the id x."""
    columns = {
        "user_id": list("aaaaaab"),
        "day": [date(2025, 1, day) for day in (1, 1, 1, 1, 3, 3, 1)],
        "request_id": ["x", "y", "x", "y", None, None, "x"],
        "tau": [0, 0, 0, 2, 0, None, None],
        "reward": [1, 1, 1, 1, 0, 1, 1],
        "conversion_value": [1.0, 2.0, 4.0, 8.0, None, 16.0, 32.0],
        "conversion_delay": [0, 0, 0, 1, None, 0, 1],
        "conversion_days_known": [2] * 7,
    }
    return Trajectories(pa.table(columns), UserFeatures(pa.table({"user_id": ["a"]})), RewardRule("value", 2, cap=100))


def test_a_page_sums_the_rewards_of_its_impressions_by_delay(impressions):
    assert impressions.page_index.tolist() == [0, 1, 0, 1, 2, 3, 4]
    assert impressions.page_starts.tolist() == [0, 1, 4, 5, 6]
    assert impressions.pages.rewards.tolist() == [[5, 0], [2, 8], [0, 0], [16, 0], [0, 32]]


def test_the_return_of_a_page_excludes_its_own_impressions(impressions):
    assert impressions.pages.visit_gap.tolist() == [2, 2, 0, 0, 0]
    own, future = impressions.pages.compute_realized_returns(gamma=0.5)
    assert own == pytest.approx([5, 10, 0, 16, 32])
    assert future == pytest.approx([10 + 16 / 4, 16 / 4, 16, 0, 0])


def test_without_request_ids_each_impression_is_a_page(impressions):
    steps = replace(impressions, table=impressions.table.drop_columns("request_id"))
    assert steps.pages is steps
