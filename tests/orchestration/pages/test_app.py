"""The pages in Airflow's real API server, which is served under a path, and in a browser in New York.

No scheduler runs, so a triggered run stays queued. tests/dags follows runs to their end.
"""

import re
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import httpx
import pytest
from playwright.sync_api import expect
from support.pages import extract_text, open_browser_page, submit_login
from support.programs import find_free_ports, wait_until
from support.released import extract_format_1
from support.serving import open_client, post_page

from ltv_ranker.server.decision_erasure import register_decision_directory
from ltv_tasks.infrastructure.airflow.client import AirflowClient
from ltv_tasks.infrastructure.airflow.environment import AIRFLOW_COMMAND, build_environment, get_passwords
from ltv_tasks.infrastructure.airflow.run_days import get_run_days
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.failed_runs import FailedRun, read_failed_runs, record_failed_run
from ltv_tasks.registry.partition_index import Partition, PartitionIndex
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import get_result_path, read_validation_result

pytestmark = pytest.mark.xdist_group("pages")

ROOT_PATH = "/team/airflow"
BLOCKED_DAY = date(2025, 1, 10)
SAMPLED_USER_ID = "user-4711"
PAGE_PATHS = [
    "",
    "checks",
    "lineage",
    "auctions",
    "experiment",
    f"days/{BLOCKED_DAY}",
    f"checks/impressions_day/{BLOCKED_DAY}",
    "reports/value/v000001",
    "reports/bandit/v000002",
    "trigger/ltv_decide",
    "approve/ltv_train",
    "no/such/page",
    "days/yesterday",
]


@dataclass
class ApiServer:
    """An API server at `address`. The login ann is an administrator, vic a viewer, and nora has no permission."""

    workspace: Workspace
    address: str

    def create_client(self, login):
        return AirflowClient(self.address, (login, get_passwords(self.workspace)[login]))

    @contextmanager
    def open_session(self, login):
        """Yield an HTTP client for the pages, with the token of `login`."""
        body = {"username": login, "password": get_passwords(self.workspace)[login]}
        token = httpx.post(f"{self.address}/auth/token", json=body, trust_env=False).json()["access_token"]
        with httpx.Client(
            base_url=f"{self.address}/ltv/", cookies={"_token": token}, timeout=90, trust_env=False
        ) as session:
            yield session

    def list_runs(self, dag_id):
        return self.create_client("ann").list_runs(dag_id, order_by="id")


def block_day(workspace):
    """Block BLOCKED_DAY, whose stored result failed, and give that result a sample with SAMPLED_USER_ID."""
    result = read_validation_result(workspace, "impressions_day", str(BLOCKED_DAY))
    result.failures[0].sample = [{"user_id": SAMPLED_USER_ID}]
    result.suite_result["partial_unexpected_list"] = [SAMPLED_USER_ID]
    get_result_path(workspace, result.suite, result.subject).write_text(result.model_dump_json())
    index = PartitionIndex.read(workspace)
    reason = f"impressions {BLOCKED_DAY} is blocked:\n  {result.failures[0]}"
    index.days["impressions"][BLOCKED_DAY] = Partition(state="blocked", reason=reason, allowed_decisions=["accept"])
    index.write(workspace)


@contextmanager
def replace_file(path, text):
    original = path.read_bytes()
    path.write_text(text)
    try:
        yield
    finally:
        path.write_bytes(original)


def is_responding(address):
    with suppress(httpx.TransportError):
        return httpx.get(f"{address}/api/v2/version", trust_env=False).is_success


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = extract_format_1(tmp_path_factory.mktemp("pages")) / "workspace"
    with (home / "ltv.toml").open("a") as file:
        file.write('[operations]\nlogins = ["ann", "vic", "nora"]\n')
    workspace = Workspace.open(home)
    block_day(workspace)
    [port] = find_free_ports(1)
    address = f"http://127.0.0.1:{port}{ROOT_PATH}"
    environment = build_environment(workspace, port) | {
        "AIRFLOW__API__BASE_URL": address,
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "ann:admin,vic:viewer,nora:",
        "AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING",
    }
    for command in ("db migrate", "dags reserialize"):
        subprocess.run([*AIRFLOW_COMMAND, *command.split()], env=environment, check=True)
    with subprocess.Popen([*AIRFLOW_COMMAND, "api-server", "--apps", "core"], env=environment) as process:
        try:
            wait_until(lambda: is_responding(address), timeout_seconds=300)
            yield ApiServer(workspace, address)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def page(server):
    """A page on which ann has logged in, after she asked for the page of BLOCKED_DAY."""
    with open_browser_page(f"{server.address}/", timezone_id="America/New_York") as page:
        page.goto(f"ltv/days/{BLOCKED_DAY}")
        submit_login(page, "ann", get_passwords(server.workspace)["ann"])
        expect(page.locator("h1")).to_have_text(f"Checks of {BLOCKED_DAY}")
        yield page


@pytest.fixture(scope="module")
def session(server):
    with server.open_session("ann") as session:
        yield session


def create_failed_run(server, dag_id, message):
    airflow = server.create_client("ann")
    run_id = airflow.trigger_dag(dag_id)
    run_path = f"dags/{dag_id}/dagRuns/{run_id}"
    # Airflow ends no run whose teardown task is pending.
    airflow.request("PATCH", f"{run_path}/taskInstances/tidy", json={"new_state": "success"}).raise_for_status()
    airflow.request("PATCH", run_path, json={"state": "failed"}).raise_for_status()
    failed_run = FailedRun(dag_id=dag_id, run_id=run_id, task_id="build", message=message, failed_at=datetime.now(UTC))
    record_failed_run(server.workspace, failed_run)
    return run_id


def read_hidden_fields(html):
    return dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', html))


@pytest.mark.parametrize("cookies", [{}, {"_token": "expired"}])
def test_a_logged_out_visitor_is_sent_to_the_login(server, cookies):
    for path in PAGE_PATHS[:-2]:
        url = f"{server.address}/ltv/{path}"
        response = httpx.get(url, cookies=cookies, follow_redirects=True, trust_env=False)
        assert response.url.path == f"{ROOT_PATH}/auth/login"
        assert response.url.params["next"] == f"{ROOT_PATH}/ltv/{path}"


def test_every_page_has_the_navigation_and_links_only_under_the_root_path(session):
    for path in PAGE_PATHS:
        html = session.get(path).text
        assert "Status Checks Experiment Lineage" in extract_text(html), path
        urls = re.findall(r'(?:href|action)="(/[^"]*)"', html)
        assert [url for url in urls if not url.startswith(f"{ROOT_PATH}/")] == [], path


def test_a_viewer_reads_the_checks_without_sample_rows_and_cannot_act(server, session):
    with server.open_session("vic") as viewer_session:
        for path in ("checks", f"days/{BLOCKED_DAY}", f"checks/impressions_day/{BLOCKED_DAY}"):
            assert SAMPLED_USER_ID in session.get(path).text
            html = viewer_session.get(path).text
            assert "rows_set_aside" in html
            assert SAMPLED_USER_ID not in html
        assert 'class="button' not in viewer_session.get("").text
        assert viewer_session.get("trigger/ltv_build").status_code == 403
        assert "permission to trigger ltv_build" in viewer_session.post("trigger/ltv_build").text


def test_an_auction_is_explained_only_to_those_who_may_read_user_data(server, session, page, tmp_path):
    with open_client(tmp_path) as client:
        impression_id = post_page(client, "u")["impression_id"]
    register_decision_directory(server.workspace, tmp_path / "served")
    page.goto("ltv/")
    page.get_by_role("link", name="Auctions").click()
    page.get_by_label("Request id").fill(impression_id)
    page.get_by_role("button", name="Explain").click()
    expect(page.locator("#candidates")).to_contain_text("A bid above 2 would have won.")
    response = session.get("auctions", params={"request_id": "0" * 32})
    assert response.status_code == 404 and "is not explained in" in response.text
    with server.open_session("vic") as viewer_session:
        assert viewer_session.get("auctions", params={"request_id": impression_id}).status_code == 403
        assert "Auctions" not in viewer_session.get("").text


def test_a_login_without_permissions_reads_no_page(server):
    with server.open_session("nora") as session:
        assert {session.get(path).status_code for path in PAGE_PATHS[:-2]} == {403}


def test_a_form_needs_its_token_and_creates_one_run_when_sent_twice(server, session):
    fields = read_hidden_fields(session.get("trigger/ltv_experiment").text)
    assert session.post("trigger/ltv_experiment", data=fields | {"csrf_token": "0"}).status_code == 403
    assert server.list_runs("ltv_experiment") == []
    responses = [session.post("trigger/ltv_experiment", data=fields, follow_redirects=True) for _ in range(2)]
    assert all("This run is queued." in response.text for response in responses)
    assert [run.dag_run_id for run in server.list_runs("ltv_experiment")] == [fields["run_id"]]


def test_a_broken_settings_file_or_registry_state_is_named(server, session):
    with replace_file(server.workspace.home / "ltv.toml", "horizon_dais = 3"):
        response = session.get("")
    assert response.status_code == 503
    assert "horizon_dais: there is no such setting" in response.text

    with replace_file(server.workspace.artifacts_directory / "value" / "standing.json", '{"line": ['):
        status_text = extract_text(session.get("").text)
        assert "ltv repair value" in session.get("reports/value/v000001").text
    assert "damaged value registry standing.json of the value artifacts is damaged" in status_text
    assert "Value model: unknown" in status_text


def test_a_paused_dag_is_a_problem_until_its_button_is_pressed(server, page):
    server.create_client("ann").request("PATCH", "dags/ltv_train", json={"is_paused": True}).raise_for_status()
    page.goto("ltv/")
    page.get_by_role("button", name="Unpause ltv_train").click()
    expect(page.locator("#problems")).not_to_contain_text("paused")
    assert not server.create_client("ann").get("dags/ltv_train")["is_paused"]


def test_a_problem_leads_to_its_filled_in_form_inside_airflow(server, page):
    page.goto("plugin/ltv")
    frame = page.frame_locator("iframe")
    expect(frame.locator("h1")).to_contain_text("problems need attention.")
    frame.locator("#problems tr", has_text=f"impressions {BLOCKED_DAY}").get_by_role("link", name="Accept").click()
    frame.get_by_label("Reason").fill("A <b>sale</b> & more")
    frame.get_by_role("button", name="Trigger").click()
    expect(frame.get_by_role("status")).to_contain_text("This run is queued.")
    page.goto("about:blank")

    [run] = server.create_client("ann").get("dags/ltv_decide/dagRuns")["dag_runs"]
    expected = {"day": str(BLOCKED_DAY), "table": "impressions", "decision": "accept", "why": "A <b>sale</b> & more"}
    assert run["conf"].items() >= expected.items()
    assert run["triggering_user_name"] == "ann"


def test_the_decision_form_preselects_nothing(page):
    page.goto("ltv/trigger/ltv_decide")
    expect(page.get_by_label("Decision")).to_have_value("")


def test_the_release_form_is_filled_in(server, page):
    page.goto("ltv/")
    page.get_by_role("link", name="Release the hold").click()
    page.get_by_label("Reason").fill("Revenue recovered.")
    page.get_by_role("button", name="Trigger").click()
    expect(page.get_by_role("status")).to_be_visible()
    [run] = server.list_runs("ltv_rollback")
    assert run.conf == {"artifact": "value", "version": None, "release": True, "why": "Revenue recovered."}


def test_a_backfill_from_new_york_loads_the_days_in_the_form(server, page):
    page.goto("ltv/")
    page.get_by_role("link", name="Load or backfill days").first.click()
    page.get_by_label("First day").fill("2025-01-07")
    page.get_by_label("Last day").fill("2025-01-06")
    page.get_by_role("button", name="Trigger").click()
    expect(page.get_by_role("alert")).to_contain_text("2025-01-07, is after the last")
    page.get_by_label("Last day").fill("2025-01-09")
    page.get_by_role("button", name="Trigger").click()
    expect(page.get_by_role("status")).to_be_visible()

    [run] = server.list_runs("ltv_ingest")
    for zone in ("UTC", "Asia/Tokyo"):
        assert get_run_days(run, ZoneInfo(zone)) == (date(2025, 1, 7), date(2025, 1, 9))


def test_the_checks_tab_of_a_build_shows_the_failure_of_a_day_blocked_at_load(server, page):
    message = PartitionIndex.read(server.workspace).days["impressions"][BLOCKED_DAY].reason
    run_id = create_failed_run(server, "ltv_build", message)
    page.goto(f"dags/ltv_build/runs/{run_id}/plugin/checks")
    frame = page.frame_locator("iframe")
    expect(frame.get_by_role("status")).to_contain_text("This run failed.")
    expect(frame.locator(".failure")).to_contain_text("rows_set_aside")
    frame.get_by_role("button", name="Retry").click()
    expect(frame.get_by_role("status")).to_contain_text("This run is queued.")
    page.goto("about:blank")


def test_a_failed_run_is_a_problem_until_it_is_dismissed(server, page):
    run_id = create_failed_run(server, "bandit_refresh", "No space left on device")
    page.goto("ltv/")
    problem = page.locator("#problems tr", has_text="No space left on device")
    problem.get_by_role("button", name="Dismiss").click()
    expect(problem).to_have_count(0)
    assert run_id not in [run.run_id for run in read_failed_runs(server.workspace)]


def test_the_report_of_a_rejected_version_says_so(server, page):
    ArtifactRegistry(server.workspace, "value").reject_version("v000002", "ann", "The lift is <small>.")
    page.goto("ltv/reports/value/v000002")
    expect(page.get_by_role("status")).to_contain_text("This version was rejected")
    expect(page.get_by_role("status")).to_contain_text("The lift is <small>.")
    page.get_by_role("link", name="Status").click()
    expect(page.locator("#history")).to_contain_text("rejected")
