import os
import re
import signal
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import httpx
import pytest
from support.programs import require_program, wait_until
from support.serving import open_client, post_page, read_rows

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.server.listener import run_server
from ltv_ranker.workspace import RankerWorkspace

TOKEN = "a-token-for-these-tests"


def test_no_request_fails_during_reloads_and_a_shutdown_loses_no_decision(deployment, auctions, tmp_path):
    log_path = tmp_path / "log"
    stop_event = threading.Event()
    replies = []
    command = [Path(sys.executable).with_name("ltv"), "serve", "--home", deployment.home, "--port", "0"]
    with log_path.open("w") as file:
        server = subprocess.Popen(
            [*command, "--decisions", tmp_path / "out"], stdout=file, stderr=file, env=os.environ | {"LTV_TOKEN": TOKEN}
        )

    def send_requests():
        for auction in cycle(auctions):
            if stop_event.wait(0.01):
                return
            replies.append(client.post("/rank", json=auction).raise_for_status().json())

    def wait_for_reply(**expected):
        reply_count = len(replies)
        wait_until(lambda: any(expected.items() <= reply.items() for reply in replies[reply_count:]))

    def wait_for_problem(component):
        wait_until(lambda: list(client.get("/health").json()["problems"]) == [component])
        assert f'ltv_problem{{part="{component}"}} 1.0' in client.get("/metrics").text

    try:
        address = wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+", log_path.read_text()))[0]
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=address, headers=headers, timeout=60, trust_env=False) as client:
            with ThreadPoolExecutor() as pool:
                futures = [pool.submit(send_requests) for _ in range(4)]
                try:
                    wait_for_reply(model_version="v000001")
                    wait_for_reply(model_version=deployment.promote_copy())
                    deployment.promote_copy(is_damaged=True)
                    wait_for_problem("value")
                    wait_for_reply(model_version="v000002", auction="value")
                    deployment.open_registry().roll_back("v000001", "test", "")
                    wait_for_reply(model_version="v000001")
                    deployment.write_settings('[ranking]\nmode = "shadow"')
                    wait_for_reply(auction="plain", model_version="v000001")
                    deployment.write_settings("[ranking\n")
                    wait_for_problem("settings")
                    wait_for_reply(auction="plain", model_version="v000001")
                    deployment.write_settings('[experiment]\nname = "first"')
                    wait_for_reply(auction="value", experiment_group="treatment")
                    wait_for_reply(auction="plain", experiment_group="control")
                finally:
                    stop_event.set()
            assert [future.exception() for future in futures] == [None] * 4
            assert client.get("/health").json()["status"] == "ok"
    finally:
        server.terminate()
        server.wait(60)
    logged_ids = [row["impression_id"] for row in read_rows(tmp_path / "out" / "impressions")]
    assert sorted(logged_ids) == sorted(reply["winners"][0]["impression_id"] for reply in replies)
    assert TOKEN not in log_path.read_text() and "Traceback" not in log_path.read_text()


@contextmanager
def start_server_process(home, *options):
    """Yield a process that serves `home` and logs to its directory `served`, and the URL."""
    command = [sys.executable, "-c", "from ltv_ranker.cli import main; main()", "serve", "--home", home, "--port", "0"]
    with subprocess.Popen(
        [*command, "--decisions", home / "served", *options],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # the tests may run under nohup
    ) as server:
        try:
            yield server, next(line.split()[-1] for line in server.stderr if line.startswith("Serving"))
        finally:
            server.kill()


def test_a_hangup_flushes_the_decisions_of_an_https_server(tmp_path):
    pem_path = tmp_path / "server.pem"
    options = "req -x509 -newkey ed25519 -noenc -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    pem_path.write_bytes(subprocess.check_output([require_program("openssl"), *options.split(), "-keyout", "-"]))
    with start_server_process(tmp_path, "--tls", pem_path) as (server, url):
        with httpx.Client(base_url=url, verify=ssl.create_default_context(cafile=pem_path), trust_env=False) as client:
            winner = post_page(client, "u")
        server.send_signal(signal.SIGHUP)
        server.wait(60)
    assert url.startswith("https://")
    assert [row["impression_id"] for row in read_rows(tmp_path / "served" / "impressions")] == [winner["impression_id"]]
    pem_path.write_text("not a key")
    with pytest.raises(InvalidInputError, match="must be a PEM file"):
        run_server(RankerWorkspace.open(tmp_path), "127.0.0.1", 0, None, pem_path)


def test_the_next_server_recovers_the_decisions_of_a_killed_one_once(tmp_path):
    directory = tmp_path / "served"
    with start_server_process(tmp_path) as (_, url), httpx.Client(base_url=url, trust_env=False) as client:
        winners = [post_page(client, user_id, user_taste=[0.5, 1]) for user_id in ("u", None)]
        open_client(tmp_path)
        assert read_rows(directory / "impressions") == []  # the journal's server is still running
    [journal_path] = directory.glob(".journals/*")
    journal = journal_path.read_bytes()
    for _ in range(2):  # the second time, as if the recovery was killed before it deleted the journal
        journal_path.write_bytes(journal + journal[:50])
        open_client(tmp_path)
    rows = read_rows(directory / "impressions")
    expected = [(winner["impression_id"], 1.0, [0.5, 1]) for winner in winners]
    assert [(row["impression_id"], row["price"], row["user_taste"]) for row in rows] == expected
    assert [row["bid"] for row in read_rows(directory / "candidates")] == [2, 1, 2, 1]
    assert not journal_path.exists()
