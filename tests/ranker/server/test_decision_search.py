import pytest
from support.serving import open_client, post_page

from ltv_ranker.server.decision_search import AuctionNotFoundError, find_logged_auction
from ltv_ranker.user_hashes import format_hashes, hash_user_id
from ltv_ranker.workspace import RankerWorkspace


@pytest.mark.parametrize("mode", ["live", "shadow", "off"])
def test_the_journal_and_the_files_have_the_explanation_of_the_reply(deployment, auctions, tmp_path, mode):
    deployment.write_settings(f'[ranking]\nmode = "{mode}"\nreserve = 0.1')
    workspace = RankerWorkspace.open(deployment.home)
    auction = auctions[0] | {"slots": 2, "recall": 3}
    auction["candidates"][0]["eligible"] = False
    auction["candidates"][1]["bid"] = 0.05
    with deployment.create_client(decisions_directory=tmp_path / "served") as client:
        unexplained_reply = client.post("/rank", json=auctions[1]).json()
        assert client.post("/rank", json=auction | {"candidates": [], "explain": True}).json()["candidates"] == []
        reply = client.post("/rank", json=auction | {"explain": True}).json()
        buffered = find_logged_auction(workspace, reply["request_id"])
    assert find_logged_auction(workspace, reply["winners"][1]["impression_id"]) == buffered
    assert [candidate.model_dump() for candidate in buffered.candidates] == reply["candidates"]
    outcomes = [candidate.outcome for candidate in buffered.candidates]
    assert outcomes[:2] == ["ineligible", "below_reserve"]
    assert sorted(outcomes[2:]) == ["not_recalled", "outscored", "won", "won"]
    assert {candidate.shadow_score is not None for candidate in buffered.candidates} == {mode == "shadow"}
    assert {candidate.q_future is None for candidate in buffered.candidates} == {mode == "off"}
    assert unexplained_reply["candidates"] is None
    assert len(find_logged_auction(workspace, unexplained_reply["request_id"]).candidates) == 6


def test_a_reply_spells_a_rival_as_the_request_did_and_the_log_as_the_loader_does(tmp_path):
    candidates = [{"item_id": "7.0", "base_score": 2}, {"item_id": "8", "base_score": 1}]
    with open_client(tmp_path) as client:
        post_page(client, "u")  # a page with bids in the same file
        reply = client.post("/rank", json={"user_id": None, "candidates": candidates, "explain": True}).json()
    assert reply["candidates"][1]["rival_item_id"] == "7.0"
    winner, loser = find_logged_auction(RankerWorkspace.open(tmp_path), reply["request_id"]).candidates
    assert winner.item_id == loser.rival_item_id == "7"


def test_a_log_is_found_by_the_path_of_the_impressions_or_by_name(tmp_path):
    with open_client(tmp_path) as client:
        impression_id = post_page(client, "u")["impression_id"]
    home = tmp_path / "pipeline"
    home.mkdir()
    assert find_logged_auction(RankerWorkspace.open(home), impression_id, tmp_path / "served").candidates
    (home / "ltv.toml").write_text('tables.impressions.path = ["s3://lake/impressions", "../served/impressions"]')
    assert find_logged_auction(RankerWorkspace.open(home), impression_id).candidates


def test_malformed_erased_and_unsampled_auctions_are_not_found(tmp_path):
    workspace = RankerWorkspace.open(tmp_path)
    erased_id = post_page(open_client(tmp_path), "erased")["impression_id"]
    assert find_logged_auction(workspace, erased_id).candidates
    (tmp_path / "served" / ".excluded-users").write_text(format_hashes({hash_user_id("erased")}))
    with pytest.raises(AuctionNotFoundError, match="erased user"):
        find_logged_auction(workspace, erased_id)
    (tmp_path / "ltv.toml").write_text("serving.logged_auctions = 0")
    with pytest.raises(AuctionNotFoundError, match="logged_auctions"):
        find_logged_auction(workspace, post_page(open_client(tmp_path), "u")["impression_id"])
    with pytest.raises(AuctionNotFoundError, match="32 hexadecimal digits"):
        find_logged_auction(workspace, "../x")
