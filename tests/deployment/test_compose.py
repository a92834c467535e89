"""The commands, settings and health checks of docker-compose.yml, run as local processes against a real Postgres.

Volumes become directories, host names become 127.0.0.1, and ports become free ones. Nothing else changes.
"""

import json
import os
import pwd
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from datetime import UTC, date, datetime, timedelta
from graphlib import TopologicalSorter
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil
import pytest
from support.programs import find_free_ports, require_program, wait_until
from support.reference import read_built_steps

from ltv_tasks.infrastructure.airflow.client import AirflowClient
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.run import load_and_build
from ltv_tasks.simulation.marketplace import simulate

REPOSITORY_ROOT = Path(__file__).parents[2]
FIRST_DAY = date(2025, 1, 6)
DAY_COUNT = 12
SETTINGS = """horizon_days = 3
value = {{ updates = 300, held_out = 0.3, calibration_tolerance = 0.3 }}
storage = {{ artifacts = "{bucket}", connection = "lake" }}
"""


def get_environment_without_aws():
    return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}


def read_services():
    command = [require_program("docker-compose"), "config", "--format", "json"]
    process = subprocess.run(
        command, cwd=REPOSITORY_ROOT, env=get_environment_without_aws(), capture_output=True, check=True
    )
    return json.loads(process.stdout)["services"]


def test_the_file_is_valid_publishes_only_on_loopback_and_runs_the_image_without_root():
    services = read_services()
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert {service["user"] for name, service in services.items() if name != "postgres"} == {"1000:1000"}
    assert {name for name, service in services.items() if "healthcheck" not in service} == {"secrets", "migrate"}


class LocalDeployment(ExitStack):
    def __init__(self):
        super().__init__()
        self.services = read_services()
        self.initdb_path = require_program("initdb")
        self.postgres_path = require_program("postgres")
        self.directory = Path(self.enter_context(TemporaryDirectory()))
        self.directory.chmod(0o755)
        self.processes = {}
        self.ports = dict(zip(("5432", "8080", "8000"), map(str, find_free_ports(3)), strict=True))

    def localize_text(self, text):
        """Replace the containers' ports, host names and volume paths in `text` with local ones."""
        text = re.sub(r"\b(5432|8080|8000)\b", lambda match: self.ports[match[0]], text.replace("$$", "$"))
        text = re.sub(r"0\.0\.0\.0|(?<=[@/])(postgres|api-server)(?=:)|^postgres$", "127.0.0.1", text)
        return re.sub(r"(?<![\w/])/(workspace|secrets|decisions)", rf"{self.directory}/\1", text)

    def localize_command(self, command):
        return [self.localize_text(argument) for argument in command]

    def start_process(self, service_name, command, **options):
        # Airflow must read the keys from its connection. Only the ranker has them in its environment.
        environment = dict(os.environ) if service_name == "ranker" else get_environment_without_aws()
        service_variables = self.services[service_name]["environment"]
        environment |= {name: self.localize_text(value) for name, value in service_variables.items() if value}
        environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        log_file = self.enter_context((self.directory / f"{service_name}.log").open("ab"))
        return psutil.Popen(command, env=environment, cwd=self.directory, stdout=log_file, stderr=log_file, **options)

    def run_command(self, service_name, command):
        """Run `command` in the environment of `service_name`, and return whether it succeeded."""
        return self.start_process(service_name, self.localize_command(command)).wait() == 0

    def start_service(self, name):
        service = self.services[name]
        if service["restart"] == "no":
            assert self.run_command(name, service["command"]), (self.directory / f"{name}.log").read_text()
            return
        if name == "postgres":
            self.processes[name] = self.start_postgres(service["environment"])
        else:
            self.processes[name] = self.start_process(name, self.localize_command(service["command"]))
        self.callback(stop_process_tree, self.processes[name])
        wait_until(lambda: self.run_command(name, service["healthcheck"]["test"][1:]), timeout_seconds=300)

    def kill_services(self, *names):
        """Send SIGKILL to all processes of the services `names`, as a power failure would end them."""
        parents = [self.processes[name] for name in names]
        for parent in parents:
            parent.suspend()  # so that it starts no more children
        processes = [*parents, *(child for parent in parents for child in parent.children(recursive=True))]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=15)

    def start_postgres(self, variables):
        """Do what the entry point of the Postgres image does with `variables`, and return the server process."""
        user_id = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else os.geteuid()
        postgres_directory = self.directory / "postgres"
        if not postgres_directory.exists():
            self.create_database(variables, postgres_directory, user_id)
        options = ["-D", postgres_directory / "data", "-h", "127.0.0.1", "-p", self.ports["5432"], "-k", ""]
        return self.start_process("postgres", [self.postgres_path, *options], user=user_id)

    def create_database(self, variables, postgres_directory, user_id):
        postgres_directory.mkdir()
        os.chown(postgres_directory, user_id, -1)
        password_path = postgres_directory / "password"
        password_path.write_text(Path(self.localize_text(variables["POSTGRES_PASSWORD_FILE"])).read_text())
        data_options = ["-D", postgres_directory / "data"]
        login_options = ["-U", variables["POSTGRES_USER"], "--pwfile", password_path, "-A", "scram-sha-256"]
        initdb_process = self.start_process("postgres", [self.initdb_path, *data_options, *login_options], user=user_id)
        assert initdb_process.wait() == 0
        subprocess.run(
            [self.postgres_path, "--single", *data_options, "postgres"],
            input=f"create database {variables['POSTGRES_DB']}\n",
            text=True,
            user=user_id,
            check=True,
        )


def stop_process_tree(process):
    if not process.is_running():
        return
    process_tree = [process, *process.children(recursive=True)]
    process.send_signal(signal.SIGTERM)
    _, remaining_processes = psutil.wait_procs(process_tree, timeout=15)
    for remaining_process in remaining_processes:
        with suppress(psutil.NoSuchProcess):
            remaining_process.kill()


@pytest.mark.slow
def test_a_backfill_on_postgres_survives_a_restart_and_the_ranker_serves_its_champion(bucket, tmp_path):
    access_key = os.environ["AWS_ACCESS_KEY_ID"]
    secret_key = os.environ["AWS_SECRET_ACCESS_KEY"]
    endpoint_url = os.environ["AWS_ENDPOINT_URL"]
    with LocalDeployment() as deployment:
        home = deployment.directory / "workspace"
        secrets_directory = deployment.directory / "secrets"
        simulate(home, days=DAY_COUNT, users=1500, start=FIRST_DAY, conversion_delay=None)
        (home / "ltv.toml").write_text(SETTINGS.format(bucket=bucket.url))
        dependencies = {name: service.get("depends_on", {}) for name, service in deployment.services.items()}
        for name in TopologicalSorter(dependencies).static_order():
            deployment.start_service(name)
        [credentials] = json.loads((home / "airflow" / "passwords.json").read_text()).items()
        airflow = AirflowClient(deployment.localize_text("http://api-server:8080"), credentials)
        connection = {
            "connection_id": "lake",
            "conn_type": "aws",
            "login": access_key,
            "password": secret_key,
            "extra": json.dumps({"endpoint_url": endpoint_url}),
        }
        airflow.request("POST", "connections", json=connection).raise_for_status()
        start_time = datetime.now(UTC)
        airflow.wait_for_runs(start_time)

        airflow.start_backfill(FIRST_DAY, FIRST_DAY + timedelta(DAY_COUNT - 1), UTC)

        def count_loads(state):
            return airflow.get("dags/ltv_ingest/dagRuns/~/taskInstances", task_id="load", state=state)["total_entries"]

        wait_until(lambda: count_loads("success") and count_loads("running"), timeout_seconds=600)
        restarted_services = ("postgres", "api-server", "scheduler")
        deployment.kill_services(*restarted_services)
        for name in restarted_services[:2]:
            deployment.start_service(name)
        assert 0 < count_loads("success") < DAY_COUNT
        deployment.start_service("scheduler")
        runs = [run for run in airflow.wait_for_runs(start_time) if run.run_type != "scheduled"]
        assert len(runs) > DAY_COUNT
        assert [str(run) for run in runs if run.state != "success"] == []
        assert json.loads(bucket.read_object("value/standing.json")[0])["line"] == ["v000001"]
        shutil.copytree(home / "landing", tmp_path / "landing")
        (tmp_path / "ltv.toml").write_text("horizon_days = 3")
        load_and_build(Workspace.open(tmp_path))
        assert read_built_steps(Workspace.open(home), "tuples") == read_built_steps(Workspace.open(tmp_path), "tuples")
        assert "v000001" in airflow.request("GET", "../../ltv/").text

        headers = {"Authorization": f"Bearer {(secrets_directory / 'ranker_token').read_text()}"}
        health_url = deployment.localize_text("http://0.0.0.0:8000/health")
        assert httpx.get(health_url).status_code == 401
        wait_until(lambda: httpx.get(health_url, headers=headers).text.count("v000001") == 2)
        written_paths = [path for path in (*deployment.directory.glob("*.log"), *home.rglob("*")) if path.is_file()]
        secrets = (secret_key.encode(), (secrets_directory / "postgres_password").read_bytes())
        assert [path for path in written_paths if any(secret in path.read_bytes() for secret in secrets)] == []
