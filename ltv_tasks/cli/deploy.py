"""Commands for a deployment that runs each of Airflow's components separately."""

import os
import secrets
import sys
from pathlib import Path
from typing import Annotated

import typer

from ltv_ranker.files import write_atomically
from ltv_tasks.cli.app import app
from ltv_tasks.infrastructure.workspace import Workspace


@app.command(
    "airflow", context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False
)
def run_airflow_command(context: typer.Context) -> None:
    """Run an `airflow` command with the settings of the workspace in LTV_HOME."""
    from ltv_tasks.infrastructure.airflow.environment import AIRFLOW_COMMAND, build_environment

    workspace = Workspace.open()
    environment = build_environment(workspace, workspace.settings.operations.port)
    os.execve(sys.executable, [*AIRFLOW_COMMAND, *context.args], environment)


@app.command("secrets")
def create_secrets(directory: Annotated[Path, typer.Argument(file_okay=False, metavar="DIR")]) -> None:
    """Write a Postgres password and a token for the ranker into DIR, unless they exist."""
    for file_name in ("postgres_password", "ranker_token"):
        if not (directory / file_name).exists():
            _write_private_file(directory / file_name, secrets.token_hex(24))
    postgres_password = (directory / "postgres_password").read_text(encoding="utf-8")
    _write_private_file(directory / "pgpass", f"*:*:*:*:{postgres_password}")


def _write_private_file(path: Path, text: str) -> None:
    with write_atomically(path.absolute()) as temporary_path:
        temporary_path.touch(0o600)
        temporary_path.write_text(text, encoding="utf-8")
