"""The real dbt build against the naive reference, with late, removed_rows and removed files and changed settings."""

from datetime import timedelta

import pandas as pd
import pyarrow.parquet as pq
import pytest
from support.logs import land_file, write_settings
from support.reference import ReferenceStep, assert_built_steps, get_local_days
from support.scenario import DAYS, ZONE, BuildScenario

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.build import build_marts
from ltv_tasks.pipeline.decide import record_decision
from ltv_tasks.pipeline.export import export_mart
from ltv_tasks.pipeline.ingest import ingest_days, reconcile_partitions
from ltv_tasks.pipeline.run import load_and_build
from ltv_tasks.transform.plan import list_stale_days, plan_build
from ltv_tasks.transform.snapshot import Snapshot


@pytest.fixture
def scenario(tmp_path):
    return BuildScenario(tmp_path / "it's a [workspace] {x}")


def test_late_corrected_and_removed_files_rebuild_only_their_days(scenario, tmp_path):
    outage_day = DAYS[9]
    scenario.land_day("impressions", outage_day).unlink()
    load_and_build(scenario.workspace, last=DAYS[17])
    expected = scenario.assert_expected_steps([day for day in DAYS[:18] if day != outage_day], DAYS[:18])
    day_by_id = dict(zip(scenario.impressions.impression_id, get_local_days(scenario.impressions, ZONE), strict=True))
    steps_before_outage = [
        step
        for impression_id, step in expected.items()
        if outage_day - timedelta(3) <= day_by_id[impression_id] < outage_day
    ]
    assert steps_before_outage
    assert not any(step.terminal for step in steps_before_outage)

    previous_files = scenario.list_built_files()
    scenario.land_day("impressions", outage_day)
    load_and_build(scenario.workspace)
    expected = scenario.assert_expected_steps()
    assert {step.tau for step in expected.values()} == {None, 0, 1, 2, 3}
    assert {day for day, _ in previous_files & scenario.list_built_files()} == {str(day) for day in DAYS[:6]}
    assert not build_marts(scenario.workspace).has_new_snapshot

    previous_files = scenario.list_built_files()
    removed_rows = scenario.impressions.index[get_local_days(scenario.impressions, ZONE) == DAYS[4]][::9]
    scenario.impressions = scenario.impressions.drop(removed_rows)
    scenario.land_day("impressions", DAYS[4])
    scenario.land_day("conversions", DAYS[20]).unlink()
    record_decision(scenario.workspace, "conversions", DAYS[20], "lost", "on call", "The export is gone.")
    reconcile_partitions(scenario.workspace)
    assert list_stale_days(scenario.workspace) == DAYS[1:11] + DAYS[18:]
    assert build_marts(scenario.workspace).has_new_tuples
    expected = scenario.assert_expected_steps(conversion_days=set(DAYS) - {DAYS[20]})
    assert {day for day, _ in previous_files & scenario.list_built_files()} == {
        str(day) for day in [DAYS[0], *DAYS[11:18]]
    }

    assert export_mart(scenario.workspace, "tuples", tmp_path / "tuples.parquet")
    exported = pq.read_table(tmp_path / "tuples.parquet")["impression_id"].to_pylist()
    assert sorted(exported) == sorted(impression_id for impression_id, step in expected.items() if step.is_closed)


def test_a_change_of_horizon_zone_or_mapping_equals_a_full_rebuild(scenario):
    scenario.impressions["household"] = scenario.impressions.user_id.str[:-1]
    for day in DAYS:
        scenario.land_day("impressions", day)
    ingest_days(scenario.workspace, DAYS[0], DAYS[-2])
    manifest = plan_build(scenario.workspace, reconcile_partitions(scenario.workspace), None).manifest
    mapping = '[tables.impressions]\ncolumns = { user_id = "household" }\nignore = ["user_id"]\n'
    for change in ({"horizon_days": 5}, {"zone": "Europe/Lisbon"}, {"extra_toml": mapping}):
        scenario.write_settings(**change)
        plan = plan_build(scenario.workspace, reconcile_partitions(scenario.workspace), manifest)
        assert plan.stale_days["steps"] == plan.calendar.complete_days != []

    scenario.write_settings()
    load_and_build(scenario.workspace)
    scenario.write_settings(5, "Europe/Lisbon", mapping)
    load_and_build(scenario.workspace)
    scenario.impressions["user_id"] = scenario.impressions.household
    partition_index = reconcile_partitions(scenario.workspace)
    complete_days = [
        [day for day, partition in partition_index.days[table].items() if partition.is_complete]
        for table in ("impressions", "conversions")
    ]
    assert len(complete_days[0]) >= len(DAYS)
    scenario.assert_expected_steps(*complete_days)


def test_today_produces_counts_but_no_steps_and_a_reader_keeps_its_snapshot(tmp_path):
    now = pd.Timestamp.now("UTC")
    write_settings(tmp_path, f'horizon_days = 1\ntimezone = "Etc/GMT{now.hour - 12:+}"\n')  # it is noon there
    workspace = Workspace.open(tmp_path)

    def land_day(days_ago):
        row = {"impression_id": f"e{days_ago}", "user_id": "u", "item_id": "i", "converted": True}
        land_file(
            tmp_path,
            f"impressions/{days_ago}.parquet",
            pd.DataFrame([{**row, "timestamp": now - pd.Timedelta(days=days_ago)}]),
        )

    for days_ago in (2, 1):
        land_day(days_ago)
    load_and_build(workspace)
    with Snapshot.pin_current(workspace) as pinned:
        land_day(0)
        ingest_days(workspace)
        assert not build_marts(workspace).has_new_tuples
        assert len(pinned.list_files("item_counts")) == 2
    assert_built_steps(
        workspace,
        {"e2": ReferenceStep(1, "e1", 1, False, 0, 0, 0, None), "e1": ReferenceStep(1, None, None, False, 1, 1, 1, 1)},
    )
    build_marts(workspace)
    with Snapshot.pin_current(workspace) as snapshot:
        assert len(snapshot.list_files("item_counts")) == 3
        assert list(snapshot.directory.parent.iterdir()) == [snapshot.directory]
