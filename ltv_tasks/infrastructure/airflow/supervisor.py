"""The parent of Airflow's processes. It runs them until its standard input closes, and then terminates them all.

That pipe closes however the `ltv` command exits, even by SIGKILL, so Airflow never outlives the command.
"""

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import date
from importlib.metadata import version
from pathlib import Path

import psutil

from ltv_tasks.infrastructure.airflow.environment import AIRFLOW_COMMAND, DATABASE_FILE

WARNINGS_ONLY = {"AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING"}

# Each component's `airflow` subcommand, and its additional environment variables.
# The log servers would listen on every interface. No task defers, but the UI shows a missing triggerer as an error.
COMPONENTS = {
    "api-server": WARNINGS_ONLY,
    "dag-processor": WARNINGS_ONLY,
    "scheduler --skip-serve-logs": {},
    "triggerer --skip-serve-logs": WARNINGS_ONLY,
}
# A component that exits sooner than this is not restarted, since it would only fail again.
MIN_UPTIME_SECONDS = 120
GRACE_PERIOD_SECONDS = 5
POLL_INTERVAL_SECONDS = 0.5
READ_SIZE_BYTES = 64 * 1024
NULL_SIGNAL = 0  # only checks that the process exists


def get_log_path(airflow_home: Path) -> Path:
    """Return today's log file in `airflow_home`. Daily files let retention bound the logs of a long-running Airflow."""
    return airflow_home / "logs" / "airflow" / f"{date.today()}.log"


def supervise_components(airflow_home: Path) -> None:
    """Migrate the database in `airflow_home` if necessary, then run the components and restart any that exits.

    It returns if the migration fails, or if a component exits within MIN_UPTIME_SECONDS of its start.

    Raises:
        SystemExit: When standard input closes.
    """
    read_descriptor, write_descriptor = os.pipe()
    migration_marker = airflow_home / f"migrated-{version('apache-airflow-core')}"
    if not (migration_marker.exists() and (airflow_home / DATABASE_FILE).exists()):
        migration = _start_process("db migrate", WARNINGS_ONLY, write_descriptor)
        _log_output_until_exit([migration], read_descriptor, airflow_home)
        if migration.returncode:
            return
        migration_marker.touch()

    processes = {command: _start_process(command, COMPONENTS[command], write_descriptor) for command in COMPONENTS}
    start_times = dict.fromkeys(COMPONENTS, time.monotonic())
    while True:
        _log_output_until_exit(processes.values(), read_descriptor, airflow_home)
        exited_commands = [command for command, process in processes.items() if process.poll() is not None]
        for command in exited_commands:
            if time.monotonic() - start_times[command] < MIN_UPTIME_SECONDS:
                return
            processes[command] = _start_process(command, COMPONENTS[command], write_descriptor)
            start_times[command] = time.monotonic()


def terminate_session() -> None:
    """Send SIGTERM to the other processes of this process's session, and SIGKILL after GRACE_PERIOD_SECONDS.

    Every task is safe to kill, and Airflow runs it again after the next start.
    """
    _signal_session(signal.SIGTERM)
    deadline = time.monotonic() + GRACE_PERIOD_SECONDS
    while _signal_session(NULL_SIGNAL if time.monotonic() < deadline else signal.SIGKILL):
        time.sleep(0.2)


def _start_process(command: str, variables: dict[str, str], output_descriptor: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [*AIRFLOW_COMMAND, *command.split()],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=output_descriptor,
        stderr=output_descriptor,
    )


def _log_output_until_exit(
    processes: Collection[subprocess.Popen[bytes]], output_descriptor: int, airflow_home: Path
) -> None:
    """Copy `output_descriptor` to the log file until one of `processes` has exited and no output is pending."""
    while True:
        readable, _, _ = select.select([sys.stdin, output_descriptor], [], [], POLL_INTERVAL_SECONDS)
        if sys.stdin in readable:
            sys.exit()
        if readable:
            _append_to_log(airflow_home, os.read(output_descriptor, READ_SIZE_BYTES))
        elif any(process.poll() is not None for process in processes):
            return


def _append_to_log(airflow_home: Path, output: bytes) -> None:
    log_path = get_log_path(airflow_home)
    with suppress(OSError):  # a full disk must not stop the UI
        log_path.parent.mkdir(parents=True, exist_ok=True)
        with log_path.open("ab") as log_file:
            log_file.write(output)


def _signal_session(signal_number: int) -> int:
    """Signal the other live processes of the session that this process leads, orphans too, and return their count."""
    own_pid = os.getpid()
    process_count = 0
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, PermissionError, psutil.Error):
            is_session_member = process.pid != own_pid and os.getsid(process.pid) == own_pid
            if is_session_member and process.status() != psutil.STATUS_ZOMBIE:
                os.kill(process.pid, signal_number)
                process_count += 1
    return process_count


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        supervise_components(Path(os.environ["AIRFLOW_HOME"]))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        terminate_session()
