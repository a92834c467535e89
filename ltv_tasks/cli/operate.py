"""Commands that run Airflow, show a workspace's status, and roll back."""

import getpass
import shlex
import signal
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Literal

import typer

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.workspace import find_home
from ltv_tasks.cli.app import DAY_FORMATS, Home, app
from ltv_tasks.cli.terminal_output import print_auctions, print_status
from ltv_tasks.infrastructure.airflow.run_days import require_ordered_days
from ltv_tasks.infrastructure.workspace import Workspace


@app.command("up")
def run_airflow(
    home: Home = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Overrides operations.port (8080).")] = None,
) -> None:
    """Run Airflow on the workspace, until Ctrl-C."""
    from ltv_tasks.infrastructure.airflow.environment import get_passwords
    from ltv_tasks.infrastructure.airflow.server import start_airflow

    workspace = Workspace.open(home)
    _treat_termination_as_interrupt()
    with suppress(KeyboardInterrupt), start_airflow(workspace, port or workspace.settings.operations.port) as airflow:
        print(f"Airflow:   {airflow.address}\nStatus:    {airflow.address}/plugin/ltv")
        for login, password in get_passwords(workspace).items():
            print(f"Login:     {login}\nPassword:  {password}")
        print("Ctrl-C stops it.", flush=True)
        while True:
            airflow.sleep()


@app.command("demo")
def show_demo(
    home: Home = None,
    user_count: Annotated[int, typer.Option("--users", min=1, help="The number of users to simulate.")] = 5000,
    day_count: Annotated[int, typer.Option("--days", min=1, help="The number of days to simulate.")] = 45,
) -> None:
    """Simulate logs in an empty workspace, run the DAGs on them, and rank a few auctions."""
    from ltv_tasks.pipeline.demo import run_demo

    home_path = find_home(home)
    _treat_termination_as_interrupt()
    ranked_candidates = run_demo(home_path, user_count, day_count)
    print()
    show_status(home_path)
    print_auctions(ranked_candidates)
    up_command = f"ltv up --home {shlex.quote(str(home_path))}" if home else "ltv up"
    print(f"\nThe reports are in {home_path / 'reports'}.\n`{up_command}` shows them in Airflow, with these runs.")


@app.command("backfill")
def run_backfill(
    start: Annotated[datetime, typer.Option("--from", formats=DAY_FORMATS, metavar="DAY", help="The first day.")],
    end: Annotated[datetime, typer.Option("--to", formats=DAY_FORMATS, metavar="DAY", help="The last day.")],
    home: Home = None,
) -> None:
    """Load days through Airflow, which is started if necessary, and wait for the build and training."""
    from ltv_tasks.infrastructure.airflow.server import connect_to_airflow

    workspace = Workspace.open(home)
    first_day, last_day = require_ordered_days(start.date(), end.date())
    if last_day > datetime.now(workspace.settings.zone).date():
        raise InvalidInputError(f"--to {last_day} is in the future.")
    _treat_termination_as_interrupt()
    with connect_to_airflow(workspace) as airflow:
        start_time = datetime.now(UTC)
        airflow.start_backfill(first_day, last_day, workspace.settings.zone)
        runs = airflow.wait_for_runs(start_time)
    show_status(workspace.home)
    if failed_dag_ids := sorted({run.dag_id for run in runs if run.state == "failed"}):
        raise InvalidInputError(f"Runs failed in {', '.join(failed_dag_ids)}. `ltv up` shows their logs.")


@app.command("status")
def show_status(
    home: Home = None, as_json: Annotated[bool, typer.Option("--json", help="Print the status as JSON.")] = False
) -> None:
    """Show the days, the champions, and what needs attention."""
    from ltv_tasks.reports.workspace_status import get_status

    status = get_status(Workspace.open(home))
    if as_json:
        print(status.model_dump_json(indent=1))
    else:
        print_status(status)


@app.command("rollback")
def roll_back_champion(
    artifact: Annotated[Literal["value", "bandit"], typer.Argument(help="The artifact to roll back.")] = "value",
    target_version: Annotated[
        str | None, typer.Option("--to", metavar="VERSION", help="By default the previous champion.")
    ] = None,
    is_release: Annotated[bool, typer.Option("--release", help="Release the hold, to allow promotions again.")] = False,
    reason: Annotated[
        str, typer.Option("--why", metavar="TEXT", help="The reason, which is recorded in the history.")
    ] = "No reason was given.",
    home: Home = None,
) -> None:
    """Restore an earlier champion, and hold it until --release."""
    from ltv_tasks.pipeline.tracking import sync_mlflow
    from ltv_tasks.registry.registry import ArtifactRegistry
    from ltv_tasks.reports.stored_reports import label_stored_reports

    registry = ArtifactRegistry(Workspace.open(home), artifact)
    if is_release and target_version:
        raise InvalidInputError("--release does not roll back, so it cannot be combined with --to.")
    if is_release:
        event = registry.release_hold(getpass.getuser(), reason)
        print(f"{artifact} {event.version} is released.")
    else:
        event = registry.roll_back(target_version, getpass.getuser(), reason)
        print(f"{artifact} {event.version} is the champion, and is held until `ltv rollback {artifact} --release`.")
    sync_mlflow(registry.workspace)
    label_stored_reports(registry.workspace)


@app.command("erase")
def erase_user_data(
    user_ids: Annotated[list[str] | None, typer.Argument(metavar="USER_ID...")] = None,
    ids_file: Annotated[
        typer.FileText | None,
        typer.Option("--file", encoding="utf-8-sig", help="A file with one id per line, or - for standard input."),
    ] = None,
    home: Home = None,
) -> None:
    """Remove users from all derived data and decision logs, and exclude them from later runs."""
    from ltv_tasks.pipeline.erase import erase_users
    from ltv_tasks.registry.erasures import split_user_ids

    try:
        listed_ids = split_user_ids(ids_file.read()) if ids_file else []
    except UnicodeDecodeError:
        raise InvalidInputError("--file must be text in UTF-8, with one id per line.") from None
    print(erase_users(Workspace.open(home), *(user_ids or []), *listed_ids))


@app.command("repair")
def repair_registry(
    artifact: Annotated[Literal["value", "bandit"], typer.Argument(help="The artifact whose state is damaged.")],
    version: Annotated[
        str | None, typer.Option("--to", metavar="VERSION", help="The champion, if records/ has no copy of the state.")
    ] = None,
    home: Home = None,
) -> None:
    """Restore a damaged or missing standing.json, the file that names the champion."""
    from ltv_tasks.registry.registry import ArtifactRegistry
    from ltv_tasks.registry.repair import repair_state

    state = repair_state(ArtifactRegistry(Workspace.open(home), artifact), version, getpass.getuser())
    hold_clause = f", and is held until `ltv rollback {artifact} --release`" if state.is_held else ""
    print(f"The {artifact} state is intact. The champion is {state.champion or 'none'}{hold_clause}.")


def _treat_termination_as_interrupt() -> None:
    """Raise KeyboardInterrupt on SIGTERM and SIGINT, so that the command waits for Airflow to stop.

    SIGINT needs the handler too, because a shell makes its background jobs ignore that signal.
    """
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
