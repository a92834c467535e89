"""The commands that rank over HTTP, and explain what a server decided."""

from pathlib import Path
from typing import Annotated

import typer

from ltv_ranker.cli import DEFAULT_HOST, DEFAULT_PORT, TLS_HELP
from ltv_tasks.cli.app import Home, app
from ltv_tasks.infrastructure.workspace import Workspace


@app.command("serve")
def serve_ranker(
    home: Home = None,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token in LTV_TOKEN.")] = DEFAULT_HOST,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = DEFAULT_PORT,
    decisions_directory: Annotated[
        Path | None,
        typer.Option("--decisions", file_okay=False, metavar="DIR", help="Log impressions and candidates here."),
    ] = None,
    tls_path: Annotated[Path | None, typer.Option("--tls", metavar="FILE", help=TLS_HELP)] = None,
) -> None:
    """Rank and recall over HTTP, following promotions, rollbacks and edits of ltv.toml."""
    from ltv_ranker.server.listener import run_server

    run_server(Workspace.open(home), host, port, decisions_directory, tls_path)


@app.command("explain-auction")
def explain_auction(
    request_id: Annotated[str, typer.Argument(help="The request_id of a reply, or the impression_id of a winner.")],
    home: Home = None,
    decisions_directory: Annotated[
        Path | None,
        typer.Option(
            "--decisions",
            exists=True,
            file_okay=False,
            metavar="DIR",
            help="The decision log; by default those of the workspace's servers and tables.",
        ),
    ] = None,
) -> None:
    """Say why each ad of a logged auction won or lost, what set its price, and which bid would have won."""
    from ltv_ranker.server.decision_search import find_logged_auction
    from ltv_tasks.reports.auction import format_auction

    typer.echo(format_auction(find_logged_auction(Workspace.open(home), request_id, decisions_directory)))
