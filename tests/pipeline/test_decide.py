"""Operators' decisions on days, and when they stop applying."""

import pandas as pd
import pytest
from support.logs import (
    create_small_day,
    generate_logs,
    get_date,
    get_day_states,
    land_days,
    land_file,
    load_days,
    write_settings,
)

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.decide import find_table_to_decide, record_decision
from ltv_tasks.pipeline.ingest import ingest_days, reconcile_partitions
from ltv_tasks.registry.records import read_decisions
from ltv_tasks.validation.days.training_delay import explain_training_delay


def decide_and_load(home, day_offset, decision, table="impressions", **options):
    record_decision(Workspace.open(home), table, get_date(day_offset), decision, "on call", "a test", **options)
    return load_days(home)


def test_missing_day_is_lost_or_quiet_until_its_rows_are_landed(tmp_path):
    land_file(tmp_path, "impressions/a", pd.concat([create_small_day(0), create_small_day(2)]))
    assert get_day_states(load_days(tmp_path))[1] == "missing"
    assert get_day_states(decide_and_load(tmp_path, 1, "quiet"))[1] == "complete"
    partition_index = decide_and_load(tmp_path, 1, "lost")
    assert partition_index.days["impressions"][get_date(1)].reason == "Declared lost by on call: a test"
    land_file(tmp_path, "impressions/b", create_small_day(1))
    assert get_day_states(load_days(tmp_path))[1] == "complete"
    assert [record.decision for record in read_decisions(Workspace.open(tmp_path))] == ["quiet", "lost"]


@pytest.mark.parametrize(
    ("day_offset", "decision", "message"),
    [
        (0, "accept", "is complete"),
        (0, "quiet", "is complete"),
        (0, "lost", "--force"),
        (1, "accept", "is missing"),
        (1, "undo", "no decision"),
        (-1, "lost", "outside the log"),
        (3, "quiet", "outside the log"),
        (9999, "lost", "outside the log"),
        (0, "skip", "must be accept"),
    ],
)
def test_decision_that_does_not_fit_the_day_raises_and_is_not_stored(tmp_path, day_offset, decision, message):
    land_file(tmp_path, "impressions/a", pd.concat([create_small_day(0), create_small_day(2)]))
    with pytest.raises(InvalidInputError, match=message):
        decide_and_load(tmp_path, day_offset, decision)
    assert not read_decisions(Workspace.open(tmp_path))


def test_accepted_day_joins_the_baseline_until_its_rows_change(tmp_path):
    impressions = generate_logs(7, 200)[0]
    impressions.loc[impressions.timestamp >= str(get_date(4)), "bid"] *= 100
    land_days(tmp_path, "impressions", impressions)
    assert get_day_states(load_days(tmp_path))[3:] == ["complete", "blocked", "blocked", "blocked"]
    with pytest.raises(InvalidInputError, match="units_changed"):
        decide_and_load(tmp_path, 4, "quiet")
    assert get_day_states(decide_and_load(tmp_path, 4, "accept")) == ["complete"] * 7
    accepted_rows = impressions[impressions.timestamp.dt.date == get_date(4)]
    land_file(tmp_path, f"impressions/{get_date(4)}.parquet", accepted_rows[1:])
    assert len(load_days(tmp_path).newly_blocked) == 3


def test_stopped_conversion_feed_makes_each_empty_day_missing_until_it_has_a_decision(tmp_path):
    impressions, conversions = generate_logs(7, 200)
    land_file(tmp_path, "impressions/a", impressions.drop(columns="converted"))
    land_file(tmp_path, "conversions/a", conversions[conversions.timestamp < str(get_date(4))])
    assert get_day_states(load_days(tmp_path), "conversions")[3:] == ["complete", "missing", "missing", "missing"]
    decide_and_load(tmp_path, 4, "lost", "conversions")
    partition_index = decide_and_load(tmp_path, 5, "quiet", "conversions")
    assert get_day_states(partition_index, "conversions")[4:] == ["lost", "complete", "missing"]
    assert not partition_index.newly_blocked


def test_a_forced_loss_stops_training_until_it_is_undone_and_repeats_change_nothing(tmp_path):
    write_settings(tmp_path, "horizon_days = 2")
    land_file(tmp_path, "impressions/a", pd.concat(map(create_small_day, range(4))))
    workspace = Workspace.open(tmp_path)
    before = load_days(tmp_path)
    assert explain_training_delay(before, workspace.settings) is None

    decide_and_load(tmp_path, 1, "lost", force=True, request_id="run 1")
    delay = explain_training_delay(decide_and_load(tmp_path, 1, "lost", force=True), workspace.settings)
    assert (delay.day, delay.state) == (get_date(1), "lost")
    assert "ltv decide undo" in delay.reason

    decide_and_load(tmp_path, 1, "undo")
    decide_and_load(tmp_path, 1, "undo")
    assert decide_and_load(tmp_path, 1, "lost", force=True, request_id="run 1").days == before.days
    assert [record.decision for record in read_decisions(workspace)] == ["lost", "undo"]


def test_anonymous_rows_that_land_after_an_acceptance_end_it(tmp_path):
    land_file(tmp_path, "impressions/a", create_small_day(0, 20, bid=[1] * 10 + [-1] * 10))
    assert get_day_states(decide_and_load(tmp_path, 0, "accept")) == ["complete"]
    land_file(tmp_path, "impressions/b", create_small_day(0, 1, impression_id="late", user_id=None))
    assert get_day_states(load_days(tmp_path)) == ["blocked"]


def test_a_decision_loads_its_own_day_and_no_other(tmp_path):
    days = [create_small_day(0), create_small_day(1), create_small_day(2, 20, bid=[1] * 10 + [-1] * 10)]
    land_file(tmp_path, "impressions/a", pd.concat(days))
    workspace = Workspace.open(tmp_path)
    ingest_days(workspace, get_date(0), get_date(0))
    record_decision(workspace, "impressions", get_date(2), "accept", "on call", "a test")
    assert get_day_states(reconcile_partitions(workspace)) == ["complete", "missing", "complete"]


def test_the_table_is_inferred_only_if_one_has_a_problem_on_the_day(tmp_path):
    land_file(tmp_path, "impressions/a", pd.concat(map(create_small_day, [0, 1, 3])))
    land_file(tmp_path, "counts/a", f"item_id,timestamp,impressions,successes\ni,{get_date(0)},5,1\n")
    partition_index = load_days(tmp_path)
    assert partition_index.days["counts"][get_date(1)].allowed_decisions == ["lost", "quiet"]
    workspace = Workspace.open(tmp_path)
    assert find_table_to_decide(workspace, get_date(1)) == "counts"
    with pytest.raises(InvalidInputError, match="counts or impressions"):
        find_table_to_decide(workspace, get_date(2))
    with pytest.raises(InvalidInputError, match="No table"):
        find_table_to_decide(workspace, get_date(0))


@pytest.mark.parametrize(
    ("factors", "expected_states"),
    [
        ([8, 1, 8], ["complete", "complete", "blocked"]),
        ([8, 24, 1], ["complete", "blocked", "complete"]),
        ([8, 8, 8], ["complete", "complete", "complete"]),
    ],
)
def test_an_accepted_peak_covers_only_the_days_that_continue_its_level(tmp_path, factors, expected_states):
    days = [create_small_day(offset, 40 * factor) for offset, factor in enumerate([1] * 8 + factors)]
    impressions = pd.concat(day.assign(timestamp=day.timestamp.min()) for day in days)
    land_file(tmp_path, "impressions/a", impressions)
    assert "volume" in load_days(tmp_path).days["impressions"][get_date(8)].reason
    assert get_day_states(decide_and_load(tmp_path, 8, "accept"))[8:] == expected_states
