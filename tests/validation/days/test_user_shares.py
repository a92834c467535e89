"""Anonymous impressions and placeholder user ids."""

import pandas as pd
import pytest
from support.logs import create_small_day, get_date, get_day_states, land_file, load_days, write_settings

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.decide import record_decision


def land_log(home, user_id, row_count):
    """Land two days of 200 impressions, of which `row_count` have `user_id`."""
    user_ids = [user_id] * row_count + [f"u{index}" for index in range(200 - row_count)]
    land_file(home, "impressions/a", pd.concat(create_small_day(offset, 200, user_id=user_ids) for offset in range(2)))


@pytest.mark.parametrize(("user_id", "row_count"), [("00000000-0000", 20), ("guest", 20), ("0", 40), ("x7", 80)])
def test_a_placeholder_is_named_from_the_first_day_and_can_be_declared_anonymous(tmp_path, user_id, row_count):
    land_log(tmp_path, user_id, row_count)
    assert [f"the user id {user_id!r}" in message for message in load_days(tmp_path).newly_blocked] == [True, True]
    write_settings(tmp_path, f'tables.impressions.anonymous_ids = ["{user_id}"]')
    partitions = load_days(tmp_path).days["impressions"].values()
    assert [(day.state, day.row_count, day.anonymous_row_count) for day in partitions] == [
        ("complete", 200, row_count)
    ] * 2


def test_a_steady_heavy_user_is_named_and_does_not_block(tmp_path, caplog):
    land_log(tmp_path, "x7", 45)
    assert get_day_states(load_days(tmp_path)) == ["complete"] * 2
    assert "'x7' has over a tenth of the impressions on 2 days" in caplog.text


def test_accepting_a_dominant_user_once_covers_the_later_days(tmp_path):
    land_log(tmp_path, "x7", 80)
    record_decision(Workspace.open(tmp_path), "impressions", get_date(0), "accept", "on call", "A reseller.")
    assert get_day_states(load_days(tmp_path)) == ["complete"] * 2


def test_the_volume_of_a_log_without_any_user_is_checked(tmp_path):
    sizes = [300, 300, 300, 20]
    days = [create_small_day(offset, size, user_id=None) for offset, size in enumerate(sizes)]
    land_file(tmp_path, "impressions/a.csv", pd.concat(days).to_csv(index=False))
    [message] = load_days(tmp_path).newly_blocked
    assert f"impressions {get_date(3)} is blocked:\n  volume" in message
