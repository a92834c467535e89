"""Orders without impression ids, refunds, a clicks table and anonymous impressions, against a naive reference."""

import numpy as np
import pytest
from support.attribution import (
    DAYS,
    SETTINGS,
    compute_reference_marts,
    generate_retail_log,
    land_events,
    read_built_marts,
)
from support.logs import write_settings
from support.programs import require_program

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.run import load_and_build
from ltv_tasks.registry.validation_results import read_validation_result
from ltv_tasks.transform.snapshot import Snapshot

CREDIT_SETTING = "credit_unattributed_orders = true\n"
SPARK_SETTINGS = 'engine = "spark"\nspark = { master = "local[2]", conf = ["spark.sql.shuffle.partitions=2"] }\n'


def build_and_compare(workspace, log, known_days):
    load_and_build(workspace)
    expected = compute_reference_marts(log, known_days, workspace.settings.credit_unattributed_orders)
    actual = read_built_marts(workspace)
    for mart, rows in expected.items():
        assert actual[mart] == rows, mart
    return expected


def create_workspace(home, log, extra_settings, skipped_partitions=()):
    write_settings(home, SETTINGS + extra_settings)
    known_days = {table: [day for day in DAYS if (table, day) not in skipped_partitions] for table in log}
    for table, days in known_days.items():
        for day in days:
            land_events(home, log, table, day)
    return Workspace.open(home), known_days


def list_step_inodes(workspace):
    with Snapshot.pin_current(workspace) as snapshot:
        return {file.stat().st_ino for file in snapshot.list_step_files()}


@pytest.mark.parametrize(
    "extra_settings",
    ["", pytest.param(CREDIT_SETTING + SPARK_SETTINGS, marks=pytest.mark.slow)],
    ids=["duckdb", "spark-crediting"],
)
def test_a_missing_day_censors_and_its_late_arrival_equals_a_full_rebuild(tmp_path, extra_settings):
    if extra_settings:
        require_program("java")
    log = generate_retail_log(seed=0)
    late_day = DAYS[-4]
    workspace, known_days = create_workspace(tmp_path, log, extra_settings, [("impressions", late_day)])
    expected = build_and_compare(workspace, log, known_days)
    rules = {rule for _, rule in expected["order_attribution"]}
    assert rules >= {"last_click", "last_impression", "none", "anonymous", "unknown"}
    assert ("preceding_step" in rules) == bool(extra_settings)

    previous_inodes = list_step_inodes(workspace)
    land_events(tmp_path, log, "impressions", late_day)
    expected = build_and_compare(workspace, log, dict.fromkeys(log, DAYS))
    assert previous_inodes & list_step_inodes(workspace)

    counts = {rule: count for (day, rule), (count,) in expected["order_attribution"].items() if day == late_day}
    check = read_validation_result(workspace, "tuples", str(late_day)).checks[-1]
    assert check.name == "unattributed_share"
    assert check.observed == pytest.approx(counts["none"] / (sum(counts.values()) - counts["anonymous"]))


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "extra_settings"), [(1, ""), (2, CREDIT_SETTING)])
def test_any_order_of_corrections_equals_a_full_rebuild(tmp_path, seed, extra_settings):
    rng = np.random.default_rng(seed)
    log = generate_retail_log(seed)
    workspace, known_days = create_workspace(tmp_path, log, extra_settings)
    build_and_compare(workspace, log, known_days)
    for table in rng.permutation(list(log)):
        day = DAYS[rng.integers(len(DAYS))]
        log[table] = [event for event in log[table] if event.day != day or rng.random() < 0.85]
        land_events(tmp_path, log, table, day)
        build_and_compare(workspace, log, known_days)
