"""A closed-loop experiment in the simulator: rank, write the logs, build, retrain and compute the readout."""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import write_text
from ltv_ranker.ranker import Ranker
from ltv_ranker.settings import SETTINGS_FILE
from ltv_tasks.experiment.readout import Readout
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.progress import track_progress
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.readout import write_readout
from ltv_tasks.pipeline.run import load_and_build
from ltv_tasks.pipeline.train import train_value_model
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.simulation.landing import LandingWriter
from ltv_tasks.simulation.marketplace import Marketplace
from ltv_tasks.simulation.twin import Tally, TreatmentEffect
from ltv_tasks.simulation.world import World

log = logging.getLogger(__name__)

EXPERIMENT_NAME = "trial"
TREATMENT_SHARE = 0.5


@dataclass(frozen=True)
class TrialResult:
    """The outcome of `run_trial`.

    Attributes:
        readout: The experiment's readout after the last week.
        truth: The true effect, from the same users under the plain auction.
        alternative_truth: The true effect of the alternative rankers on the same users, or None without them.
    """

    readout: Readout
    truth: TreatmentEffect
    alternative_truth: TreatmentEffect | None


def run_trial(
    home: Path,
    world: World,
    weeks: int = 6,
    history_days: int = 30,
    revenue_budget: float = 0.01,
    create_alternative: Callable[[Ranker], Ranker] | None = None,
) -> TrialResult:
    """Log the plain auction, then test the Ranker on half of the users, retraining every week.

    Args:
        home: The directory of the new workspace.
        world: The options of the simulated marketplace. With order values, the workspace gets reward = "value".
        weeks: The length of the experiment, at least 1.
        history_days: The number of days that are logged before the experiment.
        revenue_budget: The share of payments that the ranking may give up.
        create_alternative: Derives another ranker from each week's. It ranks in a twin, whose days are not logged.

    Raises:
        InvalidInputError: `home` is not empty.
        CheckFailedError: The first model fails its gate, or a day fails validation.
    """
    if home.exists() and any(home.iterdir()):
        raise InvalidInputError(f"{home} is in use, and a trial overwrites nothing. Set --home to an empty directory.")
    market = Marketplace(world)
    writer = LandingWriter(home / "landing", world)
    for _ in track_progress(range(history_days), "Simulating the days before launch"):
        writer.write_day(market.step())
    write_text(home / SETTINGS_FILE, _format_settings(world, revenue_budget, market.date))
    workspace = Workspace.open(home)
    load_and_build(workspace)

    twin = copy.deepcopy(market)
    alternative_twin = copy.deepcopy(market)
    treated = Tally(EXPERIMENT_NAME, TREATMENT_SHARE)
    untreated = Tally(EXPERIMENT_NAME, TREATMENT_SHARE)
    alternative = Tally(EXPERIMENT_NAME, TREATMENT_SHARE)
    for week in range(1, weeks + 1):
        log.info("\nWeek %d of %d", week, weeks)
        _retrain_value_model(workspace)
        ranker = Ranker.load(home, seed=world.seed + week)
        alternative_ranker = create_alternative(ranker) if create_alternative else None
        for _ in track_progress(range(7), "Ranking"):
            day = market.step(partial(ranker.rank, slots=world.slots))
            writer.write_day(day)
            treated.add(day)
            untreated.add(twin.step())
            if alternative_ranker:
                alternative.add(alternative_twin.step(partial(alternative_ranker.rank, slots=world.slots)))
        load_and_build(workspace)
        readout = write_readout(workspace)
    assert readout is not None
    truth = treated.against(untreated)
    write_text(workspace.reports_directory / "experiment" / "truth.json", truth.model_dump_json(indent=1))
    return TrialResult(readout, truth, alternative.against(untreated) if create_alternative else None)


def _format_settings(world: World, revenue_budget: float, start: date) -> str:
    reward = "value" if world.order_values else "conversion"
    return (
        f'# The logs in this workspace are simulated.\nreward = "{reward}"\n\n'
        f"[ranking]\nrevenue_budget = {revenue_budget}\n\n"
        f'[experiment]\nname = "{EXPERIMENT_NAME}"\nshare = {TREATMENT_SHARE}\nstart = {start}\n'
    )


def _retrain_value_model(workspace: Workspace) -> None:
    registry = ArtifactRegistry(workspace, "value")
    try:
        if version := train_value_model(workspace):
            registry.promote_version(version)
    except CheckFailedError as error:
        if registry.open_champion() is None:
            raise
        log.info("%s\nThe champion ranks for another week.", error)
