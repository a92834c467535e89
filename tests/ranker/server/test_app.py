import json
import shutil

import pytest
from fastapi.testclient import TestClient

from ltv_ranker.artifacts.value_format import RankingWeights
from ltv_ranker.server.app import create_app
from ltv_ranker.server.messages import MAX_BODY_BYTES, MAX_CANDIDATES
from ltv_tasks import Ranker
from ltv_tasks.infrastructure.workspace import Workspace

CANDIDATE = {"item_id": "a", "bid": 2, "ecvr": 0.5}
# bid·eCVR is 1, 0.8, 0.3 and 9.
CANDIDATES = [
    CANDIDATE,
    {"item_id": "b", "bid": 4, "ecvr": 0.2},
    {"item_id": 7, "bid": 1, "ecvr": 0.3},
    {"item_id": "d", "bid": 9, "ecvr": 1, "eligible": False},
]


@pytest.fixture
def empty_client(tmp_path):
    """A server on a workspace in which nothing was ever promoted."""
    return TestClient(create_app(Workspace.open(tmp_path)), base_url="http://localhost")


def get_items_and_prices(reply):
    return [(winner["item_id"], pytest.approx(winner["price"])) for winner in reply["winners"]]


def test_replies_agree_with_the_ranker_on_all_auctions_at_once(deployment, request_table, auctions):
    client = deployment.start_server()
    replies = [client.post("/rank", json={**auction, "slots": 2}).json() for auction in auctions]
    ranked = Ranker.load(deployment.home).rank(request_table, slots=2)
    expected = ranked.filter(ranked["won"]).sort_by([("request_id", "ascending"), ("slot", "ascending")])
    winners = [winner for reply in replies for winner in reply["winners"]]
    assert [winner["item_id"] for winner in winners] == expected["item_id"].to_pylist()
    for name in ("q", "q_immediate", "q_future", "price", "score"):
        assert [winner[name] for winner in winners] == pytest.approx(expected[name].to_pylist(), rel=1e-4)
    outcomes = {(reply["auction"], reply["model_version"], len(reply["notes"])) for reply in replies}
    assert outcomes == {("value", "v000001", 0)}
    assert len({winner["impression_id"] for winner in winners}) == 120


def test_without_a_model_the_server_runs_and_reports_the_second_price_auction(empty_client):
    reply = empty_client.post("/rank", json={"user_id": 1, "candidates": CANDIDATES, "slots": 5, "reserve": 0.5}).json()
    assert get_items_and_prices(reply) == [("a", 0.8 / 0.5), ("b", 0.3 / 0.2), ("7", 0.5)]
    assert (reply["auction"], reply["model_version"]) == ("plain", None)
    assert "No value model is promoted" in reply["notes"][0]
    assert empty_client.get("/health").json()["status"] == "degraded"
    metrics = empty_client.get("/metrics").text
    assert 'ltv_auctions_total{kind="fallback"} 1.0' in metrics
    assert 'ltv_requests_total{path="/rank",status="200"} 1.0' in metrics
    assert empty_client.post("/recall", json={"k": 3}).status_code == 503


@pytest.mark.parametrize(
    ("billing", "rates", "expected"),
    [
        ("conversion", [{"ecvr": 0.5, "ectr": 0.1}, {"ecvr": 0.1, "ectr": 0.4}], ("a", 0.8)),
        ("click", [{"ecvr": 0.5, "ectr": 0.1}, {"ecvr": 0.1, "ectr": 0.4}], ("b", 0.5)),
        ("click", [{"ecvr": 0.5}, {"ecvr": 0.1}], ("a", 0.8)),
        ("impression", [{}, {}], ("b", 2)),
    ],
)
def test_prices_are_per_billed_event(tmp_path, billing, rates, expected):
    (tmp_path / "ltv.toml").write_text(f'billing = "{billing}"')
    client = TestClient(create_app(Workspace.open(tmp_path)), base_url="http://localhost")
    candidates = [{"item_id": "a", "bid": 2} | rates[0], {"item_id": "b", "bid": 4} | rates[1]]
    reply = client.post("/rank", json={"user_id": "u", "candidates": candidates}).json()
    assert get_items_and_prices(reply) == [expected]


def test_a_model_of_another_billed_event_falls_back_to_the_plain_auction(deployment, auctions, monkeypatch):
    weights = RankingWeights(alpha=0.5, billing="click")
    monkeypatch.setattr("ltv_ranker.value.model.read_ranking_weights", lambda _: weights)
    client = deployment.start_server()
    reply = client.post("/rank", json=auctions[0]).json()
    assert (reply["auction"], reply["model_version"], len(reply["winners"])) == ("plain", None, 1)
    assert "bids per click" in reply["notes"][0]
    assert "bids per click" in client.get("/health").json()["problems"]["value"]


def test_there_is_no_winner_without_an_admitted_candidate(deployment, auctions):
    client = deployment.start_server()
    for change in ({"reserve": 1e9}, {"candidates": []}, {"reserve": 1e9, "recall": 2}):
        assert client.post("/rank", json=auctions[0] | change).json()["winners"] == []


@pytest.mark.parametrize("features", [{}, {"user_segment": "x", "context_surface": "y", "user_loyalty": "high"}])
def test_features_that_the_model_rejects_fall_back_to_the_plain_auction(deployment, features):
    reply = (
        deployment.start_server()
        .post("/rank", json={"user_id": "u", "features": features, "candidates": CANDIDATES})
        .json()
    )
    assert (get_items_and_prices(reply), reply["auction"], reply["model_version"]) == ([("a", 1.6)], "plain", None)
    assert "user_loyalty" in reply["notes"][0]


def test_ids_with_a_zero_fraction_name_the_same_user_and_item_and_keep_their_spelling(deployment, auctions):
    deployment.write_settings('[experiment]\nname = "a"')
    client = deployment.start_server()

    def get_groups(user_ids):
        replies = [client.post("/rank", json=auctions[0] | {"user_id": user_id}).json() for user_id in user_ids]
        return [reply["experiment_group"] for reply in replies]

    expected = get_groups(map(str, range(8)))
    assert set(expected) == {"treatment", "control"}
    assert get_groups(map(float, range(8))) == get_groups(f"{number}.0" for number in range(8)) == expected
    assert get_groups([None, ""]) == [None, None]
    assert sorted(client.post("/recall", json={"k": 9, "eligible": ["7.0", 7, 8.0, "9.0"]}).json()["items"]) == [
        "7",
        "8",
        "9.0",
    ]


def test_recall_narrows_the_auction_to_candidates_that_could_win(deployment, auctions):
    client = deployment.start_server()
    auction = auctions[0]
    admitted_ids = [candidate["item_id"] for candidate in auction["candidates"][2:]]
    auction["candidates"][0]["eligible"] = False
    auction["candidates"][1]["bid"] = 0
    for _ in range(10):
        winners = client.post("/rank", json=auction | {"recall": 3, "slots": 6, "reserve": 1e-6}).json()["winners"]
        assert len(winners) == 3 and {winner["item_id"] for winner in winners} < set(admitted_ids)
    assert sorted(client.post("/recall", json={"k": 9, "eligible": admitted_ids}).json()["items"]) == sorted(
        admitted_ids
    )
    assert len(set(client.post("/recall", json={"k": 9}).json()["items"])) == 9
    shutil.rmtree(deployment.home / "artifacts" / "bandit")
    reply = deployment.start_server().post("/rank", json=auction | {"recall": 1, "slots": 6}).json()
    assert len(reply["winners"]) == 5 and "No posteriors" in reply["notes"][0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        *(
            ({"candidates": [CANDIDATE | {"bid": bid}]}, "candidates.0.bid")
            for bid in (-1, float("nan"), 1e999, True, "2")
        ),
        ({"candidates": [CANDIDATE | {"ecvr": 1.5}]}, "ecvr"),
        ({"candidates": [CANDIDATE | {"ectr": 1.5}]}, "ectr"),
        ({"candidates": [CANDIDATE, {"item_id": "b", "ecvr": 0.1}]}, "its bid"),
        ({"candidates": [{"item_id": "a", "bid": 1}]}, "no ecvr"),
        ({"candidates": [{"item_id": "a"}]}, "needs bid and ecvr"),
        ({"candidates": [CANDIDATE, CANDIDATE]}, "listed 2 times"),
        ({"candidates": [CANDIDATE] * (MAX_CANDIDATES + 1)}, "at most 10000"),
        ({"candidates": [CANDIDATE | {"item_id": spelling} for spelling in (7, "7.0")]}, "listed 2 times"),
        *(({"user_id": user_id}, "all its digits") for user_id in (1.5, 1e18, "1.23457E+19")),
        ({"candidates": [CANDIDATE | {"item_id": "1.23457E+19"}]}, "all its digits"),
        ({"user_id": "u" * 257}, "at most 256"),
        ({"user_id": "\ud800"}, "user_id"),
        ({"features": {"user_a": "\ud800"}}, "user_a"),
        ({"features": {"user_a": "x" * 257}}, "at most 256"),
        ({"features": {"user_a": float("inf")}}, "finite"),
        ({"features": {"user_a": 1, "User A": 2}}, "would both be"),
        ({"features": {"bid": 1}}, "not a feature"),
        ({"reserv": 1}, "reserv"),
        ({"slots": 0}, "slots"),
    ],
)
def test_error_responses_name_the_cause(empty_client, change, cause):
    body = json.dumps({"user_id": "u", "candidates": [CANDIDATE]} | change)
    response = empty_client.post("/rank", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == 422
    assert cause in response.json()["detail"] and len(response.text) < 1000


def test_a_body_must_be_json_of_limited_size(empty_client):
    headers = {"Content-Type": "application/json"}
    oversized_body = b" " * (MAX_BODY_BYTES + 1)
    assert empty_client.post("/rank", content=oversized_body, headers=headers).status_code == 413
    assert empty_client.post("/rank", content=iter([oversized_body]), headers=headers).status_code == 413
    assert "JSON" in empty_client.post("/rank", content="{", headers=headers).json()["detail"]
    assert "Content-Type" in empty_client.post("/rank", content="{}").json()["detail"]


def test_openapi_keeps_the_released_schema_names_and_operation_ids(empty_client):
    document = empty_client.get("/openapi.json").json()
    expected_names = (
        "Candidate CandidateExplanation Health RankReply RankRequest RecallReply RecallRequest Refused Winner"
    )
    assert sorted(document["components"]["schemas"]) == expected_names.split()
    operation_ids = {operation["operationId"] for path in document["paths"].values() for operation in path.values()}
    assert operation_ids == {"rank_rank_post", "recall_recall_post", "health_health_get", "prometheus_metrics_get"}


def test_openapi_states_the_limits_and_no_page_loads_outside_scripts(empty_client):
    schemas = empty_client.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["RankRequest"]["properties"]["candidates"]["maxItems"] == MAX_CANDIDATES
    assert schemas["Candidate"]["properties"]["item_id"]["maxLength"] == 256
    assert empty_client.get("/docs").status_code == empty_client.get("/redoc").status_code == 404
