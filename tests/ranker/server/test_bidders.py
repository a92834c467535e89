"""A bidder's own ads do not set its price: in the library and over HTTP."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.programs import wait_until

from ltv_ranker import Ranker
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.requests import read_requests


@pytest.fixture
def auction(deployment, auctions):
    """An auction in which, by `items`, the two highest bids are one seller's."""
    items = pq.read_table(deployment.home / "landing" / "items").to_pandas().groupby("bidder_id").item_id
    own_ids, other_ids, *_ = (item_ids.tolist() for _, item_ids in items if len(item_ids) > 1)
    bids = {own_ids[0]: 2.0, own_ids[1]: 1.9, other_ids[0]: 0.5}
    return auctions[0] | {
        "candidates": [{"item_id": item_id, "bid": bid, "ecvr": 0.25} for item_id, bid in bids.items()]
    }


def get_price(client, auction):
    return client.post("/rank", json=auction).raise_for_status().json()["winners"][0]["price"]


@pytest.mark.parametrize(("setting", "price"), [("false", 0.5), ("true", 1.9)])
@pytest.mark.parametrize("mode", ["shadow", "off"])
def test_the_bidders_come_from_the_items(deployment, auction, mode, setting, price):
    deployment.write_settings(f'[ranking]\nmode = "{mode}"\nown_ads_set_prices = {setting}')
    assert get_price(deployment.create_client(), auction) == price
    shared_values = {"request_id": "r", "user_id": "u", **auction["features"]}
    table = pa.Table.from_pylist([shared_values | candidate for candidate in auction["candidates"]])
    assert Ranker.load(deployment.home).rank(table)["price"].to_pylist() == [price, None, None]


def test_a_fallback_keeps_the_bidders_and_a_request_overrides_them(deployment, auction):
    client = deployment.create_client()
    auction["features"] = {}  # the model needs them
    assert get_price(client, auction) == 0.5
    auction["candidates"][1]["bidder_id"] = "another"
    assert get_price(client, auction) == 1.9
    for candidate, bidder_id in zip(auction["candidates"], (7, "7.0", ""), strict=True):
        candidate["bidder_id"] = bidder_id
    assert get_price(client, auction) == 0.5


def test_switching_off_keeps_the_bidders_and_a_damaged_champion_is_reported(deployment, auction):
    client = deployment.start_server()
    deployment.write_settings('[ranking]\nmode = "off"')
    wait_until(lambda: client.get("/health").json()["mode"] == "off")
    deployment.promote_copy(is_damaged=True)
    wait_until(lambda: "bidders" in client.get("/health").json()["problems"])
    assert get_price(client, auction) == 0.5
    assert Ranker.load(deployment.home).bidders is None


def test_a_file_of_requests_names_its_bidders_and_may_repeat_an_item(tmp_path):
    (tmp_path / "ltv.toml").write_text('ranking.mode = "off"')
    rows = ["lamp,shop1,2", "lamp,shop1,2", "desk,shop1,1.9", "sofa,,0.5"]
    lines = ["request_id,user_id,ecvr,item_id,Bidder ID,bid", *(f"r,u,0.25,{row}" for row in rows)]
    (tmp_path / "requests.csv").write_text("\n".join(lines))
    ranked = Ranker.load(tmp_path).rank(read_requests(Workspace.open(tmp_path), tmp_path / "requests.csv"), slots=2)
    assert ranked.select(["slot", "price"]).to_pydict() == {"slot": [1, None, 2, None], "price": [0.5, None, 0.5, None]}
