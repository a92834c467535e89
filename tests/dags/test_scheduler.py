"""One workspace under the real scheduler. The tests run in order, and each uses the state that the last one left."""

import json
import os
import re
import shutil
import signal
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

import duckdb
import httpx
import psutil
import pytest
from playwright.sync_api import expect

from ltv_tasks.infrastructure.sql import scan_parquet
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.retention import apply_retention
from ltv_tasks.pipeline.run import load_and_build
from ltv_tasks.registry.failed_runs import read_failed_runs
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.reports.workspace_status import get_status
from ltv_tasks.transform.snapshot import Snapshot

pytestmark = pytest.mark.xdist_group("airflow")

FIRST_DAY = date(2025, 3, 25)
MIDDLE_DAY = date(2025, 3, 26)
LAST_DAY = date(2025, 4, 4)
BLOCKED_DAY = LAST_DAY + timedelta(1)
MARKUP = "<img src=x onerror=alert(1)>"


def read_marts(workspace):
    with Snapshot.pin_current(workspace) as snapshot:
        return {
            mart: duckdb.sql(f"select * from {scan_parquet(snapshot.list_files(mart))} order by all").fetchall()
            for mart in ("tuples", "open_steps", "item_counts")
        }


def count_successes(server, dag_id, task_id):
    return sum(instance["state"] == "success" for instance in server.list_task_instances(dag_id, task_id))


def test_airflow_listens_only_on_loopback_and_requires_a_login(server):
    descendants = psutil.Process(server.process.pid).children(recursive=True)
    pids = {process.pid for process in descendants}
    listeners = {
        socket.laddr for socket in psutil.net_connections() if socket.status == "LISTEN" and socket.pid in pids
    }
    assert [f"http://{ip}:{port}" for ip, port in listeners] == [server.airflow.address]
    for path in ("/ltv/", "/ltv/checks", "/ltv/lineage", "/ltv/reports/value/v000001"):
        response = httpx.get(server.airflow.address + path, trust_env=False)
        assert response.headers["Location"].startswith("/api/v2/auth/login?next=")
    assert httpx.get(f"{server.airflow.address}/api/v2/dags", trust_env=False).status_code == 401
    assert f"already running on this workspace, at {server.airflow.address}" in server.run_ltv("up").stderr


def test_runs_without_input_succeed_with_a_note(server):
    with server.wait_for_runs() as runs:
        for dag_id in ("ltv_train", "bandit_refresh", "ltv_experiment"):
            server.airflow.trigger_dag(dag_id)
    assert [run.state for run in runs] == ["success"] * 3
    assert all(run.note for run in runs)
    server.set_paused(True, "ltv_experiment")


def test_a_parallel_backwards_backfill_loads_its_days_and_trains_once(server):
    with server.wait_for_runs() as runs:
        server.airflow.start_backfill(MIDDLE_DAY, LAST_DAY, server.workspace.settings.zone, backwards=True)

    assert [str(run) for run in runs if run.state != "success"] == []
    days = [MIDDLE_DAY + timedelta(offset) for offset in range((LAST_DAY - MIDDLE_DAY).days + 1)]
    assert sorted(str(run).split()[-1] for run in runs if run.dag_id == "ltv_ingest") == [f"{day}." for day in days]
    status = get_status(server.workspace)
    day_states = {day: partition.state for day, partition in status.days["impressions"].items()}
    assert day_states == dict.fromkeys(days, "complete")
    assert status.champions == {"value": "v000001", "bandit": "v000001"}
    assert ArtifactRegistry(server.workspace, "value").list_versions() == ["v000001"]
    assert count_successes(server, "ltv_build", "build") <= 1


def test_the_scheduled_run_for_yesterday_occupies_no_worker_and_loads_nothing(server):
    def get_states(task_id):
        instances = server.list_task_instances("ltv_ingest", task_id)
        return {instance["state"] for instance in instances if instance["dag_run_id"].startswith("scheduled")}

    while get_states("wait_for_files") & {"scheduled", "queued", "running"}:  # the sensor is polling
        server.airflow.sleep()
    assert get_states("wait_for_files") & {"up_for_reschedule", "skipped"}
    assert get_states("load") <= {None, "skipped"}


def test_an_older_overlapping_backfill_produces_the_same_marts_as_ltv_build(server, tmp_path):
    champion = ArtifactRegistry(server.workspace, "value").open_champion().manifest
    server.set_paused(True, "bandit_refresh")  # the previous backfill showed that a build triggers it
    process = server.run_ltv("backfill", "--from", str(FIRST_DAY), "--to", str(MIDDLE_DAY))
    assert process.returncode == 0, process.stderr

    shutil.copytree(server.home / "landing", tmp_path / "landing")
    shutil.copy(server.home / "ltv.toml", tmp_path)
    load_and_build(Workspace.open(tmp_path), FIRST_DAY, LAST_DAY)
    expected = read_marts(Workspace.open(tmp_path))
    assert all(expected.values())
    assert read_marts(server.workspace) == expected
    registry = ArtifactRegistry(server.workspace, "value")
    assert registry.list_versions() == ["v000001", "v000002"]
    assert registry.open_champion().manifest.data_through == champion.data_through


def test_loading_old_days_again_changes_nothing(server):
    snapshot_directory = (server.home / "data" / "current").resolve()
    champions = get_status(server.workspace).champions
    with server.wait_for_runs() as runs:
        server.airflow.trigger_dag("ltv_ingest", first_day=str(FIRST_DAY), last_day=str(MIDDLE_DAY))
    assert (server.home / "data" / "current").resolve() == snapshot_directory
    assert get_status(server.workspace).champions == champions
    assert "Nothing new" in str(next(run for run in runs if run.dag_id == "ltv_build"))


def test_a_blocked_day_fails_without_a_retry_and_notifies_the_webhook(server):
    rows = "".join(f"invalid-{index},{MARKUP},,{BLOCKED_DAY}T12:00:00Z,false\n" for index in range(300))
    (server.home / "landing/impressions/invalid.csv").write_text(
        f"impression_id,user_id,item_id,timestamp,converted\n{rows}"
    )
    champions = get_status(server.workspace).champions
    with server.wait_for_runs() as runs:
        server.airflow.trigger_dag("ltv_ingest", first_day=str(BLOCKED_DAY))

    assert [(run.dag_id, run.state) for run in runs] == [("ltv_ingest", "failed"), ("ltv_build", "failed")]
    assert all(str(BLOCKED_DAY) in str(run) for run in runs)
    failed_tasks = server.airflow.get("dags/~/dagRuns/~/taskInstances", state="failed")["task_instances"]
    assert sorted((task["task_id"], task["try_number"]) for task in failed_tasks) == [("block", 1), ("build", 1)]
    assert [body["task"] for body in server.webhook_messages] == ["block", "build"]
    subject = f"impressions {BLOCKED_DAY} is blocked"
    assert all(body["message"].startswith(f"The task failed: {subject} (") for body in server.webhook_messages)
    failed_runs = [(run.task_id, run.message.partition(":")[0]) for run in read_failed_runs(server.workspace)]
    assert failed_runs == [("block", subject), ("build", subject)]
    assert get_status(server.workspace).champions == champions


def test_the_webhooks_link_leads_to_the_failed_check_and_to_the_status_page(server, page):
    page.goto(server.webhook_messages[1]["link"])
    page.get_by_role("link", name="Checks", exact=True).click()
    frame = page.frame_locator("iframe")
    expect(frame.get_by_role("status")).to_contain_text("This run failed.")
    failure = frame.locator(".failure").first
    for expected_text in ("Expected", "Seen", "What to do", "Sample rows", MARKUP):
        expect(failure).to_contain_text(expected_text)
    frame.get_by_role("link", name="All its checks").first.click()
    expect(frame.locator("pre")).to_contain_text("expect_column_max_to_be_between")

    page.get_by_role("link", name="LTV", exact=True).click()
    expect(frame.locator("#problems")).to_contain_text(f"impressions {BLOCKED_DAY}")


def test_accepting_the_day_records_author_and_reason_and_a_killed_training_is_retried(server, page):
    def list_running_trainings():
        return [task for task in server.list_task_instances("ltv_train", "train") if task["state"] == "running"]

    server.require_approval("value", "bandit")
    champions = get_status(server.workspace).champions
    server.set_paused(False, "bandit_refresh")
    with server.wait_for_runs():
        page.goto("/dags/ltv_decide")
        page.get_by_role("button", name="Trigger").click()
        page.fill("[name=element_day]", str(BLOCKED_DAY))
        page.click("#element_decision")
        page.get_by_role("option", name="accept").click()
        page.fill("[name=element_why]", "A crawler without ids.")
        page.get_by_role("dialog").get_by_role("button", name="Trigger").click()
        page.wait_for_url("**/runs/**")
        page.goto("about:blank")
        deadline = datetime.now(UTC) + timedelta(minutes=10)
        while not (running_tasks := list_running_trainings()):
            assert datetime.now(UTC) < deadline
            server.airflow.sleep(0.5)
        os.kill(running_tasks[0]["pid"], signal.SIGKILL)

    status = get_status(server.workspace)
    partition = status.days["impressions"][BLOCKED_DAY]
    assert (partition.state, partition.rejected_row_count) == ("complete", 300)
    assert "ann" in partition.reason
    assert "A crawler without ids." in partition.reason
    assert max(task["try_number"] for task in server.list_task_instances("ltv_train", "train")) == 2
    assert status.champions == champions
    assert read_failed_runs(server.workspace) == [], "the rebuild superseded the failed load and build"
    assert [problem.state for problem in status.problems] == ["awaiting approval"] * 2
    notified_dag_ids = [body["dag"] for body in server.webhook_messages if body["task"] == "approval"]
    assert sorted(notified_dag_ids) == ["bandit_refresh", "ltv_train"]


def test_a_person_approves_one_version_and_rejects_another(server, page):
    status_before = get_status(server.workspace)
    with server.wait_for_runs():
        page.goto("/ltv/")
        page.locator("#problems tr", has_text="value v").get_by_role("link", name="Approve or reject").click()
        page.get_by_label("Reason").fill("I read the report.")
        page.get_by_role("button", name="Approve").click()
        expect(page.get_by_role("status")).to_be_visible()

        (run,) = server.airflow.list_runs("bandit_refresh", state="running")
        page.goto(f"/dags/bandit_refresh/runs/{run.dag_run_id}/tasks/approval/required_actions")
        page.fill("[name=element_why]", "I read the report.")
        with page.expect_response(lambda response: response.request.method == "PATCH"):
            page.get_by_role("button", name="Reject").click()
        page.goto("about:blank")
    server.require_approval()

    status = get_status(server.workspace)
    assert status.champions == status_before.champions | {"value": status_before.artifacts["value"].awaiting_approval}
    last_events = [artifact.history[-1] for artifact in status.artifacts.values()]
    assert [(event.action, event.author, event.reason) for event in last_events] == [
        ("promoted", "ann", "I read the report."),
        ("rejected", "ann", "I read the report."),
    ]
    assert status.problems == []


def test_a_rollback_records_the_login_and_takes_effect_once_when_its_task_is_cleared(server):
    server.set_paused(True, "ltv_train", "bandit_refresh")  # an earlier test showed that a rebuild triggers them
    registry = ArtifactRegistry(server.workspace, "value")
    target_version = registry.read_state().rollback_target
    run_ids = []
    for is_release in (False, True):
        with server.wait_for_runs():
            run_ids.append(server.airflow.trigger_dag("ltv_rollback", release=is_release, why="Revenue {{ fell }}."))
        state = registry.read_state()
        assert (state.champion, state.is_held) == (target_version, not is_release)
        assert (state.history[-1].author, state.history[-1].reason) == ("ann", "Revenue {{ fell }}.")
    with server.wait_for_runs() as runs:
        path = f"dags/ltv_rollback/dagRuns/{run_ids[0]}/clear"
        server.airflow.request("POST", path, json={"dry_run": False}).raise_for_status()
    assert [run.state for run in runs] == ["success"]
    assert registry.read_state() == state


def test_the_erase_dag_removes_users_and_airflow_keeps_none_of_their_ids(server):
    def read_user_ids():
        with Snapshot.pin_current(server.workspace) as snapshot:
            query = f"select distinct user_id from {scan_parquet(snapshot.list_step_files())} order by 1"
            return [user_id for (user_id,) in duckdb.sql(query).fetchall()]

    *remaining_ids, first_id, second_id = read_user_ids()
    with closing(sqlite3.connect(server.home / "airflow/airflow.db", timeout=60, isolation_level=None)) as database:
        old_details = json.dumps({"conf": {"user_id": "erased-by-release-0.1"}})
        database.execute("update log set dag_id = 'ltv_erase', extra = ? where id = 1", [old_details])
    with server.wait_for_runs() as runs:
        server.airflow.trigger_dag("ltv_erase", user_id=f"{first_id} \n{second_id}", why=f"Request of {first_id}.")
    assert read_user_ids() == remaining_ids
    [run] = runs
    assert (run.state, "Found 2 of 2 ids" in run.note, "by ann" in run.note) == ("success", True, True)
    audit_log = json.dumps(server.airflow.get("eventLogs", dag_id="ltv_erase"))
    assert "Request of ***." in audit_log
    assert "erased-by-release-0.1" not in audit_log
    pattern = re.compile(rf"\b({first_id}|{second_id})\b".encode())
    paths = (path for path in (server.home / "airflow").rglob("*") if path.is_file())
    assert [path.name for path in paths if pattern.search(path.read_bytes())] == []


def test_an_interrupt_leaves_no_process_and_no_copy_of_the_webhook_url(server):
    descendants = psutil.Process(server.process.pid).children(recursive=True)
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(120) == 0
    assert [process for process in descendants if process.is_running() and process.status() != "zombie"] == []
    paths = (path for path in server.home.rglob("*") if path.is_file())
    assert [path.name for path in paths if b"T0P-5ECRET" in path.read_bytes()] == ["ltv.toml"]


def test_retention_removes_old_runs_and_keeps_new_ones(server):
    airflow_home = server.home / "airflow"
    with closing(sqlite3.connect(airflow_home / "airflow.db", isolation_level=None)) as database:
        count_query = "select count(*) from dag_run where dag_id = ?"
        build_run_count = database.execute(count_query, ["ltv_build"]).fetchone()
        database.execute("update dag_run set start_date = '2020-01-01 00:00:00' where dag_id = 'ltv_rollback'")
        os.utime(airflow_home / "trimmed", (0, 0))
        apply_retention(server.workspace)
        assert database.execute(count_query, ["ltv_rollback"]).fetchone() == (0,)
        assert database.execute(count_query, ["ltv_build"]).fetchone() == build_run_count
