"""One log with anonymous visitors, randomized auctions and a delisted item, from its files to each consumer."""

import shutil
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from support.logs import get_date, land_days, land_file, write_settings

from ltv_ranker import Ranker
from ltv_ranker.recall.posteriors import Posteriors
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.build import build_marts
from ltv_tasks.pipeline.ingest import ingest_days
from ltv_tasks.pipeline.readout import write_readout
from ltv_tasks.pipeline.refresh import refresh_posteriors
from ltv_tasks.pipeline.run import load_and_build, run_pipeline
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.transform.snapshot import Snapshot
from ltv_tasks.value.data.dataset import TrainingDataset
from ltv_tasks.value.data.logged_auctions import read_logged_candidates, sample_traffic

pytestmark = pytest.mark.xdist_group("anonymous")

CLICK_RATES = pd.Series([0.1, 0.1, 0.1, 0.5], index=["a", "b", "c", "best"])
SETTINGS = 'horizon_days = 2\n[experiment]\nname = "test"\n'


def generate_impressions(day_count=4, count=6000):
    """A quarter of the impressions are anonymous. Each shows one of the four items uniformly."""
    rng = np.random.default_rng(0)
    users = rng.integers(800, size=count)
    item_ids = rng.choice(CLICK_RATES.index, count)
    columns = {
        "impression_id": [f"e{index}" for index in range(count)],
        "user_id": [f"u{user}" if user >= 200 else None for user in users],
        "item_id": item_ids,
        "timestamp": pd.Timestamp(get_date(0)) + pd.to_timedelta(rng.integers(day_count * 86400, size=count), "s"),
        "clicked": rng.random(count) < CLICK_RATES[item_ids].to_numpy(),
        "converted": rng.random(count) < 0.1,
        "propensity": 0.25,
        "experiment_group": np.where(users % 2, "treatment", "control"),
    }
    return pd.DataFrame(columns)


IMPRESSIONS = generate_impressions()
IS_ANONYMOUS = IMPRESSIONS.user_id.isna()


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    home = tmp_path_factory.mktemp("anonymous")
    write_settings(home, SETTINGS)
    land_days(home, "impressions", IMPRESSIONS)
    bids = pd.DataFrame({"item_id": CLICK_RATES.index, "bid": [1.0, 2, 3, 4], "ecvr": 0.1})
    land_file(home, "candidates/all.parquet", IMPRESSIONS[["impression_id"]].merge(bids, "cross"))
    items = "item_id,valid_to\nc,\nbest,2025-04-01\nb,9999-12-31\na,\n"
    land_file(home, "items/all.csv", items)
    workspace = Workspace.open(home)
    load_and_build(workspace)
    ArtifactRegistry(workspace, "bandit").promote_version(refresh_posteriors(workspace))
    return workspace


@pytest.fixture
def bandit_artifact(workspace):
    return ArtifactRegistry(workspace, "bandit").open_champion()


def test_the_bandit_counts_anonymous_impressions(bandit_artifact):
    summary = bandit_artifact.manifest.summary
    assert (summary["impressions"], summary["successes"]) == (len(IMPRESSIONS), IMPRESSIONS.clicked.sum())


def test_the_replay_finds_the_gain_of_showing_the_best_item(bandit_artifact):
    summary = bandit_artifact.manifest.summary
    assert 1 < summary["lift_low"] < CLICK_RATES.max() / CLICK_RATES.mean() - 1 < summary["lift_high"] < 2
    replayed_count = (~IS_ANONYMOUS & (IMPRESSIONS.timestamp >= pd.Timestamp(get_date(2)))).sum()
    assert f"{replayed_count:,} randomized impressions of {get_date(2)} to {get_date(3)}" in summary["finding"]


def test_a_delisted_item_is_recalled_only_if_it_is_named_as_eligible(bandit_artifact):
    posteriors = Posteriors.load(bandit_artifact)
    rng = np.random.default_rng(0)
    assert sorted(posteriors.recall(4, rng)) == ["a", "b", "c"]
    assert posteriors.recall(1, rng, ["a", "best"]) == ["best"]


def test_the_readout_has_only_the_users_impressions(workspace):
    readout = write_readout(workspace)
    assert readout.treated_users + readout.control_users == IMPRESSIONS.user_id.nunique()
    assert not readout.users_in_both_groups


def test_anonymous_auctions_are_replayed_at_their_share_of_the_traffic(workspace):
    with Snapshot.pin_current(workspace) as snapshot, workspace.connect_database() as database:
        dataset = TrainingDataset(database, snapshot, workspace.settings)
        steps, traffic = sample_traffic(dataset, len(IMPRESSIONS))
        assert (len(steps), len(traffic)) == ((~IS_ANONYMOUS).sum(), len(IMPRESSIONS))
        candidates = read_logged_candidates(dataset, traffic, np.ones(len(traffic), bool), 10**6)
        assert len(candidates.pages) == len(IMPRESSIONS)
        steps, traffic = sample_traffic(dataset, len(IMPRESSIONS) // 2)
        assert 1 - len(steps) / len(traffic) == pytest.approx(IS_ANONYMOUS.mean(), abs=0.04)


@pytest.mark.slow
def test_an_anonymous_impression_has_the_q_that_the_ranker_gives_it(workspace, tmp_path):
    home = shutil.copytree(workspace.home, tmp_path / "home", symlinks=True)
    write_settings(home, "horizon_days = 2\n[value]\nupdates = 200\n")
    workspace = Workspace.open(home)
    run_pipeline(workspace)
    ranker = Ranker.load(workspace.home)
    with Snapshot.pin_current(workspace) as snapshot, workspace.connect_database() as database:
        dataset = TrainingDataset(database, snapshot, workspace.settings)
        steps, traffic = sample_traffic(dataset, len(IMPRESSIONS))
    # On the last day, as on the ranking day, the whole history window is known.
    rows = np.flatnonzero((np.arange(len(traffic)) >= len(steps)) & (traffic.day_number == traffic.day_number.max()))
    scorer = ranker.model.scorer
    replayed_q, _ = scorer.compute_q(traffic.encode(scorer.features, rows), np.arange(len(rows)))
    requests = traffic.table.take(rows).select(["impression_id", "timestamp", "item_id"])
    requests = requests.rename_columns({"impression_id": "request_id"}).append_column("user_id", [[None] * len(rows)])
    assert len(rows) > 100
    assert ranker.rank(requests)["q"].to_numpy() == pytest.approx(replayed_q, rel=1e-5)


@pytest.mark.slow
def test_after_a_restore_the_refresh_uses_all_days_or_is_blocked(workspace, tmp_path):
    home = shutil.copytree(workspace.home, tmp_path / "home", ignore=shutil.ignore_patterns("data"))
    workspace = Workspace.open(home)
    registry = ArtifactRegistry(workspace, "bandit")

    def refresh_hourly():
        today = datetime.now(workspace.settings.zone).date()
        ingest_days(workspace, today, today)
        build_marts(workspace)
        return refresh_posteriors(workspace)

    assert refresh_hourly() is None  # the inputs are those of the champion
    for day_offset in range(3):
        (home / "landing" / "impressions" / f"{get_date(day_offset)}.parquet").unlink()
    with pytest.raises(CheckFailedError, match="evidence_kept"):
        refresh_hourly()
    assert registry.open_champion().version == "v000001"
