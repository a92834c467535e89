"""One `ltv up` on a small simulated marketplace, for all the tests that need a scheduler."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support.pages import open_browser_page, submit_login
from support.programs import find_free_ports

from ltv_tasks.infrastructure.airflow.client import AirflowClient
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.simulation.marketplace import simulate

LTV_COMMAND = [sys.executable, "-c", "from ltv_tasks.cli import main; main()"]

# Daylight saving time begins in Berlin on 30 March. The scheduled run for yesterday waits throughout the tests.
SETTINGS = """
timezone = "Europe/Berlin"
horizon_days = 3
value = {{ updates = 300, hidden = [16], history_events = 0, held_out = 0.3, calibration_tolerance = 0.3 }}
operations = {{ logins = ["ann"], wait_hours = 23, webhook = "{webhook_url}", approve = {approve} }}
"""


@dataclass
class AirflowServer:
    """A running `ltv up`."""

    home: Path
    process: subprocess.Popen
    airflow: AirflowClient
    password: str
    webhook_url: str
    webhook_messages: list

    @property
    def workspace(self):
        return Workspace.open(self.home)

    def run_ltv(self, *arguments):
        command = [*LTV_COMMAND, *arguments, "--home", self.home]
        return subprocess.run(command, capture_output=True, text=True, timeout=1800)

    def require_approval(self, *kinds):
        (self.home / "ltv.toml").write_text(SETTINGS.format(webhook_url=self.webhook_url, approve=list(kinds)))

    def set_paused(self, is_paused, *dag_ids):
        """Pausing the DAGs that a test does not examine saves their runs' CPU time."""
        for dag_id in dag_ids:
            self.airflow.request("PATCH", f"dags/{dag_id}", json={"is_paused": is_paused}).raise_for_status()

    @contextmanager
    def wait_for_runs(self):
        """Yield a list, and after the block fill it with the runs that the block triggered."""
        start_time = datetime.now(UTC)
        runs = []
        yield runs
        # An hourly schedule may have started runs in the meantime.
        runs += (run for run in self.airflow.wait_for_runs(start_time) if run.run_type != "scheduled")

    def list_task_instances(self, dag_id, task_id):
        return self.airflow.get(f"dags/{dag_id}/dagRuns/~/taskInstances", task_id=task_id, limit=100)["task_instances"]


@pytest.fixture(scope="module")
def webhook():
    messages = []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_error(500)  # clients are most likely to log the URL after a failure

    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as http_server:
        threading.Thread(target=http_server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{http_server.server_port}/T0P-5ECRET", messages
        http_server.shutdown()


@pytest.fixture(scope="module")
def server(tmp_path_factory, webhook):
    webhook_url, webhook_messages = webhook
    home = tmp_path_factory.mktemp("it's a") / "work space"
    simulate(home, days=16, users=1200, start=date(2025, 3, 22), conversion_delay=None, logged_auctions=0.1)
    (home / "ltv.toml").write_text(SETTINGS.format(webhook_url=webhook_url, approve=[]))
    [port] = find_free_ports(1)
    command = [*LTV_COMMAND, "up", "--home", home, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            banner = dict(process.stdout.readline().split() for _ in range(4))
            airflow = AirflowClient(banner["Airflow:"], (banner["Login:"], banner["Password:"]))
            yield AirflowServer(home, process, airflow, banner["Password:"], webhook_url, webhook_messages)
        finally:
            process.terminate()


@pytest.fixture
def page(logged_in_page):
    yield logged_in_page
    logged_in_page.goto("about:blank")  # the UI polls, which takes CPU time from the tasks


@pytest.fixture(scope="module")
def logged_in_page(server):
    with open_browser_page(server.airflow.address) as page:
        page.goto("/")
        submit_login(page, "ann", server.password)
        page.wait_for_url("/")
        yield page
