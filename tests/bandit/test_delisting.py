from datetime import datetime

import pyarrow as pa
import pytest

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.bandit.policy import Bandit

ITEMS = pa.table({"item_id": ["b", "a"], "valid_to": [datetime(2025, 3, 2), datetime(2025, 3, 4)]})


@pytest.mark.parametrize(("day", "expected_ids"), [(1, ["a", "b"]), (2, ["a"])])
def test_a_backtest_recalls_the_items_that_were_listed_at_its_time(day, expected_ids):
    assert sorted(Bandit(ITEMS, "thompson").top(2, at=datetime(2025, 3, day))) == expected_ids


def test_a_catalog_whose_items_have_all_ended_raises():
    with pytest.raises(InvalidInputError, match="latest `valid_to` in items is 2025-03-04 00:00:00 UTC"):
        Bandit(ITEMS, "thompson").top(2)
