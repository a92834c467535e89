"""Starting Airflow on a workspace, or connecting to the one that is running there."""

import fcntl
import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import IO

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.airflow import supervisor
from ltv_tasks.infrastructure.airflow.client import AirflowClient
from ltv_tasks.infrastructure.airflow.environment import (
    API_VARIABLE,
    HOST,
    build_environment,
    get_airflow_home,
    get_passwords,
)
from ltv_tasks.infrastructure.workspace import Workspace

log = logging.getLogger(__name__)

STARTUP_TIMEOUT_SECONDS = 600


class AirflowAlreadyRunningError(InvalidInputError):
    """The workspace already has an Airflow, whose base URL is `address`."""

    def __init__(self, address: str) -> None:
        super().__init__(f"Airflow is already running on this workspace, at {address}.")
        self.address = address


@contextmanager
def start_airflow(workspace: Workspace, port: int = 0) -> Iterator[AirflowClient]:
    """Run Airflow on `workspace` for the duration of the block, and yield a client. `port` 0 selects a free port.

    Raises:
        AirflowAlreadyRunningError: If the workspace already has an Airflow, or LTV_AIRFLOW_API names one.
        InvalidInputError: If `port` is unavailable, or if Airflow exits or does not become ready.
    """
    if API_VARIABLE in os.environ:
        raise AirflowAlreadyRunningError(os.environ[API_VARIABLE])
    credentials = _get_first_credentials(workspace)
    airflow_home = get_airflow_home(workspace)
    start_time = datetime.now(UTC)
    with (airflow_home / "address").open("a+") as address_file:
        port = _reserve_address(address_file, port)
        log.info("Starting Airflow on %s", workspace.home)
        process = subprocess.Popen(
            [sys.executable, "-m", supervisor.__name__],
            env=build_environment(workspace, port),
            cwd=airflow_home,
            stdin=subprocess.PIPE,
            pass_fds=[address_file.fileno()],  # the lock must be held until the last process has exited
            start_new_session=True,
        )

        def check_alive() -> None:
            if process.poll() is not None:
                log_path = supervisor.get_log_path(airflow_home)
                raise InvalidInputError(f"Airflow exited unexpectedly. The cause is at the end of {log_path}.")

        try:
            client = AirflowClient(f"http://{HOST}:{port}", credentials, check_alive)
            _wait_until_ready(workspace, client, start_time)
            yield client
        finally:
            log.info("Stopping Airflow")
            process.communicate()  # closes the supervisor's standard input, which stops it


@contextmanager
def connect_to_airflow(workspace: Workspace) -> Iterator[AirflowClient]:
    """Yield a client for the Airflow of `workspace`, which is started for the block unless it is already running.

    Raises:
        InvalidInputError: If Airflow exits or does not become ready.
    """
    try:
        with start_airflow(workspace) as client:
            yield client
    except AirflowAlreadyRunningError as error:
        client = AirflowClient(error.address, _get_first_credentials(workspace))
        _wait_until_ready(workspace, client, datetime.min.replace(tzinfo=UTC))
        yield client


def _get_first_credentials(workspace: Workspace) -> tuple[str, str]:
    return next(iter(get_passwords(workspace).items()))


def _reserve_address(address_file: IO[str], port: int) -> int:
    """Lock `address_file` against a second Airflow, write this one's URL into it, and return the selected port."""
    try:
        fcntl.flock(address_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        address_file.seek(0)
        raise AirflowAlreadyRunningError(address_file.read()) from None
    try:
        with socket.create_server((HOST, port)) as probe:
            port = probe.getsockname()[1]
    except OSError as error:
        cause = str(error.strerror).split(" (")[0].lower()
        raise InvalidInputError(f"Airflow cannot listen on port {port}: {cause}. Choose another with --port.") from None
    address_file.truncate(0)
    address_file.write(f"http://{HOST}:{port}")
    address_file.flush()
    return port


def _wait_until_ready(workspace: Workspace, client: AirflowClient, since: datetime) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while not client.is_ready(since):
        if time.monotonic() > deadline:
            log_path = supervisor.get_log_path(get_airflow_home(workspace))
            raise InvalidInputError(f"Airflow did not start within {STARTUP_TIMEOUT_SECONDS} seconds. See {log_path}.")
        client.sleep()
