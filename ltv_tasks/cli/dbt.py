"""The command that runs dbt on a workspace."""

import typer

from ltv_tasks.cli.app import Home, app
from ltv_tasks.infrastructure.workspace import Workspace


@app.command("dbt", context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
def run_dbt(context: typer.Context, home: Home = None) -> None:
    """Run a dbt command over all loaded days, in a separate database.

    For example: `ltv dbt build`, `ltv dbt docs generate`, `ltv dbt docs serve` or `ltv dbt build --help`.
    """
    if context.args in ([], ["--help"]):
        typer.echo(context.get_help())
        return
    from ltv_tasks.transform.analyst_runner import run_analyst_command

    if not run_analyst_command(Workspace.open(home), context.args):
        raise typer.Exit(1)
