"""A query's connection that is stored in the workspace's Airflow, used by its tasks and by the command line."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest
from sqlalchemy import make_url
from support.logs import write_settings
from support.postgres import PASSWORD
from support.programs import find_free_ports
from support.sources import DatabaseWriter, create_rows, load_rows

from ltv_tasks.infrastructure.airflow.client import AirflowClient


@pytest.mark.slow
def test_tasks_and_commands_use_a_connection_that_was_added_in_airflow(tmp_path, postgres_url):
    writer = DatabaseWriter(tmp_path, postgres_url)
    writer.append_rows(create_rows(0))
    write_settings(tmp_path, f'[tables.impressions]\nconnection = "shop"\nquery = "table {writer.table_name}"')
    url = make_url(postgres_url)
    connection = {"connection_id": "shop", "conn_type": "postgres", "login": url.username, "password": PASSWORD}
    connection |= {"host": url.host, "port": url.port, "schema": url.database}
    [port] = find_free_ports(1)
    command = [sys.executable, "-c", "from ltv_tasks.cli import main; main()", "up", "--home", tmp_path]
    with subprocess.Popen([*command, "--port", str(port)], stdout=subprocess.PIPE, text=True) as process:
        try:
            banner = dict(process.stdout.readline().split() for _ in range(4))
            airflow = AirflowClient(banner["Airflow:"], (banner["Login:"], banner["Password:"]))
            airflow.request("POST", "connections", json=connection).raise_for_status()
            start_time = datetime.now(UTC)
            run_id = airflow.trigger_dag("ltv_ingest", all_days=True)
            runs = airflow.wait_for_runs(start_time)
        finally:
            process.terminate()
    assert [run.state for run in runs if run.dag_run_id == run_id] == ["success"], runs
    assert "success" in [run.state for run in runs if run.dag_id == "ltv_build"], runs
    assert [path for path in tmp_path.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()] == []

    writer.append_rows(create_rows(1))
    assert len(load_rows(tmp_path)) == 8
