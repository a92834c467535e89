from datetime import datetime, timedelta

import pyarrow as pa
import pytest

from ltv_tasks import Bandit
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.settings.bandit import BanditSettings
from ltv_tasks.validation.bandit_gate import check_evidence, check_posteriors
from ltv_tasks.validation.suite import run_suite

ITEM_IDS = pa.array(["a", "b", "cold"])


def get_failed_check_names(home, daily_successes=(100, 100, 100), method="learned", corrupt=lambda table: table):
    rows = [
        {
            "item_id": item_id,
            "period": datetime(2025, 1, 1) + timedelta(day),
            "impressions": 2000,
            "successes": successes,
        }
        for day, successes in enumerate(daily_successes)
        for item_id in "ab"
    ]
    counts = pa.Table.from_pylist(rows)
    bandit = Bandit(pa.table({"item_id": ITEM_IDS}), method)
    bandit.update(counts["item_id"], counts["impressions"], counts["successes"], counts["period"])
    checks = check_posteriors(corrupt(bandit.posteriors()), ITEM_IDS, counts)
    result = run_suite(Workspace.open(home), "bandit_gate", "v000001", lambda: checks)
    return [check.name for check in result.failures]


def create_column_replacer(name, values):
    return lambda table: table.drop_columns(name).append_column(name, pa.array(values))


@pytest.mark.parametrize("method", ["learned", "sharing", "thompson"])
@pytest.mark.parametrize("daily_successes", [(100, 100, 70), (0, 0, 0), (1, 0, 4), (100,), (100, 9, 9, 9, 9)])
def test_valid_posteriors_pass(tmp_path, method, daily_successes):
    assert get_failed_check_names(tmp_path, daily_successes, method) == []


@pytest.mark.parametrize("last_day_successes", [0, 1000])
def test_an_error_in_click_logging_fails_the_recent_rate_check(tmp_path, last_day_successes):
    assert get_failed_check_names(tmp_path, (100, 100, last_day_successes)) == ["recent_success_rate"]


@pytest.mark.parametrize(
    ("corrupt", "check_name"),
    [
        (lambda table: table.take([0, 1]), "one_posterior_an_item"),
        (lambda table: table.take([0, 1, 2, 2]), "one_posterior_an_item"),
        (create_column_replacer("alpha", [300, 300, float("nan")]), "proper_posteriors"),
        (create_column_replacer("alpha", [600.0, 600.0, 1.0]), "calibrated"),
        (create_column_replacer("impressions", [6000, 6000, 1]), "nothing_counted_twice"),
    ],
)
def test_corrupted_posteriors_fail_the_matching_check(tmp_path, corrupt, check_name):
    assert get_failed_check_names(tmp_path, corrupt=corrupt) == [check_name]


CHAMPION_SUMMARY = {"success": "click", "impressions": 90_000, "trials": 150_000, "successes": 3000, "days": 25}


@pytest.mark.parametrize(
    ("changes", "settings", "failure_count"),
    [
        ({}, {}, 0),
        ({"trials": 6000, "successes": 120}, {}, 2),
        ({"successes": 0}, {}, 1),
        ({"trials": 6000, "successes": 120}, {"min_evidence_share": 0}, 0),
        ({"trials": 48_000, "successes": 960}, {"memory_days": 7}, 0),
        ({"trials": 6000, "successes": 120}, {"memory_days": 7}, 2),
        ({"success": "conversion", "successes": 30}, {}, 0),
    ],
)
def test_collapsed_evidence_fails_unless_a_setting_explains_it(tmp_path, changes, settings, failure_count):
    checks = check_evidence(CHAMPION_SUMMARY | changes, CHAMPION_SUMMARY, BanditSettings(**settings))
    result = run_suite(Workspace.open(tmp_path), "bandit_gate", "v000002", lambda: checks)
    assert [check.name for check in result.failures] == ["evidence_kept"] * failure_count
