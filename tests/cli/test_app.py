"""The released command names and options, which must not follow the names of Python functions and parameters."""

import pytest
from typer.main import get_command

from ltv_tasks.cli import app

RELEASED_OPTIONS = {
    "airflow": set(),
    "backfill": {"--home", "--from", "--to"},
    "build": {"--home", "--from", "--to", "--engine"},
    "decide": {"--home", "--why", "--table", "--who"},
    "demo": {"--home", "--users", "--days"},
    "erase": {"--home"},
    "explain": {"--home"},
    "export": {"--home"},
    "init": {"--home"},
    "rank": {"--home", "--out", "--slots", "--seed"},
    "readout": {"--home"},
    "rollback": {"--home", "--to", "--release", "--why"},
    "run": {"--home", "--from", "--to"},
    "secrets": set(),
    "serve": {"--home", "--host", "--port", "--decisions"},
    "status": {"--home", "--json"},
    "trial": {"--home", "--users", "--weeks", "--revenue-budget", "--seed"},
    "up": {"--home", "--port"},
}


@pytest.mark.parametrize(("name", "expected_options"), RELEASED_OPTIONS.items(), ids=list(RELEASED_OPTIONS))
def test_a_released_command_keeps_its_name_and_its_options(name, expected_options):
    command = get_command(app).commands[name]
    options = {option for parameter in command.params for option in parameter.opts if option.startswith("-")}
    assert options >= expected_options
