from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from evaluation.synthetic import build_replay, build_scored_auctions, build_steps, simulate_fidelity

from ltv_ranker import Ranker
from ltv_ranker.settings.ranking import RankingSettings
from ltv_tasks.evaluation import scored_auctions
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.transform.snapshot import Snapshot
from ltv_tasks.value.data.dataset import TrainingDataset


def measure_fidelity(shown_rows, bid=(4, 2, 4, 2), **impression_columns):
    replay = build_replay([0, 0, 1, 1], bid, [0.5] * 4)
    return build_scored_auctions(replay, shown_rows, build_steps(np.arange(2), **impression_columns)).measure_fidelity()


def test_the_replay_reproduces_the_log_only_if_ineligible_candidates_are_marked():
    marked = simulate_fidelity(is_eligibility_logged=True)
    assert (marked.auction_count, marked.mismatch_share, marked.payment_ratio, marked.price_error) == (100, 0, 1, 0)
    assert simulate_fidelity(is_eligibility_logged=False).mismatch_share == 0.27


def test_price_errors_cancel_in_the_payments_but_not_in_the_mean_error():
    fidelity = measure_fidelity([0, 2], price=[1.0, 3.0])
    assert (fidelity.payment_ratio, fidelity.price_error) == (1, 0.5)


def test_a_tied_winner_is_no_mismatch_and_prices_are_optional():
    fidelity = measure_fidelity([1, 3], bid=(4, 4, 4, 2))
    assert (fidelity.mismatch_share, fidelity.payment_ratio, fidelity.price_error) == (0.5, None, None)


@pytest.mark.parametrize(
    "columns",
    [
        {"propensity": [0.95, 0.05]},
        {"model_version": [None, "v000001"]},
        {"model_version": ["v000001"] * 2, "experiment_group": ["control", "treatment"]},
        {"model_version": ["v000001"] * 2, "is_plain_auction": [True, None]},
        {"model_version": ["v000001"] * 2, "is_plain_auction": [True, False]},
    ],
)
def test_explored_and_ranked_pages_are_not_compared(columns):
    fidelity = measure_fidelity([0, 3], **columns)
    assert (fidelity.auction_count, fidelity.mismatch_share) == (1, 0)


def test_there_is_no_fidelity_without_a_plain_page():
    assert measure_fidelity([0, 2], model_version=["v000001"] * 2) is None


@pytest.mark.parametrize("own_ads_set_prices", [False, True])
def test_the_replay_charges_the_prices_of_the_ranker(promoted_home, monkeypatch, own_ads_set_prices):
    monkeypatch.setattr(scored_auctions, "_compute_q_parts", lambda _, rows: (np.zeros((2, len(rows.table))), None))
    workspace = Workspace.open(promoted_home)
    ranking = RankingSettings(mode="off", own_ads_set_prices=own_ads_set_prices)
    settings = workspace.settings.model_copy(update={"ranking": ranking})
    # The logged auctions have no bidder twice, so this catalog merges the sellers into three.
    features = Ranker.load(promoted_home).model.scorer.features
    bidder_ids = [bidder_id[-2] for bidder_id in features.catalog["bidder_id"].to_pylist()]
    features = replace(
        features, catalog=features.catalog.drop_columns("bidder_id").append_column("bidder_id", [bidder_ids])
    )
    with Snapshot.pin_current(workspace) as snapshot, workspace.connect_database() as database:
        dataset = TrainingDataset(database, snapshot, settings)
        impressions = dataset.sample_users(500)
        adjusted = SimpleNamespace(impressions=impressions)
        scored = SimpleNamespace(adjusted=adjusted, scorer=SimpleNamespace(features=features), slot_weights=np.ones(1))
        auctions = scored_auctions.score_auctions(dataset, scored, np.ones(len(impressions), bool))
    requests = auctions.candidates.table.rename_columns({"page": "request_id"})
    requests = requests.append_column("user_id", pa.nulls(len(requests), pa.string()))
    prices = Ranker(settings, None, None, bidders=features.bidders).rank(requests)["price"].fill_null(0).to_numpy()
    assert auctions.replay.plain.price == pytest.approx(prices)
    is_selected = np.arange(len(auctions.candidates.pages)) % 2 == 0
    selected_prices = prices[is_selected[auctions.candidates.auction_index]]
    assert auctions.replay.select_auctions(is_selected).plain.price == pytest.approx(selected_prices)
    assert (auctions.measure_fidelity().payment_ratio < 0.99) != own_ads_set_prices
