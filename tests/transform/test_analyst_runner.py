"""`ltv dbt` as an analyst runs it."""

import json
import shutil
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import duckdb
import httpx
import pandas as pd
import psutil
import pytest
import yaml
from support.programs import find_free_ports, wait_until

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.bundled import DBT_PROJECT_DIRECTORY
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.build import build_marts
from ltv_tasks.pipeline.erase import erase_users
from ltv_tasks.pipeline.run import load_and_build
from ltv_tasks.simulation.marketplace import simulate
from ltv_tasks.transform.analyst_project import get_analyst_directory, open_analyst_project
from ltv_tasks.transform.counts import read_item_counts
from ltv_tasks.transform.snapshot import MART_GROUPS, Snapshot

pytestmark = pytest.mark.xdist_group("analyst")

LTV_DBT = [Path(sys.executable).with_name("ltv"), "dbt"]
UNIT_TEST_COUNT = sum(
    len(yaml.safe_load(path.read_bytes()).get("unit_tests", []))
    for path in DBT_PROJECT_DIRECTORY.glob("models/**/*.yml")
)


def run_dbt(workspace, *arguments):
    return subprocess.run([*LTV_DBT, "--home", workspace.home, *arguments], capture_output=True, text=True)


def list_pipeline_files(workspace):
    paths = [workspace.data_directory / "current", *workspace.data_directory.glob("snapshots/**/*")]
    return {path: path.lstat().st_mtime_ns for path in paths}


def connect_analyst_database(workspace):
    return duckdb.connect(get_analyst_directory(workspace) / "ltv.duckdb", read_only=True)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A built workspace with an experiment, in which `ltv dbt build` ran while the pipeline's locks were held."""
    home = tmp_path_factory.mktemp("analyst") / "it's a [workspace]"
    first_day = simulate(home, users=300, days=5).world.start
    for path in (home / "landing" / "impressions").iterdir():
        impressions = pd.read_parquet(path)
        is_treated = impressions.user_id.str[-1] < "5"
        impressions["experiment_group"] = is_treated.map({True: "treatment", False: "control"})
        impressions.to_parquet(path)
    (home / "ltv.toml").write_text(
        f'horizon_days = 2\nattribution_days = 1\n[experiment]\nname = "test"\nstart = {first_day + timedelta(2)}'
    )
    workspace = Workspace.open(home)
    load_and_build(workspace)
    pipeline_files = list_pipeline_files(workspace)
    with workspace.get_lock("build"), workspace.get_lock("ingest"):
        result = run_dbt(workspace, "build")
    assert result.returncode == 0, result.stdout + result.stderr
    assert list_pipeline_files(workspace) == pipeline_files
    shutil.copyfile(get_analyst_directory(workspace) / "target" / "run_results.json", home.parent / "results.json")
    return workspace


def test_all_unit_tests_of_the_project_pass(workspace):
    results = json.loads((workspace.home.parent / "results.json").read_bytes())["results"]
    statuses = [result["status"] for result in results if result["unique_id"].startswith("unit_test")]
    assert statuses == ["pass"] * UNIT_TEST_COUNT


def test_the_models_equal_those_of_the_pipeline_and_use_the_workspaces_settings(workspace, monkeypatch):
    monkeypatch.chdir(get_analyst_directory(workspace))  # the views read relative paths
    with Snapshot.pin_current(workspace) as snapshot, connect_analyst_database(workspace) as database:
        for mart in MART_GROUPS:
            if mart in ("anonymous_impressions", "order_attribution"):  # this log has no such rows
                assert snapshot.list_files(mart) == database.sql(f"from {mart}").fetchall() == []
                continue
            expected = database.sql(f"from {sql.scan_parquet(snapshot.list_files(mart))} order by all")
            actual = database.sql(f"select {', '.join(expected.columns)} from {mart} order by all")
            assert actual.fetchall() == expected.fetchall() != []
        counts = read_item_counts(workspace, snapshot)
        trials = database.sql(f"from item_{counts.success}_trials order by period, item_id, slot").to_arrow_table()
        assert trials.to_pylist() == counts.table.to_pylist()
        assert database.sql("select min(day) from experiment_days").fetchall() == [
            (workspace.settings.experiment.start,)
        ]
        for model in ("experiment_sums", "logged_auctions", "ranking_user_events"):
            assert database.sql(f"from {model} limit 1").fetchall()


def test_a_model_can_be_rebuilt_and_a_failed_command_exits_with_1(workspace):
    assert run_dbt(workspace, "run", "-s", "item_counts").returncode == 0
    result = run_dbt(workspace, "no-such-command")
    assert result.returncode == 1
    assert "no-such-command" in result.stderr


def test_docs_are_served_on_loopback_without_tracking(workspace, monkeypatch):
    assert "Run `ltv dbt docs generate` first" in run_dbt(workspace, "docs", "serve").stderr
    assert run_dbt(workspace, "docs", "generate").returncode == 0
    (port,) = find_free_ports(1)
    monkeypatch.setenv("LTV_HOME", str(workspace.home))

    def get_document(name):
        with suppress(httpx.ConnectError):
            return httpx.get(f"http://127.0.0.1:{port}/{name}", trust_env=False, timeout=30).json()

    command = [*LTV_DBT, "docs", "serve", "--no-browser", "--port", str(port)]
    with open_analyst_project(workspace), subprocess.Popen(command) as server:
        try:
            catalog = wait_until(lambda: get_document("catalog.json"))
            assert "tau" in catalog["nodes"]["model.ltv.tuples"]["columns"]
            assert get_document("manifest.json")["metadata"]["send_anonymous_usage_stats"] is False
            assert {socket.laddr.ip for socket in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
        finally:
            server.kill()


def test_an_open_project_rejects_a_second_command_but_does_not_block_a_build(workspace):
    with open_analyst_project(workspace) as directory:
        assert "Another `ltv dbt` command is running" in run_dbt(workspace, "build").stderr
        assert not build_marts(workspace).has_new_snapshot
    assert (directory / "ltv.duckdb").exists()


def test_an_erasure_removes_the_project_even_while_it_is_open(workspace, tmp_path):
    workspace = Workspace.open(shutil.copytree(workspace.home, tmp_path / "home", symlinks=True))
    with connect_analyst_database(workspace) as database:
        ((user_id,),) = database.sql("select min(user_id) from tuples").fetchall()
    with pytest.raises(InvalidInputError, match="An erasure removed"), open_analyst_project(workspace) as directory:
        erase_users(workspace, user_id)
        assert not directory.exists()
        directory.mkdir()
        (directory / "ltv.duckdb.wal").write_text(user_id)
    assert not directory.exists()

    with open_analyst_project(workspace):
        user_ids = set(pd.read_parquet(directory / "impressions").user_id)
    assert user_ids and user_id not in user_ids
    build_marts(workspace)
    assert directory.exists()
