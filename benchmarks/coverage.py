"""Measures how often the 95% intervals of the offline estimate contain the true value."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import typer

from benchmarks.value_model import compute_q
from ltv_tasks.evaluation.lift import REGRESSION_ESTIMATES
from ltv_tasks.evaluation.review import ModelReview, review_model
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.run import load_and_build
from ltv_tasks.simulation.marketplace import Marketplace, simulate
from ltv_tasks.simulation.policies import create_blended_policy
from ltv_tasks.simulation.scoring import PolicyScore, score_policy
from ltv_tasks.transform.snapshot import Snapshot
from ltv_tasks.value.data.dataset import TrainingDataset
from ltv_tasks.value.data.trajectories import Trajectories
from ltv_tasks.value.training.trainer import train_model

MIN_COVERAGE = 0.9
MAX_FALSE_CLAIM_RATE = 0.05
HELD_OUT_SHARE = 0.5
MAX_UPDATES = 1000
RECENT_SAMPLE_STEPS = 20_000
REQUEST_COUNT = 20_000


@dataclass(frozen=True)
class GroupDataset(TrainingDataset):
    """A dataset whose held-out users are only those with a split hash in `group_range`."""

    group_range: tuple[float, float]

    def sample_users(self, max_steps: int, split_range: tuple[float, float] = (0, 1)) -> Trajectories:
        """Read the group if `split_range` is the held-out range, and else at most RECENT_SAMPLE_STEPS steps."""
        if split_range == (0, self.settings.value.held_out):
            return super().sample_users(max_steps, self.group_range)
        return super().sample_users(min(max_steps, RECENT_SAMPLE_STEPS), split_range)


def review_groups(home: Path, market: Marketplace, group_count: int) -> Iterator[tuple[ModelReview, PolicyScore]]:
    """Train once in `home`. Yield the review of each of `group_count` held-out groups, with its true score."""
    (home / "ltv.toml").write_text(f"[value]\nheld_out = {HELD_OUT_SHARE}\nupdates = {MAX_UPDATES}\n")
    workspace = Workspace.open(home)
    load_and_build(workspace)
    model_directory = home / "scratch" / "model"
    model_directory.mkdir(parents=True)
    requests = market.requests(REQUEST_COUNT)
    with Snapshot.pin_current(workspace) as snapshot, workspace.connect_database() as database:
        assert snapshot
        dataset = TrainingDataset(database, snapshot, workspace.settings)
        items = dataset.read_table("items", "item_id")
        training = train_model(dataset, items, None, model_directory.parent, model_directory)
        q_by_advantage = {flag: compute_q(workspace, model_directory, requests, flag) for flag in (False, True)}
        group_share = HELD_OUT_SHARE / group_count
        for index in range(group_count):
            group = GroupDataset(
                database, snapshot, workspace.settings, (index * group_share, (index + 1) * group_share)
            )
            review = review_model(group, model_directory, None, training)
            yield review, score_weights(market, requests, q_by_advantage[review.uses_advantage], review)


def score_weights(market: Marketplace, requests: pa.Table, scores: np.ndarray, review: ModelReview) -> PolicyScore:
    """Score the weights of `review` on `requests`, whose Q and its immediate part are `scores`."""
    assert review.calibration
    q, immediate = scores
    weighted_q = q - (1 - review.calibration.beta) * immediate
    return score_policy(market, create_blended_policy(review.calibration.alpha, lambda _: weighted_q)(requests))


def measure_offline_coverage(long_term: float, user_count: int, group_count: int, seed: int) -> tuple[float, float]:
    """Print a table for `group_count` repeats of a targeted world with `long_term`, `user_count` users and `seed`.

    Returns:
        The coverage of the total lift's interval, and the share of the repeats that claim a long-term part.
        A repeat without an estimate neither covers nor claims.
    """
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory)
        market = simulate(
            home, users=user_count, seed=seed, long_term=long_term, late_items=0, hidden_loyalty=1.5, targeting=1
        )
        repeats = list(review_groups(home, market, group_count))
    rows_by_estimate = defaultdict(list)
    for review, score in repeats:
        true_lifts = (score.lift, score.lift - score.long_term_lift, score.long_term_lift)
        for name, true_lift in zip(REGRESSION_ESTIMATES, true_lifts, strict=True):
            if estimate := review.evaluation.find_estimate(name):
                rows_by_estimate[name].append((true_lift, estimate.lift, estimate.low, estimate.high))
    title = f"long_term = {long_term}"
    print(f"\n{title:<30}{'count':>6}{'truth':>9}{'estimate':>10}{'margin':>9}{'coverage':>10}{'above 0':>9}")
    coverages = dict.fromkeys(REGRESSION_ESTIMATES, 0.0)
    claim_rates = dict.fromkeys(REGRESSION_ESTIMATES, 0.0)
    for name, rows in rows_by_estimate.items():
        truth, lift, low, high = np.array(rows).T
        coverages[name] = np.sum((low <= truth) & (truth <= high)) / group_count
        claim_rates[name] = np.sum(low > 0) / group_count
        print(
            f"{name:<30}{len(rows):>6}{truth.mean():>+9.2%}{lift.mean():>+10.2%}{(high - low).mean() / 2:>9.2%}"
            f"{coverages[name]:>10.0%}{claim_rates[name]:>9.0%}"
        )
    reviews = [review for review, _ in repeats]
    mean_user_count = np.mean([review.accuracy.user_count for review in reviews if review.accuracy])
    advantage_count = sum(review.uses_advantage for review in reviews)
    plain_count = sum(review.calibration.alpha == 0 for review in reviews if review.calibration)
    print(
        f"A repeat has {mean_user_count:,.0f} users with mature pages. "
        f"{advantage_count} repeats use the advantage, and {plain_count} have α = 0.",
        flush=True,
    )
    return coverages[REGRESSION_ESTIMATES[0]], claim_rates[REGRESSION_ESTIMATES[-1]]


def main(repeats: int = 50, users: int = 80_000, seed: int = 0) -> None:
    """Measure the offline estimate over `repeats` groups of `users` with `seed`."""
    coverage, _ = measure_offline_coverage(1, users, repeats, seed)
    null_coverage, false_claim_rate = measure_offline_coverage(0, users, repeats, seed)
    coverages = [coverage, null_coverage]
    if min(coverages) < MIN_COVERAGE:
        raise SystemExit(f"The lowest coverage is {min(coverages):.0%}, and the minimum is {MIN_COVERAGE:.0%}.")
    if false_claim_rate > MAX_FALSE_CLAIM_RATE:
        raise SystemExit(
            f"{false_claim_rate:.0%} of the repeats falsely claim a long-term part, "
            f"and the maximum is {MAX_FALSE_CLAIM_RATE:.0%}."
        )


if __name__ == "__main__":
    typer.run(main)
