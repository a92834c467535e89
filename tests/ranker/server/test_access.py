import pytest
from fastapi.testclient import TestClient

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.server.access import read_token
from ltv_ranker.server.app import create_app
from ltv_tasks.infrastructure.workspace import Workspace

TOKEN = "a-token-for-these-tests"


def test_only_a_loopback_host_may_omit_the_token(monkeypatch):
    monkeypatch.delenv("LTV_TOKEN", raising=False)
    assert [read_token(host) for host in ("127.0.0.1", "::1", "localhost")] == [None] * 3
    for host in ("0.0.0.0", "::", "", "192.0.2.1", "localhost.example"):
        with pytest.raises(InvalidInputError, match="LTV_TOKEN"):
            read_token(host)
    monkeypatch.setenv("LTV_TOKEN", TOKEN)
    assert read_token("0.0.0.0") == read_token("127.0.0.1") == TOKEN
    monkeypatch.setenv("LTV_TOKEN", "short")
    with pytest.raises(InvalidInputError, match="at least 16"):
        read_token("0.0.0.0")


def test_every_path_requires_the_token(tmp_path):
    client = TestClient(create_app(Workspace.open(tmp_path), TOKEN))
    for path in ("/rank", "/recall", "/health", "/metrics", "/openapi.json"):
        assert client.get(path).status_code == 401
    for authorization in (TOKEN, f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é"):
        assert client.get("/health", headers={"Authorization": authorization.encode()}).status_code == 401
    metrics = client.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text
    assert 'ltv_requests_total{path="/health",status="401"} 5.0' in metrics


def test_without_a_token_only_loopback_host_headers_are_accepted(tmp_path):
    client = TestClient(create_app(Workspace.open(tmp_path)))
    expected = {"localhost:8000": 200, "127.0.0.1": 200, "[::1]:8000": 200, "[::1]": 200, "shop.example:8000": 403}
    assert {host: client.get("/health", headers={"Host": host}).status_code for host in expected} == expected
