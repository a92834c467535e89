"""Runs an analyst's dbt command in the current process."""

import os
from contextlib import chdir
from itertools import pairwise
from pathlib import Path

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.transform.analyst_project import get_analyst_directory, open_analyst_project
from ltv_tasks.transform.dbt_runner import build_dbt_environment

# Every dbt command accepts these as environment variables, and an explicit option overrides them.
DBT_VARIABLES = {
    "DBT_PROJECT_DIR": ".",
    "DBT_PROFILES_DIR": ".",
    "DBT_TARGET": "analyst",
    "DBT_HOST": "127.0.0.1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
}


def run_analyst_command(workspace: Workspace, arguments: list[str]) -> bool:
    """Run dbt with `arguments` over all loaded days of `workspace`, and return whether all its nodes succeeded.

    It replaces the DBT_* environment variables of the current process.

    Raises:
        InvalidInputError: If dbt cannot run the command, or the analyst's project is in use.
    """
    if ("docs", "serve") not in pairwise(arguments):
        with open_analyst_project(workspace) as directory:
            return _invoke_dbt(directory, arguments)
    # The server only reads target/, so it takes no lock, and other commands can run beside it.
    directory = get_analyst_directory(workspace)
    if not (directory / "target" / "catalog.json").exists():
        raise InvalidInputError(f"There is no documentation in {directory}. Run `ltv dbt docs generate` first.")
    return _invoke_dbt(directory, arguments)


def _invoke_dbt(directory: Path, arguments: list[str]) -> bool:
    environment = build_dbt_environment() | DBT_VARIABLES
    os.environ.clear()
    os.environ.update(environment)
    from dbt.cli.main import dbtRunner

    with chdir(directory):
        result = dbtRunner().invoke(arguments)
    if isinstance(result.exception, KeyboardInterrupt):
        raise result.exception
    if result.exception:
        raise InvalidInputError(f"dbt failed: {result.exception}")
    return result.success
