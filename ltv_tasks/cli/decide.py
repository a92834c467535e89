"""The command that records or revokes a decision on a day."""

import getpass
from datetime import datetime
from typing import Annotated, Literal

import typer

from ltv_tasks.cli.app import DAY_FORMATS, Home, app
from ltv_tasks.infrastructure.workspace import Workspace


@app.command("decide")
def resolve_day(
    decision: Annotated[
        Literal["accept", "lost", "quiet", "undo"],
        typer.Argument(
            help="accept: use the rows as they are. lost: the day is unknown. quiet: traffic was low. "
            "undo: revoke the decision on the day."
        ),
    ],
    reason: Annotated[str, typer.Option("--why", help="The reason, which is recorded with the decision.")],
    day: Annotated[datetime | None, typer.Argument(formats=DAY_FORMATS, metavar="DAY", help="As YYYY-MM-DD.")] = None,
    table: Annotated[
        str, typer.Option(help="impressions, conversions, clicks, counts, items or users.")
    ] = "impressions",
    author: Annotated[str | None, typer.Option("--who", help="Your name; by default your login.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Declare a day lost although it passed its checks.")] = False,
    home: Home = None,
) -> None:
    """Resolve a blocked or missing day, so that the pipeline continues, or undo a decision."""
    from ltv_tasks.pipeline.decide import record_decision

    workspace = Workspace.open(home)
    author = author or getpass.getuser()
    record_decision(workspace, table, day.date() if day else None, decision, author, reason, force=force)
