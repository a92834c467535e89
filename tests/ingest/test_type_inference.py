"""Stray list features, as two requests can leave in the decision log, do not block a day."""

import pytest
from support.logs import create_small_day, get_day_states, land_file, load_days


@pytest.mark.parametrize("file_boundary", [10, 20])
def test_two_lists_of_different_lengths_do_not_block_a_day(tmp_path, file_boundary):
    tastes = [None] * 30
    tastes[5] = [0.5, 1.5]
    tastes[15] = [0.5, 1.5, 2.5]
    impressions = create_small_day(0, 30, user_taste=tastes)
    land_file(tmp_path, "impressions/a", impressions[:file_boundary])
    land_file(tmp_path, "impressions/b", impressions[file_boundary:])
    index = load_days(tmp_path)
    assert get_day_states(index) == ["complete"]
    assert [partition.row_count for partition in index.days["impressions"].values()] == [30]
