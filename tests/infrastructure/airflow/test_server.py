import socket
import stat

import pytest

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.airflow.environment import HOST, build_environment, get_airflow_home, get_passwords
from ltv_tasks.infrastructure.airflow.server import start_airflow
from ltv_tasks.infrastructure.workspace import Workspace


def test_a_port_in_use_is_rejected_with_its_number(tmp_path):
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
        with (
            pytest.raises(InvalidInputError, match=f"port {port}: .*in use.*--port"),
            start_airflow(Workspace.open(tmp_path), port),
        ):
            pass


def test_an_unexpected_exit_is_reported_and_its_cause_is_logged(tmp_path):
    workspace = Workspace.open(tmp_path)
    get_airflow_home(workspace).mkdir()
    (get_airflow_home(workspace) / "airflow.db").write_text("not a database " * 100)
    with pytest.raises(InvalidInputError, match="exited unexpectedly"), start_airflow(workspace):
        pass
    assert "not a database" in next(tmp_path.glob("airflow/logs/airflow/*.log")).read_text()


def test_secrets_persist_are_private_and_differ_between_workspaces(tmp_path_factory):
    workspace = Workspace.open(tmp_path_factory.mktemp("home"))
    other_workspace = Workspace.open(tmp_path_factory.mktemp("home"))
    assert get_passwords(workspace) == get_passwords(workspace) != get_passwords(other_workspace)
    variable = "AIRFLOW__API_AUTH__JWT_SECRET"
    assert (
        build_environment(workspace, 1)[variable]
        == build_environment(workspace, 1)[variable]
        != build_environment(other_workspace, 1)[variable]
    )
    assert stat.S_IMODE(get_airflow_home(workspace).stat().st_mode) == 0o700


def test_inherited_airflow_variables_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS", "true")
    monkeypatch.setenv("AIRFLOW_CONFIG", "/etc/airflow.cfg")
    environment = build_environment(Workspace.open(tmp_path), 1)
    assert environment.keys().isdisjoint({"AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS", "AIRFLOW_CONFIG"})
