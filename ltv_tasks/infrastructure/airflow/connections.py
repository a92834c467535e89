"""Reading a connection from Airflow, in a task or on the command line."""

import os
import subprocess
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.airflow.environment import AIRFLOW_COMMAND, build_environment, has_database
from ltv_tasks.infrastructure.workspace import Workspace

TASK_VARIABLE = "AIRFLOW_CTX_TASK_ID"  # Airflow sets it in the process of a task


class AirflowConnection(BaseModel):
    """The fields of a connection, under the names that Airflow gives them."""

    model_config = ConfigDict(frozen=True, from_attributes=True, hide_input_in_errors=True)

    conn_type: str
    host: str | None = None
    port: int | None = None
    schema_name: str | None = Field(None, alias="schema")
    login: str | None = None
    password: str | None = Field(None, repr=False)
    extra_dejson: dict[str, Any] = Field({}, repr=False)


def read_airflow_connection(workspace: Workspace, connection_id: str) -> AirflowConnection:
    """Return the connection `connection_id`. In a task, that also makes Airflow mask its secrets in logs.

    Outside a task it comes from the Airflow of `workspace`, or else from the one that the environment configures.

    Raises:
        InvalidInputError: If there is no such connection.
    """
    is_task = TASK_VARIABLE in os.environ
    if connection := _read_in_task(connection_id) if is_task else _read_by_command(workspace, connection_id):
        return connection
    raise InvalidInputError(
        f"`connection` in ltv.toml names {connection_id!r}. Add that connection in Airflow, under Admin, or give a URL."
    )


def _read_in_task(connection_id: str) -> AirflowConnection | None:
    from airflow.sdk import Connection
    from airflow.sdk.exceptions import AirflowNotFoundException

    try:
        return AirflowConnection.model_validate(Connection.get(connection_id))
    except AirflowNotFoundException:
        return None


def _read_by_command(workspace: Workspace, connection_id: str) -> AirflowConnection | None:
    environment = build_environment(workspace, port=0) if has_database(workspace) else os.environ
    if not any(name.startswith("AIRFLOW") for name in environment):
        return None
    return _run_airflow_command(connection_id, frozenset(environment.items()))


@cache  # it takes seconds, and one command lists each table several times
def _run_airflow_command(connection_id: str, variables: frozenset[tuple[str, str]]) -> AirflowConnection | None:
    command = [*AIRFLOW_COMMAND, "connections", "get", "--output", "json", "--", connection_id]
    process = subprocess.run(command, env=dict(variables), capture_output=True, text=True, check=False)
    if process.returncode:
        return None
    [connection] = TypeAdapter(list[AirflowConnection]).validate_json(process.stdout.splitlines()[-1])
    return connection
