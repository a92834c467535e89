"""The command group, and the options that commands share. A command function's docstring is its --help text."""

from pathlib import Path
from typing import Annotated

import typer

DAY_FORMATS = ["%Y-%m-%d"]

app = typer.Typer(
    help="Long-term value ranking and cold-item exploration from your own logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Home = Annotated[
    Path | None, typer.Option(envvar="LTV_HOME", metavar="DIR", help="The workspace; ./workspace by default.")
]
