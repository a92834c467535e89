"""Compare the trial's true lift with that of the paper's rule, β = 1, within the same budgets."""

import json
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import typer

from ltv_ranker.artifacts.reader import RegistryReader
from ltv_ranker.artifacts.value_format import REVIEW_FILE
from ltv_ranker.ranker import Ranker
from ltv_ranker.workspace import RankerWorkspace
from ltv_tasks.pipeline.trial import run_trial
from ltv_tasks.simulation.world import REALISTIC_OPTIONS, World

MIN_LIFT_RATIO = 1.5
Z_95 = 1.96


def create_paper_ranker(home: Path, ranker: Ranker) -> Ranker:
    """Return `ranker`, which was loaded from `home`, with β = 1 and the α that its review calibrated for β = 1."""
    assert ranker.model
    artifact = RegistryReader(RankerWorkspace.open(home), "value").open_version(ranker.model.version)
    review = json.loads((artifact.directory / REVIEW_FILE).read_bytes())
    weights = ranker.model.weights.model_copy(update={"alpha": review["calibration"]["paper_alpha"], "beta": 1.0})
    return Ranker(ranker.settings, replace(ranker.model, weights=weights), ranker.posteriors, seed=0)


def main(users: int = 20_000, weeks: int = 6, seed: int = 0) -> None:
    """Run a trial of `weeks` weeks with `users` and `seed`, and fail unless its lift is 1.5 times that of β = 1."""
    world = World(users=users, seed=seed, **REALISTIC_OPTIONS)
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory)
        result = run_trial(home, world, weeks, create_alternative=partial(create_paper_ranker, home))
    paper_effect = result.alternative_truth
    assert paper_effect
    print(result.readout)
    print(f"\n{'True change':<12}{'net order value (95%)':>24}{'payments given up':>19}{'bid value given up':>20}")
    for name, effect in (("two weights", result.truth), ("β = 1", paper_effect)):
        lift = f"{effect.reward:+.2%} ± {Z_95 * effect.reward_error:.2%}"
        print(f"{name:<12}{lift:>24}{effect.payments_given_up:>19.2%}{effect.bid_value_given_up:>20.2%}")
    ratio = f"{result.truth.reward / paper_effect.reward:.2f}" if paper_effect.reward > 0 else "none, β = 1 has no gain"
    print(f"Ratio of the lifts: {ratio}")
    if result.truth.reward <= 0 or result.truth.reward < MIN_LIFT_RATIO * paper_effect.reward:
        raise SystemExit(f"The lift is not positive, or less than {MIN_LIFT_RATIO} times that of β = 1.")


if __name__ == "__main__":
    typer.run(main)
