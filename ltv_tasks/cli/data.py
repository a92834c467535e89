"""Commands that create a workspace and propose its settings."""

from typing import Annotated, Literal

import typer

from ltv_ranker.files import write_text
from ltv_ranker.schemas import TABLES
from ltv_ranker.settings import SETTINGS_FILE
from ltv_ranker.workspace import find_home
from ltv_tasks.cli.app import Home, app
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.settings import Settings
from ltv_tasks.settings.template import render_settings_template


@app.command("init")
def create_workspace(home: Home = None) -> None:
    """Create a workspace, with a commented ltv.toml and a landing directory for each table."""
    home = find_home(home)
    for table in TABLES:
        (home / "landing" / table).mkdir(parents=True, exist_ok=True)
    settings_path = home / SETTINGS_FILE
    if settings_path.exists():
        typer.echo(f"{settings_path} already exists, and was not modified.")
    else:
        write_text(settings_path, render_settings_template())
        typer.echo(f"Created the workspace {home}.")
    typer.echo(f"Put your logs in {home / 'landing' / 'impressions'}, or set their path in ltv.toml. Then: ltv run")
    typer.echo("`ltv inspect SOURCE` proposes the settings for logs with other column names.")


@app.command("inspect")
def inspect_logs(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...",
            help="A file, a directory, a pattern, a Delta or Iceberg table, an s3:// URL, "
            "iceberg:CATALOG.NAMESPACE.TABLE, a SELECT statement, or the name of a table in ltv.toml. "
            "By default, all tables of the workspace.",
        ),
    ] = None,
    table: Annotated[
        Literal["impressions", "conversions", "clicks", "counts", "candidates", "items", "users"] | None,
        typer.Option(help="The input table that the source is. Inferred by default."),
    ] = None,
    connection: Annotated[
        str | None, typer.Option(help="The database of the queries: an Airflow connection's id or a SQLAlchemy URL.")
    ] = None,
    day_column: Annotated[str | None, typer.Option(help="A query's date column, if it is not its timestamp.")] = None,
    row_hash: Annotated[str | None, typer.Option(help="An SQL hash of a query's row. Postgres needs none.")] = None,
    is_toml_only: Annotated[bool, typer.Option("--toml", help="Print only the proposed ltv.toml.")] = False,
    home: Home = None,
) -> None:
    """Show how a sample of your logs would load, and propose an ltv.toml. Nothing is written."""
    from ltv_tasks.pipeline.inspection.inspector import inspect_sources
    from ltv_tasks.pipeline.inspection.report import render_report, render_settings

    home = find_home(home)
    workspace = Workspace.open(home) if home.is_dir() else Workspace(home, Settings())
    options = {"connection": connection, "day_column": day_column, "row_hash": row_hash}
    query_settings = {key: value for key, value in options.items() if value}
    inspection = inspect_sources(workspace, sources or [], table, query_settings)
    typer.echo(render_settings(inspection) if is_toml_only else render_report(inspection))
    if inspection.error_messages:
        typer.echo(f"ltv: {inspection.error_messages[0]}", err=True)
        raise typer.Exit(1)
