"""Airflow's home directory inside the workspace, its secrets, and its settings that differ from the defaults."""

import base64
import json
import os
import secrets
import sys
from pathlib import Path
from urllib.parse import urlsplit

from ltv_ranker.files import write_text
from ltv_tasks.infrastructure.bundled import DAGS_DIRECTORY
from ltv_tasks.infrastructure.workspace import Workspace

HOST = "127.0.0.1"
AIRFLOW_COMMAND = [sys.executable, "-m", "airflow"]
DATABASE_FILE = "airflow.db"
PASSWORDS_FILE = "passwords.json"
KEYS_FILE = "keys.json"
# A deployment that runs each component separately sets these to the URLs of its database and its API server.
DATABASE_VARIABLE = "LTV_AIRFLOW_DATABASE"
API_VARIABLE = "LTV_AIRFLOW_API"

# Workers are forked from a process that has imported these, which saves each task several seconds.
PRELOADED_MODULES = [
    "airflow.executors.local_executor",
    "airflow.dag_processing.dagbag",
    "airflow.sdk.execution_time.supervisor",
    "airflow.sdk.execution_time.task_runner",
    "ltv_tasks.orchestration.tasks",
    "ltv_tasks.orchestration.promotion",
    "ltv_tasks.validation.expectations",
    "duckdb",
    "pyarrow.parquet",
]


def get_airflow_home(workspace: Workspace) -> Path:
    """Return the AIRFLOW_HOME of `workspace`."""
    return workspace.home / "airflow"


def has_database(workspace: Workspace) -> bool:
    """Return whether `workspace` has an Airflow metadata database, in SQLite or at LTV_AIRFLOW_DATABASE."""
    return DATABASE_VARIABLE in os.environ or (get_airflow_home(workspace) / DATABASE_FILE).exists()


def get_passwords(workspace: Workspace) -> dict[str, str]:
    """Return the password of each name in the operations.logins of `workspace`, generating it on first use."""
    return _get_or_create_secrets(workspace, PASSWORDS_FILE, workspace.settings.operations.logins)


def get_hostname() -> str:
    """Return an empty host name, as Airflow's `hostname_callable`.

    By default, Airflow looks its name up in DNS, and then requests task logs from that host although they are local.
    """
    return ""


def build_environment(workspace: Workspace, port: int) -> dict[str, str]:
    """Return the environment variables for the Airflow of `workspace`, whose API server listens on `port`.

    Inherited AIRFLOW* variables are dropped, since they configure another Airflow on this machine.
    """
    api_url = os.environ.get(API_VARIABLE, f"http://{HOST}:{port}")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    for section, options in _build_config(workspace, port, api_url).items():
        for option, value in options.items():
            environment[f"AIRFLOW__{section}__{option}".upper()] = str(value)
    environment["AIRFLOW_HOME"] = str(get_airflow_home(workspace))
    environment["LTV_HOME"] = str(workspace.home)
    unproxied_hosts = [HOST, urlsplit(api_url).hostname, os.environ.get("no_proxy") or os.environ.get("NO_PROXY")]
    environment["no_proxy"] = ",".join(host for host in unproxied_hosts if host)
    return environment


def _build_config(workspace: Workspace, port: int, api_url: str) -> dict[str, dict[str, object]]:
    """Return the values of airflow.cfg by section and option."""
    airflow_home = get_airflow_home(workspace)
    keys = _get_or_create_secrets(workspace, KEYS_FILE, ["fernet", "api", "jwt"])
    database_url = os.environ.get(DATABASE_VARIABLE, f"sqlite:///{airflow_home / DATABASE_FILE}?timeout=60")
    return {
        "core": {
            "dags_folder": DAGS_DIRECTORY,
            "dag_discovery_safe_mode": False,
            "load_examples": False,
            "dags_are_paused_at_creation": False,
            "default_timezone": workspace.settings.timezone,
            "parallelism": workspace.settings.operations.workers,
            "hostname_callable": f"{__name__}.{get_hostname.__name__}",
            "fernet_key": base64.urlsafe_b64encode(keys["fernet"].encode()).decode(),
            "simple_auth_manager_users": ",".join(f"{login}:admin" for login in get_passwords(workspace)),
            "simple_auth_manager_passwords_file": airflow_home / PASSWORDS_FILE,
            "mp_forkserver_preload": ",".join(PRELOADED_MODULES),
            "min_serialized_dag_update_interval": 0,
            "dagbag_import_timeout": 120,
            "execution_api_server_url": f"{api_url}/execution/",
        },
        "database": {"sql_alchemy_conn": database_url},
        "api": {
            "host": HOST,
            "port": port,
            "base_url": f"http://{HOST}:{port}",
            "secret_key": keys["api"],
            "enable_swagger_ui": False,  # its page loads scripts from another host
        },
        "api_auth": {"jwt_secret": keys["jwt"] + keys["api"]},
        "scheduler": {
            "mp_start_method": "forkserver",
            "orphaned_tasks_check_interval": 30,  # the delay before a task that a shutdown interrupted runs again
            "pool_metrics_interval": 3600,
        },
        "dag_processor": {"parsing_processes": 1, "min_file_process_interval": 300, "dag_file_processor_timeout": 150},
        "workers": {
            "min_heartbeat_interval": 2,  # a worker can take this long to detect that its task has exited
            "execution_api_timeout": 60,  # training can saturate every core, which must not time other tasks out
        },
        "logging": {"colored_console_log": False, "callsite_parameters": ""},
    }


def _get_or_create_secrets(workspace: Workspace, file_name: str, names: list[str]) -> dict[str, str]:
    """Return a secret of 32 characters for each of `names`, stored in `file_name` in an owner-only directory."""
    airflow_home = get_airflow_home(workspace)
    airflow_home.mkdir(mode=0o700, exist_ok=True)
    path = airflow_home / file_name
    with workspace.get_lock("secrets"):
        stored_secrets = json.loads(path.read_bytes()) if path.exists() else {}
        if new_secrets := {name: secrets.token_hex(16) for name in names if name not in stored_secrets}:
            stored_secrets |= new_secrets
            write_text(path, json.dumps(stored_secrets))
    return {name: stored_secrets[name] for name in names}
