"""`ltv inspect` describes a sample, writes nothing, and proposes settings that load the source."""

import json
import sqlite3
import tomllib
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from support.logs import START_DATE, create_small_day, land_file, load_days, read_loaded_rows, write_settings
from typer.testing import CliRunner

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.settings.tables import TableSettings
from ltv_tasks.cli import app
from ltv_tasks.pipeline.inspection import sampling
from ltv_tasks.pipeline.inspection.inspector import Inspection
from ltv_tasks.pipeline.inspection.proposal import TableProposal
from ltv_tasks.pipeline.inspection.report import render_settings
from ltv_tasks.settings import Settings

VIEW_COUNT = 2000


def run_inspect(home, *arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments), "--home", str(home)], catch_exceptions=False)


def list_files(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def generate_events():
    """Return views and purchases. A fifth of the views has the user "guest", and user_spend is set after an order."""
    generator = np.random.default_rng(0)
    events = []
    for index in range(VIEW_COUNT):
        time = pd.Timestamp(START_DATE) + pd.Timedelta(seconds=40 * index)
        is_ordered = index % 10 == 1
        shared = {"userId": "guest" if index % 5 == 0 else f"u{index}", "ts": str(time)}
        properties = {"product_id": f"p{index % 7}", "position": index % 3, "bid_micros": -1 if index == 2 else 250_000}
        features = {"user_age": int(generator.integers(18, 80)), "user_spend": 9 * is_ordered, "dwell": 5 * is_ordered}
        events.append({"event": "Product Viewed", **shared, **features, "properties": properties})
        if is_ordered:
            order = {"product_id": f"p{index % 7}", "order_id": index, "revenue": 9.5}
            events.append({"event": "Order Completed", **shared, "properties": order})
    return "\n".join(map(json.dumps, events))


def test_the_proposal_for_an_event_table_loads_it(tmp_path):
    path = land_file(tmp_path, "events.json", generate_events())
    files = list_files(tmp_path)
    report, settings = run_inspect(tmp_path, path).stdout.split("Proposed ltv.toml")
    assert list_files(tmp_path) == files
    for expected in (
        "1,999 rows are valid and 1 would be rejected",
        "column bid is not a finite number of at least 0",
        "impressions.user_spend alone predicts the outcome with an AUC of 1.00. The proposal ignores it.",
        "impressions.dwell alone predicts the outcome with an AUC of 1.00. It is not read",
        "20.0% are anonymous",
        "yes  the bandit",
        "no   training Q: it needs 2 days in a row",
    ):
        assert expected in report
    write_settings(tmp_path, settings)
    index = load_days(tmp_path)
    impressions = read_loaded_rows(tmp_path, index)
    assert set(impressions.columns) - {"impression_id", "timestamp", "day"} == {
        "user_id",
        "item_id",
        "bid",
        "slot",
        "user_age",
    }
    assert (len(impressions), impressions.user_id.isna().sum()) == (VIEW_COUNT - 1, VIEW_COUNT / 5)
    assert (set(impressions.bid), set(impressions.slot)) == ({0.25}, {1, 2, 3})
    assert read_loaded_rows(tmp_path, index, "conversions").value.sum() == 9.5 * VIEW_COUNT / 10


def test_a_lifetime_total_of_users_is_a_leak_and_their_age_is_not(tmp_path):
    generator = np.random.default_rng(0)
    impressions = pd.DataFrame({"user_id": generator.integers(400, size=4000), "item_id": "i"})
    impressions["timestamp"] = pd.Timestamp(START_DATE) + pd.to_timedelta(generator.uniform(0, 8, 4000), "D")
    impressions["converted"] = generator.random(4000) < 0.2
    users = impressions.groupby("user_id").converted.sum().reset_index(name="order_count")
    land_file(tmp_path, "impressions/a", impressions)
    land_file(tmp_path, "users/a", users.assign(age=generator.integers(18, 80, len(users))))
    settings = tomllib.loads(run_inspect(tmp_path, "--toml").stdout)
    assert settings["tables"]["users"] == {"ignore": ["order_count"]}
    assert settings["horizon_days"] == 2


def test_a_query_is_sampled_by_day_and_needs_no_workspace(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_FILE_COUNT", 3)
    days = pd.date_range(START_DATE, periods=9).astype(str)
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        pd.DataFrame({"customer_id": 1, "sku": 2, "ordered_at": days, "amount_cents": 5}).to_sql("sales", database)
    options = ["--connection", f"sqlite:///{tmp_path}/shop.db", "--row-hash", "sku"]
    report, settings = run_inspect(tmp_path / "absent", "select * from sales", *options).stdout.split(
        "Proposed ltv.toml"
    )
    assert "a sample of 3 rows, in 3 of 9 days" in report
    conversions = tomllib.loads(settings)["tables"]["conversions"]
    assert conversions["columns"] == {"timestamp": "ordered_at", "user_id": "customer_id", "item_id": "sku"}
    assert conversions["expressions"] == {"value": "amount_cents / 100"}
    assert not (tmp_path / "absent").exists()


def test_a_table_of_the_workspace_is_read_with_its_settings(tmp_path):
    land_file(tmp_path, "impressions/a", create_small_day(0).to_csv(index=False, header=False))
    result = run_inspect(tmp_path)
    assert (result.exit_code, "it has no header row" in result.stdout) == (1, True)
    write_settings(tmp_path, 'tables.impressions.header = ["impression_id", "user_id", "item_id", "timestamp"]')
    result = run_inspect(tmp_path, "impressions")
    assert (result.exit_code, "4 rows are valid" in result.stdout) == (0, True)


def test_a_missing_column_is_named_and_control_characters_are_escaped(tmp_path):
    path = land_file(tmp_path, "log.csv", "who,item_id,timestamp,converted\nu,i,2025-03-03,1\n")
    assert "it has no column user_id" in run_inspect(tmp_path, path).stdout
    path = land_file(tmp_path, "log.csv", "item_id,\x1b[2Jcolor\ni,red\n")
    assert "\\x1b[2Jcolor" in run_inspect(tmp_path, path).stdout


@pytest.mark.parametrize(("source", "message"), [("absent.csv", "There is nothing at"), ("select 1", "--connection")])
def test_an_invalid_source_raises(tmp_path, source, message):
    with pytest.raises(InvalidInputError, match=message):
        run_inspect(tmp_path, source)


def test_the_proposal_has_no_secret():
    connection = "postgresql://ltv:hunter2@warehouse/shop?sslmode=require&sslpassword=hunter2"
    proposal = TableProposal(
        "items", "", sampling.SourceSample(0), TableSettings(query="select 1", connection=connection)
    )
    settings = tomllib.loads(render_settings(Inspection(Settings(), {"items": proposal})))
    assert settings["tables"]["items"]["connection"] == "postgresql://ltv@warehouse/shop?sslmode=require"
