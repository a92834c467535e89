"""Each incident in the logs is blocked by the check for it, and clean logs are not blocked."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from support.logs import generate_logs, get_date, get_day_states, land_days, land_file, load_days, write_settings

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.validation_results import read_validation_result

DAY_COUNT = 10
LAST_DAY = get_date(DAY_COUNT - 1)


class Incident(NamedTuple):
    """A corruption of the last day's rows, the check that must fail, and a phrase of that check's message."""

    corrupt: Callable
    check_name: str
    phrase: str


class LoadedLog(NamedTuple):
    """A workspace with a clean log, and the rows of its last day."""

    home: Path
    impressions: pd.DataFrame
    conversions: pd.DataFrame


def create_generator():
    return np.random.default_rng(0)


def rehash_ids(ids):
    return "x" + ids.str[::-1]


def duplicate_rows(rows, share):
    duplicates = rows.sample(frac=share, random_state=0)
    return pd.concat([rows, duplicates.assign(impression_id="again-" + duplicates.impression_id)])


def overwrite_values(rows, column, value, share):
    is_overwritten = create_generator().random(len(rows)) < share
    return rows.assign(**{column: rows[column].mask(is_overwritten, value)})


IMPRESSION_INCIDENTS = {
    "last three hours missing": Incident(
        lambda rows: rows[rows.timestamp.dt.hour < 21], "hours_covered", "21:00 to 24:00"
    ),
    "midday missing": Incident(
        lambda rows: rows[~rows.timestamp.dt.hour.isin([12, 13])], "hours_covered", "12:00 to 14:00"
    ),
    "most shards missing": Incident(lambda rows: rows.sample(frac=0.2, random_state=0), "volume", "missing"),
    "events duplicated under new ids": Incident(
        lambda rows: duplicate_rows(rows, 1), "duplicated_events", "duplicated"
    ),
    "a tenth duplicated": Incident(lambda rows: duplicate_rows(rows, 0.1), "duplicated_events", "duplicated"),
    "bids in cents": Incident(lambda rows: rows.assign(bid=rows.bid * 100), "units_changed", "bid"),
    "bids a tenth": Incident(lambda rows: rows.assign(bid=rows.bid / 10), "units_changed", "bid"),
    "age in months": Incident(lambda rows: rows.assign(user_age=rows.user_age * 12), "units_changed", "user_age"),
    "ecvr in percent": Incident(
        lambda rows: rows.assign(ecvr=rows.ecvr * 100), "rows_set_aside", "ecvr is not a number from 0 to 1"
    ),
    "feature goes null": Incident(lambda rows: rows.assign(user_age=np.nan), "column_went_null", "user_age"),
    "most visitors anonymous": Incident(
        lambda rows: overwrite_values(rows, "user_id", None, 0.7), "column_went_null", "user_id"
    ),
    "feature half null": Incident(
        lambda rows: overwrite_values(rows, "user_country", None, 0.6), "column_went_null", "user_country"
    ),
    "feature constant": Incident(lambda rows: rows.assign(user_age=0), "column_frozen", "user_age"),
    "feature turns to text": Incident(
        lambda rows: rows.assign(user_age="adult"), "rows_set_aside", "user_age is not a number"
    ),
    "category recoded": Incident(
        lambda rows: rows.assign(user_country="c-" + rows.user_country), "category_recoded", "user_country"
    ),
    "user ids re-hashed": Incident(
        lambda rows: rows.assign(user_id=rehash_ids(rows.user_id)), "user_ids_continue", "re-hashed"
    ),
    "item ids re-hashed": Incident(
        lambda rows: rows.assign(item_id=rehash_ids(rows.item_id)), "item_ids_continue", "re-hashed"
    ),
    "placeholder user": Incident(
        lambda rows: overwrite_values(rows, "user_id", "anonymous", 0.5), "one_user_dominates", "placeholder"
    ),
    "number leaks": Incident(
        lambda rows: rows.assign(user_age=rows.user_age + 50 * rows.converted), "outcome_leak", "user_age"
    ),
    "new category leaks": Incident(
        lambda rows: rows.assign(context_page=np.where(rows.converted, "checkout", "feed")),
        "outcome_leak",
        "context_page",
    ),
    "times unreadable": Incident(
        lambda rows: overwrite_values(rows, "timestamp", pd.NaT, 0.1), "rows_set_aside", "timestamp is empty"
    ),
}
OUTCOME_COLUMN_INCIDENTS = {
    "labels shuffled": Incident(
        lambda rows: rows.assign(converted=create_generator().permutation(rows.converted)), "labels_shuffled", "ecvr"
    ),
    "labels all zero": Incident(lambda rows: rows.assign(converted=False), "conversion_rate", "lost"),
    "labels inverted": Incident(lambda rows: rows.assign(converted=~rows.converted), "conversion_rate", "inverted"),
    "labels null": Incident(lambda rows: rows.assign(converted=None), "outcomes_present", "not a zero"),
}
# These corruptions also take the ids of the last day's impressions.
CONVERSION_INCIDENTS = {
    "feed stops": Incident(lambda rows, ids: rows[:0], "conversions_feed", "stopped"),
    "feed stops at noon": Incident(lambda rows, ids: rows[rows.timestamp.dt.hour < 12], "hours_covered", "to 24:00"),
    "feed loses most rows": Incident(
        lambda rows, ids: rows.sample(frac=0.1, random_state=0), "conversions_volume", "missing"
    ),
    "value in cents": Incident(lambda rows, ids: rows.assign(value=rows.value * 100), "units_changed", "value"),
    "value goes null": Incident(lambda rows, ids: rows.drop(columns="value"), "column_went_null", "value"),
    "ids reformatted": Incident(
        lambda rows, ids: rows.assign(impression_id=rehash_ids(rows.impression_id)), "conversions_match", "ids"
    ),
    "labels shuffled": Incident(
        lambda rows, ids: rows.assign(impression_id=create_generator().choice(ids, len(rows))),
        "labels_shuffled",
        "ecvr",
    ),
}


def land_clean_log(home, has_conversions_table):
    impressions, conversions = generate_logs(DAY_COUNT, 1500, delay=0.5)
    conversions = conversions.assign(value=create_generator().lognormal(3, 1, len(conversions)))
    land_days(home, "impressions", impressions.drop(columns=["converted"] if has_conversions_table else []))
    if has_conversions_table:
        land_days(home, "conversions", conversions)
    assert not load_days(home).block_messages
    return LoadedLog(
        home,
        impressions[impressions.timestamp.dt.date == LAST_DAY],
        conversions[conversions.timestamp.dt.date == LAST_DAY],
    )


@pytest.fixture(scope="module")
def outcome_column_log(tmp_path_factory):
    return land_clean_log(tmp_path_factory.mktemp("column"), has_conversions_table=False)


@pytest.fixture(scope="module")
def conversions_table_log(tmp_path_factory):
    return land_clean_log(tmp_path_factory.mktemp("table"), has_conversions_table=True)


def assert_last_day_is_blocked(home, table, corrupted_rows, incident):
    path = home / "landing" / table / f"{LAST_DAY}.parquet"
    original_content = path.read_bytes()
    land_file(home, f"{table}/{path.name}", corrupted_rows)
    try:
        partition_index = load_days(home)
    finally:
        path.write_bytes(original_content)
    expected_state = "blocked" if len(corrupted_rows) else "missing"
    assert get_day_states(partition_index, table) == ["complete"] * (DAY_COUNT - 1) + [expected_state]

    failures = []
    for suite in (f"{table}_day", f"{table}_history"):
        if result := read_validation_result(Workspace.open(home), suite, str(LAST_DAY)):
            failures += result.failures
    [check, *_] = [check for check in failures if check.name == incident.check_name and incident.phrase in str(check)]
    assert check.sample
    assert "`ltv build`" in check.advice
    assert str(check) in partition_index.days[table][LAST_DAY].reason
    assert "checks_ran" not in {check.name for check in failures}


@pytest.mark.parametrize("name", IMPRESSION_INCIDENTS | OUTCOME_COLUMN_INCIDENTS)
def test_an_incident_in_impressions_fails_its_check(outcome_column_log, name):
    incident = (IMPRESSION_INCIDENTS | OUTCOME_COLUMN_INCIDENTS)[name]
    rows = incident.corrupt(outcome_column_log.impressions)
    assert_last_day_is_blocked(outcome_column_log.home, "impressions", rows, incident)


@pytest.mark.parametrize("name", CONVERSION_INCIDENTS)
def test_an_incident_in_conversions_fails_its_check(conversions_table_log, name):
    incident = CONVERSION_INCIDENTS[name]
    rows = incident.corrupt(conversions_table_log.conversions, conversions_table_log.impressions.impression_id)
    assert_last_day_is_blocked(conversions_table_log.home, "conversions", rows, incident)


@pytest.mark.parametrize("name", ["number leaks", "new category leaks"])
def test_a_leak_is_detected_through_the_conversions_table(conversions_table_log, name):
    incident = IMPRESSION_INCIDENTS[name]
    rows = incident.corrupt(conversions_table_log.impressions).drop(columns="converted")
    assert_last_day_is_blocked(conversions_table_log.home, "impressions", rows, incident)


@pytest.mark.parametrize(
    ("visitor_count", "growth", "rate", "has_conversions_table"),
    [(4, 0.0, 0.03, True), (40, 0.03, 0.1, False), (500, 0.01, 0.1, True)],
)
def test_none_of_ninety_clean_days_is_blocked(tmp_path, visitor_count, growth, rate, has_conversions_table):
    impressions, conversions = generate_logs(90, visitor_count, seed=visitor_count, growth=growth, rate=rate, delay=2)
    write_settings(
        tmp_path,
        'timezone = "Europe/Berlin"\n'
        "[tables]\n"
        'impressions.clock_zone = "Europe/Berlin"\n'
        'conversions.clock_zone = "Europe/Berlin"\n',
    )
    dropped_columns = ["converted"] if has_conversions_table else []
    land_file(tmp_path, "impressions/all.parquet", impressions.drop(columns=dropped_columns))
    if has_conversions_table:
        land_file(tmp_path, "conversions/all.parquet", conversions)
    partition_index = load_days(tmp_path)
    assert not partition_index.block_messages
    assert get_day_states(partition_index).count("complete") >= 80
