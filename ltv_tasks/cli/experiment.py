"""Commands for A/B tests."""

from pathlib import Path
from typing import Annotated

import typer

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.workspace import find_home
from ltv_tasks.cli.app import Home, app
from ltv_tasks.infrastructure.workspace import Workspace

TrialHome = Annotated[Path, typer.Option(file_okay=False, metavar="DIR", help="A new or empty directory.")]

experiment_app = typer.Typer(help="Plan an A/B test.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(experiment_app, name="experiment")


@experiment_app.command("plan")
def print_experiment_plan(
    effect: Annotated[float, typer.Option(help="The relative change to detect, such as 0.05 for +5%.")],
    home: Home = None,
    metric: Annotated[
        str | None, typer.Option(help="A metric of the readout, such as revenue; by default that of the reward.")
    ] = None,
    power: Annotated[float, typer.Option(min=0.5, max=0.99, help="The probability of detecting the effect.")] = 0.8,
) -> None:
    """Print the days and the share of users that an experiment needs, from the built days."""
    from ltv_tasks.pipeline.experiment_plan import plan_experiment

    typer.echo(plan_experiment(Workspace.open(home), effect, metric, power))


@app.command("readout")
def update_readout(home: Home = None) -> None:
    """Compare the groups of the running experiment, over the built days."""
    from ltv_tasks.pipeline.readout import write_readout

    workspace = Workspace.open(home)
    if workspace.settings.experiment.name is None:
        raise InvalidInputError(
            f"No experiment is running. Set name under [experiment] in {workspace.home / 'ltv.toml'}."
        )
    write_readout(workspace)


@app.command("trial")
def simulate_experiment(
    home: TrialHome = Path("trial"),
    user_count: Annotated[
        int, typer.Option("--users", min=1000, max=500_000, help="The number of users on the first day.")
    ] = 20_000,
    week_count: Annotated[int, typer.Option("--weeks", min=1, max=52, help="The duration of the experiment.")] = 6,
    revenue_budget: Annotated[float, typer.Option(min=0, max=0.5, help="The share of payments to give up.")] = 0.01,
    seed: Annotated[int, typer.Option(min=0, help="The random seed of the simulated marketplace.")] = 0,
) -> None:
    """Run an experiment in the simulator, in closed loop, and compare its readout with the true effect."""
    from ltv_tasks.pipeline.trial import run_trial
    from ltv_tasks.simulation.world import REALISTIC_OPTIONS, World

    world = World(users=user_count, seed=seed, **REALISTIC_OPTIONS)
    true_effect = run_trial(find_home(home), world, week_count, revenue_budget=revenue_budget).truth
    typer.echo(
        "The true effect, from the same simulated users left untreated:\n"
        f"  net order value     {true_effect.reward:+.1%} (standard error {true_effect.reward_error:.1%})\n"
        f"  conversions         {true_effect.conversions:+.1%} (standard error {true_effect.conversions_error:.1%})\n"
        f"  impressions         {true_effect.impressions:+.1%}\n"
        f"  revenue             {true_effect.revenue:+.1%}\n"
        f"  payments given up   {true_effect.payments_given_up:.2%}, against the same auctions at α = 0\n"
        f"  bid value given up  {true_effect.bid_value_given_up:.2%}"
    )
