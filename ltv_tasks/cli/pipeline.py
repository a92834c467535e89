"""Commands that run the pipeline and use its results."""

from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from ltv_tasks.cli.app import DAY_FORMATS, Home, app
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.settings.spark import Engine

FirstDay = Annotated[
    datetime | None, typer.Option("--from", formats=DAY_FORMATS, metavar="DAY", help="The first day to load.")
]
LastDay = Annotated[
    datetime | None, typer.Option("--to", formats=DAY_FORMATS, metavar="DAY", help="The last day to load.")
]


@app.command("run")
def run_all_tasks(home: Home = None, first_day: FirstDay = None, last_day: LastDay = None) -> None:
    """Run every task without a scheduler: load, build, train, refresh and promote."""
    from ltv_tasks.pipeline.run import run_pipeline

    run_pipeline(Workspace.open(home), _get_date(first_day), _get_date(last_day))


@app.command("build")
def build_tuples(
    home: Home = None,
    first_day: FirstDay = None,
    last_day: LastDay = None,
    engine: Annotated[Engine | None, typer.Option(help="Runs the dbt models. Overrides engine in ltv.toml.")] = None,
) -> None:
    """Load the landed days, and build and validate their tuples."""
    from ltv_tasks.pipeline.run import load_and_build

    workspace = Workspace.open(home)
    if engine:
        workspace = replace(workspace, settings=workspace.settings.model_copy(update={"engine": engine}))
    load_and_build(workspace, _get_date(first_day), _get_date(last_day))


@app.command("export")
def export_table(
    table: Annotated[Literal["tuples", "open_steps", "item_counts"], typer.Argument()],
    output_path: Annotated[Path, typer.Argument(dir_okay=False, metavar="OUT", help="The Parquet file to write.")],
    home: Home = None,
) -> None:
    """Write a built table to one Parquet file."""
    from ltv_tasks.pipeline.export import export_mart

    workspace = Workspace.open(home)
    workspace.require_outside_landing(output_path)
    row_count = export_mart(workspace, table, output_path)
    typer.echo(f"Wrote {row_count:,} rows to {output_path}.")


@app.command("rank")
def rank_requests(
    requests_path: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, metavar="REQUESTS", help="A file with a row per candidate.")
    ],
    output_path: Annotated[Path, typer.Option("--out", dir_okay=False, help="The Parquet file to write.")],
    home: Home = None,
    slot_count: Annotated[int, typer.Option("--slots", min=1, help="The number of winners in each auction.")] = 1,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes exploration and posterior draws repeatable.")] = None,
    version: Annotated[str | None, typer.Option(help="A stored value version to use instead of the champion.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add the columns that explain slots and prices.")] = False,
) -> None:
    """Rank auctions with the promoted model."""
    import pyarrow.parquet as pq

    from ltv_ranker.files import write_atomically
    from ltv_ranker.ranker import Ranker
    from ltv_tasks.ingest.requests import read_requests

    workspace = Workspace.open(home)
    workspace.require_outside_landing(output_path)
    ranker = Ranker.load(workspace.home, seed, version)
    ranked_candidates = ranker.rank(read_requests(workspace, requests_path), slot_count, explain)
    with write_atomically(output_path.absolute()) as temporary_path:
        pq.write_table(ranked_candidates, temporary_path)
    typer.echo(f"Ranked {len(ranked_candidates):,} candidates into {output_path}.")


def _get_date(option_value: datetime | None) -> date | None:
    """Return the date of `option_value`, since Typer parses a day as a datetime."""
    return option_value.date() if option_value else None
