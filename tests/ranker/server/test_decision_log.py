from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.programs import wait_until
from support.serving import open_client, post_page, read_rows

from ltv_ranker.auction.auctions import Auctions
from ltv_ranker.auction.slots import fill_slots
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.server import decision_log
from ltv_ranker.server.messages import MAX_FEATURES
from ltv_tasks import Ranker
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.ingest import ingest_days, reconcile_partitions


def ingest_decision_log(home, log_directory):
    """Return the logged impressions and candidates, as a new workspace at `home` loads them."""
    home.mkdir()
    paths = [f'[tables.{table}]\npath = "{log_directory / table}"' for table in ("candidates", "impressions")]
    (home / "ltv.toml").write_text("\n".join(paths))
    impression_id = read_rows(min(log_directory.glob("impressions/*/*")))[0]["impression_id"]
    conversion = {"impression_id": [impression_id], "timestamp": [datetime.now(UTC)]}
    (home / "landing" / "conversions").mkdir(parents=True)
    pq.write_table(pa.table(conversion), home / "landing" / "conversions" / "one.parquet")
    workspace = Workspace.open(home)
    assert ingest_days(workspace).block_messages == []
    with workspace.get_lock("build"):
        partition_index = reconcile_partitions(workspace)
    day_files = [partition.file for partition in partition_index.days["impressions"].values() if partition.file]
    return [read_rows([home / file for file in files]) for files in (day_files, partition_index.candidate_files)]


def assert_page_replays(page, candidates, rate, alpha=0.0, q=0.0):
    """Assert that `fill_slots` over `candidates` gives the winners, slots and prices in the impressions `page`."""
    zeros = np.zeros(len(candidates))
    bid = candidates.bid.to_numpy()
    reserve = candidates.reserve.to_numpy()
    eligible = candidates.eligible.to_numpy()
    auctions = Auctions(zeros.astype(int), bid * rate, zeros + q, bid, zeros + rate, reserve, eligible)
    allocation = fill_slots(auctions, zeros + alpha, zeros, len(page), np.random.default_rng(0))
    replayed = candidates.assign(slot=allocation.slot, price=allocation.price).query("slot > 0").sort_values("slot")
    page = page.sort_values("slot")
    assert replayed[["slot", "item_id"]].to_numpy().tolist() == page[["slot", "item_id"]].to_numpy().tolist()
    assert replayed.price.to_numpy() == pytest.approx(page.price.to_numpy(), rel=1e-4)


def test_served_pages_are_loaded_and_replay_to_their_winners_and_prices(deployment, auctions, tmp_path):
    deployment.write_settings('[ranking]\nreserve = 0.6\n[experiment]\nname = "a"')
    with deployment.create_client(decisions_directory=tmp_path / "served") as client:
        for index, auction in enumerate(auctions):
            auction["candidates"][0]["eligible"] = False
            auction["candidates"][1]["bid"] = 0.5
            auction["reserve"] = 0.7 if index % 3 else None
        replies = [client.post("/rank", json=auction | {"slots": 2, "recall": 3}).json() for auction in auctions]
    prices = {winner["impression_id"]: winner["price"] for reply in replies for winner in reply["winners"]}
    impressions, candidates = map(pd.DataFrame, ingest_decision_log(tmp_path / "next", tmp_path / "served"))
    assert dict(zip(impressions.impression_id, impressions.price, strict=True)) == prices and len(prices) > 90
    assert set(impressions.experiment_group) == {"treatment", "control"}
    assert set(impressions.model_version) == {"v000001"}
    assert (impressions.is_plain_auction == (impressions.experiment_group == "control")).all()
    items = pd.read_parquet(deployment.home / "landing" / "items").set_index("item_id")
    assert candidates.bidder_id.equals(candidates.item_id.map(items.bidder_id))
    assert set(candidates.reserve) == {0.6, 0.7}
    assert not candidates.eligible[candidates.bid < candidates.reserve].any()
    ranker = Ranker.load(deployment.home)
    weights = ranker.model.weights
    for request_id, page in impressions.groupby("request_id"):
        rows = candidates[candidates.request_id == request_id]
        assert len(rows) == 6 and len(page) == min(rows.eligible.sum(), 2)
        state = page.iloc[0][["user_id", "user_segment", "user_loyalty", "context_surface"]]
        ranked = ranker.rank(pa.table(rows[["request_id", "item_id", "bid", "ecvr"]].assign(**state)))
        q = weights.beta * ranked["q_immediate"].to_numpy() + ranked["q_future"].to_numpy()
        alpha = weights.alpha if page.experiment_group.iloc[0] == "treatment" else 0.0
        assert_page_replays(page, rows, rows.ecvr.to_numpy(), alpha, q)


@pytest.mark.parametrize("billing", ["click", "impression"])
def test_pages_replay_with_the_billed_rate(tmp_path, billing):
    (tmp_path / "ltv.toml").write_text(f'billing = "{billing}"')
    offers = [{"item_id": "a", "bid": 2}, {"item_id": "b", "bid": 4}, {"item_id": "c", "bid": 3}]
    if billing == "click":
        offers = [offer | {"ectr": ectr} for offer, ectr in zip(offers, (0.5, 0.2, 0.1), strict=True)]
    with open_client(tmp_path) as client:
        client.post("/rank", json={"user_id": "u", "candidates": offers, "slots": 2}).raise_for_status()
    assert ("ectr" in read_rows(tmp_path / "served" / "candidates")[0]) == (billing == "click")
    page, candidates = map(pd.DataFrame, ingest_decision_log(tmp_path / "next", tmp_path / "served"))
    if billing == "click":
        assert page.sort_values("slot").ectr.tolist() == [0.5, 0.2]
    assert_page_replays(page, candidates, candidates.ectr.to_numpy() if billing == "click" else 1.0)


def test_features_with_mixed_spellings_and_types_are_logged_in_one_loadable_file(deployment, auctions, tmp_path):
    deployment.write_settings('[tables.impressions]\nfeatures = ["tab"]')
    extras = [{"tab": 1, "User Age": 30, "user_taste": [1, 0.5]}, {"context_tab": "x", "user_age": 2.5, "email": "e"}]
    with deployment.create_client(decisions_directory=tmp_path / "served") as client:
        for auction, extra in zip(auctions, extras, strict=False):
            client.post("/rank", json=auction | {"features": auction["features"] | extra}).raise_for_status()
    impressions, _ = ingest_decision_log(tmp_path / "next", tmp_path / "served")
    features_by_tab = {row["context_tab"]: (row["user_age"], row["user_taste"]) for row in impressions}
    assert features_by_tab == {"1": (30, [1, 0.5]), "x": (2.5, None)}
    assert "email" not in read_rows(tmp_path / "served" / "impressions")[0]


def test_propensities_are_those_of_the_logged_candidates(deployment, auctions, tmp_path):
    deployment.write_settings("[ranking]\nexplore = 1")
    with deployment.create_client(decisions_directory=tmp_path / "served") as client:
        client.post("/rank", json=auctions[0] | {"slots": 3})
    impressions, candidates = (read_rows(tmp_path / "served" / table) for table in ("impressions", "candidates"))
    assert [row["propensity"] for row in impressions] == pytest.approx([1 / 6, 1 / 5, 1 / 4])
    assert [row["request_id"] for row in candidates] == [impressions[0]["request_id"]] * 6


def test_anonymous_visitors_and_numeric_ids_are_logged_as_the_loader_stores_them(tmp_path):
    (tmp_path / "ltv.toml").write_text('tables.impressions.anonymous_ids = ["0"]')
    with open_client(tmp_path) as client:
        winners = [post_page(client, user_id) for user_id in (None, "", 0.0, "0", 100, 100.0, "100.0")]
    logged = read_rows(tmp_path / "served" / "impressions")
    assert [row["user_id"] for row in logged] == [None] * 4 + ["100"] * 3
    assert [row["impression_id"] for row in logged] == [winner["impression_id"] for winner in winners]
    assert len(read_rows(tmp_path / "served" / "candidates")) == 14


def test_list_features_of_an_uncommon_shape_become_null_and_no_impression_is_lost(tmp_path):
    tastes = [[1, 2], [1, 2, 3], "high", [3, 4], [], 5, [5, 6]]
    with open_client(tmp_path) as client:
        for index, taste in enumerate(tastes):
            post_page(client, f"u{index}", user_taste=taste, user_tags=["red", "sale"][: index % 3])
    impressions = sorted(ingest_decision_log(tmp_path / "next", tmp_path / "served")[0], key=lambda row: row["user_id"])
    assert [row["user_taste"] for row in impressions] == [[1, 2], None, None, [3, 4], None, None, [5, 6]]
    assert [row["user_tags"] for row in impressions[:3]] == [None, "[red]", "[red, sale]"]


def test_files_that_disagree_on_the_length_of_an_unknown_list_feature_load_completely(tmp_path):
    for taste in ([1, 2], [1, 2, 3]):
        with open_client(tmp_path) as client:
            post_page(client, None)
            post_page(client, "other")
            post_page(client, "u", user_taste=taste)
    impressions, _ = ingest_decision_log(tmp_path / "next", tmp_path / "served")
    assert sorted(row["user_id"] or "" for row in impressions) == ["", "", "other", "other", "u", "u"]


def test_a_list_in_place_of_a_number_that_the_model_reads_is_logged_as_null(deployment, auctions, tmp_path):
    auctions[0]["features"]["user_loyalty"] = [1, 2]
    with deployment.create_client(decisions_directory=tmp_path / "served") as client:
        assert client.post("/rank", json=auctions[0]).json()["auction"] == "plain"
    assert [row["user_loyalty"] for row in read_rows(tmp_path / "served" / "impressions")] == [None]


def test_a_file_has_only_the_most_frequent_features(tmp_path):
    with open_client(tmp_path) as client:
        for page in range(3):
            post_page(client, "u", **{f"user_{page}_{index}": 1 for index in range(300)}, user_age=30)
    rows = read_rows(tmp_path / "served" / "impressions")
    assert [row["user_age"] for row in rows] == [30] * 3
    assert sum(name.startswith("user_") for name in rows[0].keys() - {"user_id"}) == MAX_FEATURES


def test_candidates_without_bids_are_not_logged(deployment, auctions, tmp_path):
    with deployment.create_client(decisions_directory=tmp_path / "served") as client:
        client.post("/rank", json=auctions[0] | {"candidates": [{"item_id": "a", "base_score": 1.0}]})
        client.post("/rank", json=auctions[0] | {"candidates": [{"item_id": "a", "base_score": 2.0, "bid": 1.0}]})
    assert [row["base_score"] for row in read_rows(tmp_path / "served" / "impressions")] == [1, 2]
    assert read_rows(tmp_path / "served" / "candidates") == []


def test_decisions_stay_buffered_while_writes_fail_and_are_flushed_afterwards(
    deployment, auctions, tmp_path, monkeypatch
):
    deployment.write_settings(serving="flush_seconds = 0.05")
    client = deployment.start_server(decisions_directory=tmp_path / "served")
    impressions_directory = tmp_path / "served" / "impressions"
    impressions_directory.rmdir()
    impressions_directory.touch()
    monkeypatch.setattr(decision_log, "MAX_BUFFER_BYTES", 1)
    first_winner, _ = (client.post("/rank", json=auction).json()["winners"][0] for auction in auctions[:2])
    wait_until(lambda: "decisions" in client.get("/health").json()["problems"])
    impressions_directory.unlink()
    wait_until(lambda: client.get("/health").json()["status"] == "ok")
    assert [row["impression_id"] for row in read_rows(impressions_directory)] == [first_winner["impression_id"]]
    assert "ltv_impressions_dropped_total 1.0" in client.get("/metrics").text


def test_a_decisions_directory_under_landing_is_rejected(deployment):
    with pytest.raises(InvalidInputError, match="never written"):
        deployment.create_client(decisions_directory=deployment.home / "landing")
