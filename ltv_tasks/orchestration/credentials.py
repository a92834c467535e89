"""Opening the workspace inside Airflow, with the S3 credentials of its storage connection."""

from dataclasses import replace

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.s3 import S3Credentials
from ltv_tasks.infrastructure.workspace import Workspace


def open_workspace() -> Workspace:
    """Open the workspace in LTV_HOME, with the connection that storage.connection names as its `s3_credentials`.

    The connection has the fields of Airflow's Amazon connections. Reading it makes Airflow mask its secrets in logs.

    Raises:
        InvalidInputError: If the workspace cannot be opened, or Airflow has no such connection.
    """
    workspace = Workspace.open()
    connection_id = workspace.settings.storage.connection
    if not connection_id:
        return workspace
    try:
        connection = Connection.get(connection_id)
    except AirflowNotFoundException:
        raise InvalidInputError(
            f"storage.connection names {connection_id!r}. Add that connection in Airflow, under Admin."
        ) from None
    extra = connection.extra_dejson
    credentials = S3Credentials(
        access_key_id=connection.login,
        secret_access_key=connection.password,
        session_token=extra.get("aws_session_token"),
        endpoint_url=extra.get("endpoint_url"),
        region=extra.get("region_name"),
    )
    return replace(workspace, s3_credentials=credentials)
