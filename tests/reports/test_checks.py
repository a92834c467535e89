import os
from datetime import UTC, date, datetime, timedelta

import pytest
from support.pages import ADMINISTRATOR, extract_text

from ltv_tasks.registry.validation_results import get_result_path, read_validation_result
from ltv_tasks.reports.checks import (
    find_failures_in_message,
    find_results_for_days,
    find_results_for_run,
    read_stored_results,
    render_checks_page,
    render_result_page,
)
from ltv_tasks.reports.status import render_day_page
from ltv_tasks.reports.workspace_status import get_status

DAY_WITH_REJECTED_ROWS = date(2025, 1, 10)
RUN_START = datetime(2100, 1, 1, tzinfo=UTC)
RUN_INTERVAL = (RUN_START, RUN_START + timedelta(hours=1))


def get_result_names(results):
    return {f"{result.suite}/{result.subject}" for result in results}


def test_the_page_of_a_day_shows_its_partitions_failures_and_passed_suites(workspace):
    day = DAY_WITH_REJECTED_ROWS
    status = get_status(workspace)
    partition = status.days["impressions"][day]
    results = find_results_for_days(workspace, day, day)
    page = render_day_page(ADMINISTRATOR, status, day, results)
    text = extract_text(page)
    assert {result.subject for result in results} == {str(day)}
    assert f"impressions {partition.state} {partition.row_count:,} 40" in text
    assert f"Failed: impressions day {day}" in text
    assert "Check rows_set_aside: rows that cannot be used" in text
    assert "Seen 40 What to do" in text
    assert "Sample rows" in text
    assert f'<a href="/ltv/checks/tuples/{day}">tuples {day}</a>' in page


def test_the_page_of_all_results_links_gates_to_their_reports(workspace):
    page = render_checks_page(ADMINISTRATOR, read_stored_results(workspace))
    assert 'href="/ltv/reports/value/v000001"' in page
    assert 'href="/ltv/reports/bandit/v000002"' in page


def test_a_page_without_results_says_so():
    assert "Nothing has been validated yet." in render_checks_page(ADMINISTRATOR, [])


@pytest.mark.parametrize(
    ("message", "expected_names"),
    [
        ("impressions 2025-01-10 is blocked:\n  rows_set_aside: rows", {"impressions_day/2025-01-10"}),
        ("impressions 2025-01-11 is blocked:\n  rows_set_aside: rows", set()),
        ("dbt failed on 2025-01-10.", set()),
    ],
)
def test_an_error_message_leads_to_the_failed_results_that_it_names(workspace, message, expected_names):
    assert get_result_names(find_failures_in_message(workspace, message)) == expected_names


def test_the_page_of_a_result_lists_every_check_and_escapes_the_sample(workspace):
    result = read_validation_result(workspace, "impressions_day", str(DAY_WITH_REJECTED_ROWS))
    result.failures[0].sample = [{"user_id": "<script>"}, {"item_id": None}]
    page = render_result_page(ADMINISTRATOR, result)
    text = extract_text(page)
    assert f"Impressions day {DAY_WITH_REJECTED_ROWS} failed" in text
    assert "failed rows_set_aside" in text
    assert "passed has_rows" in text
    assert "Sample rows user_id item_id <script>" in text
    assert "expect_column_max_to_be_between" in text
    assert "<script>" not in page


@pytest.mark.parametrize(
    ("dag_id", "day_range", "expected_names"),
    [
        (
            "ltv_ingest",
            (date(2025, 1, 6),) * 2,
            {"items/all", "impressions_day/2025-01-06", "conversions_day/2025-01-06", "tuples/2025-01-06"},
        ),
        ("ltv_build", None, {"items/all", "tuples/2025-01-09"}),
        ("bandit_refresh", None, {"items/all", "tuples/2025-01-09", "bandit_gate/v000001"}),
        ("ltv_train", None, {"value_gate/v000002"}),
        ("ltv_experiment", None, set()),
    ],
)
def test_a_run_has_the_results_of_its_days_and_of_its_own_suites(workspace, dag_id, day_range, expected_names):
    written_at = (RUN_START + timedelta(minutes=1)).timestamp()
    for suite, subject in [("items", "all"), ("tuples", "2025-01-09"), ("bandit_gate", "v000001")]:
        os.utime(get_result_path(workspace, suite, subject), (written_at, written_at))
    assert get_result_names(find_results_for_run(workspace, dag_id, RUN_INTERVAL, day_range)) == expected_names
