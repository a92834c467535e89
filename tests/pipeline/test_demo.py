import json
import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.demo import ensure_simulated_logs, run_demo

# Python loads this into every process of the demo. It records the host of each socket call, and blocks none.
AUDIT_HOOK_SCRIPT = """
import json, os, sys

def record_host(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg", "socket.bind"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else None  # otherwise a Unix socket
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    if host is not None:
        with open(os.environ["HOST_LOG"], "a") as host_log:
            host_log.write(json.dumps([os.getpid(), str(host)]) + "\\n")

sys.addaudithook(record_host)
"""


@pytest.mark.slow
def test_the_demo_promotes_both_artifacts_and_stays_on_loopback(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(AUDIT_HOOK_SCRIPT)
    # A proxy on loopback would hide the destination of a connection.
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    host_log_path = tmp_path / "hosts.jsonl"
    environment |= {"PYTHONPATH": str(tmp_path), "HOST_LOG": str(host_log_path), "LTV_HOME": str(tmp_path / "demo")}
    command = [
        sys.executable,
        "-c",
        "from ltv_tasks.cli import main; main()",
        "demo",
        "--users",
        "1500",
        "--days",
        "25",
    ]

    process = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert process.returncode == 0, process.stderr
    assert process.stdout.count("champion v000001") == 2
    assert process.stdout.count("True") == 9, "a winner in each slot of three pages"
    socket_calls = [json.loads(line) for line in host_log_path.read_text().splitlines()]
    assert len({pid for pid, _ in socket_calls}) > 3, "Airflow's processes were audited too"
    assert {host for _, host in socket_calls} <= {"127.0.0.1", "::1"}


def test_the_demo_does_not_modify_an_existing_workspace(tmp_path):
    (tmp_path / "ltv.toml").write_text("horizon_days = 7")
    with pytest.raises(InvalidInputError, match="overwrites nothing"):
        run_demo(tmp_path, user_count=100, day_count=2)
    assert [path.name for path in tmp_path.iterdir()] == ["ltv.toml"]


def test_the_demo_logs_pages_and_learns_from_order_values(tmp_path):
    ensure_simulated_logs(tmp_path, user_count=100, day_count=2)
    assert Workspace.open(tmp_path).settings.reward == "value"
    assert set(pq.read_table(tmp_path / "landing/impressions")["slot"].to_pylist()) == {1, 2, 3}
    assert "value" in pq.read_table(tmp_path / "landing/conversions").column_names


def test_a_second_demo_reuses_the_logs_of_the_first(tmp_path):
    ensure_simulated_logs(tmp_path, user_count=100, day_count=2)
    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    ensure_simulated_logs(tmp_path, user_count=200, day_count=3)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == modification_times
