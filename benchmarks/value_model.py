"""Train the value model on simulated marketplaces, and compare its Q with the true one.

python benchmarks/value_model.py [WORLD ...] [--seed N]
"""

import argparse
import json
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from ltv_ranker.artifacts.value_format import RankingWeights, read_ranking_weights
from ltv_ranker.features.user_states import UserStateStore
from ltv_ranker.request_batch import RequestReader
from ltv_ranker.value.model import ValueModel
from ltv_ranker.value.scorer import QScorer
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.run import load_and_build
from ltv_tasks.pipeline.train import train_value_model
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.simulation.marketplace import Marketplace, simulate

# The simulator's options, and the [value] settings to compare.
WORLDS: dict[str, tuple[dict[str, Any], list[dict[str, Any]]]] = {
    "targeted": ({"users": 20_000, "hidden_loyalty": 1.5, "targeting": 1}, [{"method": "causal"}, {"method": "parts"}]),
    "growing": (
        {"users": 12_000, "growth": 0.08, "conversion_delay": 2, "impressions_per_visit": 1},
        [{}, {"method": "parts"}, {"method": "mature"}, {"method": "paper"}],
    ),
    "fatigue": ({"users": 20_000, "fatigue": 1}, [{}, {"history_events": 0}]),
    "rare": ({"users": 6000, "impressions_per_visit": 30, "conversion_rate": 0.001, "logged_auctions": 0.05}, [{}]),
}


def compute_q(workspace: Workspace, model_directory: Path, requests: pa.Table, uses_advantage: bool) -> np.ndarray:
    """Return Q and its immediate part for `requests`, by the model in `model_directory`, which need not be promoted."""
    scorer = QScorer.load(model_directory, uses_advantage)
    model = ValueModel("", RankingWeights(alpha=0), scorer, UserStateStore(model_directory, scorer.features))
    return model.compute_q(RequestReader(workspace.settings.tables.impressions).read(requests))


def evaluate_settings(home: Path, market: Marketplace, requests: pa.Table, options: dict[str, Any]) -> list[str]:
    """Train in `home` with the [value] `options`, and return table cells comparing Q on `requests` with the truth."""
    for directory in ("artifacts", "reports/value"):
        shutil.rmtree(home / directory, ignore_errors=True)
    assignments = [f"{name} = {json.dumps(value)}" for name, value in options.items()]
    (home / "ltv.toml").write_text("\n".join(["[value]", *assignments]))
    workspace = Workspace.open(home)
    start_time = time.process_time()
    try:
        train_value_model(workspace)
        gate_outcome = "passed"
    except CheckFailedError as error:
        print(error, file=sys.stderr)
        gate_outcome = "blocked"
    cpu_seconds = time.process_time() - start_time

    artifact = ArtifactRegistry(workspace, "value").open_version("v000001")
    q, _ = compute_q(workspace, artifact.directory, requests, read_ranking_weights(artifact).uses_advantage)
    shape = (-1, market.world.candidates)
    q = q.reshape(shape)
    true_q = np.reshape(market.true_q(requests), shape)
    plain_winners = (requests["bid"].to_numpy() * requests["ecvr"].to_numpy()).reshape(shape).argmax(1)
    auctions = np.arange(len(q))
    plain_true_q = true_q[auctions, plain_winners]
    gain_share = (true_q[auctions, q.argmax(1)] - plain_true_q).sum() / (true_q.max(1) - plain_true_q).sum()
    bias = q[auctions, plain_winners].sum() / plain_true_q.sum() - 1
    relative_error = np.sqrt(((q - true_q) ** 2).mean()) / true_q.mean()
    label = ", ".join(f"`{assignment}`" for assignment in assignments) or "defaults"
    return [label, f"{bias:+.1%}", f"{relative_error:.1%}", f"{gain_share:.0%}", gate_outcome, f"{cpu_seconds:.0f}"]


def main() -> None:
    """Print a Markdown table with one row for each world and each of its settings."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("worlds", nargs="*", default=list(WORLDS), metavar="WORLD", help=", ".join(WORLDS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print("| World | Settings | Bias of Q | Error of Q | Share of the best gain | Gate | CPU seconds |")
    print("|---|---|---:|---:|---:|---|---:|")
    for name in arguments.worlds:
        world_options, variants = WORLDS[name]
        with TemporaryDirectory() as directory:
            home = Path(directory)
            market = simulate(home, days=30, seed=arguments.seed, **world_options)
            load_and_build(Workspace.open(home))
            for options in variants:
                cells = evaluate_settings(home, market, market.requests(20_000), options)
                print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
