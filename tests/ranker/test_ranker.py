import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from ltv_ranker.auction.assignment import is_in_treatment
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.features.pipeline import FeaturePipeline
from ltv_ranker.ranker import Q_COLUMNS
from ltv_ranker.value.causal import build_baseline_inputs
from ltv_tasks import Ranker
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.run import run_pipeline
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.transform.snapshot import Snapshot
from ltv_tasks.value.data.dataset import TrainingDataset
from ltv_tasks.value.models.q_model import QModel


@pytest.fixture(scope="module")
def requests(promoted_home):
    return pq.read_table(promoted_home / "requests.parquet")


@pytest.fixture(scope="module")
def ranker(promoted_home):
    return Ranker.load(promoted_home, seed=0)


def load_with_settings(home, text):
    (home / "ltv.toml").write_text(f"horizon_days = 4\n{text}")
    return Ranker.load(home, seed=0)


def set_column(table, name, values):
    if name in table.column_names:
        table = table.drop_columns(name)
    return table.append_column(name, pa.array(values))


def mark_plain_winners(frame):
    return frame.index.isin((frame.bid * frame.ecvr).groupby(frame.request_id).idxmax())


def test_the_model_is_causal_and_uses_its_advantage(ranker, requests):
    assert ranker.model.scorer.causal and ranker.model.weights.uses_advantage
    assert 0 < ranker.model.weights.alpha < 1
    future_by_auction = ranker.rank(requests).to_pandas().groupby("request_id").q_future
    assert (future_by_auction.nunique() > 1).mean() > 0.5


def test_the_winner_has_the_highest_score_in_any_row_order(ranker, requests):
    ranked = ranker.rank(requests).to_pandas()
    alpha = ranker.model.weights.alpha
    weighted_q = ranker.model.weights.beta * ranked.q_immediate + ranked.q_future
    assert ranked.score.to_numpy() == pytest.approx((1 - alpha) * ranked.bid * ranked.ecvr + alpha * weighted_q)
    assert sorted(ranked.index[ranked.won]) == sorted(ranked.groupby("request_id").score.idxmax())
    assert (ranked.won != mark_plain_winners(ranked)).any()
    assert (ranked.price <= ranked.bid).eq(ranked.won).all() and (ranked.propensity == ranked.won).all()
    order = np.random.default_rng(0).permutation(len(requests))
    shuffled = ranker.rank(requests.take(order)).to_pandas()
    assert shuffled.q.to_numpy() == pytest.approx(ranked.q[order], rel=1e-5)
    assert shuffled.won.tolist() == ranked.won[order].tolist()


def test_q_does_not_depend_on_the_bid(ranker, requests):
    factors = np.random.default_rng(0).lognormal(1, 1, len(requests))
    changed = set_column(requests, "bid", requests["bid"].to_numpy() * factors)
    assert ranker.rank(changed).select(Q_COLUMNS) == ranker.rank(requests).select(Q_COLUMNS)


def test_q_of_an_auction_is_the_same_alone_and_in_any_batch(ranker, requests, monkeypatch):
    batch = requests[:60]
    expected = ranker.rank(batch).select(Q_COLUMNS).to_pandas().to_numpy()
    for rows in batch.to_pandas().groupby("request_id").indices.values():
        alone = ranker.rank(batch.take(rows)).select(Q_COLUMNS).to_pandas()
        assert alone.to_numpy() == pytest.approx(expected[rows], rel=1e-4)
    monkeypatch.setattr("ltv_ranker.value.model.ENCODING_BATCH_ROWS", 8)  # not a multiple of the auction size
    assert ranker.rank(batch).select(Q_COLUMNS).to_pandas().to_numpy() == pytest.approx(expected, rel=1e-4)


def test_unknown_ids_and_missing_values_get_a_q_within_the_baseline_range(ranker, requests):
    unseen_requests = requests[:6]
    for name, value in {"user_id": "new", "user_segment": "unheard of", "user_loyalty": None}.items():
        unseen_requests = set_column(unseen_requests, name, [value] * 6)
    q = ranker.rank(set_column(unseen_requests, "item_id", list("abcdef")))["q"].to_numpy()
    baseline_q = ranker.rank(requests)["q"].to_numpy()
    assert (baseline_q.min() < q).all() and (q < baseline_q.max()).all()


def test_eligibility_and_the_reserve_can_exclude_all_candidates(ranker, requests):
    auction = requests[:6]
    single_candidate = ranker.rank(
        set_column(set_column(auction, "eligible", np.arange(6) == 4), "reserve", [0.01] * 6)
    )
    assert single_candidate["price"].to_pylist() == [None] * 4 + [0.01, None]
    for name, values in (("eligible", [False] * 6), ("reserve", [1e9] * 6)):
        assert ranker.rank(set_column(auction, name, values))["won"].to_pylist() == [False] * 6
    assert ranker.rank(requests[:0]).column_names == single_candidate.drop_columns(["eligible", "reserve"]).column_names


def test_without_bids_a_base_score_or_q_alone_ranks(ranker, requests):
    unpriced = requests.drop_columns("bid")
    scored = ranker.rank(set_column(unpriced, "base_score", requests["bid"].to_numpy() * requests["ecvr"].to_numpy()))
    assert scored["won"] == ranker.rank(requests)["won"] and scored["price"].null_count == len(scored)
    ranked_by_q = ranker.rank(unpriced)
    assert ranked_by_q["score"] == ranked_by_q["q"]


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("bid", [1, -1.0], "bid must be a finite number of at least 0, and is -1"),
        ("bid", [1, np.inf], "bid must be"),
        ("bid", [1.0, None], "bid must be"),
        ("ecvr", [0.1, 7], "from 0 to 1"),
        ("ecvr", [0.1, None], "no ecvr"),
        ("item_id", ["a", None], "needs its item_id"),
        ("user_id", ["a", "b"], "same user_id"),
        ("user_loyalty", ["high", "high"], "'user_loyalty' is not of the kind"),
    ],
)
def test_errors_name_the_invalid_column(ranker, requests, name, values, message):
    with pytest.raises(InvalidInputError, match=message):
        ranker.rank(set_column(requests[:2], name, values))


def test_an_absent_feature_column_is_an_error(ranker, requests):
    with pytest.raises(InvalidInputError, match="lack user_loyalty"):
        ranker.rank(requests.drop_columns("user_loyalty"))


def test_shadow_off_and_control_run_the_plain_auction(home_copy, ranker, requests):
    live = ranker.rank(requests).to_pandas()
    plain = mark_plain_winners(live)
    shadow = load_with_settings(home_copy, '[ranking]\nmode = "shadow"\nexplore = 0.5').rank(requests).to_pandas()
    assert (shadow.won == plain).all() and (shadow.shadow_won == live.won).all() and shadow.is_plain_auction.all()
    split = load_with_settings(home_copy, '[experiment]\nname = "a"\nshare = 0.3').rank(requests).to_pandas()
    is_treated = is_in_treatment(requests["user_id"].combine_chunks(), "a", 0.3)
    assert (split.experiment_group == np.where(is_treated, "treatment", "control")).all()
    assert (split.won == np.where(is_treated, live.won, plain)).all() and (split.is_plain_auction != is_treated).all()
    (home_copy / "artifacts/value/v000001/network.onnx").write_bytes(b"damaged")
    with pytest.raises(InvalidInputError, match=r"network\.onnx does not match its checksum"):
        Ranker.load(home_copy)
    off = load_with_settings(home_copy, '[ranking]\nmode = "off"').rank(requests).to_pandas()
    assert (off.won == plain).all() and off.model_version.isna().all()


def test_recall_returns_only_eligible_items(ranker, requests):
    eligible = sorted(set(requests["item_id"].to_pylist()))[:20]
    recalled = ranker.recall(5, eligible)
    assert len(set(recalled)) == 5 and set(recalled) <= set(eligible)


def test_ranking_and_training_give_the_same_q_and_an_experiment_pins_its_version(home_copy, ranker):
    """The ranker scores day 13 with the data of 12 days. Training encodes it one day later, from the built steps."""
    shutil.copytree(home_copy / "later", home_copy / "landing", dirs_exist_ok=True)
    workspace = Workspace.open(home_copy)
    run_pipeline(workspace)
    registry = ArtifactRegistry(workspace, "value")
    assert registry.open_champion().manifest.summary["started_from"] == "v000001"
    with Snapshot.pin_current(workspace) as snapshot, workspace.connect_database() as database:
        steps = TrainingDataset(database, snapshot, workspace.settings).sample_users(10**9)
    rows = np.flatnonzero(steps.day_number == steps.day_number.max())
    # The first champion cannot know the users who registered on the day itself.
    known_users = pq.read_table(registry.directory / "v000001" / "user_features.parquet")["user_id"].to_pylist()
    rows = rows[np.isin(steps.table["user_id"].to_numpy()[rows], known_users)]
    features = FeaturePipeline.load(registry.directory / "v000001")
    model = QModel(features, workspace.settings, steps.reward_rule.delay_count)
    model.load_weights(registry.directory / "v000001")
    encoded = steps.encode(features, rows)
    assert encoded["recent_facts"].any(axis=(0, 1)).all()
    scorer = ranker.model.scorer
    level = np.linspace(-1, 1, len(rows))
    with torch.no_grad():
        value, _ = model(*map(torch.tensor, features.build_inputs(build_baseline_inputs(features, encoded, level))))
    baseline = scorer.compute_baseline(encoded, level)
    assert baseline.immediate + baseline.future == pytest.approx(value.numpy(), rel=1e-4)
    training_q, _ = scorer.compute_q(encoded, np.arange(len(rows)))
    logged_columns = ["impression_id", "user_id", "item_id", "timestamp", "bid", "ecvr", *features.encoding.required]
    step_requests = steps.table.take(rows).select(logged_columns).rename_columns({"impression_id": "request_id"})
    assert ranker.rank(step_requests)["q"].to_numpy() == pytest.approx(training_q, rel=1e-4)

    pinned = load_with_settings(home_copy, '[experiment]\nname = "a"\nversion = "v000001"').rank(step_requests)
    assert set(pinned["model_version"].to_pylist()) == {"v000001"}
    assert pinned["q"] != ranker.rank(step_requests)["q"]  # the histories are one day newer


@pytest.mark.parametrize("url", ["s3://", "s3://key:secret@team/ltv"])
def test_a_malformed_artifacts_url_is_rejected_without_being_repeated(url):
    with pytest.raises(InvalidInputError, match="must have the form s3://bucket/prefix") as raised:
        Ranker.load(url)
    assert "secret" not in str(raised.value)


def test_ranking_imports_no_training_library(promoted_home):
    script = f"""
import sys, pyarrow.parquet as pq, ltv_tasks
ltv_tasks.Ranker.load({str(promoted_home)!r}).rank(pq.read_table({str(promoted_home / "requests.parquet")!r}))
print(sorted({{"airflow", "dbt", "great_expectations", "torch"}} & sys.modules.keys()))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
