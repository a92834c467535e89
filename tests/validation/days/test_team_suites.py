"""A team's own Great Expectations suites block like the built-in checks."""

import json

import pandas as pd
import pytest
from support.logs import create_small_day, get_date, get_day_states, land_file, load_days, write_settings

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.decide import record_decision
from ltv_tasks.registry.validation_results import read_validation_result
from ltv_tasks.validation.expectations import gx


def write_suite(home, table, *expectations):
    (home / "suite.json").write_text(json.dumps(gx.ExpectationSuite("team", list(expectations)).to_json_dict()))
    write_settings(home, f'tables.{table}.suites = ["suite.json"]')


def limit_bids(max_value):
    return gx.expectations.ExpectColumnValuesToBeBetween(column="bid", max_value=max_value)


def test_a_failed_expectation_blocks_its_day_until_it_is_accepted_or_the_suite_changes(tmp_path):
    land_file(tmp_path, "impressions/a", pd.concat([create_small_day(0, bid=1), create_small_day(1, bid=[1, 1, 9, 1])]))
    write_suite(tmp_path, "impressions", limit_bids(5), gx.expectations.ExpectTableRowCountToBeBetween(min_value=4))
    assert get_day_states(load_days(tmp_path)) == ["complete", "blocked"]
    workspace = Workspace.open(tmp_path)
    result = read_validation_result(workspace, "impressions_custom", str(get_date(1)))
    [check] = result.failures
    assert len(result.checks) == 2
    assert "max_value = 5" in check.expected
    assert check.seen == "1 unexpected rows of 4"
    assert [row["impression_id"] for row in check.sample] == ["e1-2"]

    record_decision(workspace, "impressions", get_date(1), "accept", "on call", "A test.")
    write_suite(tmp_path, "impressions", limit_bids(0.5))
    assert get_day_states(load_days(tmp_path)) == ["blocked", "complete"]
    write_settings(tmp_path, "")
    assert get_day_states(load_days(tmp_path)) == ["complete"] * 2
    assert not read_validation_result(workspace, "impressions_custom", str(get_date(0)))


@pytest.mark.parametrize(("column", "phrase"), [("title", "2 unexpected rows of 2"), ("colour", "an exception")])
def test_an_expectation_on_an_empty_or_unknown_column_blocks_the_table(tmp_path, column, phrase):
    land_file(tmp_path, "items/a.csv", "item_id,title\na,\nb,\n")
    write_suite(tmp_path, "items", gx.expectations.ExpectColumnValuesToNotBeNull(column=column))
    [message] = load_days(tmp_path).newly_blocked
    assert phrase in message


@pytest.mark.parametrize("content", [None, "not JSON", "{}"])
def test_an_unreadable_suite_raises(tmp_path, content):
    write_settings(tmp_path, 'tables.items.suites = ["suite.json"]')
    if content:
        (tmp_path / "suite.json").write_text(content)
    with pytest.raises(InvalidInputError, match=r"'suite\.json' of \[tables\.items\]"):
        load_days(tmp_path)
